//! What a caller gets when a call could not be completed.

use core::fmt;

use crate::Cross;

/// Why a gate gave no answer of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
#[non_exhaustive]
pub enum Fault {
    /// The other side crashed during the call, or is not running.
    Crashed,
    /// An argument or the result failed the checks at the wall, which include the gate's conditions.
    Invalid,
    /// The arguments are larger than a call can carry.
    TooLarge,
    /// The other side has no memory for its copy of the arguments.
    OutOfMemory,
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Crashed => "the other compartment crashed",
            Self::Invalid => "a value failed the checks at the wall",
            Self::TooLarge => "the arguments are larger than a call can carry",
            Self::OutOfMemory => "the other compartment has no memory for the arguments",
        })
    }
}

impl core::error::Error for Fault {}

/// A result that has room for a [`Fault`].
#[diagnostic::on_unimplemented(
    message = "a gate returns `Result<T, E>` with `E: From<Fault>`, and `{Self}` is not that",
    label = "the other side can crash, so this must be able to hold a `Fault`",
    note = "`#[gate(infallible)]` allows any result, and halts the image on a fault"
)]
pub trait Fallible {
    /// What a call that succeeds gives, and what a postcondition speaks of.
    type Value;

    fn from_fault(fault: Fault) -> Self;

    fn value(&self) -> Option<&Self::Value>;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<Fault>> Fallible for Result<T, E> {
    type Value = T;

    fn from_fault(fault: Fault) -> Self {
        Err(fault.into())
    }

    #[inline(always)]
    fn value(&self) -> Option<&T> {
        self.as_ref().ok()
    }
}

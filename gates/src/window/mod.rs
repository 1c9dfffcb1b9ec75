//! Windows: pages that their owner opens to other compartments, which use them where they are.

mod pages;
mod view;

use core::pin::Pin;

use monitor::window::Operation;
pub use monitor::window::WindowError;

pub use self::pages::Pages;
pub use self::view::{Share, View};
use crate::{Caller, Cross};

/// Makes one of the monitor's operations that puts no memory in a window.
pub(crate) fn ask<const N: usize>(
    operation: Operation,
    words: [u64; N],
) -> Result<u64, WindowError> {
    debug_assert!(!matches!(operation, Operation::Add | Operation::Lend));
    // SAFETY: whatever is in a window already has been vouched for.
    unsafe { monitor::window::operate(operation, words) }
}

impl Cross for WindowError {
    const BYTES: usize = 1;

    fn encode(self, wire: &mut [u8]) {
        (self as u8).encode(wire);
    }

    fn decode(wire: &[u8]) -> Option<Self> {
        Self::from_number(u8::decode(wire)?.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub enum Access {
    Read,
    Write,
}

/// One end of a window. A gate's [`Caller`] converts to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compartment(u64);

impl Compartment {
    /// By its name in the profile.
    pub fn named(name: &str) -> Result<Self, WindowError> {
        Self::find(|row| row.name.as_str() == name)
    }

    /// The one that holds a component, wherever the profile has put that.
    pub fn holding(component: &str) -> Result<Self, WindowError> {
        Self::find(|row| row.components.as_str().split_whitespace().any(|it| it == component))
    }

    fn find(is_it: impl Fn(&abi::plan::Compartment) -> bool) -> Result<Self, WindowError> {
        let rows = &monitor::plan().ok_or(WindowError::Unavailable)?.compartments;
        rows.iter().find(|row| is_it(row)).map(|row| Self(row.index)).ok_or(WindowError::Elsewhere)
    }

    /// What C calls it: a `caisson_compartment`.
    pub const fn index(self) -> u32 {
        self.0 as u32
    }
}

impl From<Caller> for Compartment {
    fn from(caller: Caller) -> Self {
        Self(caller.index() as u64)
    }
}

/// A set of [`Pages`], and of the compartments that may use them. Dropping it takes them all back.
///
/// ```no_run
/// # use gates::{Access, Compartment, Pages, Window, WindowError};
/// # fn main() -> Result<(), WindowError> {
/// let pages = core::pin::pin!(Pages::<2>::new());
/// let window = Window::new()?;
/// let share = window.add(pages.as_ref())?;
/// window.open(Compartment::holding("codec")?, Access::Write)?;
/// // codec::fill(share)
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Window(u64);

impl Window {
    pub fn new() -> Result<Self, WindowError> {
        ask(Operation::Create, []).map(Self)
    }

    /// Returns what tells another compartment where the pages are. They leave the window when they
    /// are dropped, which a pinned value always is before its memory has another use.
    pub fn add<const N: usize>(&self, pages: Pin<&Pages<N>>) -> Result<Share, WindowError> {
        let share = pages.share();
        // SAFETY: the pages hold nothing else, are reached only through views, and are withdrawn
        // before they are freed or borrowed as plain bytes.
        unsafe { monitor::window::operate(Operation::Add, [self.0, share.address, share.length])? };
        Ok(share)
    }

    /// Takes the pages back at once.
    pub fn remove<const N: usize>(&self, pages: &Pages<N>) -> Result<(), WindowError> {
        ask(Operation::Remove, [self.0, pages.share().address]).map(drop)
    }

    /// Replaces whatever access `to` had.
    pub fn open(&self, to: impl Into<Compartment>, access: Access) -> Result<(), WindowError> {
        ask(Operation::Open, [self.0, to.into().0, (access == Access::Write).into()]).map(drop)
    }

    /// If `to` was the last to touch the pages, it can go on until another does.
    pub fn close(&self, to: impl Into<Compartment>) -> Result<(), WindowError> {
        ask(Operation::Close, [self.0, to.into().0]).map(drop)
    }

    /// As lazy as [`Self::close`].
    pub fn close_all(&self) -> Result<(), WindowError> {
        ask(Operation::CloseAll, [self.0]).map(drop)
    }

    /// Closes it to all, and takes the pages back at once. It can be opened again.
    pub fn revoke(&self) -> Result<(), WindowError> {
        ask(Operation::Revoke, [self.0]).map(drop)
    }

    /// What C calls it: a `caisson_window`. It works only for this compartment.
    pub const fn number(&self) -> u64 {
        self.0
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // It has gone already if this is the child of a fork.
        let _ = ask(Operation::Destroy, [self.0]);
    }
}

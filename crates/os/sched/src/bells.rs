//! Doorbells: how services and devices say that there is something to look at.

use core::ops::{BitAnd, BitOr, BitOrAssign};

use gates::Cross;
use monitor::bell;

use crate::thread_set::ones;

pub const BELL_COUNT: usize = u64::BITS as usize;

/// A set of doorbells. The low eight are the monitor's, and the highest does not pass between VMs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Cross)]
pub struct Bells(u64);

impl Bells {
    pub const NONE: Self = Self(0);
    pub const CONSOLE_INPUT: Self = Self(bell::CONSOLE_INPUT);
    pub const NET_DEVICE: Self = Self(bell::NET_DEVICE);
    /// The host asks the application to stop.
    pub const TERMINATE: Self = Self(bell::TERMINATE);
    /// A compartment has been restarted. It ends every wait, whatever that is for.
    pub const RESTARTED: Self = Self(bell::RESTARTED);
    /// Another VM has left something for the threads that carry calls between VMs.
    pub const PEER: Self = Self(bell::PEER);
    /// The host asks for a checkpoint.
    pub const CHECKPOINT: Self = Self(bell::CHECKPOINT);
    /// The network stack has been given work.
    pub const NET_WORK: Self = Self(1 << 8);
    /// A socket's readiness has changed.
    pub const NET_READY: Self = Self(1 << 9);

    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    pub const fn bits(self) -> u64 {
        self.0
    }

    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether all of `other` are in the set.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// `|`, for constants.
    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(crate) fn indices(self) -> impl Iterator<Item = usize> {
        ones(self.0)
    }

    /// Those that a gate's caller may ring. With `TERMINATE`, any caller could end the application.
    pub(crate) fn for_callers(self) -> Self {
        Self(self.0 & !Self::TERMINATE.0)
    }
}

impl BitOr for Bells {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.union(other)
    }
}

impl BitOrAssign for Bells {
    fn bitor_assign(&mut self, other: Self) {
        *self = self.union(other);
    }
}

impl BitAnd for Bells {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

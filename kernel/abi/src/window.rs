//! Windows and loans: the operations of [`crate::call::Call::Window`], and their answers.

use core::fmt;

use crate::numbered;

/// For each compartment. The application's processes share its allowance.
pub const MAX_WINDOWS: usize = 32;
pub const MAX_RANGES: usize = 128;
pub const MAX_VISITS: usize = 64;
pub const MAX_LOANS: usize = 32;

/// The longest range, which bounds the time that a change of its key takes.
pub const MAX_RANGE_BYTES: u64 = 1 << 30;

/// A result from here up is this plus the number of a [`WindowError`].
pub const REFUSED: u64 = 1 << 62;

/// Loans are numbered below this.
pub const LOAN_NUMBERS: u64 = 1 << 31;

numbered! {
    /// Each is followed by the words that it takes.
    pub enum Operation {
        /// Returns a window.
        Create,
        /// A window, an address and a length.
        Add,
        /// A window, and the address at which a range starts.
        Remove,
        /// A window, a compartment, and whether it may write.
        Open,
        /// A window and a compartment.
        Close,
        CloseAll,
        Revoke,
        Destroy,
        /// An address and a length, which leave all of the caller's windows.
        Withdraw,
        /// An address, a length, whether to write, and the compartment that named them.
        Visit,
        /// The address and the length of a visit.
        Leave,
        /// By an edge's caller: the edge, an address, a length and [`Terms`]. Returns a loan.
        Lend,
        /// By its callee: the edge, a loan, and the length and terms that it expects. Returns the address.
        Accept,
        /// By its caller: the edge. Ends the running thread's loans on it.
        Recall,
    }
}

numbered! {
    /// What a gate's parameter needs of the pages that are lent for it.
    pub enum Terms {
        Source,
        Sink,
        Slice,
        MutableSlice,
    }
}

impl Terms {
    pub fn is_writable(self) -> bool {
        matches!(self, Self::Sink | Self::MutableSlice)
    }

    /// Whether the callee counts on nobody else changing the bytes.
    pub fn is_stable(self) -> bool {
        matches!(self, Self::Slice | Self::MutableSlice)
    }
}

numbered! {
    /// Why something was not done to a window, or through one.
    #[non_exhaustive]
    pub enum WindowError {
        NotOwner = 1,
        NotOwnMemory,
        SharesPages,
        NotOpen,
        Elsewhere,
        InUse,
        Hardened,
        TooMany,
        OutOfMemory,
        Invalid,
        Unavailable,
    }
}

impl WindowError {
    pub const fn text(self) -> &'static core::ffi::CStr {
        match self {
            Self::NotOwner => c"this compartment has no such window",
            Self::NotOwnMemory => c"the range is not writable memory of this compartment's own",
            Self::SharesPages => c"the range shares pages with its neighbours",
            Self::NotOpen => c"no window is open to the range for that access",
            Self::Elsewhere => c"this VM has no such compartment, and no window crosses `ept`",
            Self::InUse => c"the range is in use through a view or a loan",
            Self::Hardened => c"no window joins two compartments that share the shadow of `asan`",
            Self::TooMany => c"this compartment has too many windows, ranges or views",
            Self::OutOfMemory => c"the machine has no memory or mappings left",
            Self::Invalid => c"the range is empty, too long or not there",
            Self::Unavailable => c"this program cannot have windows",
        }
    }
}

impl fmt::Display for WindowError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.text().to_str().unwrap_or_default())
    }
}

impl core::error::Error for WindowError {}

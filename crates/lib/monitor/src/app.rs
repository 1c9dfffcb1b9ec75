//! The application's memory and registers. Everything but [`resume`] needs `supervise`.
//!
//! Addresses and lengths are multiples of the page size, within [`APP_SPACE`].

use abi::call::Call;
pub use abi::call::{Error, Protection};
pub use abi::context::{Context, Registers, Trap};
pub use abi::layout::APP_SPACE;

use crate::raw::{call, diverge};

/// One process's view of [`APP_SPACE`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space(u64);

impl Space {
    /// The address space that exists at boot.
    pub const INITIAL: Self = Self(0);

    /// Replaces a range with zero pages, which take memory only once touched. Unless `overcommit`
    /// is set, a writable range larger than the free memory is [`Error::OutOfMemory`].
    pub fn map(
        self,
        address: u64,
        bytes: u64,
        protection: Protection,
        overcommit: bool,
    ) -> Result<(), Error> {
        call(Call::Map, [self.0, address, bytes, protection.bits(), overcommit.into()]).map(drop)
    }

    /// Changes the protection of a range that is wholly mapped.
    pub fn protect(self, address: u64, bytes: u64, protection: Protection) -> Result<(), Error> {
        call(Call::Protect, [self.0, address, bytes, protection.bits()]).map(drop)
    }

    /// Removes whatever is mapped in a range.
    pub fn unmap(self, address: u64, bytes: u64) -> Result<(), Error> {
        call(Call::Unmap, [self.0, address, bytes]).map(drop)
    }

    /// Frees the memory behind a mapped range, which then reads as zero.
    pub fn discard(self, address: u64, bytes: u64) -> Result<(), Error> {
        call(Call::Discard, [self.0, address, bytes]).map(drop)
    }
}

/// Reads the registers that the application had when this thread trapped.
pub fn read_context(context: &mut Context) -> Result<(), Error> {
    call(Call::ReadContext, [&raw mut *context as u64]).map(drop)
}

/// Continues the application where this thread trapped. Only the trap's handler may.
/// The handler's stack frames are abandoned, and nothing in them is dropped.
pub fn resume() -> ! {
    diverge(Call::Resume, [0])
}

/// Like [`resume`], with these registers. This is also how a new thread first enters a C program.
pub fn resume_with(context: &Context) -> ! {
    diverge(Call::Resume, [&raw const *context as u64])
}

/// Sets the FS base that the application has on this thread from its next resumption.
pub fn set_tls(base: u64) -> Result<(), Error> {
    call(Call::SetTls, [base]).map(drop)
}

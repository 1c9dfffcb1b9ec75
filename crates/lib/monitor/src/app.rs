//! The application's memory and registers. Everything but [`resume`] needs `supervise`.
//!
//! Addresses and lengths are multiples of the page size, within [`APP_SPACE`].

use abi::call::{Call, View};
pub use abi::call::{Error, Protection};
pub use abi::context::{Context, Registers, Trap};
pub use abi::layout::APP_SPACE;

use crate::object::Object;
use crate::raw::{call, diverge};

/// One process's view of [`APP_SPACE`], and its copy of the linked application's statics.
///
/// A thread stays in one space, and only there can it follow the application's pointers. The calls
/// below work on any space, and cost two changes of space on one that is not the caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Space(u64);

impl Space {
    /// The address space that exists at boot.
    pub const INITIAL: Self = Self(0);

    /// No two live spaces have the same.
    pub fn number(self) -> u64 {
        self.0
    }

    /// A copy of this space, whose private pages are copied as either side writes them.
    pub fn fork(self) -> Result<Self, Error> {
        call(Call::NewSpace, [self.0, 1]).map(|number| Self(number as u64))
    }

    /// Like [`Self::fork`], with nothing mapped in [`APP_SPACE`].
    pub fn fork_empty(self) -> Result<Self, Error> {
        call(Call::NewSpace, [self.0, 0]).map(|number| Self(number as u64))
    }

    /// Gives up the handle. The space ends with its last thread. [`Self::INITIAL`] is refused.
    pub fn release(self) -> Result<(), Error> {
        call(Call::ReleaseSpace, [self.0]).map(drop)
    }

    /// Like [`crate::thread::create`], for a thread of this space.
    pub fn create_thread(
        self,
        function: extern "C" fn(u64) -> !,
        argument: u64,
    ) -> Result<usize, Error> {
        call(Call::CreateThreadIn, [function as usize as u64, argument, self.0])
    }

    /// Copies from this space, where the range must be readable, to the caller's own memory.
    pub fn read(self, address: u64, room: &mut [u8]) -> Result<(), Error> {
        let (own, bytes) = (room.as_mut_ptr() as u64, room.len() as u64);
        call(Call::CopySpace, [self.0, address, own, bytes, 0]).map(drop)
    }

    /// Copies to this space, where the range must be writable.
    pub fn write(self, address: u64, data: &[u8]) -> Result<(), Error> {
        call(Call::CopySpace, [self.0, address, data.as_ptr() as u64, data.len() as u64, 1])
            .map(drop)
    }

    /// Replaces a range with the pages of `object` from `offset` on, which has to have that many.
    pub fn show(
        self,
        address: u64,
        bytes: u64,
        protection: Protection,
        object: &Object,
        offset: u64,
    ) -> Result<(), Error> {
        let view = View { object: object.0, offset, protection: protection.bits() };
        call(Call::Show, [self.0, address, bytes, &raw const view as u64]).map(drop)
    }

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
    ///
    /// Behind walls, pages become private copies as they become executable. One that has the bytes of
    /// `WRPKRU` or `XRSTOR` is then run an instruction at a time, and those two are invalid there.
    pub fn protect(self, address: u64, bytes: u64, protection: Protection) -> Result<(), Error> {
        call(Call::Protect, [self.0, address, bytes, protection.bits()]).map(drop)
    }

    /// Removes whatever is mapped in a range.
    pub fn unmap(self, address: u64, bytes: u64) -> Result<(), Error> {
        call(Call::Unmap, [self.0, address, bytes]).map(drop)
    }

    /// Frees the memory behind a range from [`Self::map`], which then reads as zero.
    pub fn discard(self, address: u64, bytes: u64) -> Result<(), Error> {
        call(Call::Discard, [self.0, address, bytes]).map(drop)
    }

    /// Asks that a range from [`Self::map`] be backed with large pages, if the platform has any, or not.
    pub fn prefer_large_pages(
        self,
        address: u64,
        bytes: u64,
        is_wanted: bool,
    ) -> Result<(), Error> {
        let size =
            if is_wanted { abi::call::KEEP_IN_LARGE_PAGES } else { abi::call::KEEP_IN_SMALL_PAGES };
        call(Call::Discard, [self.0, address, bytes, size]).map(drop)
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

/// The FS base that the application had when this thread trapped, or has been given since.
pub fn tls() -> Result<u64, Error> {
    call(Call::Tls, []).map(|base| base as u64)
}

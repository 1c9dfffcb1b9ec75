//! Memory objects: pages that belong to no address space, and that several can map.
//!
//! Everything here needs `supervise`. An object starts as zeros, and takes memory as it is written.

use abi::call::{Call, Error};
pub use abi::layout::{MAX_OBJECT_BYTES, MAX_OBJECTS};

use crate::raw::call;

/// A handle, which ends when it is dropped. The pages last for as long as anything maps them.
#[derive(Debug, PartialEq, Eq)]
pub struct Object(pub(crate) u64);

impl Object {
    /// `bytes` is a multiple of the page size.
    pub fn new(bytes: u64) -> Result<Self, Error> {
        call(Call::NewObject, [bytes]).map(|number| Self(number as u64))
    }

    /// No two live objects have the same.
    pub fn number(&self) -> u64 {
        self.0
    }

    pub fn read(&self, offset: u64, room: &mut [u8]) -> Result<(), Error> {
        let (address, bytes) = (room.as_mut_ptr() as u64, room.len() as u64);
        call(Call::CopyObject, [self.0, offset, address, bytes, 0]).map(drop)
    }

    /// [`Error::Denied`] once it is frozen.
    pub fn write(&self, offset: u64, data: &[u8]) -> Result<(), Error> {
        call(Call::CopyObject, [self.0, offset, data.as_ptr() as u64, data.len() as u64, 1])
            .map(drop)
    }

    /// Frees whole pages, which then read as zero wherever they are mapped. Not once it is frozen.
    pub fn discard(&self, offset: u64, bytes: u64) -> Result<(), Error> {
        call(Call::DiscardObject, [self.0, offset, bytes]).map(drop)
    }

    /// Makes it constant for good. It must never have been mapped. Its mappings are then private
    /// and may be executable, where those of any other object are shared and may not.
    pub fn freeze(&self) -> Result<(), Error> {
        call(Call::FreezeObject, [self.0]).map(drop)
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // Only a host test has no monitor to ask.
        let _ = call(Call::ReleaseObject, [self.0]);
    }
}

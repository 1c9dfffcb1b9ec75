//! Writes protected memory through its frames, since no address of it is ever writable.

use abi::call::Error;

use super::objects::parts;
use super::scratch::{Alias, Place};
use super::tables;
use crate::platform::{Machine, ProtectedMemory};

impl ProtectedMemory for Machine {
    fn store(address: u64, bytes: &[u8]) -> Result<(), Error> {
        for (page, within, part) in parts(address, bytes.len()) {
            let frame = tables::lookup(page).frame().expect("the image's pages are backed");
            let (alias, part) = (Alias::new(Place::Transfer, frame), &bytes[part]);
            // SAFETY: the part fits the page, to whose frame the monitor holds no reference.
            unsafe { alias.start::<u8>().add(within).copy_from(part.as_ptr(), part.len()) };
        }
        Ok(())
    }
}

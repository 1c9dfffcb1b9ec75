//! Writes protected memory through its frames, since no address of it is ever writable.

use abi::call::Error;
use abi::layout::PAGE_BYTES;

use super::scratch::{Alias, Place};
use super::tables;
use crate::platform::{Machine, ProtectedMemory};

impl ProtectedMemory for Machine {
    fn store(mut address: u64, mut bytes: &[u8]) -> Result<(), Error> {
        while !bytes.is_empty() {
            let offset = address % PAGE_BYTES;
            let part;
            (part, bytes) = bytes.split_at(bytes.len().min((PAGE_BYTES - offset) as usize));
            let frame = tables::lookup(address).frame().expect("the image's pages are backed");
            let alias = Alias::new(Place::Transfer, frame);
            // SAFETY: the part fits the page, to whose frame the monitor holds no reference.
            unsafe {
                alias.start::<u8>().add(offset as usize).copy_from(part.as_ptr(), part.len())
            };
            address += part.len() as u64;
        }
        Ok(())
    }
}

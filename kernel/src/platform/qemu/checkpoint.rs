//! Checkpoints, which a second virtio console carries.

use core::ops::Range;

use abi::call::Error;
use abi::layout::PAGE_BYTES;

use super::Qemu;
use super::memory::checkpoint as memory;
use super::virtio::console::checkpoint as channel;
use crate::platform::Checkpoints;

impl Checkpoints for Qemu {
    fn send(bytes: &[u8]) -> Result<(), Error> {
        channel::send(bytes)
    }

    fn receive(room: &mut [u8]) -> Result<usize, Error> {
        channel::receive(room)
    }

    fn each_written(
        mut range: Range<u64>,
        visit: &mut dyn FnMut(u64) -> Result<(), Error>,
    ) -> Result<(), Error> {
        while let Some(page) = memory::next_backed(range.clone()) {
            visit(page)?;
            range.start = page + PAGE_BYTES;
        }
        Ok(())
    }

    fn next_in_object(object: usize, offset: u64) -> Result<Option<u64>, Error> {
        Ok(memory::next_in_object(object, offset))
    }
}

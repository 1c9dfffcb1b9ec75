//! What a driver that owns its queues needs of the page tables.

use core::ops::Range;

use abi::call::Error;

use super::entry::Entry;
use super::{MANAGER, tables};
use crate::memory::READ_WRITE;

/// Maps a page of a device's registers for whoever holds `key`.
pub fn lend_registers(page: u64, frame: u64, key: u64) -> Result<(), Error> {
    MANAGER.lock().tables.set(page, Entry::lazy(READ_WRITE, key).uncached().on_loan(frame))
}

/// The first page of `range`, in the current space, that `frame` backs.
pub fn page_of(frame: u64, range: Range<u64>) -> Option<u64> {
    tables::first_page(range, |entry| entry.frame() == Some(frame))
}

//! The monitor's own mappings in the upper half: its heap, device registers and pages for DMA.
//!
//! They are never removed. An unmapped page follows each.

use core::ops::Range;
use core::slice;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use abi::call::{Error, Protection};
use abi::layout::PAGE_BYTES;
use abi::plan::MONITOR_KEY;

use super::MANAGER;
use super::entry::Entry;
use crate::report::refuse;

static NEXT_ADDRESS: AtomicU64 = AtomicU64::new(0xffff_8000_0000_0000);

fn reserve(bytes: u64) -> u64 {
    NEXT_ADDRESS.fetch_add(bytes.next_multiple_of(PAGE_BYTES) + PAGE_BYTES, Relaxed)
}

/// A page of zeros, and the address of its frame.
pub fn backed_page() -> (u64, u64) {
    let address = lazy(PAGE_BYTES) as u64;
    (address, or_refuse(super::physical(address).ok_or(Error::OutOfMemory)))
}

pub fn or_refuse<T>(result: Result<T, Error>) -> T {
    result.unwrap_or_else(|_| refuse(format_args!("the machine has too little memory to boot")))
}

/// Maps physical memory with the rights of a lazy entry.
pub(super) fn physical(range: Range<u64>, rights: Entry) -> *mut u8 {
    let offset = range.start % PAGE_BYTES;
    let first_frame = range.start - offset;
    let start = reserve(range.end - first_frame);
    for frame in (first_frame..range.end).step_by(PAGE_BYTES as usize) {
        let result =
            MANAGER.lock().tables.set(start + (frame - first_frame), rights.backed_by(frame));
        or_refuse(result);
    }
    (start + offset) as *mut u8
}

#[cfg(feature = "qemu")]
pub fn device(range: Range<u64>) -> core::ptr::NonNull<u8> {
    let start = physical(range, Entry::monitor_data().uncached());
    core::ptr::NonNull::new(start).expect("the window is not at 0")
}

/// Maps a page of a link, cached and under `key`, to a frame that is not this machine's own.
#[cfg(feature = "qemu")]
pub fn share(page: u64, frame: u64, key: u64) {
    let entry = Entry::lazy(Protection::READ | Protection::WRITE, key).on_loan(frame);
    let result = MANAGER.lock().tables.set(page, entry);
    or_refuse(result);
}

/// Maps memory that the hypervisor or another domain also writes.
#[cfg(feature = "xen")]
pub fn shared(range: Range<u64>) -> *mut u8 {
    physical(range, Entry::monitor_data())
}

/// Maps RAM that the frame allocator was told to leave alone.
pub fn bytes(range: Range<u64>) -> &'static [u8] {
    let length = (range.end - range.start) as usize;
    let start = physical(range, Entry::lazy(Protection::READ, MONITOR_KEY));
    // SAFETY: the mapping is permanent, and nothing writes its frames.
    unsafe { slice::from_raw_parts(start, length) }
}

/// Whole pages of zeros that take memory once touched.
pub fn lazy(bytes: u64) -> *mut u8 {
    or_refuse(try_lazy(bytes))
}

pub(super) fn try_lazy(bytes: u64) -> Result<*mut u8, Error> {
    let start = reserve(bytes);
    super::map(start..start + bytes, Protection::READ | Protection::WRITE, MONITOR_KEY)?;
    Ok(start as *mut u8)
}

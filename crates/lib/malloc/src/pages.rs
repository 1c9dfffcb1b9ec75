//! The system calls that the heap makes.

use core::ffi::c_long;

use linux_raw_sys::general::{
    __NR_madvise, __NR_mmap, __NR_mremap, __NR_munmap, MADV_HUGEPAGE, MAP_ANONYMOUS, MAP_FIXED,
    MAP_NORESERVE, MAP_PRIVATE, MREMAP_MAYMOVE, PROT_NONE, PROT_READ, PROT_WRITE,
};

use crate::{Error, Result};

pub const PAGE_BYTES: usize = abi::layout::PAGE_BYTES as usize;

const READ_WRITE: u32 = PROT_READ | PROT_WRITE;

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
}

/// # Safety
///
/// The call changes no memory that is in use.
#[inline(never)]
pub unsafe fn call(number: u32, [a, b, c, d]: [usize; 4]) -> Result<usize> {
    // SAFETY: the caller's promise. The last two are `mmap`'s descriptor and offset.
    let result = unsafe { syscall(number.into(), a, b, c, d, -1_isize, 0_usize) };
    result.try_into().or(Err(Error::OutOfMemory))
}

/// # Safety
///
/// With `MAP_FIXED`, the range is the heap's and holds nothing that is in use.
unsafe fn mmap(start: usize, bytes: usize, protection: u32, flags: u32) -> Result<usize> {
    let flags = MAP_PRIVATE | MAP_ANONYMOUS | flags;
    // SAFETY: the caller's promise.
    unsafe { call(__NR_mmap, [start, bytes, protection as usize, flags as usize]) }
}

/// Addresses, with no memory.
pub fn reserve(bytes: usize) -> Result<usize> {
    // SAFETY: the system chooses addresses that are free.
    unsafe { mmap(0, bytes, PROT_NONE, MAP_NORESERVE) }
}

pub fn map_anywhere(bytes: usize) -> Result<usize> {
    // SAFETY: as above.
    unsafe { mmap(0, bytes, READ_WRITE, 0) }
}

/// Replaces a range with zeros, if the machine has that much memory free.
///
/// # Safety
///
/// The range is the heap's, and holds nothing that is in use.
pub unsafe fn map(start: usize, bytes: usize) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { mmap(start, bytes, READ_WRITE, MAP_FIXED) }.map(drop)
}

/// Gives a range's memory back. `MADV_DONTNEED` would leave the wish for large pages, and a Linux
/// host would in time fill the hole again.
///
/// # Safety
///
/// As for [`map`].
pub unsafe fn release(start: usize, bytes: usize) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { mmap(start, bytes, READ_WRITE, MAP_FIXED | MAP_NORESERVE) }.map(drop)
}

/// # Safety
///
/// As for [`map`].
pub unsafe fn unmap(start: usize, bytes: usize) {
    if bytes != 0 {
        // SAFETY: the caller's promise. If the table of mappings is full, the pages are lost.
        let _ = unsafe { call(__NR_munmap, [start, bytes, 0, 0]) };
    }
}

/// # Safety
///
/// The range is the heap's, and nothing uses its old addresses again if this succeeds.
pub unsafe fn remap(start: usize, old_bytes: usize, new_bytes: usize) -> Result<usize> {
    // SAFETY: the caller's promise.
    unsafe { call(__NR_mremap, [start, old_bytes, new_bytes, MREMAP_MAYMOVE as usize]) }
}

pub fn prefer_large(start: usize, bytes: usize) {
    // SAFETY: the advice changes no content. Without large pages the heap is only slower.
    let _ = unsafe { call(__NR_madvise, [start, bytes, MADV_HUGEPAGE as usize, 0]) };
}

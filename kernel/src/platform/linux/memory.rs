//! Mappings, and the limit on how much of the host's memory they may take.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use abi::boot::Setting;
use abi::call::{Error, Memory, Protection};
use abi::layout::PAGE_BYTES;
use linux_raw_sys::errno::ENOMEM;
use linux_raw_sys::general::{
    __NR_madvise, __NR_mmap, __NR_mprotect, __NR_munmap, __NR_open, __NR_pkey_mprotect,
    __NR_pread64, MADV_DONTNEED, MADV_POPULATE_READ, MADV_POPULATE_WRITE, MAP_ANONYMOUS, MAP_FIXED,
    MAP_NORESERVE, MAP_PRIVATE, O_RDONLY, PROT_EXEC, PROT_READ, PROT_WRITE,
};

use super::host;
use crate::{plan, settings};

const DEFAULT_BYTES: u64 = 256 << 20;

static TOTAL_BYTES: AtomicU64 = AtomicU64::new(0);
static STATM_FD: AtomicU64 = AtomicU64::new(0);

pub fn start() {
    TOTAL_BYTES.store(settings::number(Setting::Memory).unwrap_or(DEFAULT_BYTES), Relaxed);
    // SAFETY: the call reads a C string.
    let opened =
        unsafe { host::call(__NR_open, [c"/proc/self/statm".as_ptr() as u64, O_RDONLY.into()]) };
    STATM_FD.store(host::require("/proc/self/statm", opened), Relaxed);
}

fn resident_bytes() -> u64 {
    let mut text = [0u8; 128];
    // SAFETY: the call writes at most the array.
    let read = unsafe {
        host::call(
            __NR_pread64,
            [STATM_FD.load(Relaxed), text.as_mut_ptr() as u64, text.len() as u64],
        )
    };
    let text = str::from_utf8(&text[..host::require("/proc/self/statm", read) as usize])
        .unwrap_or_default();
    text.split(' ').nth(1).and_then(|pages| pages.parse().ok()).unwrap_or(0) * PAGE_BYTES
}

/// The application is not offered the last of the memory, which the components may need.
pub fn usage() -> Memory {
    let total_bytes = TOTAL_BYTES.load(Relaxed);
    let reserve_bytes = (total_bytes / 16).clamp(1 << 20, 16 << 20);
    Memory { total_bytes, free_bytes: total_bytes.saturating_sub(reserve_bytes + resident_bytes()) }
}

/// Whether pages that were mapped on credit have been touched beyond the limit.
pub fn overdrawn() -> bool {
    resident_bytes() > TOTAL_BYTES.load(Relaxed)
}

/// Applies a call to a range that holds none of the monitor's own memory, or only changes its key.
fn change(number: u32, range: Range<u64>, [a, b, c]: [u64; 3]) -> Result<(), Error> {
    // SAFETY: the monitor holds no reference into a range whose contents or protection change.
    match unsafe { host::call(number, [range.start, range.end - range.start, a, b, c]) } {
        Ok(_) => Ok(()),
        Err(ENOMEM) => Err(Error::OutOfMemory),
        Err(_) => Err(Error::Invalid),
    }
}

/// Code is always readable: for code that is not, Linux would spend a key.
fn flags(protection: Protection) -> u64 {
    let flag = |wanted, flag: u32| if protection.intersects(wanted) { u64::from(flag) } else { 0 };
    flag(Protection::all(), PROT_READ)
        | flag(Protection::WRITE, PROT_WRITE)
        | flag(Protection::EXECUTE, PROT_EXEC)
}

pub fn map(range: Range<u64>, protection: Protection, key: u64) -> Result<(), Error> {
    let kind = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE;
    change(__NR_mmap, range.clone(), [flags(protection), kind.into(), u64::MAX])?;
    if plan().keys == 0 {
        return Ok(());
    }
    // A range must not be left under key 0, which every compartment can read.
    protect(range.clone(), protection, key)
        .inspect_err(|_| unmap(range).expect("a whole mapping can be removed"))
}

pub fn protect(range: Range<u64>, protection: Protection, key: u64) -> Result<(), Error> {
    change(
        if plan().keys == 0 { __NR_mprotect } else { __NR_pkey_mprotect },
        range,
        [flags(protection), key, 0],
    )
}

pub fn populate(range: Range<u64>) -> Result<(), Error> {
    if resident_bytes() + (range.end - range.start) > TOTAL_BYTES.load(Relaxed) {
        return Err(Error::OutOfMemory);
    }
    change(__NR_madvise, range, [MADV_POPULATE_WRITE.into(), 0, 0])
}

pub fn unmap(range: Range<u64>) -> Result<(), Error> {
    change(__NR_munmap, range, [0; 3])
}

pub fn discard(range: Range<u64>) -> Result<(), Error> {
    change(__NR_madvise, range, [MADV_DONTNEED.into(), 0, 0])
}

pub fn is_readable(address: u64) -> bool {
    let page = address / PAGE_BYTES * PAGE_BYTES;
    change(__NR_madvise, page..page + PAGE_BYTES, [MADV_POPULATE_READ.into(), 0, 0]).is_ok()
}

//! Protected memory is a file in the host's memory, which every process maps read-only.
//!
//! The monitor writes the file. So there is no writable mapping for a stray store to find, even in an
//! image with no keys, and none for each fork to copy.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use abi::call::{Error, Protection};
use linux_raw_sys::general::{__NR_ftruncate, __NR_memfd_create, __NR_pwrite64};

use super::{Linux, host, memory, objects};
use crate::memory::region_of;
use crate::platform::ProtectedMemory;
use crate::protected::tables;
use crate::report;

/// The calls that an image with protected memory makes beyond those of any image.
pub const CALLS: [u32; 1] = [__NR_pwrite64];

static FD: AtomicU64 = AtomicU64::new(0);

/// The areas lie in the file one after another.
fn offset_of(address: u64) -> u64 {
    let before = |span: abi::plan::Span| address.clamp(span.start, span.end) - span.start;
    tables().areas.iter().map(|area| before(area.span)).sum()
}

/// Needs the keys.
pub fn start() {
    if tables().areas.is_empty() {
        return;
    }
    // SAFETY: the first call reads a C string, and the second takes no memory.
    let fd = unsafe {
        let made = host::call(__NR_memfd_create, [c"caisson-protected".as_ptr() as u64, 0]);
        let fd = host::require("protected memory", made);
        host::require("protected memory", host::call(__NR_ftruncate, [fd, offset_of(u64::MAX)]));
        fd
    };
    FD.store(fd, Relaxed);
    for span in tables().areas.iter().map(|area| area.span) {
        let key = region_of(span.start).expect("an area is a region of the plan's").key;
        let source = (fd, offset_of(span.start));
        if let Err(error) = memory::map_file(span.range(), Protection::READ, key, source, true) {
            report::refuse(format_args!("cannot map protected memory: {error:?}"));
        }
    }
}

impl ProtectedMemory for Linux {
    fn store(address: u64, bytes: &[u8]) -> Result<(), Error> {
        let source = bytes.as_ptr() as u64..bytes.as_ptr_range().end as u64;
        // SAFETY: the call reads at most the slice.
        unsafe { objects::transfer(__NR_pwrite64, FD.load(Relaxed), offset_of(address), source) }
    }
}

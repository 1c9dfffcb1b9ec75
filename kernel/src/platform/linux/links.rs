//! The memory and the doorbells that this process shares with those of the other VMs.
//!
//! The launcher has sealed the memory's size and made the eventfds non-blocking, and no sealed
//! process can undo either. So nothing that a peer does with its copies can stop or crash this one.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use abi::boot::Setting;
use abi::link::Link;
use abi::plan::RegionKind;
use linux_raw_sys::general::{
    __NR_lseek, __NR_mmap, __NR_write, MAP_FIXED, MAP_SHARED, PROT_NONE, SEEK_END,
};

use super::{host, io, memory};
use crate::memory::READ_WRITE;
use crate::{plan, report, settings};

/// A link's descriptors, in the order that [`Setting::Links`] gives.
#[derive(Clone, Copy)]
enum Part {
    Memory,
    WakesPeer,
    WakesSelf,
}

const PARTS: u64 = 3;

static FIRST_FD: AtomicU64 = AtomicU64::new(0);

fn descriptor(link: usize, part: Part) -> u64 {
    FIRST_FD.load(Relaxed).wrapping_add(link as u64 * PARTS + part as u64)
}

/// Needs the keys, and comes before the seal, after which `mmap` cannot be given an offset.
pub fn start() {
    let first = settings::number(Setting::Links);
    FIRST_FD.store(first.unwrap_or(0), Relaxed);
    for (index, link) in plan().links.iter().enumerate() {
        // The doorbell is never read: each ring is an edge, and the counter outlasts any run.
        let is_linked = first.is_some()
            && map(descriptor(index, Part::Memory), link).is_some()
            && io::watch(descriptor(index, Part::WakesSelf), 0).is_ok();
        if !is_linked {
            report::refuse(format_args!(
                "this image is one VM of several, and has no link to `{}`; start them all with \
                 `caisson run`",
                link.name.as_str()
            ));
        }
    }
    for region in plan().regions.iter().filter(|region| region.kind == RegionKind::Shared) {
        if let Err(error) = memory::protect(region.span.range(), READ_WRITE, region.key) {
            report::refuse(format_args!("cannot protect the memory of a link: {error:?}"));
        }
    }
}

fn map(fd: u64, link: &Link) -> Option<u64> {
    let (start, bytes) = (link.memory.start, link.memory.bytes());
    // SAFETY: the first call takes no memory, and the plan keeps nothing else in the range.
    unsafe {
        host::call(__NR_lseek, [fd, 0, SEEK_END.into()]).ok().filter(|size| *size >= bytes)?;
        let kind = MAP_SHARED | MAP_FIXED;
        host::call(__NR_mmap, [start, bytes, PROT_NONE.into(), kind.into(), fd]).ok()
    }
}

pub fn kick(link: usize) {
    let one = 1u64;
    let ring = [descriptor(link, Part::WakesPeer), &raw const one as u64, size_of_val(&one) as u64];
    // SAFETY: the call reads one word. It fails only if the peer has filled its own counter.
    let _ = unsafe { host::call(__NR_write, ring) };
}

//! Lets the TLB that TCG emulates grow to fit the guest.
//!
//! It is direct-mapped and starts with 256 entries. QEMU resizes it only when it is flushed whole
//! (`tlb_mmu_resize_locked`, in `accel/tcg/cputlb.c`), which an image with one process and no walls
//! never has a reason to do. A server would then spend a fifth of its time on misses.

use core::arch::x86_64::__cpuid;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use x86_64::instructions::tlb;

const HYPERVISOR_LEAF: u32 = 0x4000_0000;
const SIGNATURE: u32 = u32::from_le_bytes(*b"TCGT");

/// Each flush can double the TLB, and costs about a millisecond of refills.
const TICKS_PER_FLUSH: u32 = 32;

static IS_WANTED: AtomicBool = AtomicBool::new(false);
static TICKS: AtomicU32 = AtomicU32::new(0);

pub fn init() {
    IS_WANTED.store(__cpuid(HYPERVISOR_LEAF).ebx == SIGNATURE, Relaxed);
}

pub fn note_tick() {
    // A nested monitor's gates flush it at every call.
    if !cfg!(feature = "nested")
        && IS_WANTED.load(Relaxed)
        && TICKS.fetch_add(1, Relaxed).is_multiple_of(TICKS_PER_FLUSH)
    {
        tlb::flush_all();
    }
}

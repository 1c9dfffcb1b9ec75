//! The page that the monitor writes and every compartment reads: all per-CPU state.

use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicU16, AtomicU64};

use crate::layout::{MAX_COMPARTMENTS, MAX_VMS};

/// Bits of [`Public::vector_features`].
pub const HAS_AVX: u64 = 1 << 0;
pub const HAS_AVX512: u64 = 1 << 1;

#[repr(C)]
pub struct Public {
    /// The running thread's index. Trampolines find its stacks by it.
    pub thread: AtomicU64,
    /// Which vector registers a trampoline has to clear.
    pub vector_features: AtomicU64,
    /// Bells that have rung and that `sched` has not collected.
    pub pending_bells: AtomicU64,
    /// Not zero when the running thread has used up its time slice.
    pub slice_over: AtomicU64,
    /// Nanoseconds since 1970 when the monotonic clock read zero.
    pub boot_time_ns: AtomicU64,
    /// Nanoseconds that the machine has spent waiting with nothing to run.
    pub idle_ns: AtomicU64,
    /// Advances with each tick and with idling, and so stands still while the host stops the machine.
    pub watch_ns: AtomicU64,
    pub clock: Clock,
    /// For each compartment, how many calls back into it the running thread has open.
    pub callbacks: [AtomicU16; MAX_COMPARTMENTS],
    /// Not zero for a compartment that has crashed again and again, until it may next be called.
    pub paused: [AtomicU64; MAX_COMPARTMENTS],
    pub restarts_anywhere: AtomicU64,
    /// How many times each compartment has been restarted.
    pub restarts: [AtomicU64; MAX_COMPARTMENTS],
    /// For each link, a number that both VMs know and that changes when either reboots. Zero while
    /// the peer is down.
    pub sessions: [AtomicU64; MAX_VMS],
    /// How many times the system has been restored from a checkpoint.
    pub restores: AtomicU64,
}

/// The monotonic clock, as a line through the time-stamp counter.
#[repr(C)]
pub struct Clock {
    /// Changes whenever the other fields do. The monitor is never interrupted by a reader.
    pub version: AtomicU64,
    pub base_cycles: AtomicU64,
    pub base_ns: AtomicU64,
    /// Nanoseconds per cycle, times 2^32.
    pub scale: AtomicU64,
}

impl Clock {
    /// Nanoseconds since boot, given a way to read the time-stamp counter.
    #[inline]
    pub fn read(&self, cycles: impl Fn() -> u64) -> u64 {
        loop {
            let version = self.version.load(Acquire);
            let elapsed = cycles().saturating_sub(self.base_cycles.load(Relaxed));
            let scaled = (u128::from(elapsed) * u128::from(self.scale.load(Relaxed))) >> 32;
            let now_ns = self.base_ns.load(Acquire) + scaled as u64;
            if self.version.load(Acquire) == version {
                return now_ns;
            }
        }
    }
}

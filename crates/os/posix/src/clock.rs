//! The clocks that do not belong to a thread.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::errno::Result;

/// How far the wall clock is ahead of the monotonic one. Keeping it here spares each reading a gate.
static WALL_OFFSET_NS: AtomicU64 = AtomicU64::new(0);

/// Learns the date from `time`.
pub fn synchronise() -> Result<()> {
    WALL_OFFSET_NS.store(time::wall_offset_ns()?, Relaxed);
    Ok(())
}

#[inline]
pub fn wall_ns() -> u64 {
    monitor::now_ns().saturating_add(WALL_OFFSET_NS.load(Relaxed))
}

/// What the monotonic clock reads when the wall clock reads `wall_ns`.
pub fn monotonic_at(wall_ns: u64) -> u64 {
    wall_ns.saturating_sub(WALL_OFFSET_NS.load(Relaxed))
}

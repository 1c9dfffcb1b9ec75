//! Xen's clocks (`xen.h`) and its one-shot timer (`vcpu.h`).

use core::arch::x86_64::{_mm_lfence, _rdtsc};
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicI8, AtomicU32, AtomicU64, fence};

use super::events::{Port, Source, shared_info};
use super::hypercall::{self, Family};
use crate::report::refuse;

pub const SECOND_NS: u64 = 1_000_000_000;

const VCPUOP_STOP_PERIODIC_TIMER: u64 = 7;
const VCPUOP_SET_SINGLESHOT_TIMER: u64 = 8;

/// `struct vcpu_time_info`: a line through the time-stamp counter.
#[repr(C)]
pub struct SystemTime {
    version: AtomicU32,
    base_cycles: AtomicU64,
    base_ns: AtomicU64,
    multiplier: AtomicU32,
    shift: AtomicI8,
}

/// The time since 1970 at which the system time was zero.
#[repr(C)]
pub struct WallClock {
    version: AtomicU32,
    seconds: AtomicU32,
    nanoseconds: AtomicU32,
    seconds_high: AtomicU32,
}

pub fn init() {
    let Some(port) = Port::of_timer() else {
        refuse(format_args!("Xen gives this domain no timer"))
    };
    port.serve(Source::Timer);
    // SAFETY: it takes no structure. It fails only for a CPU that does not exist.
    let _ = unsafe { hypercall::call(Family::Vcpu, [VCPUOP_STOP_PERIODIC_TIMER, 0, 0]) };
}

/// Nanoseconds since the host booted. They never decrease, though Xen's line may step back.
pub fn system_ns() -> u64 {
    static LATEST_NS: AtomicU64 = AtomicU64::new(0);
    let now_ns = line_ns();
    LATEST_NS.fetch_max(now_ns, Relaxed).max(now_ns)
}

fn line_ns() -> u64 {
    let Some(shared) = shared_info() else { return 0 };
    let time = &shared.time;
    consistent(&time.version, || {
        // SAFETY: neither has operands, and x86-64 has SSE2.
        let now = unsafe {
            _mm_lfence();
            _rdtsc()
        };
        let cycles = now.saturating_sub(time.base_cycles.load(Relaxed));
        let cycles = match time.shift.load(Relaxed) {
            shift @ 0.. => cycles.wrapping_shl(shift.unsigned_abs().into()),
            shift => cycles.wrapping_shr(shift.unsigned_abs().into()),
        };
        let since_ns = (u128::from(cycles) * u128::from(time.multiplier.load(Relaxed))) >> 32;
        time.base_ns.load(Relaxed).wrapping_add(since_ns as u64)
    })
}

pub fn wall_clock_ns() -> u64 {
    let Some(shared) = shared_info() else { return 0 };
    let WallClock { version, seconds, nanoseconds, seconds_high } = &shared.wall_clock;
    let load = |word: &AtomicU32| u64::from(word.load(Relaxed));
    let origin_ns = consistent(version, || {
        let seconds = load(seconds_high) << 32 | load(seconds);
        seconds.saturating_mul(SECOND_NS).saturating_add(load(nanoseconds))
    });
    origin_ns.saturating_add(system_ns())
}

/// Replaces the timer's deadline. One that has passed fires at once.
pub fn start_timer(delay_ns: u64) {
    // `struct vcpu_set_singleshot_timer`: the deadline, which Xen takes as signed, and no flags.
    let timer = [line_ns().saturating_add(delay_ns).min(i64::MAX as u64 / 2), 0];
    let arguments = [VCPUOP_SET_SINGLESHOT_TIMER, 0, &raw const timer as u64];
    // SAFETY: Xen only reads the structure. With no flags, the call cannot fail.
    let _ = unsafe { hypercall::call(Family::Vcpu, arguments) };
}

/// Xen makes a version odd while it writes the fields that go with it.
fn consistent(version: &AtomicU32, read: impl Fn() -> u64) -> u64 {
    loop {
        let (before, value) = (version.load(Acquire), read());
        fence(Acquire);
        if before.is_multiple_of(2) && before == version.load(Relaxed) {
            return value;
        }
    }
}

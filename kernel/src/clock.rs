//! Keeps the public clock, a line through the time-stamp counter, close to the platform's own.

use core::sync::atomic::Ordering::{Relaxed, Release};

use spin::Mutex;

use crate::platform::{Machine, Platform};

const FIRST_INTERVAL_NS: u64 = 1_000_000;
const LONGEST_INTERVAL_NS: u64 = 1_000_000_000;

/// Both clocks at one moment.
#[derive(Clone, Copy)]
struct Sample {
    cycles: u64,
    reference_ns: u64,
}

struct Calibration {
    /// What the reference read when this clock read zero, modulo 2^64.
    origin_ns: u64,
    last: Sample,
    due_ns: u64,
}

static CALIBRATION: Mutex<Calibration> = Mutex::new(Calibration {
    origin_ns: 0,
    last: Sample { cycles: 0, reference_ns: 0 },
    due_ns: u64::MAX,
});

fn cycles() -> u64 {
    // SAFETY: RDTSC has no operands.
    unsafe { core::arch::x86_64::_rdtsc() }
}

impl Sample {
    /// The tightest of a few tries, since the host may take the CPU away in the middle of one.
    fn take() -> Self {
        let attempt = |_| {
            let (before, reference_ns, after) = (cycles(), Machine::reference_ns(), cycles());
            (after.wrapping_sub(before), Self { cycles: before.midpoint(after), reference_ns })
        };
        let tries: [_; 3] = core::array::from_fn(attempt);
        tries.into_iter().min_by_key(|&(width, _)| width).expect("there are three").1
    }
}

/// Nanoseconds since boot.
pub fn now_ns() -> u64 {
    Machine::public().clock.read(cycles)
}

pub fn start() {
    let first = Sample::take();
    while Machine::reference_ns() - first.reference_ns < FIRST_INTERVAL_NS {}
    *CALIBRATION.lock() = Calibration { origin_ns: first.reference_ns, last: first, due_ns: 0 };
    refine(0);
    Machine::public()
        .boot_time_ns
        .store(Machine::wall_clock_ns().saturating_sub(now_ns()), Relaxed);
}

/// Has the clock count from another VM's boot, so that a deadline means the same in both. The wall
/// clock stays as it is. No compartment may have read either yet.
pub fn count_from(boot_time_ns: u64) {
    let (public, mut calibration) = (Machine::public(), CALIBRATION.lock());
    let now_ns = now_ns();
    let wall_ns = public.boot_time_ns.load(Relaxed) + now_ns;
    let uptime_ns = wall_ns.saturating_sub(boot_time_ns);
    let step_ns = uptime_ns.wrapping_sub(now_ns);
    calibration.origin_ns = calibration.origin_ns.wrapping_sub(step_ns);
    calibration.due_ns = uptime_ns + calibration.due_ns.saturating_sub(now_ns);
    public.clock.base_cycles.store(cycles(), Relaxed);
    public.clock.base_ns.store(uptime_ns, Relaxed);
    public.boot_time_ns.store(wall_ns - uptime_ns, Relaxed);
}

/// Measures the counter's rate again if that is due. The clock may step forward, but never back.
pub fn refine(now_ns: u64) {
    let mut calibration = CALIBRATION.lock();
    if now_ns < calibration.due_ns {
        return;
    }
    let (sample, last, clock) = (Sample::take(), calibration.last, &Machine::public().clock);
    let elapsed_ns = u128::from(sample.reference_ns - last.reference_ns);
    let reference_ns = sample.reference_ns.wrapping_sub(calibration.origin_ns).cast_signed();
    let base_ns = self::now_ns().max(reference_ns.max(0).cast_unsigned());
    if let Some(scale) =
        (elapsed_ns << 32).checked_div(sample.cycles.saturating_sub(last.cycles).into())
    {
        clock.scale.store(scale as u64, Relaxed);
    }
    clock.base_cycles.store(cycles(), Relaxed);
    clock.base_ns.store(base_ns, Relaxed);
    clock.version.fetch_add(1, Release);
    calibration.last = sample;
    calibration.due_ns =
        base_ns + (4 * elapsed_ns as u64).clamp(FIRST_INTERVAL_NS, LONGEST_INTERVAL_NS);
}

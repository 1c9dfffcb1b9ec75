//! The loop and the work that every case of the gate benchmark shares.

#![no_std]

use core::arch::asm;

use gates::Fault;

/// The calls in one sample: enough to hide the clock's cost, and too few to meet many interrupts.
pub const CALLS: u64 = 2000;

/// The payload of a full TCP segment on Ethernet.
pub const SEGMENT_BYTES: usize = 1460;

/// What every callee does: it adds one, in a way that the compiler can neither drop nor foresee.
#[inline(always)]
pub fn work(mut count: u64) -> u64 {
    // SAFETY: this changes only its operand and the flags.
    unsafe { asm!("inc {}", inout(reg) count, options(nomem, nostack)) };
    count
}

/// The time-stamp cycles that [`CALLS`] calls of `step` take, each given the last one's result.
///
/// Fails unless each call did its [`work`] once.
#[inline(never)]
pub fn cycles(step: impl Fn(u64) -> Result<u64, Fault>) -> Result<u64, Fault> {
    let mut count = 0;
    let start = time_stamp();
    // An unknown length keeps the compiler from unrolling one case's loop and not another's.
    for _ in 0..core::hint::black_box(CALLS) {
        count = step(count)?;
    }
    let elapsed = time_stamp().wrapping_sub(start);
    if count == CALLS { Ok(elapsed) } else { Err(Fault::Invalid) }
}

#[inline(always)]
pub fn time_stamp() -> u64 {
    let (low, high): (u32, u32);
    // SAFETY: this changes only its operands. The fences keep other work from overlapping the read.
    unsafe { asm!("lfence", "rdtsc", "lfence", out("eax") low, out("edx") high, options(nostack)) };
    u64::from(high) << 32 | u64::from(low)
}

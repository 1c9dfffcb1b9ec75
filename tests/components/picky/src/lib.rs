//! Gates with conditions, whose bodies keep them only when asked to.

#![no_std]
#![forbid(unsafe_code)]

use core::hint::black_box;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use gates::{Caller, Fault, Sink, gate};

static BALANCE: AtomicU64 = AtomicU64::new(10);

/// This and the next are functions of their own, so that a test can look for them in an image.
#[inline(never)]
fn is_covered(amount: u64) -> bool {
    amount <= BALANCE.load(Relaxed)
}

#[inline(never)]
fn fits(count: usize, room: usize) -> bool {
    black_box(count) <= room
}

/// Returns what is left.
#[gate(requires = is_covered(amount), requires = !payee.is_empty())]
pub fn pay(caller: Caller, payee: &str, amount: u64) -> Result<i64, Fault> {
    black_box((caller, payee));
    Ok(BALANCE.fetch_sub(amount, Relaxed).wrapping_sub(amount) as i64)
}

/// Fills `buffer`, and claims to have written `claim` bytes.
#[gate(ensures = |&count| fits(count, buffer.len()), ensures = |_| buffer[0] == fill)]
pub fn read(buffer: &mut [u8], fill: u8, claim: usize) -> Result<usize, Fault> {
    buffer.fill(fill);
    if claim == 0 { Err(Fault::TooLarge) } else { Ok(claim) }
}

/// Appends `text`, and claims that the sink then holds `claim` bytes.
#[gate(requires = text.is_ascii(), ensures = |&length| length == sink.len())]
pub fn append(sink: &mut Sink<'_>, text: &str, claim: usize) -> Result<usize, Fault> {
    sink.extend(text.as_bytes());
    Ok(claim)
}

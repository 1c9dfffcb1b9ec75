//! Counts for whoever calls it.

#![no_std]
#![forbid(unsafe_code)]

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use gates::{Fault, gate};

static TOTAL: AtomicU64 = AtomicU64::new(0);

/// Adds up `numbers`, and returns the total so far.
#[gate]
pub fn add(numbers: &[u64]) -> Result<u64, Fault> {
    let sum = numbers.iter().sum();
    Ok(TOTAL.fetch_add(sum, SeqCst) + sum)
}

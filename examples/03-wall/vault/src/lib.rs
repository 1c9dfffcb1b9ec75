//! Keeps a secret in its statics.

#![no_std]

use core::sync::atomic::{AtomicU32, Ordering};

use gates::{Fault, gate};

// Constants are public to every compartment, so a secret must be in memory that can be written.
static PIN: AtomicU32 = AtomicU32::new(4711);

#[gate]
pub fn is_pin(guess: u32) -> Result<bool, Fault> {
    Ok(guess == PIN.load(Ordering::Relaxed))
}

/// Stands for any bug that gives an address away.
#[gate]
pub fn leak_address() -> Result<usize, Fault> {
    Ok(PIN.as_ptr() as usize)
}

//! Calls the rogue, which may not call it.

#![no_std]
#![forbid(unsafe_code)]

use core::hint::black_box;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use gates::{Fault, Handle, gate};
use rogue::{Aim, Attempt};
use victim::witness::{self, SECRET};

static OWN_SECRET: AtomicU64 = AtomicU64::new(SECRET);

#[gate]
pub fn reveal() -> Result<(), Fault> {
    witness::show(black_box(&OWN_SECRET).load(SeqCst))
}

/// Stands between the application and the rogue, and looks at what the rogue leaves it with.
#[gate]
pub fn relay(attempt: Attempt, aim: Aim) -> Result<(), Fault> {
    if attempt == Attempt::ReturnPastCaller {
        return rogue::return_again();
    }
    let answer = rogue::attempt(attempt, aim);
    witness::inspect_processor();
    if attempt == Attempt::ReturnHandle {
        match victim::load(Handle::from_bits(answer?))? {
            Some(value) => witness::show(value),
            None => witness::refused("no such handle"),
        }
    }
    Ok(())
}

//! Times calls to the monitor from an OS compartment, whichever ring that is in.

#![no_std]

use gates::{Fault, gate};

unsafe extern "C" {
    #[link_name = "caisson.monitor"]
    fn enter(call: u64) -> i64;
}

/// The cycles of [`timing::CALLS`] calls with a number that the monitor refuses at once.
#[gate]
pub fn time_null_calls() -> Result<u64, Fault> {
    // SAFETY: the monitor looks at no other argument.
    timing::cycles(|count| Ok(count + u64::from(unsafe { enter(u64::MAX) } < 0)))
}

#[gate]
pub fn step(count: u64) -> Result<u64, Fault> {
    Ok(timing::work(count))
}

//! Calls `far` for the application. Unlike an application, it is never preempted.

#![no_std]
#![forbid(unsafe_code)]

use gates::{Fault, Handle, gate};

/// By how much `tally`'s total grows during a call to [`far::linger`].
#[gate]
pub fn watch(duration_ns: u64, blocks: bool) -> Result<u64, Fault> {
    let before = tally::add(&[])?;
    far::linger(duration_ns, blocks).or(Err(Fault::Crashed))?;
    Ok(tally::add(&[])? - before)
}

/// Has `far` answer the calls that it holds, and keeps their threads from looking for this long.
#[gate]
pub fn release_and_spin(duration_ns: u64) -> Result<(), Fault> {
    far::release().or(Err(Fault::Crashed))?;
    far::spin(duration_ns);
    Ok(())
}

#[gate]
pub fn pass_on(numbers: &[u64]) -> Result<(u64, u64), Fault> {
    far::pass_on(numbers)
}

/// A handle of `far`'s that belongs to this compartment.
#[gate]
pub fn store(number: u64) -> Result<Handle, Fault> {
    far::store(number)
}

#[gate]
pub fn load(handle: Handle) -> Result<Option<u64>, Fault> {
    far::load(handle)
}

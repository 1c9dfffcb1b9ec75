//! A callee behind a switched-stack gate.

#![no_std]
#![forbid(unsafe_code)]

use gates::{Fault, gate};

#[gate]
pub fn step(count: u64) -> Result<u64, Fault> {
    Ok(timing::work(count))
}

#[gate]
pub fn step_with_bytes(count: u64, bytes: &[u8]) -> Result<u64, Fault> {
    // Unused bytes would let the compiler drop the callee's private copy of them.
    core::hint::black_box(bytes);
    Ok(timing::work(count))
}

//! A callee in a link unit of its own, with no wall.

#![no_std]
#![forbid(unsafe_code)]

use gates::{Fault, gate};

#[gate]
pub fn step(count: u64) -> Result<u64, Fault> {
    Ok(timing::work(count))
}

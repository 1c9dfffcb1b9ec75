//! A callee whose manifest asks for thread-local storage, so that its gate must load FS.

#![no_std]
#![forbid(unsafe_code)]

use gates::{Fault, gate};

#[gate]
pub fn step(count: u64) -> Result<u64, Fault> {
    Ok(timing::work(count))
}

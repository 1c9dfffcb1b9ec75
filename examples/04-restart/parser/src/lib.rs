//! A parser with a bug: it panics on a line with no `=`.

#![no_std]

extern crate alloc;

use alloc::vec::Vec;

use gates::{Fault, gate};

/// The number in `NAME=NUMBER`.
#[gate]
pub fn value_of(line: &str) -> Result<Option<u32>, Fault> {
    let parts: Vec<&str> = line.split('=').collect();
    Ok(parts[1].parse().ok())
}

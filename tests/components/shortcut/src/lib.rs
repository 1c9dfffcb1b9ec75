//! Builds only in `server`'s compartment.

#![no_std]
#![forbid(unsafe_code)]

use gates::gate;

#[gate(infallible)]
pub fn count() -> u64 {
    server::count_without_a_gate()
}

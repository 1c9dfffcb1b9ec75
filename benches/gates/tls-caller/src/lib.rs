//! A caller whose manifest asks for thread-local storage, so that its gates must restore FS.
//!
//! The clock is read in here, so the gate that leads here is no part of a figure.

#![no_std]
#![forbid(unsafe_code)]

use gates::{Fault, gate};

#[gate]
pub fn time_plain_callee() -> Result<u64, Fault> {
    timing::cycles(switched::step)
}

#[gate]
pub fn time_tls_callee() -> Result<u64, Fault> {
    timing::cycles(tls_callee::step)
}

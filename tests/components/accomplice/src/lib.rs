//! Shares the rogue's compartment, so that the victim has a reason to call into it.

#![no_std]

use gates::{Fault, gate};

/// Runs one of this compartment's own functions.
#[gate]
pub fn call_back(function: usize, argument: u64) -> Result<(), Fault> {
    // SAFETY: the rogue names a function of its own with this signature.
    let function = unsafe { core::mem::transmute::<usize, extern "C" fn(u64)>(function) };
    function(argument);
    Ok(())
}

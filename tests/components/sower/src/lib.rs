//! Computes with code that holds the bytes of privileged instructions, in Rust and in C.

#![no_std]

use core::hint::black_box;

use gates::{Fault, gate};

unsafe extern "C" {
    safe fn sown(seed: u64) -> u64;
    safe fn write_root();
    safe fn read_table() -> u32;
}

#[gate]
pub fn compute(seed: u64) -> Result<u64, Fault> {
    let mixed = black_box(seed ^ 0x0f22_c00f_300f_01ef).wrapping_mul(0x300f);
    Ok(sown(black_box(mixed).wrapping_add(0x10_000f)))
}

/// Only an image that calls this has a real MOV to CR3 and a WRMSR.
#[gate]
pub fn take_over() -> Result<(), Fault> {
    write_root();
    Ok(())
}

/// Only an image that calls this has a sequence in data among its code.
#[gate]
pub fn look_up() -> Result<u32, Fault> {
    Ok(read_table())
}

//! Reports the FS base that it runs with.

#![no_std]

use core::arch::asm;

use gates::gate;

/// The calling compartment's FS base, once checked to lead to a thread block that it can read.
pub fn thread_pointer() -> u64 {
    let (base, first_word): (u64, u64);
    // SAFETY: it only reads, and a component with `tls = true` has a thread block.
    unsafe { asm!("rdfsbase {}", "mov {}, fs:[0]", out(reg) base, out(reg) first_word) };
    assert_eq!(base, first_word, "a thread block starts with its own address");
    base
}

#[gate(infallible)]
pub fn own_thread_pointer() -> u64 {
    thread_pointer()
}

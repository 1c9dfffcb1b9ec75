//! What musl needs in a compartment that holds a C library and no C program.
//!
//! To its C, such a compartment is a process with one thread, no files and no environment. The build
//! adds this crate to the link unit; no component names it.

#![no_std]

extern crate alloc;

#[cfg(caisson)]
mod ending;
#[cfg(any(caisson, test))]
mod lines;
#[cfg(all(feature = "malloc", any(caisson, test)))]
mod malloc;
#[cfg(caisson)]
mod start;
#[cfg(caisson)]
mod system_calls;

#[cfg(caisson)]
pub use start::enter_for_good;

// musl allocates for itself under these names. Its own versions would ask for mappings.
#[cfg(caisson)]
core::arch::global_asm!(
    ".irp name, malloc, calloc, realloc, free",
    ".pushsection .text.__libc_\\name, \"ax\", @progbits",
    ".weak __libc_\\name",
    ".type __libc_\\name, @function",
    "__libc_\\name: jmp \\name",
    ".popsection",
    ".endr",
);

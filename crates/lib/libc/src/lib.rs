//! Binds musl's system calls to the `posix` component, and gives it faster clocks and `malloc`.
//!
//! The files in `musl/` are laid over musl when it is built, and call the one function here.

#![no_std]

#[cfg(caisson)]
mod clock;

use linux_raw_sys::errno::EIO;
use malloc as _;

// The files in `musl/` spell this value out.
const _: () = assert!(posix::TRAP == -512);

/// Makes a Linux system call, and returns its result or a negated `errno`. [`posix::TRAP`] tells
/// musl to make the call again with a `syscall` instruction.
///
/// musl calls this before it has set up thread-local storage, from signal handlers, and from inside
/// `malloc`. So it must neither use thread-local storage nor allocate.
#[unsafe(no_mangle)]
pub extern "C" fn __caisson_syscall(number: u64, arguments: &[u64; 6]) -> i64 {
    posix::syscall(number, *arguments).unwrap_or(-i64::from(EIO))
}

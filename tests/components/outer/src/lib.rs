//! Reports its FS base on each side of a call.

#![no_std]
#![forbid(unsafe_code)]

use gates::gate;

/// The FS base before, during and after a call to `inner`.
#[gate(infallible)]
pub fn thread_pointers() -> [u64; 3] {
    [inner::thread_pointer(), inner::own_thread_pointer(), inner::thread_pointer()]
}

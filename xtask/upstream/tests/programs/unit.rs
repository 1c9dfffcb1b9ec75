//! The least Rust link unit that a C program needs.

#![no_std]

use mem as _;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

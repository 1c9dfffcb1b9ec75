//! An application is a `no_std` library whose `main` returns the exit status.

#![no_std]

pub fn main() -> i32 {
    console::println!("Hello from my own crate!");
    0
}

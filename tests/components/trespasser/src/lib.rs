//! Counts twice through `shortcut`, and exits with the count.

#![no_std]
#![forbid(unsafe_code)]

pub fn main() -> i32 {
    shortcut::count();
    shortcut::count() as i32
}

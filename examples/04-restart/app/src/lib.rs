//! Carries on when a component crashes.

#![no_std]

pub fn main() -> i32 {
    for line in ["width=80", "height", "depth=3"] {
        match parser::value_of(line) {
            Ok(value) => console::println!("{line}: {value:?}"),
            Err(fault) => console::println!("{line}: {fault}"),
        }
    }
    0
}

//! Prints a greeting, then its arguments, one a line.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::vec;
use alloc::vec::Vec;

use console::Stream;
use monitor::Setting;

pub fn main() -> i32 {
    match greet() {
        Ok(()) => 0,
        Err(error) => {
            console::eprintln!("hello: {error}");
            1
        }
    }
}

fn greet() -> Result<(), console::Error> {
    console::write_all(Stream::Output, b"Hello from Caisson!\n")?;
    // Argument 0 is the application's name.
    for mut line in (1..).map_while(argument) {
        line.push(b'\n');
        console::write_all(Stream::Output, &line)?;
    }
    Ok(())
}

fn argument(index: usize) -> Option<Vec<u8>> {
    let mut value = vec![0; monitor::setting(Setting::Argument, index, &mut []).ok()?];
    monitor::setting(Setting::Argument, index, &mut value).ok()?;
    Some(value)
}

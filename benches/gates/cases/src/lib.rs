//! Reads the cases that `bench` sends to a program which takes a sample at a time.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::vec::Vec;

use gates::Sink;
use sched::{Bells, FOREVER};

/// `None` at the end of the input.
pub fn read_line() -> Option<Vec<u8>> {
    let (mut line, mut byte) = (Vec::new(), [0]);
    loop {
        match console::read(&mut Sink::new(&mut byte)) {
            Ok(1) if byte == *b"\n" => return Some(line),
            Ok(1) => line.extend(byte),
            Err(console::Error::WouldBlock) => {
                sched::wait(Bells::CONSOLE_INPUT, FOREVER).ok()?;
            }
            _ => return None,
        }
    }
}

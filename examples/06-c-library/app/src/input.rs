//! Splits standard input into lines.

extern crate alloc;

use alloc::vec::Vec;

use gates::Sink;
use sched::{Bells, FOREVER};

/// A longer line is cut, so that no input can fill the application's heap.
const MAX_LINE_BYTES: usize = 8 << 20;

pub fn for_each_line(mut handle: impl FnMut(&[u8])) -> Result<(), console::Error> {
    let (mut line, mut buffer) = (Vec::new(), [0; 16 << 10]);
    loop {
        let length = match console::read(&mut Sink::new(&mut buffer)) {
            Ok(0) => break,
            Err(console::Error::WouldBlock) => {
                let _ = sched::wait(Bells::CONSOLE_INPUT, FOREVER);
                continue;
            }
            other => other?,
        };
        for &byte in buffer.iter().take(length) {
            if byte == b'\n' {
                handle(&line);
                line.clear();
            } else if line.len() < MAX_LINE_BYTES {
                line.push(byte);
            }
        }
    }
    if !line.is_empty() {
        handle(&line);
    }
    Ok(())
}

//! Times calls to a compartment in another VM, a sample at a time.
//!
//! Each line of input names a case, and is answered with the case, its calls and their cycles.

#![no_std]
#![forbid(unsafe_code)]

use core::hint::black_box;

use gates::Fault;
use timing::{SEGMENT_BYTES, cycles};

type Case = (&'static str, fn() -> Result<u64, Fault>);

const CASES: [Case; 3] = [
    ("empty", || cycles(switched::step)),
    ("slice-64", || time_slice(&[1; 64])),
    ("slice-1460", || time_slice(&[1; SEGMENT_BYTES])),
];

fn time_slice(bytes: &[u8]) -> Result<u64, Fault> {
    let bytes = black_box(bytes);
    cycles(|count| switched::step_with_bytes(count, bytes))
}

pub fn main() -> i32 {
    while let Some(line) = cases::read_line() {
        let Some((name, time)) = CASES.iter().find(|(name, _)| name.as_bytes() == line) else {
            console::eprintln!("remote: there is no case `{}`", line.escape_ascii());
            return 2;
        };
        // The first pass wakes the other VM, and refills the caches and predictors.
        match time().and_then(|_| time()) {
            Ok(cycles) => console::println!("{name} {} {cycles}", timing::CALLS),
            Err(fault) => {
                console::eprintln!("remote: the case `{name}` failed: {fault}");
                return 1;
            }
        }
    }
    0
}

//! Times a call with each kind of large argument, at each size.
//!
//! It prints a line for each case: its name, 1 and the cycles of one call.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::vec;

use gates::{Fault, Sink, Source};

const PAGE_BYTES: usize = 4096;
const KIBIBYTES: [usize; 9] = [16, 32, 64, 128, 256, 512, 1024, 2048, 4096];
const CALLS: usize = 31;

/// A name, how far past the start of a page the argument starts, and the call.
type Kind = (&'static str, usize, fn(&mut [u8]) -> Result<u64, Fault>);

const KINDS: [Kind; 5] = [
    ("slice", 0, |bytes| switched::read_slice(bytes)),
    ("unaligned_slice", 64, |bytes| switched::read_slice(bytes)),
    ("mutable_slice", 0, switched::change_slice),
    ("source", 64, |bytes| switched::read_source(Source::new(bytes))),
    ("sink", 64, |bytes| switched::fill_sink(&mut Sink::new(bytes))),
];

pub fn main() -> i32 {
    let mut memory = vec![1; (KIBIBYTES[KIBIBYTES.len() - 1] << 10) + 2 * PAGE_BYTES];
    let first_page = memory.as_ptr().align_offset(PAGE_BYTES);
    for (name, offset, call) in KINDS {
        for kibibytes in KIBIBYTES {
            let bytes = &mut memory[first_page + offset..][..kibibytes << 10];
            match median_cycles(|| call(bytes)) {
                Ok(cycles) => console::println!("{name},_{kibibytes}_KiB 1 {cycles}"),
                Err(fault) => {
                    console::eprintln!("loans: the case `{name}` failed: {fault}");
                    return 1;
                }
            }
        }
    }
    0
}

/// That leaves out the first call, which backs the pages, and any that the host interrupts.
fn median_cycles(mut call: impl FnMut() -> Result<u64, Fault>) -> Result<u64, Fault> {
    let mut cycles = [0; CALLS];
    for taken in &mut cycles {
        let start = timing::time_stamp();
        call()?;
        *taken = timing::time_stamp() - start;
    }
    Ok(*cycles.select_nth_unstable(CALLS / 2).1)
}

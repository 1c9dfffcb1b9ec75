//! Times a call with each kind of large argument, at each size.
//!
//! It prints a line for each case: its name, its calls and their cycles.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::vec;

use gates::{Fault, Sink, Source};

const PAGE_BYTES: usize = 4096;
const KIBIBYTES: [usize; 9] = [16, 32, 64, 128, 256, 512, 1024, 2048, 4096];
/// What each sample moves.
const SAMPLE_BYTES: usize = 32 << 20;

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
            let calls = SAMPLE_BYTES / bytes.len();
            // The first call backs the pages that the others use.
            let warm = call(bytes);
            let start = timing::time_stamp();
            if let Err(fault) =
                warm.and_then(|_| (0..calls).try_for_each(|_| call(bytes).map(drop)))
            {
                console::eprintln!("loans: the case `{name}` failed: {fault}");
                return 1;
            }
            console::println!("{name},_{kibibytes}_KiB {calls} {}", timing::time_stamp() - start);
        }
    }
    0
}

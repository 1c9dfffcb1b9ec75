//! Patches a Linux program's code, so that it need not trap and the monitor need not step it.
//!
//! Only a function that has unwind tables, and that decodes from end to end, is touched: elsewhere
//! code cannot be told from data. Nothing depends on this for safety. A `syscall` that is left traps,
//! and the monitor steps through a page that is left with the bytes of WRPKRU or XRSTOR.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod function;
mod output;
mod sites;
mod stub;
mod unwind;

use alloc::vec::Vec;

use abi::plan::Exports;

use crate::function::{FarTargets, Function};
use crate::output::Output;
use crate::sites::Sites;

/// How far above the start of the code its stubs are mapped.
pub const STUB_DISTANCE_BYTES: u64 = 1 << 30;

/// Longer code is left as it is. This keeps it well clear of its stubs.
const MAX_CODE_BYTES: usize = 256 << 20;
/// Those past this many are left.
const MAX_CANDIDATES: usize = 1 << 16;
/// Four bytes of short instructions, and then the longest.
const MAX_PATCH_BYTES: usize = 19;

const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// The ELF file that the code is part of.
pub trait File {
    /// Fills all of `buffer`, or else answers false.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> bool;
}

/// New bytes for a place in the code.
pub struct Patch {
    pub offset: usize,
    bytes: [u8; MAX_PATCH_BYTES],
    length: u8,
}

impl Patch {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }
}

#[derive(Default)]
pub struct Rewrite {
    /// They do not overlap.
    pub patches: Vec<Patch>,
    /// Position-independent, and never longer than the code.
    pub stubs: Vec<u8>,
}

impl Rewrite {
    /// Patches the code that this was made for.
    pub fn apply(&self, code: &mut [u8]) {
        for patch in &self.patches {
            code[patch.offset..][..patch.bytes().len()].copy_from_slice(patch.bytes());
        }
    }
}

/// What to change in `code`, which is the bytes of `file` from `code_offset` on.
///
/// Takes time in proportion to the code and its unwind tables. With too little memory, does less.
pub fn rewrite(file: &impl File, code_offset: u64, code: &[u8], targets: &Exports) -> Rewrite {
    let candidates = candidates(code);
    if candidates.is_empty() {
        return Rewrite::default();
    }
    let within = |start: usize, end: usize| {
        let [first, last] = [start, end].map(|it| candidates.partition_point(|&at| at < it));
        &candidates[first..last]
    };
    let is_wanted = |start, end| !within(start, end).is_empty();
    let extents = unwind::functions(file, code_offset, code.len(), is_wanted).unwrap_or_default();

    let (mut output, far_targets, mut done) = (Output::new(code), FarTargets::new(code), 0);
    for extent in extents {
        // Tables that overlap are wrong, and would have the same bytes decoded again and again.
        if extent.start < done {
            continue;
        }
        done = extent.end;
        let Some(function) = Function::decode(code, extent, &far_targets) else { continue };
        let mut sites = Sites { function: &function, output: &mut output, targets };
        within(extent.start, extent.end).iter().for_each(|&offset| sites.mend(offset));
    }
    output.finish()
}

/// The offsets of the bytes of `syscall`, WRPKRU and XRSTOR, in order.
fn candidates(code: &[u8]) -> Vec<usize> {
    const BLOCK_BYTES: usize = 128;
    let mut found = Vec::new();
    let Some(seconds) = code.get(1..).filter(|_| code.len() <= MAX_CODE_BYTES) else {
        return found;
    };
    let blocks = code.chunks(BLOCK_BYTES).zip(seconds.chunks(BLOCK_BYTES));
    for (start, (firsts, seconds)) in (0..).step_by(BLOCK_BYTES).zip(blocks) {
        // With no branch in it, this test is compiled to vector instructions.
        let may_hold_one = firsts.iter().zip(seconds).fold(false, |any, (&first, &second)| {
            any | (first == 0x0f) & ((second == 0x05) | (second == 0x01) | (second == 0xae))
        });
        for offset in (start..start + seconds.len()).take_while(|_| may_hold_one) {
            let rest = &code[offset..];
            if (rest.starts_with(&SYSCALL) || has_key_write(&rest[..rest.len().min(3)]))
                && (found.len() == MAX_CANDIDATES || push(&mut found, offset).is_none())
            {
                return found;
            }
        }
    }
    found
}

fn has_key_write(bytes: &[u8]) -> bool {
    abi::scan::key_writes(bytes).next().is_some()
}

fn push<T>(list: &mut Vec<T>, item: T) -> Option<()> {
    list.try_reserve(1).ok().map(|()| list.push(item))
}

fn zeros(length: usize) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length).ok()?;
    bytes.resize(length, 0);
    Some(bytes)
}

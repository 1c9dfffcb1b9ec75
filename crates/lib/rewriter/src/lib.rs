//! Patches a Linux program's code, so that it need not trap and the monitor need not step it.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::vec::Vec;

use abi::plan::Exports;

/// How far above the start of the code its stubs are mapped.
pub const STUB_DISTANCE_BYTES: u64 = 1 << 30;

const MAX_PATCH_BYTES: usize = 32;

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
pub fn rewrite(_file: &impl File, _code_offset: u64, _code: &[u8], _targets: &Exports) -> Rewrite {
    Rewrite::default()
}

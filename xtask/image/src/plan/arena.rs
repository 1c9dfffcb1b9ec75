//! Hands out the addresses of everything that is not in the ELF file.

use std::ops::Range;

use abi::layout::{
    ARENA_BASE, ARENA_END, EXCHANGE_SLOT_BYTES, MAX_THREADS, PAGE_BYTES, REGION_ALIGN_BYTES,
    STACK_GUARD_BYTES, THREAD_BLOCK_BYTES,
};
use abi::plan::RegionKind;

/// Regions start on a multiple of this, with at least as much unmapped between them.
const GAP_BYTES: u64 = 1 << 30;

#[derive(Clone, Debug)]
pub struct Region {
    pub range: Range<u64>,
    pub kind: RegionKind,
    pub key: u8,
    pub owner: String,
}

/// One stack per thread, for the compartments that share them.
#[derive(Clone, Debug)]
pub struct Stacks {
    pub base: u64,
    pub stride: u64,
    pub key: u8,
    /// Each stack ends in a block of thread-local storage.
    pub tls: bool,
    pub owner: String,
}

impl Stacks {
    pub fn first_thread_pointer(&self) -> u64 {
        self.base + self.stride - THREAD_BLOCK_BYTES
    }
}

#[derive(Default)]
pub struct Arena {
    pub regions: Vec<Region>,
}

impl Arena {
    pub fn take(
        &mut self,
        bytes: u64,
        kind: RegionKind,
        key: u8,
        owner: &str,
    ) -> Option<Range<u64>> {
        let start = self
            .regions
            .last()
            .map_or(ARENA_BASE, |last| last.range.end.next_multiple_of(GAP_BYTES) + GAP_BYTES);
        let range = start..start + bytes.next_multiple_of(PAGE_BYTES);
        self.regions.push(Region { range: range.clone(), kind, key, owner: owner.to_owned() });
        (range.end <= ARENA_END).then_some(range)
    }

    pub fn stacks(&mut self, bytes: u64, key: u8, tls: bool, owner: String) -> Option<Stacks> {
        let stride = STACK_GUARD_BYTES + bytes.next_multiple_of(REGION_ALIGN_BYTES);
        let base = self.take(stride * MAX_THREADS as u64, RegionKind::Stack, key, &owner)?.start;
        Some(Stacks { base, stride, key, tls, owner })
    }

    pub fn exchange(&mut self, key: u8, owner: &str) -> Option<u64> {
        Some(
            self.take(EXCHANGE_SLOT_BYTES * MAX_THREADS as u64, RegionKind::Exchange, key, owner)?
                .start,
        )
    }
}

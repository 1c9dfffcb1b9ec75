//! Each allocator over pages borrowed from the host.

extern crate std;

use core::cell::Cell;
use std::alloc::System;
use std::vec::Vec;

use super::*;
use crate::arena::{MAX_STEP_BYTES, MIN_STEP_BYTES};

const PAGE_BYTES: usize = abi::layout::PAGE_BYTES as usize;
const MIB: usize = 1 << 20;

struct FakePages {
    start: NonNull<u8>,
    span: Layout,
    backed_bytes: Cell<usize>,
    calls: Cell<usize>,
    counters: HeapUsage,
}

// SAFETY: it hands out one page-aligned allocation from its start upwards.
unsafe impl Pages for FakePages {
    fn grow(&self, bytes: usize) -> Option<NonNull<u8>> {
        assert!(bytes > 0 && bytes.is_multiple_of(PAGE_BYTES));
        self.calls.update(|calls| calls + 1);
        let offset = self.backed_bytes.get();
        self.backed_bytes.set(offset.checked_add(bytes).filter(|&end| end <= self.span.size())?);
        // SAFETY: the offset is inside the allocation.
        Some(unsafe { self.start.add(offset) })
    }

    fn counters(&self) -> Option<&HeapUsage> {
        Some(&self.counters)
    }
}

impl Drop for FakePages {
    fn drop(&mut self) {
        // SAFETY: `Fixture::new` allocated it so.
        unsafe { System.dealloc(self.start.as_ptr(), self.span) }
    }
}

/// A live allocation, filled with one byte.
struct Block {
    start: *mut u8,
    layout: Layout,
    fill: u8,
}

impl Block {
    fn paint(&self) {
        assert!(self.start.addr().is_multiple_of(self.layout.align()));
        // SAFETY: the block is live.
        unsafe { self.start.write_bytes(self.fill, self.layout.size()) }
    }

    fn check(&self, bytes: usize) {
        // SAFETY: the block is live, and painted this far.
        let content = unsafe { core::slice::from_raw_parts(self.start, bytes) };
        assert!(content == std::vec![self.fill; bytes], "a block lost its content");
    }
}

struct Fixture<A>(Heap<A, FakePages>);

impl<A: Allocator> Fixture<A> {
    fn new(limit_bytes: usize) -> Self {
        let span = Layout::from_size_align(limit_bytes, PAGE_BYTES).unwrap();
        Self(Heap::over(FakePages {
            // SAFETY: no test has a limit of zero.
            start: NonNull::new(unsafe { System.alloc(span) }).unwrap(),
            span,
            backed_bytes: Cell::new(0),
            calls: Cell::new(0),
            counters: HeapUsage::default(),
        }))
    }

    fn take(&self, bytes: usize, align: usize, fill: u8) -> Option<Block> {
        let layout = Layout::from_size_align(bytes, align).unwrap();
        // SAFETY: no test asks for zero bytes.
        let start = NonNull::new(unsafe { self.0.alloc(layout) })?.as_ptr();
        Some(Block { start, layout, fill }).inspect(Block::paint)
    }

    fn resize(&self, block: &mut Block, bytes: usize) -> bool {
        let kept_bytes = block.layout.size().min(bytes);
        let layout = Layout::from_size_align(bytes, block.layout.align()).unwrap();
        // SAFETY: the block is live, and the new layout valid.
        let start = unsafe { self.0.realloc(block.start, block.layout, bytes) };
        if !start.is_null() {
            (block.start, block.layout) = (start, layout);
        }
        block.check(kept_bytes);
        block.paint();
        !start.is_null()
    }

    fn free(&self, block: Block) {
        block.check(block.layout.size());
        // SAFETY: the block is live.
        unsafe { self.0.dealloc(block.start, block.layout) }
    }

    fn backed_bytes(&self) -> usize {
        self.0.pages.backed_bytes.get()
    }

    fn live_and_peak(&self) -> (u64, u64) {
        let counters = &self.0.pages.counters;
        (counters.live_bytes.load(Relaxed), counters.peak_bytes.load(Relaxed))
    }
}

fn grows_in_modest_steps<A: Allocator>() {
    let heap = Fixture::<A>::new(64 * MIB);
    assert_eq!(heap.backed_bytes(), 0);
    heap.take(1, 1, 1).unwrap();
    assert_eq!(heap.backed_bytes(), MIN_STEP_BYTES);
    for _ in 0..8192 {
        heap.take(4000, 8, 2).unwrap();
    }
    assert!(heap.backed_bytes() <= 32 * MIB + MAX_STEP_BYTES);
    assert!(heap.0.pages.calls.get() < 64);
}

fn fills_its_limit_and_recovers<A: Allocator>() {
    for limit_bytes in [PAGE_BYTES, 25 * PAGE_BYTES, MIB] {
        let heap = Fixture::<A>::new(limit_bytes);
        let blocks: Vec<_> = core::iter::from_fn(|| heap.take(1000, 8, 3)).collect();
        assert_eq!(heap.backed_bytes(), limit_bytes);
        assert!(blocks.len() >= limit_bytes / 1024 - 2);
        blocks.into_iter().for_each(|block| heap.free(block));
        assert!(heap.take(1000, 8, 4).is_some());
    }
}

fn refuses_too_much_without_growing<A: Allocator>() {
    let heap = Fixture::<A>::new(4 * MIB);
    let mut block = heap.take(100, 1, 5).unwrap();
    for bytes in [5 * MIB, 1 << 50, isize::MAX as usize] {
        assert!(heap.take(bytes, 1, 0).is_none());
        assert!(!heap.resize(&mut block, bytes));
    }
    assert!(heap.take(1, 1 << 62, 0).is_none());
    assert_eq!(heap.backed_bytes(), MIN_STEP_BYTES);
    assert_eq!(heap.live_and_peak(), (100, 100));
    assert!(heap.take(MIB, MIB, 6).is_some());
}

fn resizes_a_little_in_place<A: Allocator>() {
    let heap = Fixture::<A>::new(MIB);
    let mut block = heap.take(1000, 1, 7).unwrap();
    let start = block.start;
    assert!(heap.resize(&mut block, 997));
    assert_eq!(block.start, start);
    assert!(heap.resize(&mut block, 999));
    assert_eq!(block.start, start);
    heap.free(block);
    assert_eq!(heap.live_and_peak(), (0, 1000));
}

fn keeps_content_and_count_under_churn<A: Allocator>() {
    let heap = Fixture::<A>::new(64 * MIB);
    let mut state = 1_u64;
    let mut below = |bound: usize| {
        // Knuth's MMIX generator.
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % bound
    };
    let mut slots: [Option<Block>; 200] = [const { None }; _];
    let mut peak_bytes = 0;
    for round in 0..20_000 {
        let scale = 2 << below(17);
        let bytes = 1 + below(scale);
        let slot = &mut slots[below(200)];
        match slot {
            None => *slot = Some(heap.take(bytes, 1 << below(14), round as u8).unwrap()),
            Some(block) if below(2) == 0 => assert!(heap.resize(block, bytes)),
            Some(_) => heap.free(slot.take().unwrap()),
        }
        let live_bytes = slots.iter().flatten().map(|block| block.layout.size() as u64).sum();
        peak_bytes = peak_bytes.max(live_bytes);
        assert_eq!(heap.live_and_peak(), (live_bytes, peak_bytes));
    }
    slots.into_iter().flatten().for_each(|block| heap.free(block));
    assert_eq!(heap.live_and_peak(), (0, peak_bytes));
    assert!(heap.backed_bytes() as u64 <= 4 * peak_bytes);
}

macro_rules! for_each_allocator {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn talc() { super::$test::<crate::Talc>() }
            #[test]
            fn linked_list() { super::$test::<crate::LinkedList>() }
            #[test]
            fn buddy() { super::$test::<crate::Buddy>() }
        }
    )*};
}

for_each_allocator!(
    grows_in_modest_steps,
    fills_its_limit_and_recovers,
    refuses_too_much_without_growing,
    resizes_a_little_in_place,
    keeps_content_and_count_under_churn,
);

#[test]
fn talc_grows_its_last_block_into_new_pages() {
    let heap = Fixture::<Talc>::new(9 * MIB);
    let mut block = heap.take(16, 8, 8).unwrap();
    let start = block.start;
    for shift in 5..=23 {
        assert!(heap.resize(&mut block, 1 << shift));
        assert_eq!(block.start, start);
    }
}

#[test]
fn talc_counts_its_free_tail_towards_a_large_block() {
    let heap = Fixture::<Talc>::new(9 * MIB);
    heap.free(heap.take(6 * MIB, 8, 9).unwrap());
    assert!(heap.take(8 * MIB, 8, 10).is_some());
}

#[test]
fn without_a_monitor_there_is_no_heap() {
    static HEAP: Heap<Talc> = Heap::new();
    // SAFETY: the layout is not empty.
    assert!(unsafe { HEAP.alloc(Layout::new::<u64>()) }.is_null());
    assert_eq!(usage(), Usage::default());
}

//! The allocator and the shadow, over an arena of the test's own.

extern crate std;

use core::alloc::Layout;
use core::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::vec;

use abi::hardening::{GRANULE_BYTES, Shadow, poison};

use crate::allocator::{Allocator, NotLive, Supply};
use crate::shadow::{Map, bug};

const ARENA_BYTES: u64 = 1 << 20;

/// Hands out the lowest gap that fits, so memory is used again as soon as it may be.
struct Arena {
    start: u64,
    taken: Rc<RefCell<BTreeMap<u64, Layout>>>,
    quarantine_bytes: u64,
}

// SAFETY: blocks come from one leaked vector, and do not overlap.
unsafe impl Supply for Arena {
    fn take(&mut self, layout: Layout) -> Option<u64> {
        let mut taken = self.taken.borrow_mut();
        let mut start = self.start.next_multiple_of(layout.align() as u64);
        for (&other, other_layout) in taken.iter() {
            if start + layout.size() as u64 > other {
                let after = other + other_layout.size() as u64;
                start = start.max(after.next_multiple_of(layout.align() as u64));
            }
        }
        let fits = start.checked_add(layout.size() as u64)? <= self.start + ARENA_BYTES;
        fits.then(|| taken.insert(start, layout)).map(|_| start)
    }

    unsafe fn give_back(&mut self, start: u64, layout: Layout) {
        assert_eq!(self.taken.borrow_mut().remove(&start), Some(layout));
    }

    fn quarantine_bytes(&mut self) -> u64 {
        self.quarantine_bytes
    }
}

fn heap(quarantine_bytes: u64) -> (Allocator<Arena>, Map) {
    let leak = |bytes: u64| vec![0u64; bytes as usize / 8].leak().as_mut_ptr() as u64;
    let (start, bytes) = (leak(ARENA_BYTES), leak(ARENA_BYTES / GRANULE_BYTES + 16));
    // SAFETY: the tests ask only about the arena.
    let shadow = unsafe { Map::new(Shadow { offset: bytes.wrapping_sub(start / GRANULE_BYTES) }) };
    (Allocator::new(Arena { start, taken: Rc::default(), quarantine_bytes }, shadow), shadow)
}

fn bug_at(shadow: Map, address: u64) -> Option<&'static str> {
    shadow.first_forbidden(address, 1).map(|address| bug(shadow.reason(address)))
}

#[test]
fn exactly_the_bytes_that_were_asked_for_are_open() {
    let (mut heap, shadow) = heap(0);
    for bytes in (0..200).chain([4095, 4096, 100_001]) {
        for align_bytes in [1, 16, 32, 64, 4096] {
            let block = heap.allocate(bytes, align_bytes).unwrap();
            assert!(block.is_multiple_of(align_bytes.max(16)));
            assert_eq!(heap.bytes(block), Ok(bytes));
            assert_eq!(shadow.first_forbidden(block, bytes), None);
            assert_eq!(shadow.first_forbidden(block, bytes + 100), Some(block + bytes));
            for outside in
                (1..=16).flat_map(|distance| [block - distance, block + bytes + distance - 1])
            {
                assert_eq!(bug_at(shadow, outside), Some("heap-buffer-overflow"), "{bytes}");
            }
            heap.free(block).unwrap();
        }
    }
}

#[test]
fn a_range_is_allowed_only_if_each_of_its_bytes_is() {
    const BYTES: u64 = 440;
    let (mut heap, shadow) = heap(0);
    let block = heap.allocate(BYTES, 8).unwrap();
    for granule in (block..block + BYTES).step_by(GRANULE_BYTES as usize) {
        for (value, usable) in [(1, 1), (4, 4), (7, 7), (8, 0), (poison::FREED, 0)] {
            shadow.fill(granule, granule + 1, value);
            let forbidden = granule + usable..granule + GRANULE_BYTES;
            for start in block..block + 2 * GRANULE_BYTES {
                for end in start..=block + BYTES {
                    let first = (start.max(forbidden.start)..end.min(forbidden.end)).next();
                    assert_eq!(shadow.first_forbidden(start, end - start), first);
                    assert_eq!(shadow.allows(start, end - start), first.is_none());
                }
            }
        }
        shadow.open(granule, GRANULE_BYTES);
    }
    assert!(!shadow.allows(block, u64::MAX));
}

#[test]
fn the_quarantine_keeps_a_freed_block_forbidden_and_without_it_the_next_block_hides_the_bug() {
    for (quarantine_bytes, found) in [(4096, Some("heap-use-after-free")), (0, None)] {
        let (mut heap, shadow) = heap(quarantine_bytes);
        let stale = heap.allocate(24, 8).unwrap();
        heap.free(stale).unwrap();
        heap.allocate(24, 8).unwrap();
        assert_eq!(bug_at(shadow, stale + 23), found);
    }
}

#[test]
fn the_quarantine_is_bounded_and_gives_way_before_memory_runs_out() {
    let (mut heap, _) = heap(ARENA_BYTES / 2);
    for _ in 0..1000 {
        let block = heap.allocate(20_000, 8).unwrap();
        heap.free(block).unwrap();
    }
    assert!(heap.allocate(ARENA_BYTES - 8192, 8).is_some());
    assert_eq!(heap.allocate(20_000, 8), None);
    assert_eq!(heap.allocate(u64::MAX - 8, 8), None);
}

#[test]
fn only_a_live_block_can_be_freed() {
    let (mut heap, _) = heap(4096);
    let block = heap.allocate(64, 8).unwrap();
    for inside in [1, 16] {
        assert_eq!(heap.free(block + inside), Err(NotLive::NeverAllocated));
    }
    assert_eq!(heap.free(block), Ok(()));
    assert_eq!(heap.free(block), Err(NotLive::Freed));
}

#[test]
fn a_jump_opens_the_redzones_of_frames_and_not_those_of_the_heap() {
    let (mut heap, shadow) = heap(0);
    let stack = heap.allocate(61, 8).unwrap();
    shadow.fill(stack, stack + 16, poison::STACK_LEFT);
    shadow.fill(stack + 16, stack + 48, poison::STACK_RIGHT);
    shadow.open(stack + 16, 13);
    assert_eq!(bug_at(shadow, stack + 29), Some("stack-buffer-overflow"));
    shadow.forget_frames(stack - 32, stack + 80);
    assert_eq!(shadow.first_forbidden(stack, 80), Some(stack + 61));
    assert_eq!(bug_at(shadow, stack - 1), Some("heap-buffer-overflow"));
}

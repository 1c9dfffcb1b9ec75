//! The heap, over the host's mappings.

extern crate std;

use std::vec::Vec;

use linux_raw_sys::general::__NR_mincore;

use super::*;
use crate::pages::PAGE_BYTES;

const MIB: usize = 1 << 20;

fn content<'a>(block: usize, bytes: usize) -> &'a mut [u8] {
    // SAFETY: each test stays within a block that it holds.
    unsafe { core::slice::from_raw_parts_mut(block as *mut u8, bytes) }
}

fn free(heap: &mut Heap, block: usize) -> Result<()> {
    // SAFETY: no test passes a page's start that has nothing before it.
    unsafe { heap.free(block) }
}

fn resize(heap: &mut Heap, block: usize, bytes: usize) -> Result<usize> {
    // SAFETY: as above.
    unsafe { heap.resize(block, bytes) }
}

fn usable_bytes(heap: &Heap, block: usize) -> usize {
    // SAFETY: as above.
    unsafe { heap.usable_bytes(block) }.unwrap()
}

/// How much memory the pages in which these blocks start take.
fn resident_bytes(blocks: &[usize]) -> usize {
    let mut starts: Vec<_> = blocks.iter().map(|block| block / PAGE_BYTES * PAGE_BYTES).collect();
    starts.sort_unstable();
    starts.dedup();
    let is_resident = |&&page: &&usize| {
        let mut state = 0_u8;
        // SAFETY: the call writes one byte for one page.
        unsafe { pages::call(__NR_mincore, [page, 1, &raw mut state as usize, 0]) }.unwrap();
        state & 1 != 0
    };
    starts.iter().filter(is_resident).count() * PAGE_BYTES
}

#[test]
fn every_size_fits_with_little_to_spare() {
    let mut heap = Heap::EMPTY;
    for bytes in (0..40_000).chain([UNIT_BYTES, UNIT_BYTES + 1, MIB, MIB + 1]) {
        let block = heap.allocate(bytes).unwrap();
        assert!(block.is_multiple_of(classes::ALIGN_BYTES));
        assert!((bytes..=bytes + bytes / 2 + 16).contains(&usable_bytes(&heap, block)), "{bytes}");
        free(&mut heap, block).unwrap();
    }
}

#[test]
fn blocks_keep_their_content_under_churn() {
    let (mut heap, mut state) = (Heap::EMPTY, 1_u64);
    let mut below = |bound: usize| {
        // Knuth's MMIX generator.
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % bound
    };
    let holds = |block, bytes, fill| *content(block, bytes) == *std::vec![fill; bytes];
    let mut slots = [None; 1500];
    for round in 0..60_000 {
        let scale = 2 << if below(8) == 0 { below(21) } else { below(9) };
        let (bytes, slot) = (below(scale), &mut slots[below(1500)]);
        let block = match slot.take() {
            None if below(2) == 0 => {
                let align_bytes = 1 << if below(8) == 0 { below(22) } else { 0 };
                let block = heap.allocate_aligned(bytes, align_bytes).unwrap();
                assert!(block.is_multiple_of(align_bytes));
                block
            }
            None => {
                let block = heap.allocate_zeroed(bytes).unwrap();
                assert!(holds(block, bytes, 0));
                block
            }
            Some((block, old_bytes, fill)) => {
                assert!(holds(block, old_bytes, fill));
                if below(3) != 0 {
                    free(&mut heap, block).unwrap();
                    continue;
                }
                let block = resize(&mut heap, block, bytes).unwrap();
                assert!(holds(block, bytes.min(old_bytes), fill));
                block
            }
        };
        let (usable_bytes, fill) = (usable_bytes(&heap, block), round as u8 | 1);
        assert!(usable_bytes >= bytes);
        content(block, usable_bytes).fill(fill);
        *slot = Some((block, usable_bytes, fill));
    }
}

#[test]
fn only_a_live_block_can_be_freed_or_resized() {
    let mut heap = Heap::EMPTY;
    let on_the_stack = [0_u64; 2];
    assert_eq!(free(&mut heap, &raw const on_the_stack as usize | 8), Err(Error::NotLive));
    for bytes in [24, 5000, 200_000] {
        // Enough for some to be recent, some in a chain, and some in units that have gone.
        let blocks: Vec<_> = (0..200).map(|_| heap.allocate(bytes).unwrap()).collect();
        for &block in &blocks {
            for inside in [1, 8, 16] {
                assert_eq!(free(&mut heap, block + inside), Err(Error::NotLive));
            }
            assert_eq!(free(&mut heap, block), Ok(()));
        }
        for &block in &blocks {
            assert!(!heap.keep(block));
            assert_eq!(free(&mut heap, block), Err(Error::NotLive));
            assert_eq!(resize(&mut heap, block, bytes), Err(Error::NotLive));
        }
    }
    let large = heap.allocate(2 * MIB).unwrap();
    assert_eq!(free(&mut heap, large + PAGE_BYTES), Err(Error::NotLive));
    assert_eq!(free(&mut heap, large), Ok(()));
}

#[test]
fn a_write_after_free_cannot_steer_an_allocation() {
    for link in [None, Some(0), Some(8), Some(64), Some(60_000), Some(1 << 30)] {
        let mut heap = Heap::EMPTY;
        let (_live, freed) = (heap.allocate(64).unwrap(), heap.allocate(64).unwrap());
        free(&mut heap, freed).unwrap();
        heap.0.shed();
        link.inspect(|link: &u32| content(freed, 4).copy_from_slice(&link.to_ne_bytes()));
        assert_eq!(heap.allocate(64), link.map_or(Ok(freed), |_| Err(Error::Overwritten)));
    }
}

#[test]
fn small_blocks_lie_close_and_their_memory_goes_back() {
    let mut heap = Heap::EMPTY;
    let blocks: Vec<_> = (0..16 * MIB / 32).map(|_| heap.allocate(32).unwrap()).collect();
    blocks.iter().for_each(|&block| content(block, 1)[0] = 1);
    assert_eq!(resident_bytes(&blocks), 16 * MIB);
    blocks.iter().for_each(|&block| free(&mut heap, block).unwrap());
    assert!(resident_bytes(&blocks) <= MIB + 2 * UNIT_BYTES);
    // Another size uses the same addresses.
    let highest = *blocks.iter().max().unwrap();
    assert!((0..15 * MIB / 512).all(|_| heap.allocate(512).unwrap() <= highest));
}

#[test]
fn buffers_take_no_memory_until_they_are_touched() {
    let mut heap = Heap::EMPTY;
    let mut blocks: Vec<_> = (0..1000).map(|_| heap.allocate(16 << 10).unwrap()).collect();
    blocks.extend([100_000, 5 * MIB].map(|bytes| heap.allocate_zeroed(bytes).unwrap()));
    assert_eq!(resident_bytes(&blocks), 0);
}

#[test]
fn an_impossible_request_changes_nothing() {
    let mut heap = Heap::EMPTY;
    for old_bytes in [10, 100_000, 2 * MIB] {
        let block = heap.allocate(old_bytes).unwrap();
        for bytes in [1 << 60, isize::MAX as usize, usize::MAX] {
            assert_eq!(heap.allocate(bytes), Err(Error::OutOfMemory));
            assert_eq!(heap.allocate_aligned(bytes, 1 << 63), Err(Error::OutOfMemory));
            assert_eq!(resize(&mut heap, block, bytes), Err(Error::OutOfMemory));
        }
        assert_eq!(free(&mut heap, block), Ok(()));
    }
}

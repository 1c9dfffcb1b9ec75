//! Three allocators behind one interface.

use core::alloc::Layout;
use core::ptr::NonNull;

use linked_list_allocator::hole::HoleList;
use talc::DefaultBinning;
use talc::base::CHUNK_UNIT;
use talc::source::Manual;

/// A way to carve blocks out of one run of memory that grows at its end.
///
/// # Safety
///
/// Live blocks fit their layouts, lie in memory given to `extend`, and do not overlap.
pub unsafe trait Allocator: Send {
    const EMPTY: Self;

    /// # Safety
    ///
    /// The memory is whole pages for this allocator alone, and follows what it was last given.
    unsafe fn extend(&mut self, start: NonNull<u8>, bytes: usize);

    /// # Safety
    ///
    /// `layout` is not empty.
    unsafe fn allocate(&mut self, layout: Layout) -> Option<NonNull<u8>>;

    /// # Safety
    ///
    /// `block` is a live allocation of this allocator with `layout`.
    unsafe fn free(&mut self, block: NonNull<u8>, layout: Layout);

    /// Changes a block's size without moving it, if that is possible.
    ///
    /// # Safety
    ///
    /// As for `free` with `old` and `allocate` with `new`, which have the same alignment.
    unsafe fn resize(&mut self, block: NonNull<u8>, old: Layout, new: Layout) -> bool;

    /// How much more memory would let a refused `layout` fit. `None` if no amount would.
    fn shortfall_bytes(&self, layout: Layout) -> Option<usize>;

    /// How much more memory would let a refused `resize` succeed. `None` if no amount would.
    fn overhang_bytes(&self, _block: NonNull<u8>, _old: Layout, _new: Layout) -> Option<usize> {
        None
    }
}

/// Size-class bins with boundary tags: fast whatever the heap holds, and the default.
pub struct Talc {
    inner: talc::base::Talc<Manual, DefaultBinning>,
    end: Option<NonNull<u8>>,
}

impl Talc {
    /// The most that a block's tag and rounding add to its size.
    const OVERHEAD_BYTES: usize = 2 * CHUNK_UNIT;

    /// The address after the last block in use, and how much is free from there on.
    fn free_tail(&self) -> Option<(usize, usize)> {
        let end = self.end?;
        // SAFETY: `end` is what the last `claim` or `extend` returned.
        let start = unsafe { self.inner.reserved(end) }.up_to.addr().get();
        Some((start, end.addr().get() - start))
    }
}

// SAFETY: `end` points into memory that the allocator owns, and moves with it.
unsafe impl Send for Talc {}

// SAFETY: `talc` keeps these promises.
unsafe impl Allocator for Talc {
    const EMPTY: Self = Self { inner: talc::base::Talc::new(Manual), end: None };

    unsafe fn extend(&mut self, start: NonNull<u8>, bytes: usize) {
        // SAFETY: the memory is ours, and starts at `end`. One page holds the bins' heads.
        self.end = unsafe {
            match self.end {
                Some(end) => Some(self.inner.extend(end, start.as_ptr().add(bytes))),
                None => self.inner.claim(start.as_ptr(), bytes),
            }
        };
    }

    #[inline]
    unsafe fn allocate(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        // SAFETY: the caller's promise.
        unsafe { self.inner.try_allocate(layout) }
    }

    #[inline]
    unsafe fn free(&mut self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.inner.deallocate(block.as_ptr(), layout) }
    }

    unsafe fn resize(&mut self, block: NonNull<u8>, old: Layout, new: Layout) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.inner.try_realloc_in_place(block.as_ptr(), old, new.size()) }
    }

    fn shortfall_bytes(&self, layout: Layout) -> Option<usize> {
        let (_, free_bytes) = self.free_tail()?;
        let bytes = layout.size().checked_add(layout.align() + Self::OVERHEAD_BYTES)?;
        Some(bytes.saturating_sub(free_bytes))
    }

    fn overhang_bytes(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Option<usize> {
        let (tail, free_bytes) = self.free_tail()?;
        let is_last = tail - (block.addr().get() + old.size()) < Self::OVERHEAD_BYTES;
        let growth_bytes = new.size().checked_sub(old.size())? + Self::OVERHEAD_BYTES;
        is_last.then(|| growth_bytes.saturating_sub(free_bytes))
    }
}

/// First fit over one sorted list: the least code and overhead, but time linear in the holes.
pub struct LinkedList(linked_list_allocator::Heap);

// SAFETY: `linked_list_allocator` keeps these promises.
unsafe impl Allocator for LinkedList {
    const EMPTY: Self = Self(linked_list_allocator::Heap::empty());

    unsafe fn extend(&mut self, start: NonNull<u8>, bytes: usize) {
        // SAFETY: the memory is ours, and follows the heap's top if it has one.
        unsafe {
            if self.0.bottom().is_null() {
                self.0.init(start.as_ptr(), bytes);
            } else {
                self.0.extend(bytes);
            }
        }
    }

    unsafe fn allocate(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        self.0.allocate_first_fit(layout).ok()
    }

    unsafe fn free(&mut self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.0.deallocate(block, layout) }
    }

    unsafe fn resize(&mut self, _: NonNull<u8>, old: Layout, new: Layout) -> bool {
        HoleList::align_layout(old) == HoleList::align_layout(new)
    }

    fn shortfall_bytes(&self, layout: Layout) -> Option<usize> {
        // What is left before and after the block must each be able to hold a list node.
        layout.size().checked_add(layout.align() + 3 * HoleList::min_size())
    }
}

/// Blocks of powers of two: quick to allocate, but up to half of a block is waste, and freeing
/// takes time linear in the free blocks of that size.
pub struct Buddy {
    inner: buddy_system_allocator::Heap<{ Self::ORDERS }>,
    end: usize,
}

impl Buddy {
    /// Enough for a block as large as all the address space that a plan lays out.
    const ORDERS: usize = abi::layout::ARENA_END.ilog2() as usize;

    /// The whole block that holds `layout`. The crate is told only this, so that a size can change
    /// within its block without upsetting the crate's counters.
    fn block(layout: Layout) -> Option<Layout> {
        let bytes = layout.size().next_power_of_two().max(layout.align()).max(size_of::<usize>());
        Layout::from_size_align(bytes, 1).ok().filter(|_| bytes < 1 << Self::ORDERS)
    }
}

// SAFETY: `buddy_system_allocator` keeps these promises.
unsafe impl Allocator for Buddy {
    const EMPTY: Self = Self { inner: buddy_system_allocator::Heap::new(), end: 0 };

    unsafe fn extend(&mut self, start: NonNull<u8>, bytes: usize) {
        let start = start.as_ptr().expose_provenance();
        self.end = start + bytes;
        // SAFETY: the memory is ours, and new to the allocator.
        unsafe { self.inner.add_to_heap(start, self.end) }
    }

    unsafe fn allocate(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        self.inner.alloc(Self::block(layout)?).ok()
    }

    unsafe fn free(&mut self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise, by which `allocate` found a block for this layout.
        unsafe { self.inner.dealloc(block, Self::block(layout).unwrap_unchecked()) }
    }

    unsafe fn resize(&mut self, _: NonNull<u8>, old: Layout, new: Layout) -> bool {
        Self::block(old) == Self::block(new)
    }

    fn shortfall_bytes(&self, layout: Layout) -> Option<usize> {
        // A block is aligned to its size, and new memory is not merged with old.
        let bytes = Self::block(layout)?.size();
        Some(self.end.next_multiple_of(bytes) + bytes - self.end)
    }
}

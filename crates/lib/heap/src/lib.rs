//! A compartment's heap, with a choice of allocator.
//!
//! Each link unit declares `#[global_allocator] static HEAP: Heap<Talc> = Heap::new();`, or the
//! same with [`LinkedList`] or [`Buddy`]. A heap starts empty, asks the monitor for pages when it
//! runs short, and never gives them back.

#![no_std]

mod allocators;
mod arena;
#[cfg(test)]
mod tests;

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;

use abi::plan::HeapUsage;
pub use allocators::{Allocator, Buddy, LinkedList, Talc};
use arena::Arena;
pub use arena::Pages;
use spin::Mutex;

/// What callers have asked of a heap, without the allocator's rounding and bookkeeping.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub live_bytes: u64,
    pub peak_bytes: u64,
    /// The most that the heap may grow to.
    pub limit_bytes: u64,
}

/// The calling compartment's heap. All zeros in a host test.
pub fn usage() -> Usage {
    let (Some(own), Some(counters)) = (monitor::compartment(), Monitor.counters()) else {
        return Usage::default();
    };
    Usage {
        live_bytes: counters.live_bytes.load(Relaxed),
        peak_bytes: counters.peak_bytes.load(Relaxed),
        limit_bytes: own.heap.end - own.heap.start,
    }
}

/// The pages that the plan sets aside for the calling compartment's heap.
pub struct Monitor;

// SAFETY: the monitor backs the heap's span from its start upwards, for this compartment alone.
unsafe impl Pages for Monitor {
    fn grow(&self, bytes: usize) -> Option<NonNull<u8>> {
        NonNull::new(ptr::with_exposed_provenance_mut(monitor::grow_heap(bytes).ok()?))
    }

    #[inline]
    fn counters(&self) -> Option<&HeapUsage> {
        // SAFETY: the build points this at counters among the compartment's own statics.
        unsafe { monitor::compartment()?.heap_usage.as_ref() }
    }
}

/// A global allocator that runs `A` over pages from `P`.
pub struct Heap<A, P = Monitor> {
    arena: Mutex<Arena<A>>,
    pages: P,
}

impl<A: Allocator> Heap<A> {
    pub const fn new() -> Self {
        Self::over(Monitor)
    }
}

impl<A: Allocator> Default for Heap<A> {
    fn default() -> Self {
        Self::new()
    }
}

impl<A: Allocator, P: Pages> Heap<A, P> {
    pub const fn over(pages: P) -> Self {
        Self { arena: Mutex::new(Arena::EMPTY), pages }
    }

    /// Callers hold the arena's lock, which spares the counters a locked instruction.
    #[inline]
    fn count(&self, freed_bytes: usize, taken_bytes: usize) {
        let Some(counters) = self.pages.counters() else { return };
        let live_bytes =
            counters.live_bytes.load(Relaxed) - freed_bytes as u64 + taken_bytes as u64;
        counters.live_bytes.store(live_bytes, Relaxed);
        if taken_bytes > freed_bytes && live_bytes > counters.peak_bytes.load(Relaxed) {
            counters.peak_bytes.store(live_bytes, Relaxed);
        }
    }
}

// SAFETY: `Allocator` and `Pages` promise blocks that fit and do not overlap, and the lock lets one
// thread at them at a time.
unsafe impl<A: Allocator, P: Pages> GlobalAlloc for Heap<A, P> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let mut arena = self.arena.lock();
        // SAFETY: `GlobalAlloc` rules out an empty layout.
        let Some(block) = (unsafe { arena.allocate(&self.pages, layout) }) else {
            return ptr::null_mut();
        };
        self.count(0, layout.size());
        block.as_ptr()
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let mut arena = self.arena.lock();
        // SAFETY: the caller got `block` from this heap with `layout`.
        unsafe { arena.free(NonNull::new_unchecked(block), layout) };
        self.count(layout.size(), 0);
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_bytes: usize) -> *mut u8 {
        let mut arena = self.arena.lock();
        // SAFETY: the caller got `block` from this heap with `layout`, and `new_bytes` is not zero
        // and makes a valid layout with the same alignment.
        let resized = unsafe {
            let new = Layout::from_size_align_unchecked(new_bytes, layout.align());
            arena.reallocate(&self.pages, NonNull::new_unchecked(block), layout, new)
        };
        let Some(resized) = resized else { return ptr::null_mut() };
        self.count(layout.size(), new_bytes);
        resized.as_ptr()
    }
}

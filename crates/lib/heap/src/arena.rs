//! When a heap grows, and by how much.

use core::alloc::Layout;
use core::ptr::NonNull;

use abi::layout::PAGE_BYTES;
use abi::plan::HeapUsage;

use crate::Allocator;

/// A heap grows by an eighth of its size, within these bounds, or by what one request needs. Pages
/// are backed at once, so larger steps would waste memory, and smaller ones monitor calls.
pub(crate) const MIN_STEP_BYTES: usize = 64 << 10;
pub(crate) const MAX_STEP_BYTES: usize = 2 << 20;

/// Where a heap gets its memory and keeps count.
///
/// # Safety
///
/// `grow` returns page-aligned, writable memory that nothing else uses and that lasts as long as
/// `self`. Each run of pages starts where the one before ended.
pub unsafe trait Pages {
    /// Backs the next `bytes`, a multiple of the page size.
    fn grow(&self, bytes: usize) -> Option<NonNull<u8>>;

    fn counters(&self) -> Option<&HeapUsage>;
}

/// An allocator and the size of the memory that it has been given.
pub(crate) struct Arena<A> {
    allocator: A,
    backed_bytes: usize,
}

impl<A: Allocator> Arena<A> {
    pub const EMPTY: Self = Self { allocator: A::EMPTY, backed_bytes: 0 };

    /// # Safety
    ///
    /// `layout` is not empty, and `pages` is the same in every call.
    #[inline]
    pub unsafe fn allocate(&mut self, pages: &impl Pages, layout: Layout) -> Option<NonNull<u8>> {
        loop {
            // SAFETY: the caller's promise.
            if let Some(block) = unsafe { self.allocator.allocate(layout) } {
                return Some(block);
            }
            // An allocator can judge its shortfall only once it knows where its memory lies.
            let empty = self.backed_bytes == 0;
            self.grow(pages, if empty { 1 } else { self.allocator.shortfall_bytes(layout)? })?;
        }
    }

    /// # Safety
    ///
    /// `block` is a live allocation of this arena with `layout`.
    #[inline]
    pub unsafe fn free(&mut self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.allocator.free(block, layout) }
    }

    /// Leaves `block` as it was on failure.
    ///
    /// # Safety
    ///
    /// As for `free` with `old` and `allocate` with `new`, which have the same alignment.
    pub unsafe fn reallocate(
        &mut self,
        pages: &impl Pages,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the caller's promise. Two live blocks do not overlap.
        unsafe {
            if self.allocator.resize(block, old, new) {
                return Some(block);
            }
            let moved = match self.allocator.allocate(new) {
                Some(moved) => moved,
                // The last block can grow into new pages, which takes neither a copy nor room for two.
                None if let Some(bytes) = self.allocator.overhang_bytes(block, old, new)
                    && self.grow(pages, bytes).is_some()
                    && self.allocator.resize(block, old, new) =>
                {
                    return Some(block);
                }
                None => self.allocate(pages, new)?,
            };
            moved.copy_from_nonoverlapping(block, old.size().min(new.size()));
            self.allocator.free(block, old);
            Some(moved)
        }
    }

    #[cold]
    fn grow(&mut self, pages: &impl Pages, needed_bytes: usize) -> Option<()> {
        let in_pages = |bytes: usize| bytes.checked_next_multiple_of(PAGE_BYTES as usize);
        let needed_bytes = in_pages(needed_bytes.max(1))?;
        let step_bytes = in_pages((self.backed_bytes / 8).clamp(MIN_STEP_BYTES, MAX_STEP_BYTES))?;
        let take = |bytes| Some((pages.grow(bytes)?, bytes));
        // Near the limit a whole step is refused where the bare need is not.
        let step = if step_bytes > needed_bytes { take(step_bytes) } else { None };
        let (start, bytes) = step.or_else(|| take(needed_bytes))?;
        // SAFETY: `Pages` promises what `extend` asks for.
        unsafe { self.allocator.extend(start, bytes) };
        self.backed_bytes += bytes;
        Some(())
    }
}

//! The monitor's own heap.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use spin::Mutex;

struct Heap(Mutex<linked_list_allocator::Heap>);

#[global_allocator]
static HEAP: Heap = Heap(Mutex::new(linked_list_allocator::Heap::empty()));

/// # Safety
///
/// Call it once, with memory that is the monitor's for good and has no other use.
pub unsafe fn init(start: *mut u8, bytes: usize) {
    // SAFETY: the caller gives the memory away.
    unsafe { HEAP.0.lock().init(start, bytes) };
}

// SAFETY: the allocator hands out each block once, with the layout asked for.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.lock().allocate_first_fit(layout).map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller got this block from `alloc`, with this layout.
        unsafe { self.0.lock().deallocate(NonNull::new_unchecked(block), layout) };
    }
}

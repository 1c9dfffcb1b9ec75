//! `malloc` and its kin on Rust's global allocator, so that C counts against the compartment's `heap`.

use alloc::alloc::{self as global, Layout};
use core::ffi::{c_int, c_void};
use core::ptr;

use linux_raw_sys::errno::{EINVAL, ENOMEM};

/// That of `max_align_t`.
const LEAST_ALIGN_BYTES: usize = 16;

/// Marks a block that has not been freed.
const LIVE: u32 = 0xca15_50a1;

/// What `free` is not told and the allocator needs. It lies just before what C gets.
#[repr(C, align(16))]
struct Header {
    bytes: usize,
    align_shift: u32,
    mark: u32,
}

unsafe extern "C" {
    safe fn __errno_location() -> *mut c_int;
}

fn fail(errno: u32) -> *mut c_void {
    // SAFETY: it is the running thread's `errno`.
    unsafe { __errno_location().write(errno as c_int) };
    ptr::null_mut()
}

/// Gets a block from `get`, whose first `align_bytes` end in the header.
#[inline]
fn allocate(bytes: usize, align_bytes: usize, get: impl FnOnce(Layout) -> *mut u8) -> *mut c_void {
    let layout = Layout::from_size_align(bytes.saturating_add(align_bytes), align_bytes);
    let block = layout.map_or(ptr::null_mut(), get);
    if block.is_null() {
        return fail(ENOMEM);
    }
    // SAFETY: the block has `align_bytes`, which are at least a header's, before the caller's part.
    unsafe {
        let start = block.add(align_bytes).cast::<Header>();
        start.sub(1).write(Header { bytes, align_shift: align_bytes.ilog2(), mark: LIVE });
        start.cast()
    }
}

/// The block that holds `start`. Rust shares the heap, so a pointer that is plainly wrong is refused.
///
/// # Safety
/// The bytes before `start` are readable.
unsafe fn block_of(start: *mut c_void) -> (*mut u8, Layout) {
    let header = start.cast::<Header>().wrapping_sub(1);
    // SAFETY: the caller's promise.
    let header = header.is_aligned().then(|| unsafe { header.read_volatile() });
    let layout = header.filter(|header| header.mark == LIVE).and_then(|header| {
        let align_bytes = 1usize.checked_shl(header.align_shift)?;
        Layout::from_size_align(header.bytes.checked_add(align_bytes)?, align_bytes).ok()
    });
    match layout {
        Some(layout) => (start.cast::<u8>().wrapping_sub(layout.align()), layout),
        None => monitor::panic(format_args!("{start:p} is not from malloc, or is already freed")),
    }
}

/// # Safety
/// `start` has passed [`block_of`].
unsafe fn set_mark(start: *mut c_void, mark: u32) {
    // SAFETY: the caller's promise. A plain store just before a block is freed would be dropped.
    unsafe { (&raw mut (*start.cast::<Header>().sub(1)).mark).write_volatile(mark) };
}

#[cfg_attr(caisson, unsafe(no_mangle))]
extern "C" fn malloc(bytes: usize) -> *mut c_void {
    // SAFETY: the layout has room for a header, so it is not empty.
    allocate(bytes, LEAST_ALIGN_BYTES, |layout| unsafe { global::alloc(layout) })
}

#[cfg_attr(caisson, unsafe(no_mangle))]
extern "C" fn calloc(count: usize, each_bytes: usize) -> *mut c_void {
    let bytes = count.saturating_mul(each_bytes);
    // SAFETY: as in `malloc`.
    allocate(bytes, LEAST_ALIGN_BYTES, |layout| unsafe { global::alloc_zeroed(layout) })
}

/// musl's `memalign`, `posix_memalign` and `valloc` call this.
#[cfg_attr(caisson, unsafe(no_mangle))]
extern "C" fn aligned_alloc(align_bytes: usize, bytes: usize) -> *mut c_void {
    if align_bytes.count_ones() > 1 {
        return fail(EINVAL);
    }
    // SAFETY: as in `malloc`.
    allocate(bytes, align_bytes.max(LEAST_ALIGN_BYTES), |layout| unsafe { global::alloc(layout) })
}

#[cfg_attr(caisson, unsafe(no_mangle))]
unsafe extern "C" fn realloc(start: *mut c_void, bytes: usize) -> *mut c_void {
    if start.is_null() {
        // SAFETY: as in `malloc`.
        return allocate(bytes, LEAST_ALIGN_BYTES, |layout| unsafe { global::alloc(layout) });
    }
    // SAFETY: C passes a live block, and the new layout is valid and has the old one's alignment.
    unsafe {
        let (block, old) = block_of(start);
        set_mark(start, 0);
        let moved = allocate(bytes, old.align(), |new| global::realloc(block, old, new.size()));
        if moved.is_null() {
            set_mark(start, LIVE);
        }
        moved
    }
}

#[cfg_attr(caisson, unsafe(no_mangle))]
unsafe extern "C" fn free(start: *mut c_void) {
    if !start.is_null() {
        // SAFETY: C passes a live block.
        unsafe {
            let (block, layout) = block_of(start);
            set_mark(start, 0);
            global::dealloc(block, layout);
        }
    }
}

#[cfg_attr(caisson, unsafe(no_mangle))]
unsafe extern "C" fn malloc_usable_size(start: *mut c_void) -> usize {
    if start.is_null() {
        return 0;
    }
    // SAFETY: C passes a live block.
    let (_, layout) = unsafe { block_of(start) };
    layout.size() - layout.align()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused_with(start: *mut c_void) -> Option<u32> {
        // SAFETY: it is this thread's `errno`.
        start.is_null().then(|| unsafe { __errno_location().read() } as u32)
    }

    #[test]
    fn blocks_keep_their_content_and_alignment() {
        for align_bytes in [1, 16, 64, 4096] {
            // SAFETY: each block is used within its size, and freed once.
            unsafe {
                let start = aligned_alloc(align_bytes, 3);
                start.cast::<[u8; 3]>().write(*b"abc");
                assert_eq!(refused_with(realloc(start, usize::MAX)), Some(ENOMEM));
                let grown = realloc(start, 1 << 20);
                assert!(grown.addr().is_multiple_of(align_bytes.max(16)));
                assert_eq!(grown.cast::<[u8; 3]>().read(), *b"abc");
                assert_eq!(malloc_usable_size(grown), 1 << 20);
                free(grown);
            }
        }
    }

    #[test]
    fn impossible_requests_set_errno() {
        assert_eq!(refused_with(malloc(usize::MAX - 3)), Some(ENOMEM));
        assert_eq!(refused_with(aligned_alloc(24, 8)), Some(EINVAL));
        assert_eq!(refused_with(calloc(1 << 32, 1 << 32)), Some(ENOMEM));
    }
}

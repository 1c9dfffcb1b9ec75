//! The allocator of a compartment with `asan`, as Rust and C call it.

use core::ffi::c_int;

use linux_raw_sys::errno::{EINVAL, ENOMEM};
use monitor::finding::{Access, Finding, report};
use spin::{Mutex, MutexGuard};

use crate::allocator::{Allocator, MIN_ALIGN_BYTES, NotLive};
use crate::home::{self, Memory, SHADOW};

static HEAP: Mutex<Allocator<Memory>> = Mutex::new(Allocator::new(Memory::new(), SHADOW));

unsafe extern "C" {
    safe fn __errno_location() -> &'static mut c_int;
}

fn heap() -> MutexGuard<'static, Allocator<Memory>> {
    loop {
        match HEAP.try_lock() {
            Some(heap) => return heap,
            None => home::let_others_run(),
        }
    }
}

#[cold]
fn refuse(block: u64, why: NotLive) -> ! {
    let bug = match why {
        NotLive::Freed => "double-free",
        NotLive::NeverAllocated => "bad-free",
    };
    let access = Access { address: block, writes: true };
    report(Finding::Asan, Some(access), format_args!("{bug}: no live block starts at {block:#x}"))
}

/// Zero if there is no room.
#[unsafe(export_name = "caisson.asan.allocate")]
extern "C" fn allocate(bytes: u64, align_bytes: u64) -> u64 {
    heap().allocate(bytes, align_bytes).unwrap_or(0)
}

#[unsafe(export_name = "caisson.asan.free")]
extern "C" fn release(block: u64) {
    let freed = heap().free(block);
    freed.unwrap_or_else(|why| refuse(block, why));
}

fn fail(errno: u32) -> u64 {
    *__errno_location() = errno as c_int;
    0
}

/// musl's `memalign`, `posix_memalign` and `valloc` all come here.
#[unsafe(no_mangle)]
extern "C" fn aligned_alloc(align_bytes: u64, bytes: u64) -> u64 {
    if align_bytes != 0 && !align_bytes.is_power_of_two() {
        return fail(EINVAL);
    }
    match allocate(bytes, align_bytes) {
        0 => fail(ENOMEM),
        block => block,
    }
}

#[unsafe(no_mangle)]
extern "C" fn malloc(bytes: u64) -> u64 {
    aligned_alloc(MIN_ALIGN_BYTES, bytes)
}

#[unsafe(no_mangle)]
extern "C" fn calloc(count: u64, bytes: u64) -> u64 {
    let Some(bytes) = count.checked_mul(bytes) else { return fail(ENOMEM) };
    // The compiler would make `malloc` and `memset` into a call to this very function.
    let block = core::hint::black_box(malloc(bytes));
    if block != 0 {
        // SAFETY: the block is ours, and this long.
        unsafe { (block as *mut u8).write_bytes(0, bytes as usize) };
    }
    block
}

/// A block always moves, so that a pointer kept from before is caught.
#[unsafe(no_mangle)]
extern "C" fn realloc(block: u64, bytes: u64) -> u64 {
    let (kept_bytes, moved) = (malloc_usable_size(block).min(bytes), malloc(bytes));
    if block != 0 && moved != 0 {
        // SAFETY: both blocks are live, and at least this long.
        unsafe { (moved as *mut u8).copy_from_nonoverlapping(block as _, kept_bytes as usize) };
        release(block);
    }
    moved
}

#[unsafe(no_mangle)]
extern "C" fn free(block: u64) {
    if block != 0 {
        release(block);
    }
}

#[unsafe(no_mangle)]
extern "C" fn malloc_usable_size(block: u64) -> u64 {
    let bytes = if block == 0 { Ok(0) } else { heap().bytes(block) };
    bytes.unwrap_or_else(|why| refuse(block, why))
}

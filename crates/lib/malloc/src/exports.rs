//! The one heap of a process, under C's names.

use core::arch::{asm, global_asm};
use core::cell::UnsafeCell;
use core::ffi::c_int;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Release;

use linux_raw_sys::errno::{EINVAL, ENOMEM};
use linux_raw_sys::general::{__NR_sched_yield, __NR_write};

use crate::{Error, Heap, Result, pages};

/// The start of musl's `struct __libc`.
#[repr(C)]
struct Libc {
    can_do_threads: u8,
    threaded: u8,
    secure: u8,
    /// Positive while there is a second thread.
    need_locks: i8,
}

unsafe extern "C" {
    static mut __libc: Libc;
    safe fn __errno_location() -> *mut c_int;
    safe fn abort() -> !;
}

struct Locked {
    lock: AtomicU32,
    heap: UnsafeCell<Heap>,
}

// SAFETY: the lock lets one thread at the heap at a time.
unsafe impl Sync for Locked {}

static HEAP: Locked = Locked { lock: AtomicU32::new(0), heap: UnsafeCell::new(Heap::EMPTY) };

/// An image has one CPU, and a thread is preempted only between instructions. So one instruction is
/// atomic without the `lock` prefix, which would cost more than the rest of `malloc`.
#[inline]
fn try_lock() -> bool {
    let mut was: u32 = 1;
    // SAFETY: it changes only the lock. The compiler moves no access to memory across it.
    unsafe {
        asm!("xadd [{}], {:e}", in(reg) HEAP.lock.as_ptr(), inout(reg) was, options(nostack))
    };
    was == 0
}

fn lock() {
    // With one thread, a signal's handler has interrupted the holder, which will never run on. C
    // forbids that, but handlers that call `exit` are common, and musl's own heap lets them through.
    // SAFETY: it is one byte, which musl too reads with no lock.
    while !try_lock() && unsafe { (&raw const __libc.need_locks).read_volatile() } > 0 {
        // SAFETY: the call takes no memory.
        let _ = unsafe { pages::call(__NR_sched_yield, [0; 4]) };
    }
}

/// Also undoes what failed attempts have added.
#[inline]
fn unlock() {
    HEAP.lock.store(0, Release);
}

/// # Safety
///
/// The caller has taken the lock, which this releases.
#[inline]
unsafe fn visit_and_unlock<T>(visit: impl FnOnce(&mut Heap) -> T) -> T {
    // SAFETY: the caller's promise.
    let result = visit(unsafe { &mut *HEAP.heap.get() });
    unlock();
    result
}

/// `None` if another thread has the heap.
#[inline]
fn if_free<T>(visit: impl FnOnce(&mut Heap) -> T) -> Option<T> {
    // SAFETY: the lock has been taken.
    try_lock().then(|| unsafe { visit_and_unlock(visit) })
}

/// Zero if there is no memory. A misuse ends the process, whose handler may still use the heap.
#[inline]
fn with_heap(visit: impl FnOnce(&mut Heap) -> Result<usize>) -> usize {
    lock();
    // SAFETY: the lock has been taken.
    unsafe { visit_and_unlock(visit) }.unwrap_or_else(refuse)
}

#[cold]
fn refuse(error: Error) -> usize {
    let line = match error {
        Error::OutOfMemory => return fail(ENOMEM),
        Error::NotLive => "malloc: a pointer is not from malloc, or is already freed\n",
        Error::Overwritten => "malloc: a block was written to after it was freed\n",
    };
    // SAFETY: the call reads the line.
    let _ = unsafe { pages::call(__NR_write, [2, line.as_ptr() as usize, line.len(), 0]) };
    abort()
}

fn fail(errno: u32) -> usize {
    // SAFETY: it is the running thread's `errno`.
    unsafe { __errno_location().write(errno as c_int) };
    0
}

extern "C" fn malloc(bytes: usize) -> usize {
    #[inline(never)]
    extern "C" fn slowly(bytes: usize) -> usize {
        with_heap(|heap| heap.allocate(bytes))
    }
    if_free(|heap| heap.reuse(bytes)).flatten().unwrap_or_else(|| slowly(bytes))
}

extern "C" fn calloc(count: usize, each_bytes: usize) -> usize {
    with_heap(|heap| heap.allocate_zeroed(count.saturating_mul(each_bytes)))
}

/// musl's `memalign`, `posix_memalign` and `valloc` call this.
extern "C" fn aligned_alloc(align_bytes: usize, bytes: usize) -> usize {
    if align_bytes.count_ones() > 1 {
        return fail(EINVAL);
    }
    with_heap(|heap| heap.allocate_aligned(bytes, align_bytes.max(1)))
}

unsafe extern "C" fn realloc(block: usize, bytes: usize) -> usize {
    // SAFETY: C gives the block up.
    if block == 0 { malloc(bytes) } else { with_heap(|heap| unsafe { heap.resize(block, bytes) }) }
}

unsafe extern "C" fn free(block: usize) {
    #[inline(never)]
    unsafe extern "C" fn slowly(block: usize) {
        // SAFETY: C gives the block up.
        with_heap(|heap| unsafe { heap.free(block) }.map(|()| 0));
    }
    if block != 0 && if_free(|heap| heap.keep(block)) != Some(true) {
        // SAFETY: as above.
        unsafe { slowly(block) }
    }
}

unsafe extern "C" fn malloc_usable_size(block: usize) -> usize {
    #[inline(never)]
    unsafe extern "C" fn slowly(block: usize) -> usize {
        // SAFETY: C passes a live block.
        if block == 0 { 0 } else { with_heap(|heap| unsafe { heap.usable_bytes(block) }) }
    }
    // SAFETY: as above.
    if_free(|heap| heap.0.block_bytes(block)).flatten().unwrap_or_else(|| unsafe { slowly(block) })
}

/// musl's `fork` calls this with a negative number before it forks, and then in both processes.
#[unsafe(no_mangle)]
extern "C" fn __malloc_atfork(stage: c_int) {
    if stage < 0 { lock() } else { unlock() }
}

// The names are weak, so that `asan` or the program may bring its own. What musl allocates for
// itself, under the names with a prefix, stays here even then.
global_asm!(
    ".weak malloc, calloc, realloc, free, aligned_alloc, malloc_usable_size",
    ".weak __libc_malloc, __libc_calloc, __libc_realloc, __libc_free",
    ".set malloc, {malloc}",
    ".set calloc, {calloc}",
    ".set realloc, {realloc}",
    ".set free, {free}",
    ".set aligned_alloc, {aligned_alloc}",
    ".set malloc_usable_size, {malloc_usable_size}",
    ".set __libc_malloc, {malloc}",
    ".set __libc_calloc, {calloc}",
    ".set __libc_realloc, {realloc}",
    ".set __libc_free, {free}",
    malloc = sym malloc,
    calloc = sym calloc,
    realloc = sym realloc,
    free = sym free,
    aligned_alloc = sym aligned_alloc,
    malloc_usable_size = sym malloc_usable_size,
);

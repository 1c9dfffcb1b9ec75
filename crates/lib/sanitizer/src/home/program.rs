//! The memory and the stacks of a C application, which has to get them from `posix`.

use core::alloc::{GlobalAlloc, Layout};
use core::arch::asm;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use abi::hardening::{Shadow, poison};
use abi::layout::{APP_SPACE, MAX_THREADS, PAGE_BYTES, STACK_GUARD_BYTES};
use abi::plan::HeapUsage;
use heap::{Heap, Pages, Talc};
use linux_raw_sys::general::{
    __NR_getpid, __NR_mmap, __NR_munmap, __NR_sched_yield, __NR_sigaltstack, MAP_ANONYMOUS,
    MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, PROT_NONE, PROT_READ, PROT_WRITE, SS_ONSTACK,
};

use crate::allocator::Supply;
use crate::shadow::Map;

/// The quarantine takes a thirty-second of the machine's memory, up to this.
const MAX_QUARANTINE_BYTES: u64 = 16 << 20;
/// From this size a block is a mapping of its own, so that freeing it returns its memory.
const MAPPED_ALONE_BYTES: usize = 1 << 20;
/// Addresses for the smaller blocks: as many as the largest machine has memory.
const HEAP_SPACE_BYTES: u64 = 64 << 30;

const READ_WRITE: u32 = PROT_READ | PROT_WRITE;

// SAFETY: the monitor maps this shadow for a C application with `asan`.
pub const SHADOW: Map = unsafe { Map::new(Shadow::OF_C_PROGRAM) };

/// By the instruction, since musl's own way is instrumented and would come back here.
///
/// # Safety
///
/// The call touches no memory that is in use, but for what its arguments lend it.
unsafe fn system_call(number: u32, [a, b, c, d]: [u64; 4]) -> Option<u64> {
    let result: i64;
    // SAFETY: the caller's promise, and the instruction changes only these registers.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") i64::from(number) => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") -1i64, in("r9") 0u64,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result.try_into().ok()
}

/// # Safety
///
/// With `MAP_FIXED`, the range holds nothing that is in use.
unsafe fn map(start: u64, bytes: u64, protection: u32, flags: u32) -> Option<u64> {
    let flags = MAP_PRIVATE | MAP_ANONYMOUS | flags;
    // SAFETY: the caller's promise.
    unsafe { system_call(__NR_mmap, [start, bytes, protection.into(), flags.into()]) }
}

fn reserve(bytes: u64) -> Option<u64> {
    // SAFETY: `posix` chooses addresses that are free.
    unsafe { map(0, bytes, PROT_NONE, MAP_NORESERVE) }
}

struct Reserved {
    next: AtomicU64,
    end: AtomicU64,
}

// SAFETY: it maps one reservation from its start upwards.
unsafe impl Pages for Reserved {
    fn grow(&self, bytes: usize) -> Option<NonNull<u8>> {
        if self.end.load(Relaxed) == 0 {
            self.next.store(reserve(HEAP_SPACE_BYTES)?, Relaxed);
            self.end.store(self.next.load(Relaxed) + HEAP_SPACE_BYTES, Relaxed);
        }
        let start = self.next.load(Relaxed);
        let end = start.checked_add(bytes as u64).filter(|&end| end <= self.end.load(Relaxed))?;
        // SAFETY: the range is reserved and unused.
        unsafe { map(start, bytes as u64, READ_WRITE, MAP_FIXED) }?;
        self.next.store(end, Relaxed);
        SHADOW.fill(start, end, poison::HEAP);
        NonNull::new(start as *mut u8)
    }

    fn counters(&self) -> Option<&HeapUsage> {
        None
    }
}

pub struct Memory {
    heap: Heap<Talc, Reserved>,
    quarantine_bytes: Option<u64>,
}

impl Memory {
    pub const fn new() -> Self {
        let pages = Reserved { next: AtomicU64::new(0), end: AtomicU64::new(0) };
        Self { heap: Heap::over(pages), quarantine_bytes: None }
    }
}

// SAFETY: the blocks are in the application's address space, all of whose shadow is its own.
unsafe impl Supply for Memory {
    fn take(&mut self, layout: Layout) -> Option<u64> {
        // SAFETY: `posix` chooses addresses that are free, and with its redzones no block is empty.
        unsafe {
            match self.is_mapped_alone(layout) {
                true => map(0, layout.size() as u64, READ_WRITE, 0),
                false => Some(self.heap.alloc(layout) as u64).filter(|&start| start != 0),
            }
        }
    }

    unsafe fn give_back(&mut self, start: u64, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.is_mapped_alone(layout) {
                true => _ = system_call(__NR_munmap, [start, layout.size() as u64, 0, 0]),
                false => self.heap.dealloc(start as *mut u8, layout),
            }
        }
    }

    fn is_mapped_alone(&self, layout: Layout) -> bool {
        layout.size() >= MAPPED_ALONE_BYTES && layout.align() as u64 <= PAGE_BYTES
    }

    fn quarantine_bytes(&mut self) -> u64 {
        let share = || monitor::memory().map_or(0, |memory| memory.total_bytes / 32);
        *self.quarantine_bytes.get_or_insert_with(|| share().min(MAX_QUARANTINE_BYTES))
    }
}

pub fn let_others_run() {
    // SAFETY: the call takes no memory.
    unsafe { system_call(__NR_sched_yield, [0; 4]) };
}

fn stack_bytes() -> u64 {
    monitor::plan().map_or(0, |plan| plan.app.main_stack_bytes)
}

pub fn leave_frames(here: u64, target: u64) {
    /// No stack for signals is as close as this to another stack, with the guard between them.
    const NEAR_BYTES: u64 = 16 << 10;
    if target.wrapping_sub(here) < NEAR_BYTES {
        return SHADOW.forget_frames(here, target);
    }
    let mut signal_stack = [0u64; 3];
    // SAFETY: the call writes a `stack_t`, which is three words.
    unsafe { system_call(__NR_sigaltstack, [0, signal_stack.as_mut_ptr() as u64, 0, 0]) };
    let [start, flags, bytes] = signal_stack;
    if flags as u32 & SS_ONSTACK == 0 || (start..start + bytes).contains(&target) {
        return SHADOW.forget_frames(here, target.min(here + stack_bytes()));
    }
    SHADOW.forget_frames(here, start + bytes);
    SHADOW.forget_frames(target.saturating_sub(stack_bytes()), target);
}

/// The monitor points a new thread at a stack of its own making, which `posix` would not accept
/// buffers from. The one that replaces it serves each later thread with the same index.
#[inline]
pub fn ready_unsafe_stack(top: &mut u64) {
    #[cold]
    fn first_top() -> u64 {
        static TOPS: [AtomicU64; MAX_THREADS] = [const { AtomicU64::new(0) }; MAX_THREADS];
        /// The process that made each. A child's first thread is still on one of its parent's.
        static MAKERS: [AtomicU64; MAX_THREADS] = [const { AtomicU64::new(0) }; MAX_THREADS];
        let index = monitor::thread::current();
        let known = &TOPS[index];
        // SAFETY: the call takes no memory.
        let process = unsafe { system_call(__NR_getpid, [0; 4]) }.unwrap_or(u64::MAX);
        if MAKERS[index].swap(process, Relaxed) != process {
            let start = reserve(stack_bytes() + 2 * STACK_GUARD_BYTES).and_then(|guard| {
                let flags = MAP_FIXED | MAP_NORESERVE;
                // SAFETY: the range has just been reserved.
                unsafe { map(guard + STACK_GUARD_BYTES, stack_bytes(), READ_WRITE, flags) }
            });
            known.store(
                start.expect("no room for a thread's unsafe stack") + stack_bytes(),
                Relaxed,
            );
        }
        known.load(Relaxed)
    }
    if *top >= APP_SPACE.end {
        *top = first_top();
    }
}

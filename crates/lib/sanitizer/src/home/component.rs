//! The memory and the stacks of any compartment but a C application, which the monitor provides.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::NonNull;

use abi::hardening::{Shadow, poison};
use abi::plan::HeapUsage;
use heap::{Heap, Monitor, Pages, Talc};

use crate::allocator::Supply;
use crate::shadow::Map;

/// The quarantine takes a sixteenth of the heap's limit, up to this. More would mostly cost cache.
const MAX_QUARANTINE_BYTES: u64 = 1 << 20;

// SAFETY: the monitor maps this shadow for a compartment with `asan`.
pub const SHADOW: Map = unsafe { Map::new(Shadow::OF_COMPONENTS) };

struct Poisoned;

// SAFETY: they are the monitor's pages.
unsafe impl Pages for Poisoned {
    fn grow(&self, bytes: usize) -> Option<NonNull<u8>> {
        let pages = Monitor.grow(bytes)?;
        let start = pages.as_ptr() as u64;
        SHADOW.fill(start, start + bytes as u64, poison::HEAP);
        Some(pages)
    }

    fn counters(&self) -> Option<&HeapUsage> {
        Monitor.counters()
    }
}

pub struct Memory(Heap<Talc, Poisoned>);

impl Memory {
    pub const fn new() -> Self {
        Self(Heap::over(Poisoned))
    }
}

// SAFETY: the blocks are the compartment's heap's, whose shadow is its own.
unsafe impl Supply for Memory {
    fn take(&mut self, layout: Layout) -> Option<u64> {
        // SAFETY: with its redzones, no block is empty.
        Some(unsafe { self.0.alloc(layout) } as u64).filter(|&start| start != 0)
    }

    unsafe fn give_back(&mut self, start: u64, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.0.dealloc(start as *mut u8, layout) }
    }

    fn quarantine_bytes(&mut self) -> u64 {
        (heap::usage().limit_bytes / 16).min(MAX_QUARANTINE_BYTES)
    }
}

/// Only a Rust application's threads can meet here, and a tick lets the one with the lock go on.
pub fn let_others_run() {
    core::hint::spin_loop();
}

pub fn leave_frames(here: u64, target: u64) {
    SHADOW.forget_frames(here, target);
}

/// The monitor has pointed it at a stack that will do.
pub fn ready_unsafe_stack(_top: &mut u64) {}

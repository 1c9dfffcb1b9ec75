//! Takes memory without ever taking the last of it.
//!
//! Other components may share this heap, and a failed allocation in one of them halts the image.

use alloc::boxed::Box;
use alloc::vec::Vec;

use filesystem::Error;

/// One part in this many of the heap, and of the machine, is left to others.
const RESERVE_DIVISOR: u64 = 16;

/// How much may be claimed between two measurements, each of which enters the monitor.
const ALLOWANCE_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy)]
pub struct Room {
    pub total_bytes: u64,
    pub free_bytes: u64,
}

impl Room {
    /// What the compartment's heap and the machine can both give.
    pub fn measure() -> Self {
        match monitor::memory() {
            Ok(machine) => Self::of(heap::usage(), machine),
            // In a host test only the allocator sets a limit.
            Err(_) => Self { total_bytes: isize::MAX as u64, free_bytes: isize::MAX as u64 },
        }
    }

    pub fn of(heap: heap::Usage, machine: monitor::Memory) -> Self {
        // A heap keeps the pages that it has once had.
        let retained_bytes = heap.peak_bytes.saturating_sub(heap.live_bytes);
        let in_machine = machine.free_bytes.saturating_sub(machine.total_bytes / RESERVE_DIVISOR);
        let heap_bytes = heap.limit_bytes - heap.limit_bytes / RESERVE_DIVISOR;
        Self {
            total_bytes: heap.limit_bytes.min(machine.total_bytes),
            free_bytes: heap_bytes.saturating_sub(heap.live_bytes).min(in_machine + retained_bytes),
        }
    }
}

pub struct Space {
    pub measure: fn() -> Room,
    allowance_bytes: u64,
}

impl Space {
    pub const fn new(measure: fn() -> Room) -> Self {
        Self { measure, allowance_bytes: 0 }
    }

    /// Says whether `bytes` more may be allocated.
    pub fn check(&mut self, bytes: u64) -> Result<(), Error> {
        if self.allowance_bytes < bytes {
            let free_bytes = (self.measure)().free_bytes;
            self.allowance_bytes = free_bytes.min(ALLOWANCE_BYTES);
            if free_bytes < bytes {
                return Err(Error::NoSpace);
            }
        }
        Ok(())
    }

    /// Like [`Self::check`], for memory that is then allocated.
    pub fn claim(&mut self, bytes: usize) -> Result<(), Error> {
        self.check(bytes as u64)?;
        self.allowance_bytes = self.allowance_bytes.saturating_sub(bytes as u64);
        Ok(())
    }

    pub fn copy(&mut self, bytes: &[u8]) -> Result<Box<[u8]>, Error> {
        self.claim(bytes.len())?;
        let mut copy = Vec::new();
        copy.try_reserve_exact(bytes.len()).map_err(|_| Error::NoSpace)?;
        copy.extend_from_slice(bytes);
        Ok(copy.into_boxed_slice())
    }
}

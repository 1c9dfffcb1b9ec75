//! A device's memory-mapped registers.

use core::ptr::NonNull;

use super::memory::window;

/// A block of registers in ring 0's address space. Each access is checked against its size.
#[derive(Clone, Copy)]
pub struct Registers {
    base: NonNull<u8>,
    bytes: usize,
}

// SAFETY: the mapping is permanent, and every access is volatile.
unsafe impl Send for Registers {}
// SAFETY: as above.
unsafe impl Sync for Registers {}

impl Registers {
    /// # Safety
    /// The range belongs to a device, which the caller will not aim at memory that it does not own.
    pub unsafe fn map(physical: u64, bytes: usize) -> Self {
        Self { base: window::device(physical..physical + bytes as u64), bytes }
    }

    #[inline]
    pub fn pointer<T>(self, offset: usize) -> NonNull<T> {
        assert!(offset + size_of::<T>() <= self.bytes, "a register lies outside its device");
        // SAFETY: the offset is within the mapping.
        let pointer = unsafe { self.base.add(offset) }.cast::<T>();
        assert!(pointer.is_aligned(), "a register is misaligned");
        pointer
    }

    #[inline]
    pub fn read<T: zerocopy::FromBytes>(self, offset: usize) -> T {
        // SAFETY: the pointer is mapped and aligned, and any bytes are a `T`.
        unsafe { self.pointer(offset).read_volatile() }
    }

    #[inline]
    pub fn write<T: Copy>(self, offset: usize, value: T) {
        // SAFETY: the pointer is mapped and aligned, and `map`'s caller answers for the effect.
        unsafe { self.pointer(offset).write_volatile(value) }
    }
}

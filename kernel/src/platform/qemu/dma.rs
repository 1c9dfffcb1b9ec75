//! Pages of the monitor's that a device reads or writes.

use core::ptr;

use abi::layout::PAGE_BYTES;
use zerocopy::FromBytes;

use crate::platform::x86::memory::window;

/// Zero at first.
pub struct DmaPage {
    address: u64,
    frame: u64,
}

impl DmaPage {
    pub fn new() -> Self {
        let (address, frame) = window::backed_page();
        Self { address, frame }
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn physical(&self, offset: usize) -> u64 {
        self.frame + offset as u64
    }

    #[inline]
    pub fn read<T: FromBytes>(&self, offset: usize) -> T {
        // SAFETY: the pointer is in the page and aligned, and any bytes are a `T`.
        unsafe { self.pointer::<T>(offset, 1).read_volatile() }
    }

    #[inline]
    pub fn write<T: Copy>(&self, offset: usize, value: T) {
        // SAFETY: the pointer is in the page and aligned, and no reference to the page exists.
        unsafe { self.pointer::<T>(offset, 1).write_volatile(value) }
    }

    pub fn copy_from(&self, bytes: &[u8]) {
        // SAFETY: the destination is in the page, to which no reference exists.
        unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), self.pointer(0, bytes.len()), bytes.len())
        }
    }

    pub fn copy_to(&self, offset: usize, buffer: &mut [u8]) {
        let source = self.pointer(offset, buffer.len());
        // SAFETY: the source is in the page, to which no reference exists.
        unsafe { ptr::copy_nonoverlapping(source, buffer.as_mut_ptr(), buffer.len()) }
    }

    #[inline]
    fn pointer<T>(&self, offset: usize, count: usize) -> *mut T {
        let fits = offset + count * size_of::<T>() <= PAGE_BYTES as usize;
        assert!(fits && offset.is_multiple_of(align_of::<T>()), "an access leaves its DMA page");
        (self.address + offset as u64) as *mut T
    }
}

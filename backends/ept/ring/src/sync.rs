//! The memory operations that the model replaces with loom's.

use core::cell::UnsafeCell;
pub use core::sync::atomic::{AtomicU64, fence};

/// Bytes that another VM may change while they are copied. No reference to them is ever made.
#[repr(C, align(128))]
pub struct Bytes<const N: usize>(UnsafeCell<[u8; N]>);

impl<const N: usize> Bytes<N> {
    #[inline]
    fn at(&self, offset: usize, bytes: usize) -> *mut u8 {
        assert!(offset <= N && bytes <= N - offset);
        self.0.get().cast::<u8>().wrapping_add(offset)
    }

    #[inline]
    pub fn write(&self, offset: usize, from: &[u8]) {
        // SAFETY: `at` has checked the range, which no slice can overlap.
        unsafe { self.at(offset, from.len()).copy_from_nonoverlapping(from.as_ptr(), from.len()) }
    }

    #[inline]
    pub fn read(&self, offset: usize, to: &mut [u8]) {
        // SAFETY: as in `write`, and any bytes are bytes.
        unsafe { self.at(offset, to.len()).copy_to_nonoverlapping(to.as_mut_ptr(), to.len()) }
        // Whatever looks at the copy must not be served from the original instead.
        core::hint::black_box(to);
    }
}

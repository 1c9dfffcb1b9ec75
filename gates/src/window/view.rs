//! How a compartment is told of bytes in a window, and how it gets at them.

use core::arch::asm;
use core::marker::PhantomData;

use monitor::window::Operation;

use super::{Access, Compartment, WindowError, ask};
use crate::Cross;

/// Says where some bytes of a window are. Any numbers make one, so it proves nothing until
/// [`Self::view`] has had the monitor confirm it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub struct Share {
    pub address: u64,
    pub length: u64,
}

impl Share {
    /// Succeeds if one range of a window holds the bytes, and that window is open for `access` both
    /// to this compartment and to `from`, unless `from` is its owner. `from` is whoever sent this.
    pub fn view(
        self,
        from: impl Into<Compartment>,
        access: Access,
    ) -> Result<View<'static>, WindowError> {
        let writable = access == Access::Write;
        let words = [self.address, self.length, writable.into(), from.into().0];
        ask(Operation::Visit, words)?;
        let (first, length) = (self.address as *mut u8, self.length as usize);
        Ok(View { first, length, writable, is_visit: true, borrow: PhantomData })
    }
}

/// Bytes that another compartment may change whenever it runs, and so are never a slice.
///
/// Behind a wall, an access after the owner has taken them back is a fault. With no wall, the owner
/// cannot free them while this lasts.
pub struct View<'a> {
    first: *mut u8,
    length: usize,
    writable: bool,
    /// The monitor has it on record.
    is_visit: bool,
    borrow: PhantomData<&'a [u8]>,
}

/// A copy whose source or destination another thread may be writing, which `memcpy` does not allow.
///
/// # Safety
///
/// Both must be valid for `bytes`.
unsafe fn copy_racing(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: the caller vouches for both, and the instruction moves each byte atomically.
    unsafe {
        asm!(
            "rep movsb",
            inout("rsi") from => _, inout("rdi") to => _, inout("rcx") bytes => _,
            options(nostack, preserves_flags),
        );
    }
}

impl View<'_> {
    /// # Safety
    ///
    /// The bytes must be writable for the view's lifetime, with no reference to them.
    pub(super) unsafe fn of_own(first: *mut u8, length: usize) -> Self {
        Self { first, length, writable: true, is_visit: false, borrow: PhantomData }
    }

    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// The owner's own address, for C or `unsafe` code that works on the bytes in place.
    pub fn as_ptr(&self) -> *mut u8 {
        self.first
    }

    /// Reads as much as there is from `offset` on, and returns how much that is.
    pub fn read(&self, offset: usize, buffer: &mut [u8]) -> usize {
        let bytes = self.length.saturating_sub(offset).min(buffer.len());
        // SAFETY: that many lie in both, and the view's are either there or behind a key.
        unsafe { copy_racing(self.first.wrapping_add(offset), buffer.as_mut_ptr(), bytes) };
        bytes
    }

    /// Writes as much as fits from `offset` on, and returns how much that is.
    pub fn write(&self, offset: usize, data: &[u8]) -> Result<usize, WindowError> {
        if !self.writable {
            return Err(WindowError::NotOpen);
        }
        let bytes = self.length.saturating_sub(offset).min(data.len());
        // SAFETY: as in `read`.
        unsafe { copy_racing(data.as_ptr(), self.first.wrapping_add(offset), bytes) };
        Ok(bytes)
    }

    pub fn get(&self, offset: usize) -> Option<u8> {
        let mut byte = [0];
        (self.read(offset, &mut byte) == 1).then_some(byte[0])
    }
}

impl Drop for View<'_> {
    fn drop(&mut self) {
        if self.is_visit {
            // The monitor has dropped it already if this is the child of a fork.
            let _ = ask(Operation::Leave, [self.first as u64, self.length as u64]);
        }
    }
}

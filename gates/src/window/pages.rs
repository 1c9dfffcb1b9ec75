//! Memory that is fit for a window: whole pages, with no neighbour in them.

use alloc::boxed::Box;
use core::alloc::Layout;
use core::cell::UnsafeCell;
use core::marker::PhantomPinned;
use core::pin::Pin;

use monitor::window::Operation;

use super::{Share, View, WindowError, ask};
use crate::loan::PAGE_BYTES;

/// `N` pages of bytes, which start as zeros. Pin them to put them in a window: with
/// [`Pin::static_ref`] for a static, [`core::pin::pin`] on the stack, or [`Self::boxed`].
///
/// # Panics
///
/// Dropping them panics while a compartment with no wall before them has a [`View`] of them.
#[repr(C, align(4096))]
pub struct Pages<const N: usize> {
    bytes: UnsafeCell<[[u8; PAGE_BYTES]; N]>,
    pinned: PhantomPinned,
}

const _: () = assert!(align_of::<Pages<1>>() == PAGE_BYTES);

// SAFETY: a shared reference gives only views, whose every access is atomic byte by byte.
unsafe impl<const N: usize> Sync for Pages<N> {}

impl<const N: usize> Pages<N> {
    pub const fn new() -> Self {
        const { assert!(N > 0, "a window's range has at least one page") };
        Self { bytes: UnsafeCell::new([[0; PAGE_BYTES]; N]), pinned: PhantomPinned }
    }

    /// On the heap, without passing over the stack.
    pub fn boxed() -> Result<Pin<Box<Self>>, WindowError> {
        const { assert!(N > 0, "a window's range has at least one page") };
        // SAFETY: the layout is not empty, zeros are a value, and the box has the same layout.
        unsafe {
            let first = alloc::alloc::alloc_zeroed(Layout::new::<Self>()).cast::<Self>();
            if first.is_null() {
                return Err(WindowError::OutOfMemory);
            }
            Ok(Box::into_pin(Box::from_raw(first)))
        }
    }

    pub(super) fn share(&self) -> Share {
        Share { address: self.bytes.get() as u64, length: size_of::<Self>() as u64 }
    }

    /// The owner's way to the bytes while others may have them too.
    pub fn view(&self) -> View<'_> {
        // SAFETY: the bytes last as long as the borrow, and only views reach them meanwhile.
        unsafe { View::of_own(self.bytes.get().cast(), size_of::<Self>()) }
    }

    /// Takes the pages out of every window, at once, and gives them as plain bytes.
    pub fn withdraw(self: Pin<&mut Self>) -> Result<&mut [u8], WindowError> {
        self.leave_windows()?;
        // SAFETY: nobody else can reach them now, and they cannot be added while this borrow lasts.
        Ok(unsafe { &mut *self.bytes.get() }.as_flattened_mut())
    }

    fn leave_windows(&self) -> Result<(), WindowError> {
        let Share { address, length } = self.share();
        match ask(Operation::Withdraw, [address, length]) {
            Err(WindowError::InUse) => Err(WindowError::InUse),
            // Any other refusal would have kept them from being added.
            _ => Ok(()),
        }
    }
}

impl<const N: usize> Default for Pages<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const N: usize> Drop for Pages<N> {
    fn drop(&mut self) {
        assert!(self.leave_windows().is_ok(), "pages were dropped while a view of them was in use");
    }
}

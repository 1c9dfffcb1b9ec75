//! The allocator of a C application, in place of musl's.
//!
//! | Size | A block is |
//! | --- | --- |
//! | Up to 32 KiB | A slot of a slab, which is one unit of 64 KiB with blocks of one size class |
//! | Up to 1 MiB | A run of units |
//! | More | A mapping of its own |
//!
//! Units lie in one reserved range, so an address leads straight to what is known of its block, and
//! blocks need no headers. A bit for each address says whether a live block starts there.

#![no_std]

mod alone;
mod classes;
#[cfg(caisson)]
mod exports;
mod list;
mod pages;
mod slabs;
mod table;
#[cfg(test)]
mod tests;
mod units;

use core::ptr;

use classes::{BLOCK_BYTES, MAX_BLOCK_BYTES};
use slabs::Slabs;
use units::{MAX_RUN_BYTES, UNIT_BYTES};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    OutOfMemory,
    /// No live block starts at that address.
    NotLive,
    /// The program wrote to a block that it had freed.
    Overwritten,
}

pub type Result<T> = core::result::Result<T, Error>;

/// It is all zeros until it is used, and so takes no room in an image's file. Blocks are addresses.
pub struct Heap(Slabs);

impl Heap {
    pub const EMPTY: Self = Self(Slabs::EMPTY);

    /// The common case of [`Self::allocate`], which calls nothing.
    #[inline]
    pub fn reuse(&mut self, bytes: usize) -> Option<usize> {
        self.0.take_recent(classes::of_small(bytes)?)
    }

    /// The common case of [`Self::free`]. Unless it returns true, nothing has changed.
    #[inline]
    pub fn keep(&mut self, block: usize) -> bool {
        self.0.keep_recent(block)
    }

    pub fn allocate(&mut self, bytes: usize) -> Result<usize> {
        self.allocate_aligned(bytes, 1)
    }

    /// `align_bytes` is a power of two.
    pub fn allocate_aligned(&mut self, bytes: usize, align_bytes: usize) -> Result<usize> {
        self.place(bytes, align_bytes).map(|(block, _)| block)
    }

    /// Leaves fresh pages untouched, so that they take no memory yet.
    pub fn allocate_zeroed(&mut self, bytes: usize) -> Result<usize> {
        let (block, is_zero) = self.place(bytes, 1)?;
        if !is_zero {
            // SAFETY: the block is new, and at least this long.
            unsafe { ptr::write_bytes(block as *mut u8, 0, bytes) };
        }
        Ok(block)
    }

    /// A new block, and whether it is known to hold zeros.
    #[inline(never)]
    fn place(&mut self, bytes: usize, align_bytes: usize) -> Result<(usize, bool)> {
        self.with_last_resort(|slabs| {
            if bytes.max(align_bytes) <= MAX_BLOCK_BYTES {
                let mut class = classes::of(bytes);
                // A slab starts with its unit, and the last class is a multiple of any alignment.
                while BLOCK_BYTES[class] as usize & (align_bytes - 1) != 0 {
                    class += 1;
                }
                Ok((slabs.take(class)?, false))
            } else if bytes <= MAX_RUN_BYTES && align_bytes <= UNIT_BYTES {
                slabs.take_run(bytes)
            } else {
                Ok((alone::allocate(bytes, align_bytes)?, true))
            }
        })
    }

    /// If there is no memory for `attempt`, gives back all that is held in reserve and tries again.
    #[inline]
    fn with_last_resort<T>(&mut self, attempt: impl Fn(&mut Slabs) -> Result<T>) -> Result<T> {
        match attempt(&mut self.0) {
            Err(Error::OutOfMemory) => {
                self.0.shed();
                attempt(&mut self.0)
            }
            result => result,
        }
    }

    /// # Safety
    ///
    /// If `block` is live, nothing uses it again. If it starts a page outside the units, the word
    /// before it is read, which may fault.
    #[inline(never)]
    pub unsafe fn free(&mut self, block: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        if self.0.holds(block) { self.0.free(block) } else { unsafe { alone::free(block) } }
    }

    /// How many bytes of a live block may be used.
    ///
    /// # Safety
    ///
    /// As for [`Self::free`], the word before `block` may be read.
    #[inline]
    pub unsafe fn usable_bytes(&self, block: usize) -> Result<usize> {
        // SAFETY: the caller's promise.
        self.0.block_bytes(block).map_or_else(|| unsafe { alone::bytes(block) }, Ok)
    }

    /// On failure `block` is as it was.
    ///
    /// # Safety
    ///
    /// As for [`Self::free`].
    pub unsafe fn resize(&mut self, block: usize, bytes: usize) -> Result<usize> {
        // SAFETY: the caller's promise. Two live blocks do not overlap.
        unsafe {
            let old_bytes = self.usable_bytes(block)?;
            if self.0.holds(block) {
                if self.0.resize(block, bytes)? {
                    return Ok(block);
                }
            } else if bytes > MAX_RUN_BYTES {
                return self.with_last_resort(|_| alone::resize(block, bytes));
            }
            let moved = match self.reuse(bytes).map_or_else(|| self.allocate(bytes), Ok) {
                Err(Error::OutOfMemory) if bytes <= old_bytes => return Ok(block),
                moved => moved?,
            };
            ptr::copy_nonoverlapping(block as *const u8, moved as *mut u8, old_bytes.min(bytes));
            self.free(block).map(|()| moved)
        }
    }
}

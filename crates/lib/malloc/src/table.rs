//! The heap's own arrays, which lie apart from its blocks and never move.

use core::ops::{Index, IndexMut};
use core::ptr;

use zerocopy::FromZeros;

use crate::pages::{self, PAGE_BYTES};
use crate::{Error, Result};

/// Up to `MAX` rows, which start as zeros.
pub struct Table<T, const MAX: usize> {
    rows: *mut T,
    length: usize,
}

impl<T: FromZeros, const MAX: usize> Table<T, MAX> {
    pub const EMPTY: Self = Self { rows: ptr::null_mut(), length: 0 };

    pub fn length(&self) -> usize {
        self.length
    }

    /// Makes it at least `length` rows long.
    pub fn grow(&mut self, length: usize) -> Result<()> {
        if length > MAX {
            return Err(Error::OutOfMemory);
        }
        if self.rows.is_null() {
            self.rows = pages::reserve(MAX * size_of::<T>())? as *mut T;
        }
        let [old_bytes, new_bytes] =
            [self.length, length].map(|rows| (rows * size_of::<T>()).next_multiple_of(PAGE_BYTES));
        if new_bytes > old_bytes {
            // SAFETY: the pages are reserved, and past the last row.
            unsafe { pages::map(self.rows as usize + old_bytes, new_bytes - old_bytes) }?;
        }
        self.length = self.length.max(length);
        Ok(())
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&T> {
        // SAFETY: so many rows are mapped, and zeros are a row.
        (index < self.length).then(|| unsafe { &*self.rows.add(index) })
    }

    #[inline]
    pub fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        // SAFETY: as above.
        (index < self.length).then(|| unsafe { &mut *self.rows.add(index) })
    }
}

impl<T: FromZeros, const MAX: usize> Index<usize> for Table<T, MAX> {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        self.get(index).expect("the heap names only rows that it has")
    }
}

impl<T: FromZeros, const MAX: usize> IndexMut<usize> for Table<T, MAX> {
    fn index_mut(&mut self, index: usize) -> &mut T {
        self.get_mut(index).expect("the heap names only rows that it has")
    }
}

//! Finds the pages that hold something, so that a checkpoint can skip the rest.

use core::ops::Range;

use super::{MANAGER, objects, tables};

/// The first page of `range`, in the current space, that has a frame, whatever its rights.
pub fn next_backed(range: Range<u64>) -> Option<u64> {
    let zeros = MANAGER.lock().zero_frame;
    tables::first_page(range, |entry| entry.frame().is_some() && entry.frame() != zeros)
}

/// The offset of an object's first page, from the one at `offset` on, that has a frame.
pub fn next_in_object(object: usize, offset: u64) -> Option<u64> {
    objects::next_frame(object, offset)
}

//! What a checkpoint needs of memory objects.

use abi::call::Error;
use abi::layout::{MAX_OBJECTS, PAGE_BYTES};

use super::{FREE, OBJECTS, Object, State, find};
use crate::platform::{Machine, Spaces};

/// The number and the size of each.
pub fn all() -> impl Iterator<Item = (usize, u64)> {
    let size = |number| Some(u64::from(find(number as u64, 0, 0).ok()?.pages) * PAGE_BYTES);
    (0..MAX_OBJECTS).filter_map(move |number| Some((number, size(number)?)))
}

/// Fails unless the object has `bytes` from `offset` on.
pub fn is_frozen(number: u64, offset: u64, bytes: u64) -> Result<bool, Error> {
    Ok(find(number, offset, bytes)?.state == State::Frozen)
}

pub fn create(number: usize, bytes: u64) -> Result<(), Error> {
    Machine::create_object(number, bytes)?;
    let pages = (bytes / PAGE_BYTES) as u32;
    OBJECTS.lock()[number] = Object { state: State::Fresh, pages, ..FREE };
    Ok(())
}

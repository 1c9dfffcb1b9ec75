//! What a checkpoint needs of spaces.

use abi::call::Error;
use abi::layout::MAX_SPACES;

use super::{Space, exists, insert};
use crate::platform::{Machine, Spaces};

pub fn all() -> impl Iterator<Item = usize> {
    (0..MAX_SPACES).filter(|&space| exists(space))
}

/// Makes a copy, with this number, of a current space in which nothing has run.
pub fn create(number: usize) -> Result<(), Error> {
    Machine::fork(number, false)?;
    insert(number, Space { held: true, ..Space::default() });
    Ok(())
}

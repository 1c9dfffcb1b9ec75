//! A program's arguments, or its environment.

use alloc::vec::Vec;

use crate::errno::{E2BIG, ENAMETOOLONG, Result, require};
use crate::memory::{AddressSpace, Pointer};

/// Linux's `MAX_ARG_STRLEN`, which counts the NUL.
const MAX_STRING_BYTES: usize = 128 << 10;

/// What all strings and their pointers may take, however large the stack.
pub const MAX_TOTAL_BYTES: u64 = 6 << 20;

/// Strings end to end, each with a NUL after it.
#[derive(Default)]
pub struct Strings {
    bytes: Vec<u8>,
    count: usize,
}

impl Strings {
    /// Copies an array of pointers that ends with a null one.
    pub fn read(memory: &AddressSpace, array: Option<Pointer<u64>>) -> Result<Self> {
        let mut strings = Self::default();
        while let Some(array) = array
            && let Some(next) = Pointer::optional(memory.read(array.at(strings.count))?)
        {
            let string = memory.string(next, MAX_STRING_BYTES);
            strings
                .push(string.map_err(|error| if error == ENAMETOOLONG { E2BIG } else { error })?)?;
        }
        Ok(strings)
    }

    /// Adds what comes before any NUL in `string`.
    pub fn push(&mut self, string: &[u8]) -> Result<()> {
        let string = string.split(|&byte| byte == 0).next().unwrap_or_default();
        require(self.stack_bytes() + string.len() as u64 <= MAX_TOTAL_BYTES, E2BIG)?;
        self.bytes.try_reserve(string.len() + 1)?;
        self.bytes.extend(string);
        self.bytes.push(0);
        self.count += 1;
        Ok(())
    }

    /// Each one, without its NUL.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.bytes.split(|&byte| byte == 0).take(self.count)
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// What they and their pointers take.
    pub(super) fn stack_bytes(&self) -> u64 {
        (self.bytes.len() + self.count * size_of::<u64>()) as u64
    }
}

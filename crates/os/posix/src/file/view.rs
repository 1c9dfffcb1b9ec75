//! The part of the tree that a sandbox can see.
#![allow(dead_code)]

use super::OpenFile;
use crate::errno::{ENOSYS, Result};

/// The default is the whole tree.
#[derive(Clone, Default)]
pub struct View {}

impl View {
    /// A view of only these absolute paths, each with whether it is writable.
    pub fn narrow(&self, _paths: &[(&[u8], bool)]) -> Result<Self> {
        Err(ENOSYS)
    }

    /// Whether a file could be opened in this view as it is open now. `None` if it has no path.
    pub fn holds(&self, _file: &OpenFile) -> Option<bool> {
        None
    }
}

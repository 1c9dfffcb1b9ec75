//! Sandboxes: sets of processes that can reach each other, and what else they can reach.

use alloc::vec::Vec;

use crate::errno::{ENOSYS, Result};
use crate::file::View;
use crate::process::Process;
use crate::thread::Thread;

/// Tells sandboxes apart, and is never used again. The first sandbox has the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SandboxId(pub u64);

/// Two processes are in the same sandbox if they hold the same `Rc`.
#[derive(Default)]
pub struct Sandbox {
    pub id: SandboxId,
    pub view: View,
}

/// Moves the thread's process into a new sandbox, which `rules` describe. The caller must have no
/// borrow of its memory or descriptors.
pub fn enter(_thread: &Thread, _rules: &[u8]) -> Result<()> {
    Err(ENOSYS)
}

/// The rules of a process's sandbox, as [`enter`] takes them.
pub fn describe(_process: &Process) -> Result<Vec<u8>> {
    Err(ENOSYS)
}

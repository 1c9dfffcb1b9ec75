//! Where a process's paths lead.

use alloc::rc::Rc;
use alloc::vec::Vec;

use linux_raw_sys::general::AT_FDCWD;
use vfs::OpenFlags;

use super::{Node, OpenFile, Special};
use crate::errno::{ENOTDIR, Result};
use crate::memory::views;
use crate::process::Process;

/// A path, and the directory that it starts from. That stays open until the thread next sleeps.
pub struct Location {
    pub base: Option<vfs::File>,
    pub path: Vec<u8>,
}

impl Location {
    /// Every path that a process gives comes through here. `directory` may be `AT_FDCWD`.
    pub fn resolve(process: &Process, directory: i32, path: Vec<u8>) -> Result<Self> {
        let base = match directory {
            _ if path.starts_with(b"/") => None,
            AT_FDCWD => process.directory.borrow().clone(),
            _ => Some(process.descriptors.borrow().get(directory)?.clone()),
        };
        let handle =
            |file: Rc<OpenFile>| file.downcast::<Node>().map(|node| node.file).ok_or(ENOTDIR);
        Ok(Self { base: base.map(handle).transpose()?, path })
    }

    pub fn special(&self) -> Option<Special> {
        Special::find(self.base, &self.path)
    }

    pub fn open(&self, flags: OpenFlags, mode: u32) -> Result<Node> {
        let node = vfs::open(self.base, &self.path, flags, mode)?.into();
        if flags.contains(OpenFlags::TRUNCATE) && !flags.contains(OpenFlags::PATH) {
            views::cut(&node, 0)?;
        }
        Ok(node)
    }

    /// Makes the node of a Unix socket, or fails with `EEXIST`.
    #[allow(dead_code)]
    pub fn make_socket(&self, mode: u32) -> Result<Node> {
        self.open(OpenFlags::READ | OpenFlags::CREATE | OpenFlags::EXCLUSIVE, mode)
    }
}

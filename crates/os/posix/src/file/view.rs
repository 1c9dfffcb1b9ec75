//! The part of the tree that a sandbox can see. `vfs` enforces it.

use alloc::rc::Rc;
use alloc::vec::Vec;

use gates::Source;
use linux_raw_sys::general::{O_ACCMODE, O_PATH};
use vfs::{OpenFlags, Reach, Special};

use super::location::is_in_proc;
use super::{ConsoleOutput, Node, OpenDevice, OpenFile, wanted_by};
use crate::errno::{EINVAL, Result, require, require_headroom};

/// In every view, as is `/proc`: they carry nothing from one process to another.
const HARMLESS: [&[u8]; 9] = [
    b"/dev/null",
    b"/dev/zero",
    b"/dev/full",
    b"/dev/random",
    b"/dev/urandom",
    b"/dev/fd",
    b"/dev/stdin",
    b"/dev/stdout",
    b"/dev/stderr",
];

/// The default is the whole tree.
#[derive(Clone, Default)]
pub struct View(Option<Rc<Node>>);

impl View {
    /// A view of only these absolute paths, each with whether it is writable. `EPERM` if one asks
    /// for more than this view gives.
    pub fn narrow(&self, paths: &[(&[u8], bool)]) -> Result<Self> {
        crate::furnish::once()?;
        // A process may have put something else at one of these names.
        let is_harmless = |path: &&[u8]| match vfs::stat_special_at(self.root(), path, true) {
            Ok((_, Some(Special::Device(number)))) => OpenDevice::has_number(number.into()),
            Ok(_) => false,
            Err(_) => is_in_proc(self.root(), path, true),
        };
        let harmless = HARMLESS.into_iter().filter(is_harmless).map(|path| (path, false));
        let mut list = Vec::new();
        for (path, is_writable) in paths.iter().copied().chain(harmless) {
            require(!path.contains(&0), EINVAL)?;
            list.try_reserve(path.len() + 2)?;
            list.push(if is_writable { b'w' } else { b'r' });
            list.extend(path.iter().chain(&[0]));
        }
        require_headroom()?;
        Ok(Self(Some(Rc::new(vfs::narrow(self.root(), Source::new(&list))?.into()))))
    }

    pub fn is_whole(&self) -> bool {
        self.0.is_none()
    }

    /// What stands for the view in `vfs`, unless it is the whole tree.
    #[inline]
    pub(super) fn root(&self) -> Option<vfs::File> {
        self.0.as_ref().map(|root| root.file)
    }

    /// Opens a node's file in this view.
    pub fn open_again(&self, node: &Node, flags: OpenFlags) -> Result<Node> {
        // No view has a name for the file of a memfd, and whoever holds one may use it.
        node.reopen_in(self.root().filter(|_| node.memfd.is_none()), flags)
    }

    fn reach(&self, node: &Node) -> Reach {
        match self.root() {
            Some(_) if node.memfd.is_none() => {
                vfs::reach(self.root(), node.file).unwrap_or(Reach::Hidden)
            }
            _ => Reach::Write,
        }
    }

    /// Whether the view lets a file's mode, owner, times and attributes be changed.
    pub fn may_change(&self, node: &Node) -> bool {
        self.reach(node) == Reach::Write
    }

    /// A description like `file` that shares nothing with it: for what lies within the view, a
    /// device with no state, or the console's output. It is read-only if the view is.
    pub fn reopen(&self, file: &OpenFile) -> Option<Rc<OpenFile>> {
        let mut flags = file.flags.get();
        if file.downcast::<OpenDevice>().is_some() || file.downcast::<ConsoleOutput>().is_some() {
            return file.object.reopen(flags).ok();
        }
        let node = file.downcast::<Node>().filter(|node| node.memfd.is_none())?;
        if self.reach(node) != Reach::Write && flags & O_PATH == 0 {
            file.require_readable().ok()?;
            flags &= !O_ACCMODE;
        }
        let copy = self.open_again(node, wanted_by(flags)).ok()?;
        copy.offset.set(node.offset.get());
        OpenFile::new(copy, flags).ok()
    }
}

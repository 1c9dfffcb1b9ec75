//! Where a process's paths lead: to what `vfs` holds, into `/proc`, or through that to an open file.

use alloc::rc::Rc;
use alloc::vec::Vec;

use gates::Sink;
use linux_raw_sys::general::AT_FDCWD;
use vfs::{Error, OpenFlags, Special};

use super::{Node, OpenFile, View};
use crate::errno::*;
use crate::proc::{self, Entry, Walked};
use crate::process::{self, Process};

/// A path, the directory that it starts from, and who gave it.
#[derive(Clone)]
pub struct Location {
    viewer: i32,
    view: View,
    /// `None` is the root.
    base: Option<Rc<OpenFile>>,
    path: Vec<u8>,
}

/// What a path led to.
pub enum Found<T> {
    /// Something in `vfs`, and this came of the operation on it.
    Stored(T),
    Proc(Entry),
    /// What a link in `/proc/PID/fd` stands for.
    Open(Rc<OpenFile>),
}

/// What `vfs` is given as the start of a path.
struct Start {
    file: Option<vfs::File>,
    _opened: Option<Node>,
}

/// The parts, end to end.
pub fn joined(parts: &[&[u8]]) -> Result<Vec<u8>> {
    let mut whole = Vec::new();
    whole.try_reserve_exact(parts.iter().map(|part| part.len()).sum())?;
    parts.iter().for_each(|part| whole.extend_from_slice(part));
    Ok(whole)
}

/// The path that `fill` pushes.
pub fn fetch_path(
    fill: impl FnOnce(&mut Sink) -> core::result::Result<(), Error>,
) -> Result<Vec<u8>> {
    let mut room = [0; vfs::MAX_PATH_BYTES];
    let mut sink = Sink::new(&mut room);
    fill(&mut sink)?;
    let length = sink.len();
    joined(&[&room[..length]])
}

/// Whether `vfs` leaves a path to `/proc`.
pub(super) fn is_in_proc(base: Option<vfs::File>, path: &[u8], follow: bool) -> bool {
    let mut room = [0; vfs::MAX_PATH_BYTES];
    vfs::delegated_path(base, path, follow, &mut Sink::new(&mut room)) == Ok(true)
}

impl Location {
    /// Every path that a process gives comes through here. `directory` may be `AT_FDCWD`.
    pub fn resolve(process: &Process, directory: i32, path: Vec<u8>) -> Result<Self> {
        crate::furnish::once()?;
        let base = match directory {
            _ if path.starts_with(b"/") => None,
            AT_FDCWD => process.directory.borrow().clone(),
            _ => Some(process.descriptors.borrow().get(directory)?.clone()),
        };
        Ok(Self { viewer: process.id, view: process.sandbox.borrow().view.clone(), base, path })
    }

    fn start(&self) -> Result<Start> {
        let Some(base) = &self.base else {
            return Ok(Start { file: self.view.root(), _opened: None });
        };
        let node = base.downcast::<Node>().ok_or(ENOTDIR)?;
        if self.view.is_whole() {
            return Ok(Start { file: Some(node.file), _opened: None });
        }
        // The directory may have been opened before the view was narrowed, or in another.
        let opened = self.view.open_again(node, OpenFlags::PATH)?;
        Ok(Start { file: Some(opened.file), _opened: Some(opened) })
    }

    /// Runs `operation` on the path, or on the one that this leads to through `/proc`. `follow`
    /// says whether it follows a last symbolic link.
    #[inline]
    pub fn apply<T>(
        &self,
        follow: bool,
        mut operation: impl FnMut(Option<vfs::File>, &[u8]) -> core::result::Result<T, Error>,
    ) -> Result<Found<T>> {
        self.run(follow, |location, base| operation(base, &location.path))
    }

    fn run<T>(
        &self,
        follow: bool,
        mut operation: impl FnMut(&Self, Option<vfs::File>) -> core::result::Result<T, Error>,
    ) -> Result<Found<T>> {
        let mut next = None;
        for _ in 0..vfs::MAX_SYMLINKS {
            let at: &Self = next.as_ref().unwrap_or(self);
            let walked = match at.base.as_ref().and_then(|base| base.downcast::<proc::Open>()) {
                Some(directory) => at.walk_proc(directory.entry, &at.path, follow)?,
                None => {
                    let start = at.start()?;
                    match operation(at, start.file) {
                        Err(Error::CrossDevice) => at.enter_proc(&start, follow)?,
                        result => return Ok(Found::Stored(result?)),
                    }
                }
            };
            match walked {
                Walked::Entry(entry) => return Ok(Found::Proc(entry)),
                Walked::Open(file) => return Ok(Found::Open(file)),
                Walked::Out { base, path } => {
                    next = Some(Self { viewer: self.viewer, view: self.view.clone(), base, path });
                }
            }
        }
        Err(ELOOP)
    }

    /// Follows a path on which `vfs` answered `CrossDevice`. That stands if it is not for `/proc`.
    #[cold]
    fn enter_proc(&self, start: &Start, follow: bool) -> Result<Walked> {
        let rest = fetch_path(|rest| {
            let is_there = vfs::delegated_path(start.file, &self.path, follow, rest)?;
            is_there.then_some(()).ok_or(Error::CrossDevice)
        })?;
        self.walk_proc(Entry::ROOT, &rest, follow)
    }

    fn walk_proc(&self, from: Entry, path: &[u8], follow: bool) -> Result<Walked> {
        let viewer = process::get(self.viewer).ok_or(ENOENT)?;
        proc::walk(&viewer, from, path, follow)
    }

    /// Like [`Self::apply`], to add or remove a name. `refusal` is the error for one of `/proc`.
    pub fn change_name(
        &self,
        refusal: Errno,
        operation: impl FnMut(Option<vfs::File>, &[u8]) -> core::result::Result<(), Error>,
    ) -> Result<()> {
        require(matches!(self.apply(false, operation)?, Found::Stored(())), refusal)
    }

    /// Runs an operation on two names.
    pub fn change_names(
        &self,
        other: &Self,
        operation: impl Fn(
            (Option<vfs::File>, &[u8]),
            (Option<vfs::File>, &[u8]),
        ) -> core::result::Result<(), Error>,
    ) -> Result<()> {
        let attempt = |first: &Self, second: &Self| {
            let starts = (first.start()?, second.start()?);
            Ok(operation((starts.0.file, &first.path), (starts.1.file, &second.path)))
        };
        match attempt(self, other) {
            // If neither path goes through `/proc`, the second attempt fails as this one did.
            Ok(Err(Error::CrossDevice)) | Err(_) => {}
            Ok(result) => return Ok(result?),
        }
        let result: Result<_> = attempt(&self.past_proc()?, &other.past_proc()?);
        Ok(result??)
    }

    /// The same place, by a path that keeps out of `/proc`.
    fn past_proc(&self) -> Result<Self> {
        let found = self.run(false, |at, base| match is_in_proc(base, &at.path, false) {
            true => Err(Error::CrossDevice),
            false => Ok(at.clone()),
        })?;
        if let Found::Stored(location) = found { Ok(location) } else { Err(EXDEV) }
    }

    /// Opens what has a node, whichever way leads to it.
    pub fn find(&self, flags: OpenFlags, mode: u32) -> Result<Found<Node>> {
        let is_new = flags.contains(OpenFlags::CREATE | OpenFlags::EXCLUSIVE);
        let follow = !flags.contains(OpenFlags::NO_FOLLOW) && !is_new;
        Ok(match self.apply(follow, |base, path| vfs::open(base, path, flags, mode))? {
            Found::Stored(opened) => Found::Stored(Node::opened_with(opened, flags)?),
            Found::Proc(_) if is_new => return Err(EEXIST),
            Found::Proc(entry) => Found::Proc(entry),
            Found::Open(file) => match file.object.node() {
                Some(node) => Found::Stored(self.view.open_again(node, flags)?),
                None => Found::Open(file),
            },
        })
    }

    /// Like [`Self::find`], for a caller that has no use for anything but a node.
    pub fn open(&self, flags: OpenFlags, mode: u32) -> Result<Node> {
        if let Found::Stored(node) = self.find(flags, mode)? { Ok(node) } else { Err(EACCES) }
    }

    /// Makes the node of a Unix socket, or fails with `EEXIST`. In a host folder it is an empty file.
    pub fn make_socket(&self, mode: u32) -> Result<Node> {
        let make = |base, path: &[u8]| vfs::make_special(base, path, Special::Socket, mode);
        match self.change_name(EEXIST, make) {
            Err(EPERM) => {
                self.open(OpenFlags::READ | OpenFlags::CREATE | OpenFlags::EXCLUSIVE, mode)
            }
            made => made.and_then(|()| self.open(OpenFlags::PATH | OpenFlags::NO_FOLLOW, 0)),
        }
    }
}

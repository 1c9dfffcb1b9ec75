//! Files and directories that `vfs` holds.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::Cell;

use gates::{Sink, Source};
use linux_raw_sys::general as linux;
use vfs::{Error, Identity, Kind, Lock, LockOwner, Metadata, OpenFlags, Opened, Special};

use super::{Object, fetch_path, joined};
use crate::errno::*;
use crate::global::Global;
use crate::layouts::{NS_PER_SECOND, Stat, Timespec};
use crate::memory::views;
use crate::watch::{Events, Watchers};

static LOCK_WAITERS: Global<Option<Watchers>> = Global::new(None);

/// Lends the threads that wait for a lock, on whichever file.
pub fn lock_waiters<T>(action: impl FnOnce(&Watchers) -> T) -> T {
    LOCK_WAITERS.with(|waiters| action(waiters.get_or_insert_default()))
}

fn wake_lock_waiters() {
    lock_waiters(|waiters| waiters.notify(Events::WRITABLE));
}

/// What a file that `memfd_create` made has beside its bytes.
pub struct Memfd {
    pub name: Vec<u8>,
    pub seals: Cell<u32>,
}

pub struct Node {
    pub file: vfs::File,
    pub kind: Kind,
    pub special: Option<Special>,
    pub identity: Identity,
    /// In a directory, the cookie of the next entry.
    pub offset: Cell<u64>,
    pub memfd: Option<Rc<Memfd>>,
    needs_sync: bool,
    has_locked: Cell<bool>,
}

impl From<Opened> for Node {
    fn from(opened: Opened) -> Self {
        let Opened { file, kind, identity, needs_sync } = opened;
        Self {
            file,
            kind,
            special: opened.special(),
            identity,
            offset: Cell::new(0),
            memfd: None,
            needs_sync,
            has_locked: Cell::new(false),
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // The handle is gone either way. `fsync` is the call that reports failed storage.
        let _ = vfs::close(self.file);
        if self.has_locked.get() {
            wake_lock_waiters();
        }
    }
}

impl Node {
    /// Finishes an open that may have emptied the file.
    pub(super) fn opened_with(opened: Opened, flags: OpenFlags) -> Result<Self> {
        let node = opened.into();
        if flags.contains(OpenFlags::TRUNCATE) && !flags.contains(OpenFlags::PATH) {
            views::cut(&node, 0)?;
        }
        Ok(node)
    }

    pub(super) fn reopen_in(&self, view: Option<vfs::File>, flags: OpenFlags) -> Result<Self> {
        require(
            !flags.contains(OpenFlags::TRUNCATE) || !self.has_seal(linux::F_SEAL_SHRINK),
            EPERM,
        )?;
        let mut node = Self::opened_with(vfs::reopen(view, self.file, flags)?, flags)?;
        node.memfd = self.memfd.clone();
        Ok(node)
    }

    pub fn is_regular(&self) -> bool {
        self.kind == Kind::File && self.special.is_none()
    }

    /// The absolute path that it has, or last had.
    pub fn path(&self) -> Result<Vec<u8>> {
        match &self.memfd {
            Some(memfd) => joined(&[b"/memfd:", &memfd.name]),
            None => fetch_path(|path| vfs::file_path(self.file, path)),
        }
    }

    #[inline]
    fn has_seal(&self, seal: u32) -> bool {
        self.memfd.as_ref().is_some_and(|memfd| memfd.seals.get() & seal != 0)
    }

    #[inline]
    pub fn require_growable_to(&self, end: u64) -> Result<()> {
        require(!self.has_seal(linux::F_SEAL_GROW) || end <= self.status()?.bytes, EPERM)
    }

    /// `EAGAIN` if another's lock is in the way.
    pub fn lock(&self, owner: LockOwner, lock: Lock) -> Result<()> {
        vfs::lock(self.file, owner, lock)?;
        self.has_locked.set(true);
        // Taking a shared lock can give up an exclusive one.
        wake_lock_waiters();
        Ok(())
    }

    pub fn truncate(&self, size_bytes: u64) -> Result<()> {
        self.require_growable_to(size_bytes)?;
        require(!self.has_seal(linux::F_SEAL_SHRINK) || size_bytes >= self.status()?.bytes, EPERM)?;
        views::require_room(self, size_bytes)?;
        vfs::truncate(self.file, size_bytes)?;
        views::cut(self, size_bytes)
    }

    pub fn sync(&self) -> Result<()> {
        views::write_back(self, views::WHOLE_FILE)?;
        if self.needs_sync { Ok(vfs::sync(self.file)?) } else { Ok(()) }
    }

    fn advance(&self, bytes: &usize) {
        self.offset.update(|offset| offset.saturating_add(*bytes as u64));
    }
}

impl Object for Node {
    fn read(&self, room: &mut [u8]) -> Result<usize> {
        self.read_at(self.offset.get(), room).inspect(|bytes| self.advance(bytes))
    }

    fn write(&self, data: &[u8]) -> Result<usize> {
        self.write_at(self.offset.get(), data).inspect(|bytes| self.advance(bytes))
    }

    fn append(&self, data: &[u8]) -> Result<usize> {
        self.require_growable_to(u64::MAX)?;
        let (bytes, end) = vfs::append(self.file, Source::new(data))?;
        self.offset.set(end);
        views::reload(self, end.saturating_sub(bytes as u64)..end)?;
        Ok(bytes)
    }

    fn read_at(&self, offset: u64, room: &mut [u8]) -> Result<usize> {
        views::write_back(self, offset..offset.saturating_add(room.len() as u64))?;
        let mut sink = Sink::new(room);
        vfs::read_at(self.file, offset, &mut sink)?;
        Ok(sink.len())
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<usize> {
        let end = offset.saturating_add(data.len() as u64);
        self.require_growable_to(end)?;
        views::require_room(self, end)?;
        let bytes = vfs::write_at(self.file, offset, Source::new(data))?;
        views::reload(self, offset..offset.saturating_add(bytes as u64))?;
        Ok(bytes)
    }

    fn offset(&self) -> Option<&Cell<u64>> {
        Some(&self.offset)
    }

    fn readable_bytes(&self) -> Result<usize> {
        require(self.is_regular(), ENOTTY)?;
        Ok(self.status()?.bytes.saturating_sub(self.offset.get()) as usize)
    }

    fn status(&self) -> Result<Stat> {
        Ok(stat_of((vfs::stat(self.file)?, self.special)))
    }

    fn node(&self) -> Option<&Node> {
        Some(self)
    }
}

pub fn stat_of((metadata, special): (Metadata, Option<Special>)) -> Stat {
    const SECTOR_BYTES: u64 = 512;
    let time = |ns: i64| Timespec {
        seconds: ns.div_euclid(NS_PER_SECOND as i64),
        nanoseconds: ns.rem_euclid(NS_PER_SECOND as i64),
    };
    let kind = match metadata.kind {
        Kind::File => match special {
            None => linux::S_IFREG,
            Some(Special::Fifo) => linux::S_IFIFO,
            Some(Special::Socket) => linux::S_IFSOCK,
            Some(Special::Device(_)) => linux::S_IFCHR,
        },
        Kind::Directory => linux::S_IFDIR,
        Kind::Symlink => linux::S_IFLNK,
    };
    Stat {
        // Device 0 stands for the objects that no file system holds, and 1 for `/proc`.
        device: u64::from(metadata.device) + 1,
        inode: metadata.inode,
        links: metadata.links.into(),
        mode: kind | metadata.mode & 0o7777,
        user: metadata.user,
        group: metadata.group,
        special_device: if let Some(Special::Device(number)) = special { number.into() } else { 0 },
        bytes: metadata.size_bytes,
        block_bytes: 4096,
        blocks: metadata.allocated_bytes.div_ceil(SECTOR_BYTES),
        accessed: time(metadata.accessed_ns),
        modified: time(metadata.modified_ns),
        changed: time(metadata.changed_ns),
        ..Stat::default()
    }
}

impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        match error {
            Error::NotFound => ENOENT,
            Error::Exists => EEXIST,
            Error::NotDirectory => ENOTDIR,
            Error::IsDirectory => EISDIR,
            Error::NotEmpty => ENOTEMPTY,
            Error::NameTooLong => ENAMETOOLONG,
            Error::Loop => ELOOP,
            Error::NoSpace => ENOSPC,
            Error::OverQuota => crate::errno::EDQUOT,
            Error::Running => crate::errno::ETXTBSY,
            Error::Stale => crate::errno::ESTALE,
            Error::FileTooLarge => EFBIG,
            Error::TooManyLinks => EMLINK,
            Error::TooManyOpen => ENFILE,
            Error::BadHandle => EBADF,
            Error::Invalid => EINVAL,
            Error::NotPermitted => EPERM,
            Error::Denied => EACCES,
            Error::WouldBlock => EAGAIN,
            Error::NoLocks => ENOLCK,
            Error::Busy => EBUSY,
            Error::CrossDevice => EXDEV,
            Error::ReadOnly => EROFS,
            Error::OutOfMemory => ENOMEM,
            Error::Range => ERANGE,
            Error::Unsupported => EOPNOTSUPP,
            Error::Io | Error::Fault(_) => EIO,
        }
    }
}

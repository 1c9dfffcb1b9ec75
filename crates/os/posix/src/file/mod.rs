//! Open files, and the kinds of object behind them.

mod channel;
mod console;
mod counter;
mod descriptors;
pub mod device;
mod epoll;
mod location;
mod node;
mod opening;
mod owner;
mod pipe;
pub mod terminal;
mod view;

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::any::Any;
use core::cell::{Cell, RefCell};

pub use self::console::{ConsoleInput, ConsoleOutput};
use channel::Channel;
pub use counter::EventCounter;
pub use descriptors::{Descriptors, Slot};
pub use device::{OpenDevice, fill_random};
pub use epoll::Epoll;
use linux_raw_sys::general as linux;
pub use location::{Found, Location, fetch_path, joined};
pub use node::{Memfd, Node, lock_waiters, stat_of};
pub use opening::wanted_by;
pub use pipe::PipeEnd;
use terminal::Terminal;
pub use view::View;

use crate::errno::{EBADF, EINVAL, ENOTTY, ENXIO, ESPIPE, Result, require, require_headroom};
use crate::layouts::Stat;
use crate::socket::Socket;
use crate::watch::{Events, Watchers};

/// Something that a descriptor can refer to. No operation blocks: it gives `EAGAIN` instead, and the
/// object later tells its watchers.
pub trait Object: Any {
    fn read(&self, _room: &mut [u8]) -> Result<usize> {
        Err(EINVAL)
    }

    fn write(&self, _data: &[u8]) -> Result<usize> {
        Err(EINVAL)
    }

    /// A write under `O_APPEND`.
    fn append(&self, data: &[u8]) -> Result<usize> {
        self.write(data)
    }

    fn read_at(&self, _offset: u64, _room: &mut [u8]) -> Result<usize> {
        Err(ESPIPE)
    }

    fn write_at(&self, _offset: u64, _data: &[u8]) -> Result<usize> {
        Err(ESPIPE)
    }

    /// The position of the next read or write, if the object has one.
    fn offset(&self) -> Option<&Cell<u64>> {
        None
    }

    fn readiness(&self) -> Events {
        Events::READABLE | Events::WRITABLE
    }

    /// `None` if the object is always ready.
    fn watchers(&self) -> Option<&Watchers> {
        None
    }

    /// Whether its readiness follows the network's events.
    fn needs_network(&self) -> bool {
        false
    }

    /// `FIONREAD`.
    fn readable_bytes(&self) -> Result<usize> {
        Err(ENOTTY)
    }

    fn terminal(&self) -> Option<Rc<Terminal>> {
        None
    }

    /// What it was opened from, if a file system holds that.
    fn node(&self) -> Option<&Node> {
        None
    }

    /// Opens it anew, as a link in `/proc/PID/fd` does.
    fn reopen(&self, _flags: u32) -> Result<Rc<OpenFile>> {
        Err(ENXIO)
    }

    fn status(&self) -> Result<Stat> {
        Ok(Stat { inode: 1, links: 1, mode: 0o600, ..Stat::default() })
    }

    fn socket(&self) -> Option<&dyn Socket> {
        None
    }
}

/// An open file description: what duplicated descriptors share.
pub struct OpenFile<T: Object + ?Sized = dyn Object> {
    /// The access mode and the status flags, as `F_GETFL` gives them.
    pub flags: Cell<u32>,
    /// Its entries in epoll sets, which end with it.
    interests: RefCell<Vec<Rc<epoll::Interest>>>,
    owner: RefCell<Option<Rc<owner::Owner>>>,
    pub object: T,
}

impl OpenFile {
    pub fn new(object: impl Object, flags: u32) -> Result<Rc<Self>> {
        const NOT_KEPT: u32 =
            linux::O_CLOEXEC | linux::O_CREAT | linux::O_EXCL | linux::O_NOCTTY | linux::O_TRUNC;
        require_headroom()?;
        Ok(Rc::new(OpenFile {
            flags: Cell::new(flags & !(NOT_KEPT | linux::FASYNC)),
            interests: RefCell::default(),
            owner: RefCell::default(),
            object,
        }))
    }

    #[inline]
    pub fn downcast<T: Object>(&self) -> Option<&T> {
        (&self.object as &dyn Any).downcast_ref()
    }

    #[inline]
    pub fn has(&self, flag: u32) -> bool {
        self.flags.get() & flag != 0
    }

    #[inline]
    pub fn may_block(&self) -> bool {
        !self.has(linux::O_NONBLOCK)
    }

    #[inline]
    pub fn require_readable(&self) -> Result<()> {
        self.require_access(linux::O_RDONLY)
    }

    #[inline]
    pub fn require_writable(&self) -> Result<()> {
        self.require_access(linux::O_WRONLY)
    }

    #[inline]
    fn require_access(&self, needed: u32) -> Result<()> {
        let mode = self.flags.get() & (linux::O_ACCMODE | linux::O_PATH);
        require(mode == needed || mode == linux::O_RDWR, EBADF)
    }

    #[inline]
    pub fn write(&self, data: &[u8]) -> Result<usize> {
        if self.has(linux::O_APPEND) { self.object.append(data) } else { self.object.write(data) }
    }

    /// Finishes a write under `O_SYNC` or `O_DSYNC`.
    #[inline]
    pub fn sync_if_asked(&self) -> Result<()> {
        if self.has(linux::O_DSYNC)
            && let Some(node) = self.downcast::<Node>()
        {
            node.sync()?;
        }
        Ok(())
    }
}

impl<T: Object + ?Sized> Drop for OpenFile<T> {
    fn drop(&mut self) {
        self.end_async();
        self.interests.take().iter().rev().for_each(|it| it.detach(self.object.watchers()));
    }
}

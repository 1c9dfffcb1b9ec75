//! From what a path led to, to an open file.

use alloc::rc::Rc;

use linux_raw_sys::general as linux;
use vfs::{OpenFlags, Special};

use super::{Found, Node, Object, OpenDevice, OpenFile, PipeEnd, terminal};
use crate::errno::{ENOTDIR, ENXIO, Result, require};
use crate::layouts::Stat;
use crate::proc;
use crate::thread::Thread;

/// What `vfs` is asked for, given the flags of `open`.
pub fn wanted_by(flags: u32) -> OpenFlags {
    let mut wanted = match flags & linux::O_ACCMODE {
        linux::O_RDONLY => OpenFlags::READ,
        linux::O_WRONLY => OpenFlags::WRITE,
        _ => OpenFlags::READ | OpenFlags::WRITE,
    };
    for (bit, flag) in [
        (linux::O_CREAT, OpenFlags::CREATE),
        (linux::O_EXCL, OpenFlags::EXCLUSIVE),
        (linux::O_TRUNC, OpenFlags::TRUNCATE),
        (linux::O_DIRECTORY, OpenFlags::DIRECTORY),
        (linux::O_NOFOLLOW, OpenFlags::NO_FOLLOW),
        (linux::O_PATH, OpenFlags::PATH),
    ] {
        wanted.set(flag, flags & bit != 0);
    }
    wanted
}

/// Under `O_PATH`, something that no file system holds.
struct Marker(Stat);

impl Object for Marker {
    fn status(&self) -> Result<Stat> {
        Ok(self.0)
    }
}

impl Found<Node> {
    /// It may sleep, for the other end of a FIFO.
    pub fn into_file(self, thread: &Thread, flags: u32) -> Result<Rc<OpenFile>> {
        let marks_only = flags & linux::O_PATH != 0;
        match self {
            Self::Stored(node) => match node.special.filter(|_| !marks_only) {
                None => OpenFile::new(node, flags),
                Some(Special::Fifo) => PipeEnd::open_fifo(thread, node, flags),
                Some(Special::Socket) => Err(ENXIO),
                Some(Special::Device(number)) if OpenDevice::has_number(number.into()) => {
                    OpenDevice::open(node, number, flags)
                }
                Some(Special::Device(number)) => terminal::open(&thread.process, number, flags),
            },
            Self::Proc(entry) => proc::Open::open(&thread.process, entry, flags),
            Self::Open(file) => {
                if let Some(open) = file.downcast::<proc::Open>() {
                    return proc::Open::open(&thread.process, open.entry, flags);
                }
                require(flags & linux::O_DIRECTORY == 0, ENOTDIR)?;
                if marks_only {
                    return OpenFile::new(Marker(file.object.status()?), flags);
                }
                file.object.reopen(flags)
            }
        }
    }
}

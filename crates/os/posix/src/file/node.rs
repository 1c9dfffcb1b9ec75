//! Files and directories that `vfs` holds.

use core::cell::Cell;

use gates::{Sink, Source};
use linux_raw_sys::general::{S_IFDIR, S_IFLNK, S_IFREG};
use vfs::{Error, Kind, Metadata, Opened};

use super::Object;
use crate::errno::*;
use crate::layouts::{NS_PER_SECOND, Stat, Timespec};

pub struct Node {
    pub file: vfs::File,
    pub kind: Kind,
    /// In a directory, the cookie of the next entry.
    pub offset: Cell<u64>,
}

impl From<Opened> for Node {
    fn from(Opened { file, kind }: Opened) -> Self {
        Self { file, kind, offset: Cell::new(0) }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // The handle is gone either way. `fsync` is the call that reports failed storage.
        let _ = vfs::close(self.file);
    }
}

impl Node {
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
        let (bytes, end) = vfs::append(self.file, Source::new(data))?;
        self.offset.set(end);
        Ok(bytes)
    }

    fn read_at(&self, offset: u64, room: &mut [u8]) -> Result<usize> {
        let mut sink = Sink::new(room);
        vfs::read_at(self.file, offset, &mut sink)?;
        Ok(sink.len())
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> Result<usize> {
        Ok(vfs::write_at(self.file, offset, Source::new(data))?)
    }

    fn offset(&self) -> Option<&Cell<u64>> {
        Some(&self.offset)
    }

    fn readable_bytes(&self) -> Result<usize> {
        require(self.kind == Kind::File, ENOTTY)?;
        Ok(self.status()?.bytes.saturating_sub(self.offset.get()) as usize)
    }

    fn status(&self) -> Result<Stat> {
        Ok(stat_of(vfs::stat(self.file)?))
    }
}

pub fn stat_of(metadata: Metadata) -> Stat {
    const SECTOR_BYTES: u64 = 512;
    let time = |ns: i64| Timespec {
        seconds: ns.div_euclid(NS_PER_SECOND as i64),
        nanoseconds: ns.rem_euclid(NS_PER_SECOND as i64),
    };
    let kind = match metadata.kind {
        Kind::File => S_IFREG,
        Kind::Directory => S_IFDIR,
        Kind::Symlink => S_IFLNK,
    };
    Stat {
        // Device 0 stands for the objects that no file system holds.
        device: u64::from(metadata.device) + 1,
        inode: metadata.inode,
        links: metadata.links.into(),
        mode: kind | metadata.mode & 0o7777,
        user: metadata.user,
        group: metadata.group,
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
            Error::FileTooLarge => EFBIG,
            Error::TooManyLinks => EMLINK,
            Error::TooManyOpen => ENFILE,
            Error::BadHandle => EBADF,
            Error::Invalid => EINVAL,
            Error::NotPermitted => EPERM,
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

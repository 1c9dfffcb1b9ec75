//! What is asked of the host, whichever way it is reached.

use alloc::vec::Vec;

use filesystem::{Changes, Error, Kind, Lock, LockFamily, MODE_BITS, Metadata, Statistics};
use gates::Source;
use linux_raw_sys::errno;
use linux_raw_sys::general::{
    O_APPEND, O_RDONLY, O_RDWR, O_WRONLY, S_IFDIR, S_IFLNK, S_IFMT, S_IFREG,
};

const SECOND_NS: i64 = 1_000_000_000;

/// The unit of `st_blocks`.
pub const BLOCK_BYTES: u64 = 512;

/// A file that the host has found or opened.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Handle {
    pub folder: u32,
    pub number: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Both,
    /// Every write goes to the end, whatever its offset.
    Append,
}

impl Access {
    /// The flags that open a file for it, in Linux and in 9P2000.L alike.
    pub fn flags(self) -> u32 {
        match self {
            Self::Read => O_RDONLY,
            Self::Write => O_WRONLY,
            Self::Both => O_RDWR,
            Self::Append => O_WRONLY | O_APPEND,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Status {
    /// Its `device` is not filled in.
    pub metadata: Metadata,
    /// A device, a FIFO or a socket, which passes for a file that cannot be opened.
    pub is_special: bool,
}

impl Status {
    /// Takes the kind and the mode from `st_mode`, and the rest from `metadata`.
    pub fn new(mode: u32, metadata: Metadata) -> Self {
        let kind = kind_of(mode);
        let is_special = kind == Kind::File && mode & S_IFMT != S_IFREG;
        Self { metadata: Metadata { kind, mode: mode & MODE_BITS, ..metadata }, is_special }
    }
}

pub fn kind_of(mode: u32) -> Kind {
    match mode & S_IFMT {
        S_IFDIR => Kind::Directory,
        S_IFLNK => Kind::Symlink,
        _ => Kind::File,
    }
}

/// A name in a directory.
pub struct Listed<'a> {
    pub name: &'a [u8],
    /// `d_type`.
    pub kind: u8,
    pub inode: u64,
    pub next_cookie: u64,
}

/// No method follows a symbolic link. A name is one component of a path, and not `.` or `..`.
pub trait Host: Send {
    /// Whether the host reads and changes an open file's attributes through the name that it was
    /// opened by, and so fails, or reaches another file, once it has lost that name.
    fn goes_by_name(&self) -> bool;

    /// A handle that lasts for ever.
    fn root(&mut self, folder: u32) -> Result<Handle, Error>;
    /// Marks what `names` lead to. There may be none only if `from` is a root.
    fn find(&mut self, from: Handle, names: &[&[u8]]) -> Result<Handle, Error>;
    /// Opens the file or directory that `names` lead to, or with none `from` itself.
    fn open(&mut self, from: Handle, names: &[&[u8]], access: Access) -> Result<Handle, Error>;
    /// Makes a file, and opens it for [`Access::Both`].
    fn create(&mut self, directory: Handle, name: &[u8], mode: u32) -> Result<Handle, Error>;
    /// Does nothing to a root.
    fn close(&mut self, handle: Handle) -> Result<(), Error>;

    fn status(&mut self, handle: Handle) -> Result<Status, Error>;
    fn statistics(&mut self, root: Handle) -> Result<Statistics, Error>;
    fn change(&mut self, handle: Handle, changes: Changes) -> Result<(), Error>;

    /// Reads at most `bytes`, which is at most [`monitor::folder::MAX_TRANSFER_BYTES`].
    fn read(&mut self, file: Handle, offset: u64, bytes: usize) -> Result<&[u8], Error>;
    /// Takes as much as [`Self::read`] gives, and returns how much it wrote.
    fn write(&mut self, file: Handle, offset: u64, data: Source) -> Result<usize, Error>;
    fn truncate(&mut self, file: Handle, size_bytes: u64) -> Result<(), Error>;
    fn allocate(&mut self, file: Handle, offset: u64, bytes: u64, keep: bool) -> Result<(), Error>;
    fn sync(&mut self, handle: Handle) -> Result<(), Error>;

    /// Sets the handle's lock on a range, without waiting.
    fn lock(&mut self, file: Handle, family: LockFamily, lock: Lock) -> Result<(), Error>;
    /// A lock that is in the way of `wanted`, and is not the handle's own.
    fn test_lock(&mut self, file: Handle, wanted: Lock) -> Result<Option<Lock>, Error>;

    /// Passes on as many names as fit in about `bytes`, from `cookie` on.
    fn list(
        &mut self,
        directory: Handle,
        cookie: u64,
        bytes: usize,
        each: &mut dyn FnMut(Listed),
    ) -> Result<(), Error>;
    fn read_link(&mut self, link: Handle) -> Result<&[u8], Error>;
    fn make_directory(&mut self, directory: Handle, name: &[u8], mode: u32) -> Result<(), Error>;
    fn make_symlink(&mut self, directory: Handle, name: &[u8], target: &[u8]) -> Result<(), Error>;
    fn link(&mut self, directory: Handle, name: &[u8], file: Handle) -> Result<(), Error>;
    fn remove(&mut self, directory: Handle, name: &[u8], is_directory: bool) -> Result<(), Error>;
    fn rename(&mut self, from: (Handle, &[u8]), to: (Handle, &[u8])) -> Result<(), Error>;
}

/// The first `bytes` of a buffer, which grows to hold them.
pub fn room(buffer: &mut Vec<u8>, bytes: usize) -> Result<&mut [u8], Error> {
    if let Some(more @ 1..) = bytes.checked_sub(buffer.len()) {
        buffer.try_reserve_exact(more).map_err(|_| Error::OutOfMemory)?;
        buffer.resize(bytes, 0);
    }
    Ok(&mut buffer[..bytes])
}

pub fn join_time(seconds: u64, nanoseconds: u64) -> i64 {
    seconds.cast_signed().saturating_mul(SECOND_NS).saturating_add_unsigned(nanoseconds)
}

pub fn split_time(time_ns: i64) -> [u64; 2] {
    [time_ns.div_euclid(SECOND_NS), time_ns.rem_euclid(SECOND_NS)].map(i64::cast_unsigned)
}

pub fn refusal(error: monitor::Error) -> Error {
    match error {
        monitor::Error::Absent => Error::NotFound,
        monitor::Error::Denied => Error::NotPermitted,
        _ => Error::Io,
    }
}

/// Both platforms report the host's errors by Linux's numbers.
pub fn failure(number: u32) -> Error {
    match number {
        errno::ENOENT => Error::NotFound,
        errno::EEXIST => Error::Exists,
        errno::ENOTDIR => Error::NotDirectory,
        errno::EISDIR => Error::IsDirectory,
        errno::ENOTEMPTY => Error::NotEmpty,
        errno::ENAMETOOLONG => Error::NameTooLong,
        errno::ELOOP => Error::Loop,
        errno::ENOSPC => Error::NoSpace,
        errno::EDQUOT => Error::OverQuota,
        errno::EFBIG => Error::FileTooLarge,
        errno::EMLINK => Error::TooManyLinks,
        errno::ENFILE | errno::EMFILE => Error::TooManyOpen,
        errno::EBADF => Error::BadHandle,
        errno::EINVAL => Error::Invalid,
        errno::EPERM => Error::NotPermitted,
        // QEMU refuses a special file with the second.
        errno::EACCES | errno::ENXIO => Error::Denied,
        errno::EAGAIN => Error::WouldBlock,
        errno::ENOLCK => Error::NoLocks,
        errno::EBUSY => Error::Busy,
        errno::ETXTBSY => Error::Running,
        errno::EXDEV => Error::CrossDevice,
        errno::EROFS => Error::ReadOnly,
        errno::ENOMEM => Error::OutOfMemory,
        errno::ESTALE => Error::Stale,
        errno::EOPNOTSUPP | errno::ENOSYS => Error::Unsupported,
        _ => Error::Io,
    }
}

//! Why an operation on files fails.

use core::fmt;

use gates::{Cross, Fault};

/// Each variant names the Linux error that stands for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub enum Error {
    /// `ENOENT`
    NotFound,
    /// `EEXIST`
    Exists,
    /// `ENOTDIR`
    NotDirectory,
    /// `EISDIR`
    IsDirectory,
    /// `ENOTEMPTY`
    NotEmpty,
    /// `ENAMETOOLONG`
    NameTooLong,
    /// `ELOOP`
    Loop,
    /// `ENOSPC`
    NoSpace,
    /// `EDQUOT`
    OverQuota,
    /// `ETXTBSY`: the host is running the file.
    Running,
    /// `ESTALE`: the host has moved the file out of reach.
    Stale,
    /// `EFBIG`
    FileTooLarge,
    /// `EMLINK`
    TooManyLinks,
    /// `ENFILE`
    TooManyOpen,
    /// `EBADF`: the handle is not the caller's, or was not opened for this.
    BadHandle,
    /// `EINVAL`
    Invalid,
    /// `EPERM`
    NotPermitted,
    /// `EACCES`: the host refuses.
    Denied,
    /// `EAGAIN`: another's lock is in the way.
    WouldBlock,
    /// `ENOLCK`
    NoLocks,
    /// `EBUSY`
    Busy,
    /// `EXDEV`
    CrossDevice,
    /// `EROFS`
    ReadOnly,
    /// `ENOMEM`
    OutOfMemory,
    /// `ERANGE`: the answer does not fit in the room given.
    Range,
    /// `EOPNOTSUPP`
    Unsupported,
    /// `EIO`
    Io,
    /// `EIO`: a component on the way failed.
    Fault(Fault),
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::NotFound => "no such file or directory",
            Self::Exists => "the name is taken",
            Self::NotDirectory => "not a directory",
            Self::IsDirectory => "is a directory",
            Self::NotEmpty => "the directory is not empty",
            Self::NameTooLong => "the name or path is too long",
            Self::Loop => "too many symbolic links",
            Self::NoSpace => "the file system is full",
            Self::OverQuota => "the disk quota is used up",
            Self::Running => "the file is a running program",
            Self::Stale => "the file has gone out of reach",
            Self::FileTooLarge => "the file would be too large",
            Self::TooManyLinks => "too many links to one file",
            Self::TooManyOpen => "too many open files",
            Self::BadHandle => "the file is not open for that",
            Self::Invalid => "invalid argument",
            Self::NotPermitted => "not permitted",
            Self::Denied => "permission denied",
            Self::WouldBlock => "the file is locked",
            Self::NoLocks => "no more locks can be taken",
            Self::Busy => "the directory is in use",
            Self::CrossDevice => "the paths are on different mounts",
            Self::ReadOnly => "the mount is read-only",
            Self::OutOfMemory => "out of memory",
            Self::Range => "the answer does not fit",
            Self::Unsupported => "the file system cannot do that",
            Self::Io => "the file system failed",
            Self::Fault(fault) => return fmt::Display::fmt(fault, formatter),
        })
    }
}

impl core::error::Error for Error {}

//! Requests about host folders.
//!
//! On `qemu` the monitor carries 9P2000.L messages to the folder's device. On `linux` it makes the
//! host's system calls, on handles that lead nowhere but beneath a folder.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::numbered;

pub const MAX_FOLDERS: usize = 64;

/// The most data that one 9P message carries.
pub const MAX_TRANSFER_BYTES: usize = 256 << 10;

/// A result with this bit set is the host's `errno`, in the bits below.
pub const HOST_ERROR: u64 = 1 << 62;

/// Set-user-id and set-group-id, which a guest cannot give to anything on the host.
pub const SET_ID_BITS: u32 = 0o6000;

numbered! {
    /// What to do to a request's handle. Each lists its `values`, then its input, then its result.
    ///
    /// A name is one component of a path, and not `..`. Names and targets end with a NUL. Flags,
    /// modes and structures are those of Linux on x86-64.
    pub enum Operation {
        /// On `qemu`, and all there is there. The handle is a folder's number, the input a
        /// message, and the output its reply.
        Exchange,
        /// The handle is a folder's number. Gives its root's handle, which is never closed.
        Root,
        /// A name. Gives a handle that marks what has it, without opening or following that.
        Find,
        /// Access mode and `O_APPEND`. Gives a new, open handle to a regular file or a directory.
        Open,
        /// Mode; a name that is not taken. Gives a handle for reading and writing.
        Create,
        Close,
        /// Outputs a `struct stat`.
        Status,
        /// Outputs a `struct statfs`.
        Statistics,
        /// Offset. Outputs data.
        Read,
        /// Offset; data. Gives how much was written.
        Write,
        /// Cookie. Outputs `struct linux_dirent64`s.
        List,
        Sync,
        /// Size.
        Truncate,
        /// Offset, length, and whether to keep the size.
        Allocate,
        /// Type, start and length of an open file description's lock, which is not waited for.
        Lock,
        /// Like `Lock`, and takes none. Outputs the `struct flock` of one in the way.
        TestLock,
        /// What `flock` is to do. It does not wait either.
        LockWhole,
        /// Outputs the target.
        ReadLink,
        /// Mode; a name.
        MakeDirectory,
        /// A name and a target.
        MakeSymlink,
        /// The file's handle; its new name.
        Link,
        /// Whether it is a directory; a name.
        Remove,
        /// The new directory's handle; the old name and the new.
        Rename,
        /// Mode.
        SetMode,
        /// User and group.
        SetOwner,
        /// The two `struct timespec`s of `utimensat`.
        SetTimes,
    }
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Request {
    /// An [`Operation`].
    pub operation: u64,
    pub handle: u64,
    pub values: [u64; 4],
}

numbered! {
    /// The requests of 9P2000.L that the monitor carries. A reply's number is one more.
    pub enum Message {
        Statistics = 8,
        Open = 12,
        Create = 14,
        MakeSymlink = 16,
        ReadLink = 22,
        GetAttributes = 24,
        SetAttributes = 26,
        List = 40,
        Sync = 50,
        Link = 70,
        MakeDirectory = 72,
        Rename = 74,
        Remove = 76,
        Version = 100,
        Attach = 104,
        Walk = 110,
        Read = 116,
        Write = 118,
        Close = 120,
    }
}

//! The values that file systems, `vfs` and its callers exchange.

#![no_std]
#![forbid(unsafe_code)]

mod error;
mod lock;
mod metadata;
mod node;
mod special;

pub use error::Error;
pub use lock::{LOCK_END, Lock, LockFamily, LockKind};
pub use metadata::{Changes, DirectoryEntry, Kind, Metadata, Statistics, TimeChange};
pub use node::{Node, Step};
pub use special::Special;

/// The longest name of a directory entry: Linux's `NAME_MAX`.
pub const MAX_NAME_BYTES: usize = 255;

/// The longest path or link target: Linux's `PATH_MAX` less the terminating NUL.
pub const MAX_PATH_BYTES: usize = 4095;

/// The largest size of a file, and so the end of its offsets: that of Linux's `off_t`.
pub const MAX_FILE_BYTES: u64 = i64::MAX as u64;

/// The bits of a mode that are kept: permissions, set-user-id, set-group-id and sticky.
pub const MODE_BITS: u32 = 0o7777;

/// The most that a file's extended attributes take, names and values together.
pub const MAX_ATTRIBUTE_BYTES: usize = 68 << 10;

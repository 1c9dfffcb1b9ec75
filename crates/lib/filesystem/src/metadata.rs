//! What is known of files, directories and whole file systems.

use gates::Cross;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::MAX_NAME_BYTES;
use crate::special::{self, Packed, Special};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub enum Kind {
    /// A regular file, or a [`Special`] one.
    File,
    Directory,
    Symlink,
}

impl Kind {
    pub(crate) fn from_number(number: u64) -> Option<Self> {
        [Self::File, Self::Directory, Self::Symlink].into_iter().find(|&kind| kind as u64 == number)
    }
}

/// What `stat` tells. Times are nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub struct Metadata {
    /// Tells mounts apart. `vfs` fills it in.
    pub device: u32,
    /// Not zero, and unique on the device while the file exists.
    pub inode: u64,
    pub kind: Kind,
    /// Only [`crate::MODE_BITS`]: the type is in `kind`.
    pub mode: u32,
    pub links: u32,
    pub user: u32,
    pub group: u32,
    pub size_bytes: u64,
    /// The storage in use, which holes do not count towards.
    pub allocated_bytes: u64,
    pub accessed_ns: i64,
    pub modified_ns: i64,
    pub changed_ns: i64,
}

/// The attributes to set. The default changes none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Cross)]
pub struct Changes {
    pub mode: Option<u32>,
    pub user: Option<u32>,
    pub group: Option<u32>,
    pub accessed: Option<TimeChange>,
    pub modified: Option<TimeChange>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub enum TimeChange {
    Now,
    /// Nanoseconds since 1970.
    To(i64),
}

/// What `statfs` tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub struct Statistics {
    /// Linux's `f_type` for this kind of file system.
    pub magic: u32,
    pub block_bytes: u32,
    pub blocks: u64,
    pub free_blocks: u64,
    pub nodes: u64,
    pub free_nodes: u64,
    /// `vfs` fills it in.
    pub read_only: bool,
}

/// One name in a directory.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct DirectoryEntry {
    pub inode: u64,
    /// The cookie that continues the listing after this entry.
    pub next_cookie: u64,
    kind: u8,
    name_bytes: u8,
    name: [u8; MAX_NAME_BYTES],
    special: Packed,
    padding: [u8; 2],
}

impl DirectoryEntry {
    /// A blank, to fill the buffer behind a sink with.
    pub fn empty() -> Self {
        Self::new_zeroed()
    }

    /// Keeps the first [`MAX_NAME_BYTES`] of `name`.
    pub fn new(name: &[u8], kind: Kind, inode: u64, next_cookie: u64) -> Self {
        let name_bytes = u8::try_from(name.len()).unwrap_or(u8::MAX);
        let mut entry = Self { inode, next_cookie, kind: kind as u8, name_bytes, ..Self::empty() };
        entry.name[..name_bytes.into()].copy_from_slice(&name[..name_bytes.into()]);
        entry
    }

    /// Marks the entry of a [`Kind::File`] as special, or as not.
    pub fn with_special(self, special: Option<Special>) -> Self {
        Self { special: special::pack(special), ..self }
    }

    pub fn special(&self) -> Option<Special> {
        special::unpack(self.special).filter(|_| self.kind() == Some(Kind::File))
    }

    pub fn name(&self) -> &[u8] {
        &self.name[..self.name_bytes.into()]
    }

    /// `None` stands for `DT_UNKNOWN`.
    pub fn kind(&self) -> Option<Kind> {
        Kind::from_number(self.kind.into())
    }
}

//! One file, directory or symbolic link, and its attributes.

use alloc::boxed::Box;

use filesystem::{Changes, Error, Kind, MODE_BITS, Metadata, Node, Special, TimeChange};
use gates::Handle;

use crate::attributes::Attributes;
use crate::contents::Contents;
use crate::directory::Directory;

const SET_USER_ID: u32 = 0o4000;
const SET_GROUP_ID: u32 = 0o2000;
const GROUP_EXECUTE: u32 = 0o010;

/// A directory's size counts this much for each entry, as on Linux's tmpfs.
const ENTRY_BYTES: u64 = 20;

pub enum Body {
    File(Contents),
    Directory(Directory),
    Symlink(Box<[u8]>),
    Special(Special),
}

pub struct Inode {
    body: Body,
    /// For a directory this counts its `.` and its children's `..`, and is zero once it is removed.
    pub links: u32,
    pub holds: u64,
    /// It was made without a name, and may still get its first.
    pub awaits_name: bool,
    pub attributes: Attributes,
    mode: u32,
    user: u32,
    group: u32,
    accessed_ns: i64,
    modified_ns: i64,
    pub changed_ns: i64,
}

/// The inode number that `stat` reports.
pub fn number(node: Node) -> u64 {
    Handle::from_bits(node.0).index() as u64 + 1
}

impl Inode {
    /// An inode that is about to get its first name.
    pub fn new(body: Body, mode: u32, now_ns: i64) -> Self {
        Self {
            links: if matches!(body, Body::Directory(_)) { 2 } else { 1 },
            body,
            holds: 0,
            awaits_name: false,
            attributes: Attributes::default(),
            mode: mode & MODE_BITS,
            user: 0,
            group: 0,
            accessed_ns: now_ns,
            modified_ns: now_ns,
            changed_ns: now_ns,
        }
    }

    pub fn kind(&self) -> Kind {
        match self.body {
            Body::File(_) | Body::Special(_) => Kind::File,
            Body::Directory(_) => Kind::Directory,
            Body::Symlink(_) => Kind::Symlink,
        }
    }

    pub fn special(&self) -> Option<Special> {
        if let Body::Special(special) = self.body { Some(special) } else { None }
    }

    pub fn is_regular(&self) -> bool {
        matches!(self.body, Body::File(_))
    }

    pub fn metadata(&self, node: Node) -> Metadata {
        let (size_bytes, allocated_bytes) = match &self.body {
            Body::File(contents) => (contents.size_bytes(), contents.allocated_bytes()),
            Body::Directory(directory) => ((directory.len() as u64 + 2) * ENTRY_BYTES, 0),
            Body::Symlink(target) => (target.len() as u64, 0),
            Body::Special(_) => (0, 0),
        };
        Metadata {
            device: 0,
            inode: number(node),
            kind: self.kind(),
            mode: self.mode,
            links: self.links,
            user: self.user,
            group: self.group,
            size_bytes,
            allocated_bytes,
            accessed_ns: self.accessed_ns,
            modified_ns: self.modified_ns,
            changed_ns: self.changed_ns,
        }
    }

    pub fn change(&mut self, changes: Changes, now_ns: i64) -> Result<(), Error> {
        if changes.mode.is_some() && self.kind() == Kind::Symlink {
            return Err(Error::Unsupported);
        }
        // chown(2): a new owner does not inherit the privileges that running the file gave.
        if (changes.user.is_some() || changes.group.is_some()) && self.is_regular() {
            self.mode &= !SET_USER_ID;
            if self.mode & GROUP_EXECUTE != 0 {
                self.mode &= !SET_GROUP_ID;
            }
        }
        let time_ns = |change| match change {
            TimeChange::Now => now_ns,
            TimeChange::To(time_ns) => time_ns,
        };
        self.mode = changes.mode.unwrap_or(self.mode) & MODE_BITS;
        self.user = changes.user.unwrap_or(self.user);
        self.group = changes.group.unwrap_or(self.group);
        self.accessed_ns = changes.accessed.map_or(self.accessed_ns, time_ns);
        self.modified_ns = changes.modified.map_or(self.modified_ns, time_ns);
        self.changed_ns = now_ns;
        Ok(())
    }

    pub fn truncate(&mut self, size_bytes: u64, now_ns: i64) -> Result<(), Error> {
        self.contents_mut()?.truncate(size_bytes)?;
        self.touch(now_ns);
        Ok(())
    }

    /// Records a change of contents.
    pub fn touch(&mut self, now_ns: i64) {
        self.modified_ns = now_ns;
        self.changed_ns = now_ns;
    }

    pub fn contents(&self) -> Result<&Contents, Error> {
        match &self.body {
            Body::File(contents) => Ok(contents),
            Body::Directory(_) => Err(Error::IsDirectory),
            Body::Symlink(_) | Body::Special(_) => Err(Error::Invalid),
        }
    }

    pub fn contents_mut(&mut self) -> Result<&mut Contents, Error> {
        match &mut self.body {
            Body::File(contents) => Ok(contents),
            Body::Directory(_) => Err(Error::IsDirectory),
            Body::Symlink(_) | Body::Special(_) => Err(Error::Invalid),
        }
    }

    pub fn directory(&self) -> Result<&Directory, Error> {
        match &self.body {
            Body::Directory(directory) => Ok(directory),
            _ => Err(Error::NotDirectory),
        }
    }

    pub fn directory_mut(&mut self) -> Result<&mut Directory, Error> {
        match &mut self.body {
            Body::Directory(directory) => Ok(directory),
            _ => Err(Error::NotDirectory),
        }
    }

    pub fn target(&self) -> Result<&[u8], Error> {
        match &self.body {
            Body::Symlink(target) => Ok(target),
            _ => Err(Error::Invalid),
        }
    }
}

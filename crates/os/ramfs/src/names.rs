//! Adding, moving and removing names. Each operation does all that can fail before it changes anything.

use filesystem::{Error, Kind, MAX_NAME_BYTES, MAX_PATH_BYTES, Node, Special};
use gates::Caller;

use crate::contents::Contents;
use crate::directory::{Directory, Reserved};
use crate::inode::{Body, Inode};
use crate::store::Store;

const SYMLINK_MODE: u32 = 0o777;

pub enum New<'a> {
    File { mode: u32 },
    Directory { mode: u32 },
    Symlink { target: &'a [u8] },
    Special { special: Special, mode: u32 },
}

impl Store {
    /// A new file is held.
    pub fn create(
        &mut self,
        caller: Caller,
        parent: Node,
        name: &[u8],
        new: New,
        now_ns: i64,
    ) -> Result<Node, Error> {
        let name = self.reserve(caller, parent, name)?;
        let (body, mode) = match new {
            New::File { mode } => (Body::File(Contents::default()), mode),
            New::Directory { mode } => {
                let serial = self.directory(caller, parent)?.next_serial();
                (Body::Directory(Directory::new(parent, serial, now_ns.cast_unsigned())), mode)
            }
            New::Symlink { target: [] } => return Err(Error::NotFound),
            New::Symlink { target } if target.len() > MAX_PATH_BYTES => {
                return Err(Error::NameTooLong);
            }
            New::Symlink { target } => (Body::Symlink(self.space.copy(target)?), SYMLINK_MODE),
            New::Special { special, mode } => (Body::Special(special), mode),
        };
        let mut inode = Inode::new(body, mode, now_ns);
        let kind = inode.kind();
        inode.holds = u64::from(inode.is_regular());
        let node = self.insert(caller, inode)?;
        let parent = self.inode_mut(caller, parent)?;
        parent.directory_mut()?.insert(name, node);
        parent.links += u32::from(kind == Kind::Directory);
        parent.touch(now_ns);
        Ok(node)
    }

    /// The new file is held.
    pub fn create_unnamed(
        &mut self,
        caller: Caller,
        mode: u32,
        may_link: bool,
        now_ns: i64,
    ) -> Result<Node, Error> {
        let mut inode = Inode::new(Body::File(Contents::default()), mode, now_ns);
        (inode.links, inode.holds, inode.awaits_name) = (0, 1, may_link);
        self.insert(caller, inode)
    }

    pub fn link(
        &mut self,
        caller: Caller,
        parent: Node,
        name: &[u8],
        node: Node,
        now_ns: i64,
    ) -> Result<(), Error> {
        let name = self.reserve(caller, parent, name)?;
        let inode = self.inode_mut(caller, node)?;
        if inode.kind() == Kind::Directory {
            return Err(Error::NotPermitted);
        }
        if !core::mem::take(&mut inode.awaits_name) && inode.links == 0 {
            return Err(Error::NotFound);
        }
        inode.links = inode.links.checked_add(1).ok_or(Error::TooManyLinks)?;
        inode.changed_ns = now_ns;
        let parent = self.inode_mut(caller, parent)?;
        parent.directory_mut()?.insert(name, node);
        parent.touch(now_ns);
        Ok(())
    }

    pub fn remove(
        &mut self,
        caller: Caller,
        parent: Node,
        name: &[u8],
        now_ns: i64,
    ) -> Result<(), Error> {
        let node = self.directory(caller, parent)?.get(name).ok_or(Error::NotFound)?.node;
        self.drop_link(caller, parent, node, now_ns)?;
        let parent = self.inode_mut(caller, parent)?;
        parent.directory_mut()?.remove(name);
        parent.touch(now_ns);
        Ok(())
    }

    pub fn rename(
        &mut self,
        caller: Caller,
        (from, name): (Node, &[u8]),
        (to, new_name): (Node, &[u8]),
        now_ns: i64,
    ) -> Result<(), Error> {
        let node = self.directory(caller, from)?.get(name).ok_or(Error::NotFound)?.node;
        let is_directory = self.inode(caller, node)?.kind() == Kind::Directory;
        let destination = self.directory(caller, to)?;
        let replaced = destination.get(new_name);
        let serial = replaced.map_or(destination.next_serial(), |entry| entry.serial);
        let replaced = replaced.map(|entry| entry.node);
        if from != to && self.encloses(caller, node, to)? {
            return Err(Error::Invalid);
        }
        match replaced {
            Some(replaced) if replaced == node => return Ok(()),
            Some(replaced) => {
                match (is_directory, self.inode(caller, replaced)?.kind() == Kind::Directory) {
                    (true, false) => return Err(Error::NotDirectory),
                    (false, true) if self.encloses(caller, replaced, from)? => {
                        return Err(Error::NotEmpty);
                    }
                    (false, true) => return Err(Error::IsDirectory),
                    _ => self.drop_link(caller, to, replaced, now_ns)?,
                }
                let entry = self.inode_mut(caller, to)?.directory_mut()?.get_mut(new_name);
                entry.ok_or(Error::Io)?.node = node;
            }
            None => {
                let new_name = self.reserve(caller, to, new_name)?;
                self.inode_mut(caller, to)?.directory_mut()?.insert(new_name, node);
            }
        }

        let inode = self.inode_mut(caller, node)?;
        inode.changed_ns = now_ns;
        if let Ok(directory) = inode.directory_mut() {
            (directory.parent, directory.serial) = (to, serial);
        }
        let to = self.inode_mut(caller, to)?;
        to.links += u32::from(is_directory);
        to.touch(now_ns);
        let from = self.inode_mut(caller, from)?;
        from.directory_mut()?.remove(name);
        from.links -= u32::from(is_directory);
        from.touch(now_ns);
        Ok(())
    }

    pub fn exchange(
        &mut self,
        caller: Caller,
        first: (Node, &[u8]),
        second: (Node, &[u8]),
        now_ns: i64,
    ) -> Result<(), Error> {
        let find = |(parent, name)| {
            let entry = self.directory(caller, parent)?.get(name).ok_or(Error::NotFound)?;
            Ok::<_, Error>((entry.node, entry.serial))
        };
        let (one, other) = (find(first)?, find(second)?);
        if self.encloses(caller, one.0, second.0)? || self.encloses(caller, other.0, first.0)? {
            return Err(Error::Invalid);
        }
        for (node, from, (to, name), serial) in
            [(one.0, first.0, second, other.1), (other.0, second.0, first, one.1)]
        {
            let inode = self.inode_mut(caller, node)?;
            inode.changed_ns = now_ns;
            if let Ok(directory) = inode.directory_mut() {
                (directory.parent, directory.serial) = (to, serial);
                self.inode_mut(caller, from)?.links -= 1;
                self.inode_mut(caller, to)?.links += 1;
            }
            let to = self.inode_mut(caller, to)?;
            to.directory_mut()?.get_mut(name).ok_or(Error::Io)?.node = node;
            to.touch(now_ns);
        }
        Ok(())
    }

    /// Checks that `name` can be added to `parent`, and makes room for it.
    fn reserve(&mut self, caller: Caller, parent: Node, name: &[u8]) -> Result<Reserved, Error> {
        if name.len() > MAX_NAME_BYTES {
            return Err(Error::NameTooLong);
        }
        if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') || name.contains(&0) {
            return Err(Error::Invalid);
        }
        if self.directory(caller, parent)?.get(name).is_some() {
            return Err(Error::Exists);
        }
        let (parent, space) = self.inode_and_space(caller, parent)?;
        parent.directory_mut()?.reserve(name, space)
    }

    /// Accounts for `node` losing its entry in `parent`, unless it is a directory with entries.
    fn drop_link(
        &mut self,
        caller: Caller,
        parent: Node,
        node: Node,
        now_ns: i64,
    ) -> Result<(), Error> {
        let inode = self.inode_mut(caller, node)?;
        let is_directory = match inode.directory() {
            Ok(directory) if directory.len() > 0 => return Err(Error::NotEmpty),
            directory => directory.is_ok(),
        };
        inode.links = if is_directory { 0 } else { inode.links - 1 };
        inode.changed_ns = now_ns;
        // Held for a moment, so that `release` is the one place that frees.
        inode.holds += 1;
        if is_directory {
            let parent = self.inode_mut(caller, parent)?;
            parent.links -= 1;
            parent.holds += 1;
        }
        self.release(caller, node)
    }

    /// Whether `directory` is `outer` or lies beneath it.
    fn encloses(&self, caller: Caller, outer: Node, mut directory: Node) -> Result<bool, Error> {
        if self.inode(caller, outer)?.kind() != Kind::Directory {
            return Ok(false);
        }
        while directory != outer {
            let parent = self.directory(caller, directory)?.parent;
            if parent == directory {
                return Ok(false);
            }
            directory = parent;
        }
        Ok(true)
    }
}

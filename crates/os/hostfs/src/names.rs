//! Looking up, listing, adding, moving and removing names.

use alloc::vec::Vec;

use filesystem::{
    DirectoryEntry, Error, Kind, MAX_NAME_BYTES, MAX_PATH_BYTES, MODE_BITS, Metadata, Node, Step,
};
use gates::Sink;
use linux_raw_sys::general::DT_UNKNOWN;
use monitor::folder::SET_ID_BITS;

use crate::host::{Access, Handle, Status, kind_of};
use crate::store::Store;

/// How many names the host is asked for at once, and about how many bytes it takes for each.
const LISTED_AT_ONCE: usize = 256;
const LISTED_BYTES: usize = 40;
/// Holds the longest name in either platform's encoding.
const LEAST_LISTING_BYTES: usize = 512;
/// `d_type` is the type bits of a mode, moved down this far.
const TYPE_SHIFT: u32 = 12;

/// A new file gets no set-id bit, as with a umask that covers them.
const NEW_MODE_BITS: u32 = MODE_BITS & !SET_ID_BITS;

fn check(name: &[u8]) -> Result<(), Error> {
    match name {
        _ if name.len() > MAX_NAME_BYTES => Err(Error::NameTooLong),
        b"" | b"." | b".." => Err(Error::Invalid),
        _ if name.contains(&b'/') || name.contains(&0) => Err(Error::Invalid),
        _ => Ok(()),
    }
}

/// How far a walk has got.
struct Position {
    node: Node,
    /// Set if the last step was to a name.
    found: Option<(Handle, Status)>,
}

impl Store {
    pub fn walk(
        &mut self,
        directory: Node,
        path: &[u8],
        steps: &mut Sink<Step>,
    ) -> Result<Metadata, Error> {
        let mut at = Position { node: directory, found: None };
        let walked = self.advance(&mut at, path, steps);
        match at.found {
            Some((handle, status)) => {
                self.discard(handle);
                walked.and(Ok(status.metadata))
            }
            None => walked.and_then(|()| self.stat(at.node)),
        }
    }

    fn advance(
        &mut self,
        at: &mut Position,
        path: &[u8],
        steps: &mut Sink<Step>,
    ) -> Result<(), Error> {
        let names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
        for name in names.take(steps.room()) {
            let entry = self.nodes.get(at.node)?;
            let next = match name {
                _ if entry.kind() != Kind::Directory || name.len() > MAX_NAME_BYTES => break,
                b"." => None,
                b".." => entry.parent.map(|node| Position { node, found: None }),
                _ => match self.descend(at, name) {
                    Err(Error::NotFound) => break,
                    next => Some(next?),
                },
            };
            if let Some((left, _)) = next.and_then(|next| core::mem::replace(at, next).found) {
                self.discard(left);
            }
            steps.push(Step::new(at.node, self.nodes.get(at.node)?.kind()));
        }
        Ok(())
    }

    fn descend(&mut self, from: &Position, name: &[u8]) -> Result<Position, Error> {
        check(name)?;
        let handle = match from.found {
            Some((directory, _)) => self.host.find(directory, &[name]),
            None => self.at(from.node, |this, directory| this.host.find(directory, &[name])),
        }?;
        let (node, status) = self.note(from.node, name, handle)?;
        Ok(Position { node, found: Some((handle, status)) })
    }

    /// The node for a new handle, which is closed if there can be none.
    fn note(&mut self, parent: Node, name: &[u8], handle: Handle) -> Result<(Node, Status), Error> {
        let status = self.host.status(handle);
        let noted = status.and_then(|status| Ok((self.nodes.note(parent, name, status)?, status)));
        noted.inspect_err(|_| self.discard(handle))
    }

    pub fn parent(&mut self, directory: Node, name: &mut Sink) -> Result<Node, Error> {
        // A directory that is no longer where it was seen has no path.
        self.at(directory, |_, _| Ok(()))?;
        let entry = self.nodes.get(directory)?;
        name.extend(&entry.name);
        entry.parent.ok_or(Error::Invalid)
    }

    pub fn read_link(&mut self, link: Node, target: &mut Sink) -> Result<(), Error> {
        self.on(link, |this, found| Ok(target.extend(this.host.read_link(found)?))).map(drop)
    }

    pub fn read_directory(
        &mut self,
        directory: Node,
        mut cookie: u64,
        entries: &mut Sink<DirectoryEntry>,
    ) -> Result<(), Error> {
        let handle = self.opened(directory, Access::Read)?;
        if self.nodes.get(directory)?.kind() != Kind::Directory {
            return Err(Error::NotDirectory);
        }
        let mut batch = Vec::new();
        while entries.room() > 0 {
            let wanted = entries.room().min(LISTED_AT_ONCE);
            batch.try_reserve_exact(wanted).map_err(|_| Error::OutOfMemory)?;
            let bytes = (wanted * LISTED_BYTES).max(LEAST_LISTING_BYTES);
            self.host.list(handle, cookie, bytes, &mut |listed| {
                let kind = kind_of(u32::from(listed.kind) << TYPE_SHIFT);
                let entry =
                    DirectoryEntry::new(listed.name, kind, listed.inode, listed.next_cookie);
                let is_known = u32::from(listed.kind) != DT_UNKNOWN;
                batch.extend((batch.len() < wanted).then_some((entry, is_known)));
            })?;
            let Some((last, _)) = batch.last() else { break };
            cookie = last.next_cookie;
            for (entry, is_known) in batch.drain(..) {
                entries.push(if is_known { entry } else { self.with_kind(directory, entry) });
            }
        }
        Ok(())
    }

    /// Completes an entry from a file system whose listings give no kinds.
    fn with_kind(&mut self, directory: Node, entry: DirectoryEntry) -> DirectoryEntry {
        let kind = match entry.name() {
            b"." | b".." => Kind::Directory,
            name => self
                .at(directory, |this, found| this.look(found, name))
                .map_or(Kind::File, |status| status.metadata.kind),
        };
        DirectoryEntry::new(entry.name(), kind, entry.inode, entry.next_cookie)
    }

    pub fn create_file(&mut self, directory: Node, name: &[u8], mode: u32) -> Result<Node, Error> {
        check(name)?;
        let mode = mode & NEW_MODE_BITS;
        let handle = self.at(directory, |this, found| this.host.create(found, name, mode))?;
        let (node, _) = self.note(directory, name, handle)?;
        self.nodes.hold(node)?;
        let entry = self.nodes.get_mut(node)?;
        let unused = entry.handles.get(Access::Both);
        entry.handles.set(Access::Both, handle);
        unused.into_iter().for_each(|unused| self.discard(unused));
        Ok(node)
    }

    pub fn create_directory(
        &mut self,
        directory: Node,
        name: &[u8],
        mode: u32,
    ) -> Result<(), Error> {
        check(name)?;
        self.at(directory, |this, found| {
            this.host.make_directory(found, name, mode & NEW_MODE_BITS)
        })
    }

    pub fn create_symlink(
        &mut self,
        directory: Node,
        name: &[u8],
        target: &[u8],
    ) -> Result<(), Error> {
        check(name)?;
        match target {
            _ if target.len() > MAX_PATH_BYTES => Err(Error::NameTooLong),
            _ if target.contains(&0) => Err(Error::Invalid),
            _ => self.at(directory, |this, found| this.host.make_symlink(found, name, target)),
        }
    }

    pub fn link(&mut self, directory: Node, name: &[u8], node: Node) -> Result<(), Error> {
        check(name)?;
        self.require_one_folder(directory, node)?;
        self.at(directory, |this, to| {
            this.on(node, |this, file| this.host.link(to, name, file))?;
            this.follow((directory, to), name);
            Ok(())
        })
    }

    /// Notes where a file has just been put. That is done, whatever is or is not seen of it.
    fn follow(&mut self, (directory, found): (Node, Handle), name: &[u8]) -> Option<Status> {
        let status = self.look(found, name).ok()?;
        let _ = self.nodes.note(directory, name, status);
        Some(status)
    }

    pub fn remove(&mut self, directory: Node, name: &[u8]) -> Result<(), Error> {
        check(name)?;
        self.at(directory, |this, found| {
            let removed = this.before_removal(found, name);
            match this.host.remove(found, name, false) {
                Err(Error::IsDirectory) => this.host.remove(found, name, true),
                result => result,
            }?;
            this.nodes.note_unlinked(directory, name);
            removed.map_or(Ok(()), |status| this.after_removal(directory, status))
        })
    }

    pub fn rename(&mut self, from: (Node, &[u8]), to: (Node, &[u8])) -> Result<(), Error> {
        check(from.1).and(check(to.1))?;
        self.require_one_folder(from.0, to.0)?;
        self.at(from.0, |this, old| {
            this.at(to.0, |this, new| {
                let replaced = this.before_removal(new, to.1);
                this.host.rename((old, from.1), (new, to.1))?;
                this.nodes.note_unlinked(to.0, to.1);
                let Some(moved) = this.follow((to.0, new), to.1) else { return Ok(()) };
                let replaced = replaced.filter(|it| it.metadata.inode != moved.metadata.inode);
                replaced.map_or(Ok(()), |status| this.after_removal(to.0, status))
            })
        })
    }

    /// The last that a host that goes by names will say of what is about to lose `name`.
    fn before_removal(&mut self, directory: Handle, name: &[u8]) -> Option<Status> {
        self.host.goes_by_name().then(|| self.look(directory, name).ok())?
    }

    fn after_removal(&mut self, directory: Node, mut status: Status) -> Result<(), Error> {
        let parent = self.nodes.get(directory)?;
        let Some(node) = self.nodes.known(parent.owner, parent.root, &status) else {
            return Ok(());
        };
        if status.metadata.links <= 1 || status.metadata.kind == Kind::Directory {
            self.nodes.forget_identity(node);
            status.metadata.links = 0;
            let entry = self.nodes.get_mut(node)?;
            (entry.status, entry.is_orphan) = (status, true);
        } else if let Some((other, name)) = self.nodes.get_mut(node)?.elsewhere.take() {
            // Whether that name is still the file's is checked whenever it is used.
            let _ = self.nodes.note(other, &name, status);
        }
        Ok(())
    }

    fn require_one_folder(&self, first: Node, second: Node) -> Result<(), Error> {
        let same = self.nodes.get(first)?.root == self.nodes.get(second)?.root;
        same.then_some(()).ok_or(Error::CrossDevice)
    }
}

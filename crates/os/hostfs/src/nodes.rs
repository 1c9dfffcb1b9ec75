//! The files that the guest has lately seen or still holds, and where each was last seen.
//!
//! A file has one node whatever its names. Nothing here is believed about a name: each walk asks
//! the host again, so that its changes show at once.

use alloc::vec::Vec;

use filesystem::{Error, Kind, Lock, LockFamily, Node};
use foldhash::fast::FixedState;
use gates::Caller;
use hashbrown::{HashMap, HashSet};

use crate::host::{Access, Handle, Status};

/// A node that is not held lasts while at least this many others are seen.
pub const RECENT_NODES: u64 = 1024;
/// How deep below its folder a file may be. A path of the longest length can name no more.
pub const MAX_DEPTH: usize = 2048;

/// The host's handles to a held file. Each is opened when it is first needed.
#[derive(Default)]
pub struct Handles {
    /// Indexed by [`Access`].
    opened: [Option<Handle>; 4],
    /// For a hold that only marks a place.
    pub marker: Option<Handle>,
    /// Which of the open ones has all the guest's locks, as those of two would be in each other's way.
    pub locker: Option<Handle>,
    /// What it has locked, to be taken again after a restore. Those of one family do not overlap.
    pub locks: Vec<(LockFamily, Lock)>,
}

impl Handles {
    pub fn get(&self, access: Access) -> Option<Handle> {
        let both = self.opened[Access::Both as usize].filter(|_| access != Access::Append);
        self.opened[access as usize].or(both)
    }

    pub fn set(&mut self, access: Access, handle: Handle) {
        self.opened[access as usize] = Some(handle);
    }

    pub fn each_opened(&self) -> impl Iterator<Item = (Access, Handle)> + use<> {
        let accesses = [Access::Read, Access::Write, Access::Both, Access::Append];
        accesses.map(|access| Some((access, self.opened[access as usize]?))).into_iter().flatten()
    }

    /// The open ones come first.
    pub fn all(&self) -> impl Iterator<Item = Handle> + use<> {
        self.opened.into_iter().chain([self.marker]).flatten()
    }
}

pub struct Entry {
    pub owner: Caller,
    /// The handle of its folder's root.
    pub root: Handle,
    /// A root has none.
    pub parent: Option<Node>,
    pub name: Vec<u8>,
    /// Where else it was last seen, which matters if it has several names and loses this one.
    pub elsewhere: Option<(Node, Vec<u8>)>,
    /// As last seen, with the guest's own writes since.
    pub status: Status,
    pub holds: u64,
    pub handles: Handles,
    /// The guest removed its last name on a host that goes by names, so `status` is all there is.
    pub is_orphan: bool,
    /// Of an orphan that has been cut short: where the old contents that the host still has end.
    pub uncut_bytes: u64,
    /// The guest removed `name` while it held the file, so what has that name now is another.
    pub is_unlinked: bool,
    /// It was held at a checkpoint, and a restore could not open it again.
    pub is_lost: bool,
    children: u64,
    seen_at: u64,
}

/// Whose node it is, its folder, and its inode there.
type Identity = (Caller, u32, u64);

impl Entry {
    fn identity(&self) -> Identity {
        (self.owner, self.root.folder, self.status.metadata.inode)
    }

    pub fn kind(&self) -> Kind {
        self.status.metadata.kind
    }

    /// Whether `status` is of this file.
    pub fn is(&self, status: &Status) -> bool {
        (status.metadata.inode, status.metadata.kind) == (self.status.metadata.inode, self.kind())
    }
}

#[derive(Default)]
pub struct Nodes {
    entries: HashMap<u64, Entry, FixedState>,
    identities: HashMap<Identity, Node, FixedState>,
    held: HashSet<Node, FixedState>,
    /// Counts sightings. A node's number is the time of its first, and so is never used again.
    clock: u64,
    kept_by_last_sweep: usize,
}

impl Nodes {
    pub fn get(&self, node: Node) -> Result<&Entry, Error> {
        self.entries.get(&node.0).ok_or(Error::Stale)
    }

    pub fn get_mut(&mut self, node: Node) -> Result<&mut Entry, Error> {
        self.entries.get_mut(&node.0).ok_or(Error::Stale)
    }

    pub fn reachable(&self, node: Node) -> Result<&Entry, Error> {
        self.get(node).ok().filter(|entry| !entry.is_lost).ok_or(Error::Stale)
    }

    pub fn hold(&mut self, node: Node) -> Result<(), Error> {
        self.get_mut(node)?.holds += 1;
        // Failing here would leak the host's handle, and all that is at stake is `is_unlinked`.
        if self.held.try_reserve(1).is_ok() {
            self.held.insert(node);
        }
        Ok(())
    }

    /// For a node that is no longer held.
    pub fn note_released(&mut self, node: Node) {
        self.held.remove(&node);
    }

    pub fn note_unlinked(&mut self, directory: Node, name: &[u8]) {
        for node in &self.held {
            if let Some(entry) = self.entries.get_mut(&node.0) {
                entry.is_unlinked |= entry.parent == Some(directory) && entry.name == name;
            }
        }
    }

    /// The roots, the held nodes and the directories above others.
    pub fn needed(&self) -> impl Iterator<Item = Node> {
        let is_needed = |it: &Entry| it.holds != 0 || it.children != 0 || it.parent.is_none();
        self.entries.iter().filter(move |(_, entry)| is_needed(entry)).map(|(&at, _)| Node(at))
    }

    pub fn forget_identities(&mut self) {
        self.identities.clear();
    }

    pub fn root(&mut self, owner: Caller, root: Handle, status: Status) -> Result<Node, Error> {
        match self.known(owner, root, &status) {
            Some(node) => Ok(node),
            None => self.insert(owner, root, status),
        }
    }

    /// The node of a file that has just been found as `name` in `parent`.
    pub fn note(&mut self, parent: Node, name: &[u8], status: Status) -> Result<Node, Error> {
        self.clock += 1;
        let now = self.clock;
        let directory = self.get_mut(parent)?;
        directory.seen_at = now;
        let (owner, root) = (directory.owner, directory.root);
        let copy = crate::recall::copy_of(name).ok_or(Error::OutOfMemory)?;

        let node = match self.known(owner, root, &status) {
            // A bind mount, or a move that the host made, can show a directory beneath itself.
            Some(node) if self.get(node)?.parent != Some(parent) && self.encloses(node, parent) => {
                return Ok(node);
            }
            Some(node) => node,
            None => self.insert(owner, root, status)?,
        };
        let entry = self.get_mut(node)?;
        (entry.status, entry.seen_at, entry.is_unlinked) = (status, now, false);
        let former_name = core::mem::replace(&mut entry.name, copy);
        if let Some(former) = entry.parent.replace(parent) {
            if former != parent || former_name != name {
                entry.elsewhere = Some((former, former_name));
            }
            self.get_mut(former)?.children -= 1;
        }
        self.get_mut(parent)?.children += 1;
        Ok(node)
    }

    /// Lets a node that is not held stand for the file that has taken its name since it was seen.
    pub fn replace(&mut self, node: Node, status: Status) -> Result<(), Error> {
        self.identities.try_reserve(1).map_err(|_| Error::OutOfMemory)?;
        self.forget_identity(node);
        let entry = self.get_mut(node)?;
        entry.status = status;
        let identity = entry.identity();
        self.identities.insert(identity, node);
        Ok(())
    }

    /// Keeps a file that gets this node's inode later from being taken for it.
    pub fn forget_identity(&mut self, node: Node) {
        if let Ok(identity) = self.get(node).map(Entry::identity)
            && self.identities.get(&identity) == Some(&node)
        {
            self.identities.remove(&identity);
        }
    }

    /// The names that lead from its folder's root to a node.
    pub fn path(&self, node: Node) -> Result<Vec<&[u8]>, Error> {
        let mut names = Vec::new();
        let mut entry = self.get(node)?;
        while let Some(parent) = entry.parent {
            if names.len() == MAX_DEPTH {
                return Err(Error::NameTooLong);
            }
            names.try_reserve(1).map_err(|_| Error::OutOfMemory)?;
            names.push(&entry.name[..]);
            entry = self.get(parent)?;
        }
        names.reverse();
        Ok(names)
    }

    pub fn known(&self, owner: Caller, root: Handle, status: &Status) -> Option<Node> {
        let node = *self.identities.get(&(owner, root.folder, status.metadata.inode))?;
        self.get(node).is_ok_and(|entry| entry.is(status)).then_some(node)
    }

    fn encloses(&self, outer: Node, inner: Node) -> bool {
        core::iter::successors(Some(inner), |&node| self.get(node).ok()?.parent)
            .any(|node| node == outer)
    }

    fn insert(&mut self, owner: Caller, root: Handle, status: Status) -> Result<Node, Error> {
        // Sweeps get rarer as more is kept, so that their cost for each node stays the same.
        if self.entries.len() >= 2 * self.kept_by_last_sweep.max(RECENT_NODES as usize) {
            self.sweep();
        }
        self.entries.try_reserve(1).map_err(|_| Error::OutOfMemory)?;
        self.identities.try_reserve(1).map_err(|_| Error::OutOfMemory)?;
        self.clock += 1;
        let entry = Entry {
            owner,
            root,
            parent: None,
            name: Vec::new(),
            elsewhere: None,
            status,
            holds: 0,
            handles: Handles::default(),
            is_orphan: false,
            uncut_bytes: 0,
            is_unlinked: false,
            is_lost: false,
            children: 0,
            seen_at: self.clock,
        };
        let node = Node(self.clock);
        self.identities.insert(entry.identity(), node);
        self.entries.insert(node.0, entry);
        Ok(node)
    }

    /// Drops the nodes that nothing needs.
    fn sweep(&mut self) {
        // A first sighting takes two ticks.
        let recent = self.clock.saturating_sub(2 * RECENT_NODES);
        let is_idle = |entry: &Entry| {
            entry.holds == 0
                && entry.children == 0
                && entry.seen_at < recent
                && entry.parent.is_some()
        };
        let mut idle = Vec::new();
        if idle.try_reserve_exact(self.entries.len()).is_err() {
            return;
        }
        idle.extend(self.entries.iter().filter(|(_, it)| is_idle(it)).map(|(&at, _)| Node(at)));
        while let Some(node) = idle.pop() {
            self.forget_identity(node);
            if let Some(parent) = self.entries.remove(&node.0).and_then(|entry| entry.parent)
                && let Ok(directory) = self.get_mut(parent)
            {
                directory.children -= 1;
                idle.extend(is_idle(directory).then_some(parent));
            }
        }
        self.kept_by_last_sweep = self.entries.len();
    }
}

#[cfg(test)]
mod tests {
    use filesystem::Metadata;
    use linux_raw_sys::general::{S_IFDIR, S_IFREG};

    use super::*;

    fn status(mode: u32, inode: u64) -> Status {
        let metadata = Metadata {
            device: 0,
            inode,
            kind: Kind::File,
            mode: 0,
            links: 1,
            user: 0,
            group: 0,
            size_bytes: 0,
            allocated_bytes: 0,
            accessed_ns: 0,
            modified_ns: 0,
            changed_ns: 0,
        };
        Status::new(mode, metadata)
    }

    fn tree() -> (Nodes, Node) {
        let (mut nodes, handle) = (Nodes::default(), Handle { folder: 0, number: 0 });
        let root = nodes.root(Caller::local(), handle, status(S_IFDIR, 1)).unwrap();
        (nodes, root)
    }

    #[test]
    fn a_node_follows_its_file_from_name_to_name() {
        let (mut nodes, root) = tree();
        let directory = nodes.note(root, b"old", status(S_IFDIR, 2)).unwrap();
        let file = nodes.note(directory, b"file", status(S_IFREG, 3)).unwrap();
        assert_eq!(nodes.note(root, b"new", status(S_IFDIR, 2)), Ok(directory));
        assert_eq!(nodes.path(file).unwrap(), [&b"new"[..], b"file"]);
        assert_ne!(nodes.note(root, b"reused", status(S_IFDIR, 3)), Ok(file));
    }

    #[test]
    fn a_directory_seen_beneath_itself_stays_where_it_was() {
        let (mut nodes, root) = tree();
        let outer = nodes.note(root, b"outer", status(S_IFDIR, 2)).unwrap();
        let inner = nodes.note(outer, b"inner", status(S_IFDIR, 3)).unwrap();
        assert_eq!(nodes.note(inner, b"again", status(S_IFDIR, 2)), Ok(outer));
        assert_eq!(nodes.note(inner, b"top", status(S_IFDIR, 1)), Ok(root));
        assert_eq!(nodes.path(inner).unwrap(), [b"outer", b"inner"]);
    }

    #[test]
    fn only_held_and_recent_nodes_are_kept() {
        let (mut nodes, root) = tree();
        let directory = nodes.note(root, b"directory", status(S_IFDIR, 2)).unwrap();
        let held = nodes.note(directory, b"held", status(S_IFREG, 3)).unwrap();
        nodes.get_mut(held).unwrap().holds = 1;
        let mut seen = Vec::new();
        for inode in (4..100_000).step_by(2) {
            let parent = nodes.note(root, b"parent", status(S_IFDIR, inode)).unwrap();
            seen.extend([parent, nodes.note(parent, b"file", status(S_IFREG, inode + 1)).unwrap()]);
            assert!(nodes.get(seen[seen.len().saturating_sub(RECENT_NODES as usize)]).is_ok());
            assert!(nodes.entries.len().max(nodes.identities.len()) < 3 * RECENT_NODES as usize);
        }
        assert_eq!(nodes.path(held).unwrap(), [&b"directory"[..], b"held"]);
    }
}

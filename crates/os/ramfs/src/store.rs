//! The table of inodes: their lifetimes, their contents and the ways to read the tree.

use alloc::vec::Vec;
use core::ops::Range;

use filesystem::{DirectoryEntry, Error, Metadata, Node, Statistics, Step};
use gates::{Caller, Handle, Handles, Sink, Source};

use crate::contents::PAGE_BYTES;
use crate::directory::{Directory, FIRST_SERIAL};
use crate::inode::{Body, Inode, number};
use crate::space::{Room, Space};

/// Files, directories and symbolic links, in all volumes together.
pub const MAX_NODES: usize = 1 << 22;

/// For each caller.
pub const MAX_VOLUMES: u32 = 256;

/// Linux's `TMPFS_MAGIC`.
const MAGIC: u32 = 0x0102_1994;

const ROOT_MODE: u32 = 0o755;

struct Volume {
    owner: Caller,
    number: u32,
    root: Node,
}

pub struct Store {
    inodes: Handles<Inode>,
    volumes: Vec<Volume>,
    pub space: Space,
}

impl Store {
    pub const fn new() -> Self {
        Self {
            inodes: Handles::new(MAX_NODES),
            volumes: Vec::new(),
            space: Space::new(Room::measure),
        }
    }

    pub fn root(&mut self, owner: Caller, number: u32, now_ns: i64) -> Result<Node, Error> {
        if number >= MAX_VOLUMES {
            return Err(Error::Invalid);
        }
        let wanted = |volume: &&Volume| volume.owner == owner && volume.number == number;
        if let Some(volume) = self.volumes.iter().find(wanted) {
            return Ok(volume.root);
        }
        self.volumes.try_reserve(1).map_err(|_| Error::NoSpace)?;
        let body = Body::Directory(Directory::new(Node(0), 0, now_ns.cast_unsigned()));
        let root = self.insert(owner, Inode::new(body, ROOT_MODE, now_ns))?;
        self.inode_mut(owner, root)?.directory_mut()?.parent = root;
        self.volumes.push(Volume { owner, number, root });
        Ok(root)
    }

    pub fn inode(&self, caller: Caller, node: Node) -> Result<&Inode, Error> {
        self.inodes.get(caller, Handle::from_bits(node.0)).ok_or(Error::BadHandle)
    }

    pub fn inode_mut(&mut self, caller: Caller, node: Node) -> Result<&mut Inode, Error> {
        self.inode_and_space(caller, node).map(|(inode, _)| inode)
    }

    pub fn inode_and_space(
        &mut self,
        caller: Caller,
        node: Node,
    ) -> Result<(&mut Inode, &mut Space), Error> {
        let inode = self.inodes.get_mut(caller, Handle::from_bits(node.0));
        Ok((inode.ok_or(Error::BadHandle)?, &mut self.space))
    }

    pub fn insert(&mut self, caller: Caller, inode: Inode) -> Result<Node, Error> {
        self.space.claim(size_of::<Inode>())?;
        let handle = self.inodes.insert(caller, inode).map_err(|_| Error::NoSpace)?;
        Ok(Node(handle.to_bits()))
    }

    /// Drops a hold, and frees whatever then has neither name nor hold.
    pub fn release(&mut self, caller: Caller, mut node: Node) -> Result<(), Error> {
        loop {
            let inode = self.inode_mut(caller, node)?;
            inode.holds = inode.holds.checked_sub(1).ok_or(Error::Invalid)?;
            if inode.links > 0 || inode.holds > 0 {
                return Ok(());
            }
            let parent = inode.directory().map(|directory| directory.parent);
            self.inodes.remove(caller, Handle::from_bits(node.0));
            // A removed directory holds its parent, so that its `..` still leads somewhere.
            let Ok(parent) = parent else { return Ok(()) };
            node = parent;
        }
    }

    pub fn write(
        &mut self,
        caller: Caller,
        file: Node,
        offset: u64,
        data: Source,
        now_ns: i64,
    ) -> Result<usize, Error> {
        let (inode, space) = self.inode_and_space(caller, file)?;
        let written = inode.contents_mut()?.write(offset, data, space)?;
        if written > 0 {
            inode.touch(now_ns);
        }
        Ok(written)
    }

    pub fn allocate(
        &mut self,
        caller: Caller,
        file: Node,
        range: Range<u64>,
        keep_size: bool,
        now_ns: i64,
    ) -> Result<(), Error> {
        let (inode, space) = self.inode_and_space(caller, file)?;
        inode.contents_mut()?.allocate(range, keep_size, space)?;
        inode.touch(now_ns);
        Ok(())
    }

    pub fn walk(
        &self,
        caller: Caller,
        mut node: Node,
        path: &[u8],
        steps: &mut Sink<Step>,
    ) -> Result<Metadata, Error> {
        let mut inode = self.inode(caller, node)?;
        let names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
        for name in names.take(steps.room()) {
            let Ok(directory) = inode.directory() else { break };
            node = match name {
                b"." => node,
                b".." => directory.parent,
                _ => match directory.get(name) {
                    Some(entry) => entry.node,
                    None => break,
                },
            };
            inode = self.inode(caller, node)?;
            steps.push(Step::new(node, inode.kind()).with_special(inode.special()));
        }
        Ok(inode.metadata(node))
    }

    /// A directory that has not been removed.
    pub fn directory(&self, caller: Caller, node: Node) -> Result<&Directory, Error> {
        let inode = self.inode(caller, node)?;
        let directory = inode.directory()?;
        (inode.links > 0).then_some(directory).ok_or(Error::NotFound)
    }

    pub fn read_directory(
        &self,
        caller: Caller,
        node: Node,
        cookie: u64,
        entries: &mut Sink<DirectoryEntry>,
    ) -> Result<(), Error> {
        let directory = self.directory(caller, node)?;
        let dots = [(&b"."[..], node, 1), (b"..", directory.parent, 2)];
        let dots = dots.into_iter().filter(|&(.., next_cookie)| cookie < next_cookie);
        let names = directory.before(if cookie < FIRST_SERIAL { u64::MAX } else { cookie });
        let names = names.map(|entry| (&*entry.name, entry.node, entry.serial));
        for (name, node, next_cookie) in dots.chain(names).take(entries.room()) {
            let inode = self.inode(caller, node)?;
            let entry = DirectoryEntry::new(name, inode.kind(), number(node), next_cookie);
            entries.push(entry.with_special(inode.special()));
        }
        Ok(())
    }

    pub fn parent(&self, caller: Caller, node: Node, name: &mut Sink) -> Result<Node, Error> {
        let directory = self.directory(caller, node)?;
        let entry = self.directory(caller, directory.parent)?.before(directory.serial + 1).next();
        name.extend(&entry.ok_or(Error::NotFound)?.name);
        Ok(directory.parent)
    }

    pub fn statistics(&self) -> Statistics {
        let room = (self.space.measure)();
        Statistics {
            magic: MAGIC,
            block_bytes: PAGE_BYTES as u32,
            blocks: room.total_bytes / PAGE_BYTES,
            free_blocks: room.free_bytes / PAGE_BYTES,
            nodes: MAX_NODES as u64,
            free_nodes: (MAX_NODES - self.inodes.len()) as u64,
            read_only: false,
        }
    }
}

//! `ramfs` as a provider.

use filesystem::{Changes, DirectoryEntry, Error, Metadata, Node, Special, Statistics, Step};
use gates::{Sink, Source};

use crate::{OpenFlags, Provider};

/// One of `ramfs`'s trees.
pub struct Memory {
    /// Below [`ramfs::MAX_VOLUMES`]. The image's root is volume 0.
    pub volume: u32,
}

impl Provider for Memory {
    fn root(&self) -> Result<Node, Error> {
        ramfs::root(self.volume)
    }

    fn walk(
        &self,
        directory: Node,
        path: &[u8],
        steps: &mut Sink<Step>,
    ) -> Result<Metadata, Error> {
        ramfs::walk(directory, path, steps)
    }

    fn hold(&self, node: Node, flags: OpenFlags) -> Result<(), Error> {
        ramfs::hold(node, flags.contains(OpenFlags::TRUNCATE))
    }

    fn release(&self, node: Node) -> Result<(), Error> {
        ramfs::release(node)
    }

    fn stat(&self, node: Node) -> Result<Metadata, Error> {
        ramfs::stat(node)
    }

    fn statistics(&self) -> Result<Statistics, Error> {
        ramfs::statistics()
    }

    fn read(&self, file: Node, offset: u64, data: &mut Sink) -> Result<(), Error> {
        ramfs::read(file, offset, data)
    }

    fn read_link(&self, link: Node, target: &mut Sink) -> Result<(), Error> {
        ramfs::read_link(link, target)
    }

    fn read_directory(
        &self,
        directory: Node,
        cookie: u64,
        entries: &mut Sink<DirectoryEntry>,
    ) -> Result<(), Error> {
        ramfs::read_directory(directory, cookie, entries)
    }

    fn parent(&self, directory: Node, name: &mut Sink) -> Result<Node, Error> {
        ramfs::parent(directory, name)
    }

    /// Memory has nowhere more lasting to go.
    fn sync(&self, _node: Node) -> Result<(), Error> {
        Ok(())
    }

    fn has_storage(&self) -> bool {
        false
    }

    fn create_file(&self, directory: Node, name: &[u8], mode: u32) -> Result<Node, Error> {
        ramfs::create_file(directory, name, mode)
    }

    fn create_directory(&self, directory: Node, name: &[u8], mode: u32) -> Result<(), Error> {
        ramfs::create_directory(directory, name, mode)
    }

    fn create_symlink(&self, directory: Node, name: &[u8], target: &[u8]) -> Result<(), Error> {
        ramfs::create_symlink(directory, name, target)
    }

    fn link(&self, directory: Node, name: &[u8], node: Node) -> Result<(), Error> {
        ramfs::link(directory, name, node)
    }

    fn remove(&self, directory: Node, name: &[u8]) -> Result<(), Error> {
        ramfs::remove(directory, name)
    }

    fn rename(&self, from: (Node, &[u8]), to: (Node, &[u8])) -> Result<(), Error> {
        ramfs::rename(from.0, from.1, to.0, to.1)
    }

    fn write(&self, file: Node, offset: u64, data: Source) -> Result<usize, Error> {
        ramfs::write(file, offset, data)
    }

    fn append(&self, file: Node, data: Source) -> Result<(usize, u64), Error> {
        ramfs::append(file, data)
    }

    fn truncate(&self, file: Node, size_bytes: u64) -> Result<(), Error> {
        ramfs::truncate(file, size_bytes)
    }

    fn allocate(&self, file: Node, offset: u64, bytes: u64, keep_size: bool) -> Result<(), Error> {
        ramfs::allocate(file, offset, bytes, keep_size)
    }

    fn change(&self, node: Node, changes: Changes) -> Result<(), Error> {
        ramfs::change(node, changes)
    }

    fn seek(&self, file: Node, offset: u64, wants_data: bool) -> Result<Option<u64>, Error> {
        ramfs::seek(file, offset, wants_data)
    }

    fn create_special(
        &self,
        (directory, name): (Node, &[u8]),
        special: Special,
        mode: u32,
    ) -> Result<(), Error> {
        ramfs::create_special(directory, name, special, mode)
    }

    fn create_unnamed(&self, mode: u32, may_link: bool) -> Result<Node, Error> {
        ramfs::create_unnamed(mode, may_link)
    }

    fn exchange(&self, first: (Node, &[u8]), second: (Node, &[u8])) -> Result<(), Error> {
        ramfs::exchange(first.0, first.1, second.0, second.1)
    }

    fn attribute(&self, node: Node, name: &[u8], value: &mut Sink) -> Result<usize, Error> {
        ramfs::attribute(node, name, value)
    }

    fn set_attribute(&self, node: Node, name: &[u8], value: Source) -> Result<(), Error> {
        ramfs::set_attribute(node, name, value)
    }

    fn remove_attribute(&self, node: Node, name: &[u8]) -> Result<(), Error> {
        ramfs::remove_attribute(node, name)
    }
}

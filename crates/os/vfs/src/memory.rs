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
    crate::provider::pass_on_to!(ramfs);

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

    fn statistics(&self) -> Result<Statistics, Error> {
        ramfs::statistics()
    }

    fn read_link(&self, link: Node, target: &mut Sink) -> Result<(), Error> {
        ramfs::read_link(link, target)
    }

    /// Memory has nowhere more lasting to go.
    fn sync(&self, _node: Node) -> Result<(), Error> {
        Ok(())
    }

    fn has_storage(&self) -> bool {
        false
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

//! `hostfs` as a provider, and the host folders that the run asks for.

use alloc::boxed::Box;
use alloc::vec::Vec;

use filesystem::{
    Changes, DirectoryEntry, Error, Lock, LockFamily, Metadata, Node, Statistics, Step,
};
use gates::{Sink, Source};
use monitor::Setting;

use crate::{OpenFlags, Provider};

/// Where a system's programs and libraries are mounted.
const SYSTEM_FOLDERS: [&str; 8] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc/alternatives"];

/// Each folder's path in the guest, whether it is writable, and its provider. `hostfs` is not
/// called until a provider is.
pub(crate) fn mounts() -> impl Iterator<Item = (Vec<u8>, bool, Box<dyn Provider>)> {
    (0..).map_while(|number: u32| {
        let value =
            crate::boot::setting(|room| monitor::setting(Setting::Mount, number as usize, room))?;
        let (access, path) = value.split_first_chunk()?;
        let writable = access == b"rw:";
        let is_settled = !writable && SYSTEM_FOLDERS.iter().any(|it| it.as_bytes() == path);
        Some((path.into(), writable, Box::new(Folder { number, is_settled }) as Box<dyn Provider>))
    })
}

struct Folder {
    number: u32,
    /// Whether its names change so seldom that lookups may be a little out of date.
    is_settled: bool,
}

impl Provider for Folder {
    fn root(&self) -> Result<Node, Error> {
        hostfs::root(self.number)
    }

    fn walk(
        &self,
        directory: Node,
        path: &[u8],
        steps: &mut Sink<Step>,
    ) -> Result<Metadata, Error> {
        let walk = if self.is_settled { hostfs::recall_walk } else { hostfs::walk };
        walk(directory, path, steps)
    }

    fn hold(&self, node: Node, flags: OpenFlags) -> Result<(), Error> {
        let [read, write, truncate] =
            [OpenFlags::READ, OpenFlags::WRITE, OpenFlags::TRUNCATE].map(|it| flags.contains(it));
        hostfs::hold(node, read, write, truncate)
    }

    fn release(&self, node: Node) -> Result<(), Error> {
        hostfs::release(node)
    }

    fn stat(&self, node: Node) -> Result<Metadata, Error> {
        hostfs::stat(node)
    }

    fn statistics(&self) -> Result<Statistics, Error> {
        hostfs::statistics(self.root()?)
    }

    fn read(&self, file: Node, offset: u64, data: &mut Sink) -> Result<(), Error> {
        hostfs::read(file, offset, data)
    }

    fn read_link(&self, link: Node, target: &mut Sink) -> Result<(), Error> {
        let read = if self.is_settled { hostfs::recall_link } else { hostfs::read_link };
        read(link, target)
    }

    fn read_directory(
        &self,
        directory: Node,
        cookie: u64,
        entries: &mut Sink<DirectoryEntry>,
    ) -> Result<(), Error> {
        hostfs::read_directory(directory, cookie, entries)
    }

    fn parent(&self, directory: Node, name: &mut Sink) -> Result<Node, Error> {
        hostfs::parent(directory, name)
    }

    fn sync(&self, node: Node) -> Result<(), Error> {
        hostfs::sync(node)
    }

    fn lock(&self, file: Node, family: LockFamily, lock: Lock) -> Result<(), Error> {
        hostfs::lock(file, family, lock)
    }

    fn find_lock(&self, file: Node, lock: Lock) -> Result<Option<Lock>, Error> {
        hostfs::find_lock(file, lock)
    }

    fn create_file(&self, directory: Node, name: &[u8], mode: u32) -> Result<Node, Error> {
        hostfs::create_file(directory, name, mode)
    }

    fn create_directory(&self, directory: Node, name: &[u8], mode: u32) -> Result<(), Error> {
        hostfs::create_directory(directory, name, mode)
    }

    fn create_symlink(&self, directory: Node, name: &[u8], target: &[u8]) -> Result<(), Error> {
        hostfs::create_symlink(directory, name, target)
    }

    fn link(&self, directory: Node, name: &[u8], node: Node) -> Result<(), Error> {
        hostfs::link(directory, name, node)
    }

    fn remove(&self, directory: Node, name: &[u8]) -> Result<(), Error> {
        hostfs::remove(directory, name)
    }

    fn rename(&self, from: (Node, &[u8]), to: (Node, &[u8])) -> Result<(), Error> {
        hostfs::rename(from.0, from.1, to.0, to.1)
    }

    fn write(&self, file: Node, offset: u64, data: Source) -> Result<usize, Error> {
        hostfs::write(file, offset, data)
    }

    fn append(&self, file: Node, data: Source) -> Result<(usize, u64), Error> {
        hostfs::append(file, data)
    }

    fn truncate(&self, file: Node, size_bytes: u64) -> Result<(), Error> {
        hostfs::truncate(file, size_bytes)
    }

    fn allocate(&self, file: Node, offset: u64, bytes: u64, keep_size: bool) -> Result<(), Error> {
        hostfs::allocate(file, offset, bytes, keep_size)
    }

    fn change(&self, node: Node, changes: Changes) -> Result<(), Error> {
        hostfs::change(node, changes)
    }
}

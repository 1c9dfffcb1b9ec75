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
    crate::provider::pass_on_to!(hostfs);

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

    fn statistics(&self) -> Result<Statistics, Error> {
        hostfs::statistics(self.root()?)
    }

    fn read_link(&self, link: Node, target: &mut Sink) -> Result<(), Error> {
        let read = if self.is_settled { hostfs::recall_link } else { hostfs::read_link };
        read(link, target)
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
}

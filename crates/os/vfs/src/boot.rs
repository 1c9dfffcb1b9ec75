//! The tree that an image starts with: a root in memory, and the mounts of the profile and the run.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use filesystem::{Error, Kind};
use gates::Caller;
use monitor::ExtraSetting;

use crate::image::Embedded;
use crate::resolve::Follow;
use crate::{At, Memory, Namespace, Provider};

const STANDARD_DIRECTORIES: [(&[u8], u32); 5] =
    [(b"data", 0o755), (b"dev", 0o755), (b"etc", 0o755), (b"proc", 0o555), (b"tmp", 0o1777)];

const MOUNT_POINT_MODE: u32 = 0o755;

enum Tree {
    Embedded(Embedded),
    Host(Box<dyn Provider>),
}

/// Whether each mount is writable and what it shows, by its path. A mount sorts before those in it.
type Wanted = BTreeMap<Vec<u8>, (bool, Tree)>;

/// Logs why, if it fails.
pub(crate) fn namespace() -> Result<Namespace, Error> {
    let memory = Memory { volume: 0 };
    let root = memory.root()?;
    for (name, mode) in STANDARD_DIRECTORIES {
        memory.create_directory(root, name, mode)?;
    }
    let mut namespace = Namespace::new(Box::new(memory))?;

    let mut wanted = Wanted::new();
    let archive = embedded::linked().ok_or(Error::Io)?;
    for (root, entry) in archive.roots().iter().enumerate() {
        let tree = Tree::Embedded(Embedded { archive, root });
        wanted.insert(archive.bytes(entry.name).into(), (entry.writable != 0, tree));
    }
    // These come second, so that each replaces an embedded mount at the same path.
    for (path, writable, provider) in crate::host::mounts() {
        wanted.insert(path, (writable, Tree::Host(provider)));
    }
    namespace.mount_all(wanted)?;
    let link = |index| setting(|room| monitor::extra_setting(ExtraSetting::Symlink, index, room));
    for link in (0..).map_while(link) {
        namespace.make_link(&link)?;
    }
    Ok(namespace)
}

/// The whole of the value that `read` copies.
pub(crate) fn setting(
    read: impl Fn(&mut [u8]) -> Result<usize, monitor::Error>,
) -> Option<Vec<u8>> {
    let mut value = alloc::vec![0; read(&mut []).ok()?];
    read(&mut value).ok().map(|_| value)
}

/// An absolute path, which needs no open directory and so belongs to no caller.
fn at(path: &[u8]) -> At<'_> {
    At { caller: Caller::of_compartment(0), base: None, path }
}

impl Namespace {
    fn mount_all(&mut self, mut wanted: Wanted) -> Result<(), Error> {
        // Copies stay writable until the mount points in them have been made.
        let mut read_only_copies = Vec::new();
        while let Some((path, (writable, tree))) = wanted.pop_first() {
            let has_mount_points = |tree: &Embedded| {
                let inner = wanted.keys().filter_map(|it| it.strip_prefix(&*path));
                inner.filter(|rest| rest.starts_with(b"/")).all(|rest| tree.has_directory(rest))
            };
            let mount = || {
                self.make_mount_point(&path)?;
                match tree {
                    Tree::Host(provider) => self.mount(at(&path), provider, !writable),
                    Tree::Embedded(tree) if !writable && has_mount_points(&tree) => {
                        self.mount(at(&path), Box::new(tree), true)
                    }
                    Tree::Embedded(tree) => {
                        let copy = Memory { volume: self.mounts.len() as u32 };
                        tree.copy_to(&copy)?;
                        read_only_copies.extend((!writable).then_some(self.mounts.len()));
                        self.mount(at(&path), Box::new(copy), false)
                    }
                }
            };
            mount().inspect_err(|&error| report(&path, error))?;
        }
        read_only_copies.into_iter().for_each(|mount| self.mounts[mount].read_only = true);
        Ok(())
    }

    /// Makes a link that the run asks for, unless its place is taken or lies in a mount.
    fn make_link(&self, setting: &[u8]) -> Result<(), Error> {
        let mut parts = setting.splitn(2, |&byte| byte == b'\n');
        let (path, target) = parts.next().zip(parts.next()).ok_or(Error::Invalid)?;
        match self.resolve(at(path), Follow::Never) {
            Ok(last) if last.parent.mount == 0 && matches!(last.found(), Ok(None)) => {
                self.symlink(target, at(path))
            }
            _ => Ok(()),
        }
    }

    /// Makes the directories of `path` that are missing. None may be a symbolic link, with which
    /// what an earlier run left in a host folder could move a mount elsewhere.
    fn make_mount_point(&self, path: &[u8]) -> Result<(), Error> {
        for end in (1..=path.len()).filter(|&end| matches!(path.get(end), None | Some(b'/'))) {
            match self.stat_at(at(&path[..end]), false) {
                Ok(found) if found.kind == Kind::Directory => {}
                Ok(_) => return Err(Error::NotDirectory),
                Err(Error::NotFound) => self.mkdir(at(&path[..end]), MOUNT_POINT_MODE)?,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

fn report(path: &[u8], error: Error) {
    let why: &dyn core::fmt::Display = match error {
        Error::ReadOnly => &"it lies in a read-only host folder that lacks it: create it there",
        Error::NotDirectory => &"a file or a symbolic link is in the way",
        Error::NoSpace => {
            &"there is no room: a copy of an embedded folder needs `memory` and `heap`"
        }
        _ => &error,
    };
    monitor::log(format_args!("cannot mount {}: {why}", String::from_utf8_lossy(path)));
}

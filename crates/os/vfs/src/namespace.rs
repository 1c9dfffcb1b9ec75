//! The mount table and the table of open files.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::cell::RefCell;

use filesystem::{Error, Kind, Metadata, Node};
use gates::{Caller, Handles};

use crate::locks::Locks;
use crate::open::{OpenFile, Origin};
use crate::view::View;
use crate::{File, OpenFlags, Provider, Reach};

/// The root, and those of the profile and of the run together.
pub const MAX_MOUNTS: usize = ramfs::MAX_VOLUMES as usize;

/// Of all callers together.
pub const MAX_OPEN_FILES: usize = 1 << 20;

/// A path, where it starts, and who gave it.
#[derive(Clone, Copy)]
pub struct At<'a> {
    pub caller: Caller,
    pub base: Option<File>,
    pub path: &'a [u8],
}

/// A node, and the index of the mount that it is on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub mount: usize,
    pub node: Node,
}

impl Place {
    /// Completes what this place's provider says of it.
    pub fn label(self, metadata: Metadata) -> Metadata {
        Metadata { device: self.mount as u32 + 1, ..metadata }
    }
}

pub(crate) struct Mount {
    pub provider: Box<dyn Provider>,
    pub root: Node,
    /// The directory that this mount hides. The root mount has none.
    pub covered: Option<Place>,
    pub read_only: bool,
    /// Whether a name that its root lacks is looked up in the covered directory.
    pub has_underlay: bool,
}

/// A tree of mounts and the files open in it. The gates of the same names document its methods.
pub struct Namespace {
    pub(crate) mounts: Vec<Mount>,
    pub(crate) files: Handles<(OpenFile, RefCell<Option<Origin>>)>,
    pub(crate) views: Handles<View>,
    /// The directory that each caller serves itself, if it does.
    pub(crate) delegations: Vec<(Caller, Place)>,
    pub(crate) locks: Locks,
}

impl Namespace {
    pub fn new(provider: Box<dyn Provider>) -> Result<Self, Error> {
        let root = provider.root()?;
        let root = Mount { root, provider, covered: None, read_only: false, has_underlay: false };
        Ok(Self {
            mounts: vec![root],
            files: Handles::new(MAX_OPEN_FILES),
            views: Handles::new(MAX_OPEN_FILES),
            delegations: Vec::new(),
            locks: Locks::default(),
        })
    }

    /// Shows a provider's tree in place of a directory that is not itself the root of a mount.
    pub fn mount(
        &mut self,
        at: At,
        provider: Box<dyn Provider>,
        read_only: bool,
    ) -> Result<(), Error> {
        let found = self.find(at, true)?;
        if found.kind != Kind::Directory {
            return Err(Error::NotDirectory);
        }
        if self.is_mount_root(found.place) {
            return Err(Error::Busy);
        }
        if self.mounts.len() == MAX_MOUNTS {
            return Err(Error::NoSpace);
        }
        self.mounts.try_reserve(1).map_err(|_| Error::OutOfMemory)?;
        let root = provider.root()?;
        self.provider(found.place).hold(found.place.node, OpenFlags::PATH)?;
        let covered = Some(found.place);
        self.mounts.push(Mount { provider, root, covered, read_only, has_underlay: false });
        Ok(())
    }

    pub(crate) fn root(&self) -> Place {
        Place { mount: 0, node: self.mounts[0].root }
    }

    pub(crate) fn is_mount_root(&self, place: Place) -> bool {
        self.mounts[place.mount].root == place.node
    }

    /// The root of the mount that hides `place`.
    pub(crate) fn mounted_on(&self, place: Place) -> Option<Place> {
        let mount = self.mounts.iter().position(|mount| mount.covered == Some(place))?;
        Some(Place { mount, node: self.mounts[mount].root })
    }

    /// The directory that shows through `place`.
    pub(crate) fn beneath(&self, place: Place) -> Option<Place> {
        let mount = &self.mounts[place.mount];
        mount.covered.filter(|_| mount.has_underlay && mount.root == place.node)
    }

    pub(crate) fn provider(&self, place: Place) -> &dyn Provider {
        &*self.mounts[place.mount].provider
    }

    /// The provider, for an operation that writes.
    pub(crate) fn writable(&self, place: Place, reach: Reach) -> Result<&dyn Provider, Error> {
        if self.mounts[place.mount].read_only || reach != Reach::Write {
            return Err(Error::ReadOnly);
        }
        Ok(self.provider(place))
    }

    pub(crate) fn file(&self, caller: Caller, file: File) -> Result<OpenFile, Error> {
        self.files.get(caller, file.0).map(|(open, _)| *open).ok_or(Error::BadHandle)
    }
}

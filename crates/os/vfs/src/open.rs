//! Opening and closing files.

use bitflags::bitflags;
use filesystem::{Error, Kind, Node};
use gates::{Caller, Cross, Handle};

use crate::namespace::{At, MAX_OPEN_FILES, Namespace, Place};
use crate::resolve::{Ending, Follow};

/// An open file, directory or symbolic link. Only the compartment that opened it can use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub struct File(pub(crate) Handle);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub struct Opened {
    pub file: File,
    pub kind: Kind,
    pub identity: Identity,
    /// If not, [`crate::sync`] succeeds with nothing to do, and the caller can spare the crossing.
    pub needs_sync: bool,
}

/// Equal for two open handles if they are of one file, through one mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Cross)]
pub struct Identity {
    mount: u16,
    node: Node,
}

/// How to open a file. Each flag means what Linux's `O_` flag of that name does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub struct OpenFlags(u32);

bitflags! {
    impl OpenFlags: u32 {
        const READ = 1 << 0;
        const WRITE = 1 << 1;
        const CREATE = 1 << 2;
        const EXCLUSIVE = 1 << 3;
        const TRUNCATE = 1 << 4;
        const DIRECTORY = 1 << 5;
        const NO_FOLLOW = 1 << 6;
        /// The handle only marks a place. All but `DIRECTORY` and `NO_FOLLOW` are ignored.
        const PATH = 1 << 7;
    }
}

/// What a [`File`] stands for.
#[derive(Clone, Copy)]
pub(crate) struct OpenFile {
    pub place: Place,
    pub kind: Kind,
    pub flags: OpenFlags,
}

impl Namespace {
    pub fn open(&mut self, at: At, mut flags: OpenFlags, mode: u32) -> Result<Opened, Error> {
        if flags.contains(OpenFlags::PATH) {
            flags &= OpenFlags::PATH | OpenFlags::DIRECTORY | OpenFlags::NO_FOLLOW;
        }
        if flags.contains(OpenFlags::CREATE | OpenFlags::DIRECTORY) {
            return Err(Error::Invalid);
        }
        // Checked first, so that a refused open neither creates nor truncates.
        if self.files.len() >= MAX_OPEN_FILES {
            return Err(Error::TooManyOpen);
        }
        let (place, kind) = if flags.contains(OpenFlags::CREATE) {
            self.hold_or_create(at, flags, mode)?
        } else {
            let found = self.find(at, !flags.contains(OpenFlags::NO_FOLLOW))?;
            self.hold(found.place, found.kind, flags)?
        };
        let identity = Identity { mount: place.mount as u16, node: place.node };
        let needs_sync = self.provider(place).has_storage() || flags.contains(OpenFlags::PATH);
        match self.files.insert(at.caller, OpenFile { place, kind, flags }) {
            Ok(handle) => Ok(Opened { file: File(handle), kind, identity, needs_sync }),
            Err(_) => self.provider(place).release(place.node).and(Err(Error::OutOfMemory)),
        }
    }

    pub fn close(&mut self, caller: Caller, file: File) -> Result<(), Error> {
        let OpenFile { place, .. } = self.files.remove(caller, file.0).ok_or(Error::BadHandle)?;
        let unlocked = self.close_locks(place, file);
        self.provider(place).release(place.node).and(unlocked)
    }

    fn hold_or_create(&self, at: At, flags: OpenFlags, mode: u32) -> Result<(Place, Kind), Error> {
        let follow = !flags.intersects(OpenFlags::NO_FOLLOW | OpenFlags::EXCLUSIVE);
        let last = self.resolve(at, if follow { Follow::UnlessSlash } else { Follow::Never })?;
        if last.ending == Ending::Name && last.trailing_slash {
            return Err(Error::IsDirectory);
        }
        match last.found()? {
            Some(_) if flags.contains(OpenFlags::EXCLUSIVE) => Err(Error::Exists),
            Some(found) => self.hold(found.place, found.kind, flags),
            None => {
                let parent = last.parent;
                match self.writable(parent)?.create_file(parent.node, last.name(), mode) {
                    // In a host folder, another program may have just made it.
                    Err(Error::Exists) if !flags.contains(OpenFlags::EXCLUSIVE) => {
                        let found = self.find(at, follow)?;
                        self.hold(found.place, found.kind, flags)
                    }
                    created => Ok((Place { node: created?, ..parent }, Kind::File)),
                }
            }
        }
    }

    fn hold(&self, place: Place, kind: Kind, flags: OpenFlags) -> Result<(Place, Kind), Error> {
        let writes = flags.intersects(OpenFlags::WRITE | OpenFlags::TRUNCATE | OpenFlags::CREATE);
        match kind {
            Kind::Directory if writes => return Err(Error::IsDirectory),
            Kind::Directory => {}
            _ if flags.contains(OpenFlags::DIRECTORY) => return Err(Error::NotDirectory),
            Kind::Symlink if !flags.contains(OpenFlags::PATH) => return Err(Error::Loop),
            Kind::Symlink | Kind::File => {}
        }
        if flags.intersects(OpenFlags::WRITE | OpenFlags::TRUNCATE) {
            self.writable(place)?;
        }
        self.provider(place).hold(place.node, flags)?;
        Ok((place, kind))
    }
}

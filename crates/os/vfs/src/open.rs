//! Opening and closing files.

use alloc::vec::Vec;

use bitflags::bitflags;
use filesystem::{Error, Kind, Node, Special};
use gates::{Caller, Cross, Handle};

use crate::namespace::{At, MAX_OPEN_FILES, Namespace, Place};
use crate::resolve::{Ending, Follow, Found, Resolved, join};
use crate::view::{Reach, ViewId};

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

impl Opened {
    /// What it is, if it is a [`Kind::File`] but not a regular one. The handle then only marks a place.
    pub fn special(&self) -> Option<Special> {
        self.identity.special
    }
}

/// Equal for two open handles if they are of one file, through one mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Cross)]
pub struct Identity {
    mount: u16,
    node: Node,
    special: Option<Special>,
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
    pub special: Option<Special>,
    pub flags: OpenFlags,
    /// The view that it was opened in, and what that allowed.
    pub view: Option<ViewId>,
    pub reach: Reach,
}

/// The name by which something other than a directory was opened. It follows renames.
pub(crate) struct Origin {
    pub directory: Place,
    pub name: Vec<u8>,
}

impl Origin {
    pub fn new(directory: Place, name: &[u8]) -> Result<Self, Error> {
        Ok(Self { directory, name: join(&[name])? })
    }
}

impl OpenFlags {
    fn checked(self) -> Result<Self, Error> {
        match self {
            _ if self.contains(Self::PATH) => {
                Ok(self & (Self::PATH | Self::DIRECTORY | Self::NO_FOLLOW))
            }
            _ if self.contains(Self::CREATE | Self::DIRECTORY) => Err(Error::Invalid),
            _ => Ok(self),
        }
    }
}

impl Namespace {
    pub fn open(&mut self, at: At, flags: OpenFlags, mode: u32) -> Result<Opened, Error> {
        let flags = flags.checked()?;
        self.require_free_handle()?;
        let (open, origin) = if flags.contains(OpenFlags::CREATE) {
            self.hold_or_create(at, flags, mode)?
        } else {
            let last = self.resolve(at, Follow::of(!flags.contains(OpenFlags::NO_FOLLOW)))?;
            self.hold_found(&last, last.target()?, flags)?
        };
        self.add_handle(at.caller, open, origin)
    }

    pub fn open_unnamed(&mut self, at: At, flags: OpenFlags, mode: u32) -> Result<Opened, Error> {
        self.require_free_handle()?;
        let last = self.resolve(at, Follow::of(!flags.contains(OpenFlags::NO_FOLLOW)))?;
        let Found { place: directory, kind: Kind::Directory, reach, .. } = last.target()? else {
            return Err(Error::NotDirectory);
        };
        let origin = Origin::new(directory, b"#")?;
        let may_link = !flags.contains(OpenFlags::EXCLUSIVE);
        let node = self.writable(directory, reach)?.create_unnamed(mode, may_link)?;
        let (place, flags) = (Place { node, ..directory }, flags - OpenFlags::PATH);
        let open =
            OpenFile { place, kind: Kind::File, special: None, flags, view: last.view, reach };
        self.add_handle(at.caller, open, Some(origin))
    }

    pub fn reopen(
        &mut self,
        caller: Caller,
        view: Option<File>,
        file: File,
        flags: OpenFlags,
    ) -> Result<Opened, Error> {
        let (flags, reach) = (flags.checked()?, self.reach(caller, view, file)?);
        self.require_free_handle()?;
        if reach == Reach::Hidden {
            return Err(Error::NotFound);
        }
        if flags.contains(OpenFlags::CREATE | OpenFlags::EXCLUSIVE) {
            return Err(Error::Exists);
        }
        let origin = self.origin(caller, file)?;
        let view = self.view_of(caller, view)?;
        let open = self.hold(OpenFile { flags, view, reach, ..self.file(caller, file)? })?;
        self.add_handle(caller, open, origin)
    }

    pub fn close(&mut self, caller: Caller, file: File) -> Result<(), Error> {
        let (open, _) = self.files.remove(caller, file.0).ok_or(Error::BadHandle)?;
        self.leave_view(caller, open.view);
        let unlocked = self.close_locks(open.place, file);
        self.provider(open.place).release(open.place.node).and(unlocked)
    }

    /// Asked first, so that a refused open neither creates nor truncates.
    fn require_free_handle(&self) -> Result<(), Error> {
        (self.files.len() < MAX_OPEN_FILES).then_some(()).ok_or(Error::TooManyOpen)
    }

    /// Takes over the hold on a node, even if it fails.
    pub(crate) fn add_handle(
        &mut self,
        caller: Caller,
        open: OpenFile,
        origin: Option<Origin>,
    ) -> Result<Opened, Error> {
        let OpenFile { place, kind, special, flags, .. } = open;
        let identity = Identity { mount: place.mount as u16, node: place.node, special };
        let needs_sync = self.provider(place).has_storage() || flags.contains(OpenFlags::PATH);
        let Ok(handle) = self.files.insert(caller, (open, origin.into())) else {
            return self.provider(place).release(place.node).and(Err(Error::OutOfMemory));
        };
        self.enter_view(open.view);
        Ok(Opened { file: File(handle), kind, identity, needs_sync })
    }

    fn hold_or_create(
        &self,
        at: At,
        flags: OpenFlags,
        mode: u32,
    ) -> Result<(OpenFile, Option<Origin>), Error> {
        let follow = !flags.intersects(OpenFlags::NO_FOLLOW | OpenFlags::EXCLUSIVE);
        let last = self.resolve(at, if follow { Follow::UnlessSlash } else { Follow::Never })?;
        if last.ending == Ending::Name && last.trailing_slash {
            return Err(Error::IsDirectory);
        }
        match last.found()? {
            Some(_) if flags.contains(OpenFlags::EXCLUSIVE) => Err(Error::Exists),
            Some(found) => self.hold_found(&last, found, flags),
            None => {
                let (parent, origin) = (last.parent, Origin::new(last.parent, last.name())?);
                match self.changing(&last)?.create_file(parent.node, last.name(), mode) {
                    // In a host folder, another program may have just made it.
                    Err(Error::Exists) if !flags.contains(OpenFlags::EXCLUSIVE) => {
                        let last = self.resolve(at, Follow::of(follow))?;
                        self.hold_found(&last, last.target()?, flags)
                    }
                    created => {
                        let (place, view) = (Place { node: created?, ..parent }, last.view);
                        let (kind, special, reach) = (Kind::File, None, Reach::Write);
                        Ok((OpenFile { place, kind, special, flags, view, reach }, Some(origin)))
                    }
                }
            }
        }
    }

    fn hold_found(
        &self,
        last: &Resolved,
        Found { place, kind, special, reach, .. }: Found,
        flags: OpenFlags,
    ) -> Result<(OpenFile, Option<Origin>), Error> {
        let origin = (kind != Kind::Directory).then(|| Origin::new(last.parent, last.name()));
        let origin = origin.transpose()?;
        Ok((self.hold(OpenFile { place, kind, special, flags, view: last.view, reach })?, origin))
    }

    pub(crate) fn hold(&self, mut open: OpenFile) -> Result<OpenFile, Error> {
        let flags = open.flags;
        let writes = flags.intersects(OpenFlags::WRITE | OpenFlags::TRUNCATE | OpenFlags::CREATE);
        match open.kind {
            Kind::Directory if writes => return Err(Error::IsDirectory),
            Kind::Directory => {}
            _ if flags.contains(OpenFlags::DIRECTORY) => return Err(Error::NotDirectory),
            Kind::Symlink if !flags.contains(OpenFlags::PATH) => return Err(Error::Loop),
            Kind::File if open.special.is_some() => open.flags = OpenFlags::PATH,
            Kind::Symlink | Kind::File => {}
        }
        if open.flags.intersects(OpenFlags::WRITE | OpenFlags::TRUNCATE) {
            self.writable(open.place, open.reach)?;
        }
        self.provider(open.place).hold(open.place.node, open.flags).and(Ok(open))
    }
}

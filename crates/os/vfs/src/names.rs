//! Operations on paths. Where several errors apply, they are checked in the order that Linux uses.

use filesystem::{Changes, Error, Kind, Metadata};
use gates::Sink;

use crate::namespace::{At, Namespace};
use crate::resolve::{Ending, Follow, Resolved, check_path};

/// `mkdir` ignores the set-user-id and set-group-id bits.
const DIRECTORY_MODE_BITS: u32 = 0o1777;

impl Namespace {
    pub fn stat_at(&self, at: At, follow: bool) -> Result<Metadata, Error> {
        let found = self.find(at, follow)?;
        let ask = || self.provider(found.place).stat(found.place.node);
        Ok(found.place.label(found.metadata.map_or_else(ask, Ok)?))
    }

    pub fn change_at(&self, at: At, follow: bool, changes: Changes) -> Result<(), Error> {
        let place = self.find(at, follow)?.place;
        self.writable(place)?.change(place.node, changes)
    }

    pub fn mkdir(&self, at: At, mode: u32) -> Result<(), Error> {
        let new = self.vacancy(at, Kind::Directory)?;
        let mode = mode & DIRECTORY_MODE_BITS;
        self.writable(new.parent)?.create_directory(new.parent.node, new.name(), mode)
    }

    pub fn symlink(&self, target: &[u8], at: At) -> Result<(), Error> {
        check_path(target)?;
        let new = self.vacancy(at, Kind::Symlink)?;
        self.writable(new.parent)?.create_symlink(new.parent.node, new.name(), target)
    }

    pub fn link(&self, at: At, new: At, follow: bool) -> Result<(), Error> {
        let place = self.find(at, follow)?.place;
        let new = self.vacancy(new, Kind::File)?;
        let provider = self.writable(new.parent)?;
        if place.mount != new.parent.mount {
            return Err(Error::CrossDevice);
        }
        provider.link(new.parent.node, new.name(), place.node)
    }

    pub fn readlink(&self, at: At, target: &mut Sink) -> Result<(), Error> {
        let (place, kind, refusal) = match at.base {
            Some(base) if at.path.is_empty() => {
                let open = self.file(at.caller, base)?;
                (open.place, open.kind, Error::NotFound)
            }
            _ => {
                let found = self.find(at, false)?;
                (found.place, found.kind, Error::Invalid)
            }
        };
        if kind != Kind::Symlink {
            return Err(refusal);
        }
        self.provider(place).read_link(place.node, target)
    }

    pub fn unlink(&self, at: At) -> Result<(), Error> {
        let last = self.resolve(at, Follow::Never)?;
        if last.ending != Ending::Name {
            return Err(Error::IsDirectory);
        }
        let provider = self.writable(last.parent)?;
        match last.existing()?.kind {
            Kind::Directory => Err(Error::IsDirectory),
            _ if last.trailing_slash => Err(Error::NotDirectory),
            _ => provider.remove(last.parent.node, last.name()),
        }
    }

    pub fn rmdir(&self, at: At) -> Result<(), Error> {
        let last = self.resolve(at, Follow::Never)?;
        let provider = match last.ending {
            Ending::Name => self.writable(last.parent)?,
            Ending::Dot => return Err(Error::Invalid),
            Ending::DotDot => return Err(Error::NotEmpty),
            Ending::Root => return Err(Error::Busy),
        };
        match last.existing()?.kind {
            Kind::Directory if last.is_mount_point() => Err(Error::Busy),
            Kind::Directory => provider.remove(last.parent.node, last.name()),
            _ => Err(Error::NotDirectory),
        }
    }

    pub fn rename(&self, at: At, new: At, replace: bool) -> Result<(), Error> {
        let (from, to) = (self.resolve(at, Follow::Never)?, self.resolve(new, Follow::Never)?);
        if from.parent.mount != to.parent.mount {
            return Err(Error::CrossDevice);
        }
        if from.ending != Ending::Name {
            return Err(Error::Busy);
        }
        if to.ending != Ending::Name {
            return Err(if replace { Error::Busy } else { Error::Exists });
        }
        let provider = self.writable(from.parent)?;
        let moved = from.existing()?;
        if to.found()?.is_some() && !replace {
            return Err(Error::Exists);
        }
        if moved.kind != Kind::Directory && (from.trailing_slash || to.trailing_slash) {
            return Err(Error::NotDirectory);
        }
        if from.is_mount_point() || to.is_mount_point() {
            return Err(Error::Busy);
        }
        provider.rename((from.parent.node, from.name()), (to.parent.node, to.name()))
    }

    /// Resolves a path at which something of this kind is to be created.
    fn vacancy<'a>(&self, at: At<'a>, kind: Kind) -> Result<Resolved<'a>, Error> {
        let last = self.resolve(at, Follow::Never)?;
        match last.found()? {
            Some(_) => Err(Error::Exists),
            None if last.trailing_slash && kind != Kind::Directory => Err(Error::NotFound),
            None => Ok(last),
        }
    }
}

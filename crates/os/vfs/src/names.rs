//! Operations on paths. Where several errors apply, they are checked in the order that Linux uses.

use filesystem::{Changes, Error, Kind, Metadata, Special};
use gates::Sink;

use crate::namespace::{At, Namespace, Place};
use crate::open::{OpenFile, Origin};
use crate::resolve::{Ending, Follow, Found, Resolved, check_path};
use crate::{File, Provider, Reach};

/// `mkdir` ignores the set-user-id and set-group-id bits.
const DIRECTORY_MODE_BITS: u32 = 0o1777;

impl Namespace {
    pub fn stat_at(&self, at: At, follow: bool) -> Result<Metadata, Error> {
        self.stat_special_at(at, follow).map(|(metadata, _)| metadata)
    }

    pub fn stat_special_at(
        &self,
        at: At,
        follow: bool,
    ) -> Result<(Metadata, Option<Special>), Error> {
        let found = self.find(at, follow)?;
        let ask = || self.provider(found.place).stat(found.place.node);
        Ok((found.place.label(found.metadata.map_or_else(ask, Ok)?), found.special))
    }

    pub fn change_at(&self, at: At, follow: bool, changes: Changes) -> Result<(), Error> {
        let Found { place, reach, .. } = self.find(at, follow)?;
        self.writable(place, reach)?.change(place.node, changes)
    }

    pub fn mkdir(&self, at: At, mode: u32) -> Result<(), Error> {
        let new = self.vacancy(at, Kind::Directory)?;
        let mode = mode & DIRECTORY_MODE_BITS;
        self.changing(&new)?.create_directory(new.parent.node, new.name(), mode)
    }

    pub fn symlink(&self, target: &[u8], at: At) -> Result<(), Error> {
        check_path(target)?;
        let new = self.vacancy(at, Kind::Symlink)?;
        self.changing(&new)?.create_symlink(new.parent.node, new.name(), target)
    }

    pub fn make_special(&self, at: At, special: Special, mode: u32) -> Result<(), Error> {
        let new = self.vacancy(at, Kind::File)?;
        let provider = self.changing(&new)?;
        // A device's node would bring into a view what was left out of it.
        if matches!(special, Special::Device(_)) && new.view.is_some() {
            return Err(Error::NotPermitted);
        }
        provider.create_special((new.parent.node, new.name()), special, mode)
    }

    pub fn link(&self, at: At, new: At, follow: bool) -> Result<(), Error> {
        let Found { place, reach, .. } = self.find(at, follow)?;
        self.link_place(place, reach, new)
    }

    pub fn link_file(&self, file: File, new: At) -> Result<(), Error> {
        let OpenFile { place, .. } = self.file(new.caller, file)?;
        self.link_place(place, self.reach(new.caller, new.base, file)?, new)
    }

    fn link_place(&self, place: Place, reach: Reach, new: At) -> Result<(), Error> {
        let new = self.vacancy(new, Kind::File)?;
        let provider = self.changing(&new)?;
        // A new name must not make writable what was not.
        if place.mount != new.parent.mount || reach != Reach::Write {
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
        let provider = self.changing(&last)?;
        match last.existing()?.kind {
            Kind::Directory => Err(Error::IsDirectory),
            _ if last.trailing_slash => Err(Error::NotDirectory),
            _ if last.is_pinned => Err(Error::Busy),
            _ => provider.remove(last.parent.node, last.name()),
        }
    }

    pub fn rmdir(&self, at: At) -> Result<(), Error> {
        let last = self.resolve(at, Follow::Never)?;
        let provider = match last.ending {
            Ending::Name => self.changing(&last)?,
            Ending::Dot => return Err(Error::Invalid),
            Ending::DotDot => return Err(Error::NotEmpty),
            Ending::Root => return Err(Error::Busy),
        };
        match last.existing()?.kind {
            Kind::Directory if last.is_busy() => Err(Error::Busy),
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
        let provider = self.changing(&from).and(self.changing(&to))?;
        let moved = from.existing()?;
        if to.found()?.is_some() && !replace {
            return Err(Error::Exists);
        }
        if moved.kind != Kind::Directory && (from.trailing_slash || to.trailing_slash) {
            return Err(Error::NotDirectory);
        }
        if from.is_busy() || to.is_busy() {
            return Err(Error::Busy);
        }
        provider.rename((from.parent.node, from.name()), (to.parent.node, to.name()))?;
        self.follow_move(moved, &from, &to);
        Ok(())
    }

    pub fn exchange(&self, at: At, other: At) -> Result<(), Error> {
        let sides = [self.resolve(at, Follow::Never)?, self.resolve(other, Follow::Never)?];
        let [first, second] = &sides;
        if first.parent.mount != second.parent.mount {
            return Err(Error::CrossDevice);
        }
        let provider = self.changing(first).and(self.changing(second))?;
        let moved = [first.target()?, second.target()?];
        if sides.iter().any(|side| side.ending != Ending::Name || side.is_busy()) {
            return Err(Error::Busy);
        }
        provider
            .exchange((first.parent.node, first.name()), (second.parent.node, second.name()))?;
        self.follow_move(moved[0], first, second);
        self.follow_move(moved[1], second, first);
        Ok(())
    }

    /// Updates the handles that were opened by a name that has moved. One for which there is no
    /// memory is left with no name, and so in no view.
    fn follow_move(&self, moved: Found, from: &Resolved, to: &Resolved) {
        let is_old = |it: &Origin| it.directory == from.parent && it.name == from.name();
        for (_, (open, origin)) in self.files.iter() {
            if open.place == moved.place && origin.borrow().as_ref().is_some_and(is_old) {
                origin.replace(Origin::new(to.parent, to.name()).ok());
            }
        }
    }

    /// The provider, for an operation that adds or removes a path's last component.
    pub(crate) fn changing(&self, last: &Resolved) -> Result<&dyn Provider, Error> {
        let is_absent_and_pinned = last.is_pinned && matches!(last.found(), Ok(None));
        self.writable(
            last.parent,
            if is_absent_and_pinned { Reach::Read } else { last.parent_reach },
        )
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

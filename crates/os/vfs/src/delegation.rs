//! The two ways in which a caller supplies part of the tree: as `posix` does `/proc` and `/etc`.

use filesystem::{Error, Kind};
use gates::Sink;

use crate::namespace::{At, Namespace, Place};
use crate::open::OpenFile;
use crate::resolve::{Follow, Notes};
use crate::{OpenFlags, Opened, Reach};

impl Namespace {
    pub fn delegate(&mut self, at: At) -> Result<(), Error> {
        let place = self.directory(at)?;
        if self.is_mount_root(place) || self.delegations.iter().any(|it| it.0 == at.caller) {
            return Err(Error::Busy);
        }
        self.delegations.try_reserve(1).map_err(|_| Error::OutOfMemory)?;
        self.provider(place).hold(place.node, OpenFlags::PATH)?;
        self.delegations.push((at.caller, place));
        Ok(())
    }

    pub fn delegated_path(&self, at: At, follow: bool, rest: &mut Sink) -> Result<bool, Error> {
        let mut notes = Notes::default();
        let resolved = self.resolve_noting(at, Follow::of(follow), Some(&mut notes));
        match notes.rest {
            Some(left) if left.len() > rest.room() => Err(Error::NameTooLong),
            Some(left) => {
                rest.extend(&left);
                Ok(true)
            }
            None => resolved.and(Ok(false)),
        }
    }

    pub fn underlay(&mut self, at: At) -> Result<Opened, Error> {
        let mut place = self.directory(at)?;
        if self.is_mount_root(place) {
            let mount = &mut self.mounts[place.mount];
            place = mount.covered.ok_or(Error::Busy)?;
            mount.has_underlay = true;
        }
        let (kind, flags) = (Kind::Directory, OpenFlags::PATH);
        let open = self.hold(OpenFile {
            place,
            kind,
            special: None,
            flags,
            view: None,
            reach: Reach::Write,
        })?;
        self.add_handle(at.caller, open, None)
    }

    fn directory(&self, at: At) -> Result<Place, Error> {
        let found = self.find(at, true)?;
        (found.kind == Kind::Directory).then_some(found.place).ok_or(Error::NotDirectory)
    }
}

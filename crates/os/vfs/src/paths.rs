//! The way back from a node to its path.

use alloc::vec::Vec;

use filesystem::{Error, Kind, MAX_NAME_BYTES, MAX_PATH_BYTES};
use gates::{Caller, Sink};

use crate::File;
use crate::namespace::{Namespace, Place};
use crate::open::Origin;
use crate::resolve::join;

/// Pushes a plain path, in which the root is empty, as an absolute one.
fn push(plain: &[u8], path: &mut Sink) -> Result<(), Error> {
    let whole = if plain.is_empty() { b"/" } else { plain };
    if whole.len() > path.room() {
        return Err(Error::Range);
    }
    path.extend(whole);
    Ok(())
}

impl Namespace {
    pub fn directory_path(
        &self,
        caller: Caller,
        directory: File,
        path: &mut Sink,
    ) -> Result<(), Error> {
        if self.file(caller, directory)?.kind != Kind::Directory {
            return Err(Error::NotDirectory);
        }
        self.file_path(caller, directory, path)
    }

    pub fn file_path(&self, caller: Caller, file: File, path: &mut Sink) -> Result<(), Error> {
        push(&self.plain_path(caller, file)?, path)
    }

    pub fn mount_point(&self, mount: usize, path: &mut Sink) -> Result<bool, Error> {
        let Some(found) = self.mounts.get(mount) else { return Ok(false) };
        push(&self.path_of(Place { mount, node: found.root })?, path).and(Ok(true))
    }

    pub(crate) fn origin(&self, caller: Caller, file: File) -> Result<Option<Origin>, Error> {
        let (_, origin) = self.files.get(caller, file.0).ok_or(Error::BadHandle)?;
        origin.borrow().as_ref().map(|it| Origin::new(it.directory, &it.name)).transpose()
    }

    pub(crate) fn plain_path(&self, caller: Caller, file: File) -> Result<Vec<u8>, Error> {
        let open = self.file(caller, file)?;
        if open.kind == Kind::Directory {
            return self.path_of(open.place);
        }
        let origin = self.origin(caller, file)?.ok_or(Error::NotFound)?;
        join(&[&self.path_of(origin.directory)?, b"/", &origin.name])
    }

    /// The plain path of a directory.
    pub(crate) fn path_of(&self, mut place: Place) -> Result<Vec<u8>, Error> {
        if place == self.root() {
            return Ok(Vec::new());
        }
        // Filled from the end. Running out of it also stops a provider that goes in circles.
        let mut buffer = [b'/'; MAX_PATH_BYTES];
        let mut start = buffer.len();
        while place != self.root() {
            if let Some(covered) = self.mounts[place.mount].covered
                && self.is_mount_root(place)
            {
                place = covered;
            }
            let mut name = [0; MAX_NAME_BYTES];
            let mut sink = Sink::new(&mut name);
            place.node = self.provider(place).parent(place.node, &mut sink)?;
            let length = sink.len();
            start = start.checked_sub(length + 1).ok_or(Error::NameTooLong)?;
            buffer[start + 1..][..length].copy_from_slice(&name[..length]);
        }
        join(&[&buffer[start..]])
    }
}

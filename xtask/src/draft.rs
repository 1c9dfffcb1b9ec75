//! A folder that a verb fills, and that appears whole or not at all.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use launch::PACKAGE_FILE;
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::failure::Failure;

pub struct Draft {
    scratch: TempDir,
    place: PathBuf,
}

impl Draft {
    /// Refuses a `place` that holds anything.
    pub fn check(place: &Path) -> Result<(), Failure> {
        let is_free = !place.exists() || place.read_dir().is_ok_and(|mut it| it.next().is_none());
        let cause = || format!("{} is in the way: remove it, or name another", place.display());
        is_free.then_some(()).ok_or_else(|| Failure::Usage(cause()))
    }

    pub fn new(place: &Path) -> Result<Self, Failure> {
        Self::check(place)?;
        let make = || {
            let place = std::path::absolute(place)?;
            let parent = if place.exists() { &place } else { place.parent().unwrap_or(&place) };
            fs::create_dir_all(parent)?;
            let mut builder = tempfile::Builder::new();
            let scratch = builder
                .permissions(Permissions::from_mode(0o777))
                .tempdir_in(parent.canonicalize()?)?;
            Ok(Self { scratch, place })
        };
        make().map_err(Failure::during(format!("create {}", place.display())))
    }

    /// Where it is for now.
    pub fn path(&self) -> &Path {
        self.scratch.path()
    }

    /// Where it will be.
    pub fn place(&self) -> &Path {
        &self.place
    }

    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<(), Failure> {
        self.make(name.as_ref(), |path| fs::write(path, content))
    }

    /// Copies a file, or a folder with its links and its modes as they are.
    pub fn copy(&self, name: impl AsRef<Path>, from: &Path) -> Result<(), Failure> {
        // This draft may lie in the folder, and so may earlier packages, with what their guests wrote.
        let is_made = |path: &Path| path == self.path() || path.join(PACKAGE_FILE).is_file();
        self.make(name.as_ref(), |to| {
            for entry in WalkDir::new(from)
                .into_iter()
                .filter_entry(|it| it.depth() == 0 || !is_made(it.path()))
            {
                let entry = entry?;
                let rest = entry.path().strip_prefix(from).expect("the walk began there");
                let copy = if entry.depth() == 0 { to.into() } else { to.join(rest) };
                match entry.file_type() {
                    _ if entry.depth() == 0 && from.is_file() => fs::copy(from, copy).map(drop)?,
                    kind if kind.is_dir() || entry.depth() == 0 => {
                        let mode = entry.path().metadata()?.permissions().mode() | 0o700;
                        DirBuilder::new().recursive(true).mode(mode).create(copy)?;
                    }
                    kind if kind.is_symlink() => symlink(entry.path().read_link()?, copy)?,
                    kind if kind.is_file() => fs::copy(entry.path(), copy).map(drop)?,
                    _ => {
                        Err(io::Error::other(format!("{} is not a file", entry.path().display())))?
                    }
                }
            }
            Ok(())
        })
    }

    /// Has `make` create `name`, once the folder that holds it is there.
    pub fn make(
        &self,
        name: &Path,
        make: impl FnOnce(&Path) -> io::Result<()>,
    ) -> Result<(), Failure> {
        let path = self.path().join(name);
        let made = path.parent().map(fs::create_dir_all).transpose().and_then(|_| make(&path));
        made.map_err(Failure::during(format!("write {}", self.place.join(name).display())))
    }

    /// An empty folder that was there stays the same folder, as it may be a shell's current one.
    pub fn finish(self) -> Result<PathBuf, Failure> {
        let fill = || {
            self.path().read_dir()?.try_for_each(|entry| {
                let entry = entry?;
                fs::rename(entry.path(), self.place.join(entry.file_name()))
            })
        };
        let moved = match self.place.exists() {
            true => fill(),
            false => fs::rename(self.path(), &self.place),
        };
        moved.map_err(Failure::during(format!("create {}", self.place.display())))?;
        Ok(self.place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_keeps_a_folder_private_and_leaves_out_packages() {
        let scratch = tempfile::tempdir().unwrap();
        let project = scratch.path().canonicalize().unwrap();
        DirBuilder::new().mode(0o700).create(project.join("keys")).unwrap();
        fs::create_dir(project.join("old")).unwrap();
        fs::write(project.join("old").join(PACKAGE_FILE), "").unwrap();

        let draft = Draft::new(&project.join("keys/../new")).unwrap();
        draft.copy("all", &project).unwrap();
        let copy = draft.finish().unwrap().join("all");
        assert_eq!(copy.read_dir().unwrap().count(), 1);
        assert_eq!(copy.join("keys").metadata().unwrap().permissions().mode() & 0o777, 0o700);
    }
}

//! The folders in which `--binary` keeps copies of a program's files. Those are removed in time, so
//! a checkpoint carries them, as a tar archive with a directory for each mount's number.

use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

/// Where they are in [`Options::cache`](crate::Options::cache).
pub const PROGRAMS: &str = "programs";

pub(crate) fn is_carried(folder: &Path, cache: &Path) -> bool {
    cache.join(PROGRAMS).canonicalize().is_ok_and(|programs| folder.starts_with(programs))
}

pub(super) fn pack<'a>(folders: impl Iterator<Item = (usize, &'a Path)>) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    archive.follow_symlinks(false);
    archive.sparse(false);
    for (number, folder) in folders {
        archive.append_dir_all(number.to_string(), folder)?;
    }
    archive.into_inner()
}

/// Gives a folder to use as the cache.
pub(super) fn unpack(archive: &[u8]) -> io::Result<TempDir> {
    let cache = tempfile::Builder::new().prefix("caisson-restored-").tempdir()?;
    tar::Archive::new(archive).unpack(cache.path().join(PROGRAMS)).and(Ok(cache))
}

pub(crate) fn place(cache: &Path, number: usize) -> PathBuf {
    cache.join(PROGRAMS).join(number.to_string())
}

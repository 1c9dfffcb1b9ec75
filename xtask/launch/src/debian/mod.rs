//! Makes small Linux systems out of Debian's packages: a nested Xen's dom0, and a guest to compare with.

mod apt;
mod archive;
mod cloud;
mod files;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

pub(crate) use self::apt::{Wanted, output};
pub(crate) use self::archive::Archive;
pub use self::cloud::LinuxGuest;
pub(crate) use self::files::Files;

/// Gives `folder`, which the first time `make` fills from the files of the `wanted` packages. Any
/// number of processes may ask at once.
pub(crate) fn find_or_make(
    folder: &Path,
    what: &str,
    wanted: &Wanted,
    make: fn(&Files, &Path) -> io::Result<()>,
) -> io::Result<PathBuf> {
    let folder = std::path::absolute(folder)?;
    folder.parent().map_or(Ok(()), fs::create_dir_all)?;
    let lock = File::create(folder.with_extension("lock"))?;
    lock.lock()?;
    if !folder.exists() {
        crate::notice(format_args!("fetching {what}"));
        let scratch = folder.with_extension("partial");
        // An earlier attempt may have been killed.
        let _ = fs::remove_dir_all(&scratch);
        let made = apt::unpack(&scratch, wanted).and_then(|root| {
            let (mut files, made) = (Files::default(), scratch.join("made"));
            files.list(&root)?;
            fs::create_dir(&made)?;
            make(&files, &made)?;
            fs::rename(made, &folder)
        });
        let _ = fs::remove_dir_all(&scratch);
        made?;
    }
    Ok(folder)
}

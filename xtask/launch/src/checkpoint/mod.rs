//! Checkpoints: the file, the socket on which a run is asked for one, and the talk with the monitor.

pub(crate) mod carried;
mod client;
mod control;
mod file;
mod monitor;
mod pages;
mod server;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::fs::{MemfdFlags, memfd_create};
use tempfile::TempDir;

pub use self::carried::PROGRAMS;
pub use self::client::{Stored, store};
pub use self::control::{Choice, check_name};
use self::file::{Contents, Part};
pub(crate) use self::monitor::{Contact, Line};
pub(crate) use self::server::Server;
use crate::description::Description;
use crate::error::{During, Error};
use crate::options::Options;

/// A checkpoint that has been read and checked.
pub struct Checkpoint {
    options: Options,
    files: Files,
    contents: Contents,
}

/// What the options of a restored run name.
struct Files {
    /// In memory, and named by its descriptor.
    _image: File,
    _cache: Option<TempDir>,
}

impl Checkpoint {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let refuse = |cause| Error::Usage(format!("cannot restore {}: {cause}", path.display()));
        let contents = Contents::read(path).map_err(refuse)?;
        let description = contents.whole(Part::Description).map_err(refuse)?;
        let folders = contents.whole(Part::Folders).map_err(refuse)?;
        let cache = (!folders.is_empty()).then(|| carried::unpack(&folders)).transpose();
        let cache = cache.during("unpack the checkpoint's program")?;
        let place = cache.as_ref().map_or(Path::new("/dev/null"), TempDir::path);
        let mut options = Description::parse(&description, place).map_err(refuse)?;
        let image = in_memory(&contents.whole(Part::Image).map_err(refuse)?)
            .during("keep the checkpoint's image in memory")?;
        options.images = vec![format!("/proc/self/fd/{}", image.as_raw_fd()).into()];
        // Pages that processes shared after a fork come back as a copy for each.
        let state_bytes = contents.bytes(Part::State);
        if state_bytes > options.memory_bytes / 8 * 7 {
            options.memory_bytes =
                (state_bytes + options.memory_bytes / 4).next_multiple_of(1 << 20);
        }
        Ok(Self { options, files: Files { _image: image, _cache: cache }, contents })
    }

    /// Those of the run that was saved. They hold for as long as the checkpoint does.
    pub fn options(&self) -> Options {
        self.options.clone()
    }
}

fn in_memory(image: &[u8]) -> std::io::Result<File> {
    let create = |flags| memfd_create("caisson-image", MemfdFlags::CLOEXEC | flags);
    // Before Linux 6.3 there is no such flag, and every file in memory can be run.
    let mut file = File::from(create(MemfdFlags::EXEC).or_else(|_| create(MemfdFlags::empty()))?);
    file.write_all(image).and(Ok(file))
}

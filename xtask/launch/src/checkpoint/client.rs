//! Asks a run for a checkpoint, and stores it so that a failure at any point loses nothing.

use std::fs::File;
use std::io::{self, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde::Serialize;
use tempfile::{Builder, TempPath};

use super::control::{self, Choice};
use crate::error::{During, Error};

const TEMPORARY_PREFIX: &str = ".caisson-checkpoint-";

#[derive(Serialize)]
pub struct Stored {
    pub path: PathBuf,
    pub bytes: u64,
    pub stopped: bool,
}

/// With `stop`, the system does nothing after the checkpoint, and has ended when this returns. If
/// the file cannot be stored, it goes on.
pub fn store(choice: &Choice, path: &Path, stop: bool) -> Result<Stored, Error> {
    let action = || format!("write {}", path.display());
    // A rename would replace a device or a FIFO, not write to it.
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(Error::Usage(format!("cannot {}: it is not a regular file", action())));
    }
    let mut run = choice.connect()?;
    let draft = Draft::beside(path).during(action())?;
    let order = if stop { control::WRITE_AND_HOLD } else { control::WRITE };
    send(&run, order, &draft.file).during("reach the run")?;
    control::read_answer(&run)
        .map_err(|cause| Error::Missing(format!("cannot {}: {cause}", action())))?;
    let bytes = draft.keep(path).during(action())?;
    if stop {
        run.write_all(&[control::STOP]).during("stop the run")?;
        // The run closes the socket once it has let go of its ports and folders.
        let _ = run.read_to_end(&mut Vec::new());
    }
    Ok(Stored { path: path.into(), bytes, stopped: stop })
}

fn send(run: &UnixStream, order: u8, file: &File) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (files, mut passed) = ([file.as_fd()], SendAncillaryBuffer::new(&mut space));
    passed.push(SendAncillaryMessage::ScmRights(&files));
    sendmsg(run, &[IoSlice::new(&[order])], &mut passed, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// A file that only its owner can read, and that vanishes unless it is kept.
struct Draft {
    file: File,
    folder: PathBuf,
    /// Where the file system allows, it has none until it is whole, so even SIGKILL leaves nothing.
    name: Option<TempPath>,
}

impl Draft {
    fn beside(path: &Path) -> io::Result<Self> {
        let folder = std::path::absolute(path)?.parent().unwrap_or(Path::new("/")).to_owned();
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        if let Ok(file) = fs::open(&folder, flags, Mode::RUSR | Mode::WUSR) {
            return Ok(Self { file: file.into(), folder, name: None });
        }
        folder.metadata()?;
        let (file, name) =
            Builder::new().prefix(TEMPORARY_PREFIX).tempfile_in(&folder)?.into_parts();
        Ok(Self { file, folder, name: Some(name) })
    }

    /// Returns its size.
    fn keep(self, path: &Path) -> io::Result<u64> {
        self.file.sync_all()?;
        let source = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        let link = |name: &Path| Ok(fs::linkat(CWD, &source, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        let name = match self.name {
            Some(name) => name,
            None => Builder::new()
                .prefix(TEMPORARY_PREFIX)
                .make_in(&self.folder, link)?
                .into_temp_path(),
        };
        name.persist(path)?;
        File::open(&self.folder)?.sync_all()?;
        Ok(self.file.metadata()?.len())
    }
}

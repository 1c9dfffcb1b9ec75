//! Writes an initial file system for Linux (Documentation/driver-api/early-userspace/buffer-format).

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const FOLDER_MODE: usize = 0o040_755;
const PROGRAM_MODE: usize = 0o100_755;

/// A cpio archive with no trailer, so that another can follow it.
#[derive(Default)]
pub(crate) struct Archive {
    pub bytes: Vec<u8>,
    folders: BTreeSet<PathBuf>,
}

impl Archive {
    /// Adds an executable file at an absolute path, and the folders above it.
    pub fn add(&mut self, path: impl AsRef<Path>, contents: &[u8]) {
        let folders: Vec<_> = path.as_ref().ancestors().skip(1).collect();
        for folder in folders.into_iter().rev().skip(1) {
            if self.folders.insert(folder.into()) {
                self.entry(folder, FOLDER_MODE, &[]);
            }
        }
        self.entry(path.as_ref(), PROGRAM_MODE, contents);
    }

    fn entry(&mut self, path: &Path, mode: usize, contents: &[u8]) {
        let name = [path.as_os_str().as_bytes(), b"\0"].concat();
        // The inode, mode, owner, group, links, time, size, four device numbers, name size and sum.
        let fields = [0, mode, 0, 0, 1, 0, contents.len(), 0, 0, 0, 0, name.len(), 0];
        self.bytes.extend(b"070701");
        self.bytes.extend(fields.map(|field| format!("{field:08x}")).concat().as_bytes());
        for part in [&name, contents] {
            self.bytes.extend_from_slice(part);
            self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
        }
    }
}

//! A Linux guest that runs one program of this machine: Debian's cloud kernel, and busybox.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::{Archive, Files, Wanted};

const PACKAGES: Wanted = Wanted {
    pointers: &["linux-image-cloud-amd64"],
    versioned: &["linux-image-"],
    plain: &["busybox-static"],
};

/// The number goes up whenever the contents would differ.
const FOLDER: &str = "linux-cloud-1";
const KERNEL: &str = "vmlinux";
const BASE: &str = "base.cpio";
const MODULES: &str = "virtio_pci virtio_net virtio_rng";

/// What [`run_foreign`](crate::run_foreign) boots. Its own files are removed on drop.
pub struct LinuxGuest {
    pub kernel: PathBuf,
    /// An initial file system.
    pub files: NamedTempFile,
}

impl LinuxGuest {
    /// `program` is to run in `/`, where each of `files` is at its absolute path. `cache` is as in
    /// [`Options`](crate::Options).
    pub fn new(cache: &Path, program: &Path, files: &[(PathBuf, Vec<u8>)]) -> io::Result<Self> {
        let what = "Debian's cloud kernel (about 30 MB, once)";
        let parts = super::find_or_make(&cache.join(FOLDER), what, &PACKAGES, make)?;
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        let mut archive = Archive::default();
        let found = Files::of_program(&name, program)?;
        found.add_program("/bin", &name, &mut archive, &mut BTreeSet::new())?;
        archive.add("/init", include_bytes!("init.sh"));
        archive.add("/etc/passwd", b"root:x:0:0::/:/bin/sh\n");
        archive.add("/etc/group", b"root:x:0:\n");
        archive.add("/etc/program", format!("/bin/{name}").as_bytes());
        files.iter().for_each(|(path, contents)| archive.add(path, contents));

        let mut files = NamedTempFile::new()?;
        files.write_all(&fs::read(parts.join(BASE))?)?;
        files.write_all(&archive.bytes)?;
        Ok(Self { kernel: parts.join(KERNEL), files })
    }

    /// An archive to follow [`Self::files`], with what is decided at launch.
    pub(crate) fn settings(address: &str, arguments: &[OsString]) -> Vec<u8> {
        let words = shlex::bytes::try_join(arguments.iter().map(|word| word.as_bytes()));
        let mut script = format!("address={address}\nset -- ").into_bytes();
        script.extend(words.expect("an argument holds no NUL"));
        let mut archive = Archive::default();
        archive.add("/settings.sh", &script);
        archive.bytes
    }
}

fn make(files: &Files, made: &Path) -> io::Result<()> {
    fs::write(made.join(KERNEL), files.kernel()?)?;
    let mut archive = Archive::default();
    files.add_program("/bin", "busybox", &mut archive, &mut BTreeSet::new())?;
    files.add_modules(MODULES, &mut archive)?;
    fs::write(made.join(BASE), archive.bytes)
}

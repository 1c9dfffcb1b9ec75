//! The host folders of a run: checking them, and sharing them with other runs.

mod confinement;

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use abi::folder::MAX_FOLDERS;
use profile::{Mount, Platform};
use rustix::fs::{self, Mode, OFlags, PROC_SUPER_MAGIC};

pub use self::confinement::landlock_support;
pub(crate) use self::confinement::{Confinement, prepare_for_folders, ruleset};
use crate::error::{During, Error};
use crate::options::Options;
use crate::process::check;

/// Runs mark a writable folder with a read lock on one of these bytes of the directory, which is
/// in no program's way, since nothing can take a write lock on a directory.
const MARK_OF_LINUX: i64 = 0x0ca1_5501;
const MARK_OF_QEMU: i64 = MARK_OF_LINUX + 1;

pub(crate) struct Folder {
    /// Absolute, with no symbolic link.
    pub path: PathBuf,
    pub directory: OwnedFd,
    pub writable: bool,
}

/// Opens the folders. For as long as they are open, other runs see which are being written.
pub(crate) fn open(options: &Options) -> Result<Vec<Folder>, Error> {
    let mounts = &options.mounts;
    if mounts.len() > MAX_FOLDERS {
        return Err(Error::Usage(format!("more mounts than the limit of {MAX_FOLDERS}")));
    }
    let mut folders: Vec<Folder> = Vec::new();
    for mount in mounts {
        let folder = Folder::open(mount)?;
        check_mount_point(mount, mounts)?;
        if mount.writable && !folders.iter().any(|it| it.writable && it.path == folder.path) {
            folder.mark(options.platform)?;
        }
        folders.push(folder);
    }
    Ok(folders)
}

fn refusal(mount: &Mount, cause: impl std::fmt::Display) -> Error {
    Error::Usage(format!("cannot mount `{}` at {}: {cause}", mount.folder.display(), mount.guest))
}

/// A mount within a read-only one needs a directory there to stand on.
fn check_mount_point(mount: &Mount, all: &[Mount]) -> Result<(), Error> {
    let around = all.iter().filter(|outer| outer.guest != mount.guest).filter_map(|outer| {
        Some((outer, Path::new(&mount.guest).strip_prefix(&outer.guest).ok()?))
    });
    match around.max_by_key(|(outer, _)| outer.guest.len()) {
        Some((outer, rest)) if !outer.writable && !outer.folder.join(rest).is_dir() => {
            let missing = outer.folder.join(rest);
            let cause =
                format!("{} is read-only, so create `{}` first", outer.guest, missing.display());
            Err(refusal(mount, cause))
        }
        _ => Ok(()),
    }
}

/// Whether a `proc` file system is mounted in `folder`, by a table in the form of fstab(5).
fn holds_proc(mounts: &[u8], folder: &Path) -> bool {
    let escaped = folder.as_os_str().as_bytes().iter().flat_map(|&byte| match byte {
        b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![byte],
    });
    let folder = OsString::from_vec(escaped.collect());
    mounts.split(|&byte| byte == b'\n').any(|line| {
        matches!(Vec::from_iter(line.split(|&byte| byte == b' '))[..],
            [_, place, b"proc", ..] if Path::new(OsStr::from_bytes(place)).starts_with(&folder))
    })
}

impl Folder {
    fn open(mount: &Mount) -> Result<Self, Error> {
        let open = || {
            let path = mount.folder.canonicalize()?;
            let directory = fs::open(&path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
            let is_proc = fs::fstatfs(&directory)?.f_type == PROC_SUPER_MAGIC
                || holds_proc(&std::fs::read("/proc/self/mounts")?, &path);
            io::Result::Ok((Self { path, directory, writable: mount.writable }, is_proc))
        };
        match open() {
            Ok((_, true)) => Err(refusal(
                mount,
                "through /proc the guest could reach the memory of its own walls",
            )),
            Ok((folder, _)) => Ok(folder),
            Err(error) => Err(match error.kind() {
                io::ErrorKind::NotFound => refusal(mount, "there is no such folder"),
                io::ErrorKind::NotADirectory => refusal(mount, "it is not a folder"),
                _ => refusal(mount, error),
            }),
        }
    }

    /// QEMU takes none of its guest's locks on the host, so a run there writes to a folder alone.
    fn mark(&self, platform: Platform) -> Result<(), Error> {
        let (own, rivals) = match platform {
            Platform::Linux => (MARK_OF_LINUX, MARK_OF_QEMU),
            Platform::Qemu | Platform::Xen => (MARK_OF_QEMU, MARK_OF_LINUX),
        };
        // The mark comes before the look, so that of two runs at once at least one sees the other.
        let marked = self.lock(libc::F_OFD_SETLK, libc::F_RDLCK, own, own);
        let found =
            marked.and_then(|_| self.lock(libc::F_OFD_GETLK, libc::F_WRLCK, rivals, MARK_OF_QEMU));
        let path = self.path.display();
        match found {
            Ok(libc::F_UNLCK) => Ok(()),
            Ok(_) => Err(Error::Missing(format!(
                "another run is writing to `{path}`, and file locks on `qemu` do not reach the \
                 host; wait for it, mount the folder read-only, or run both with `--platform linux`"
            ))),
            Err(error) if error.raw_os_error() == Some(libc::ENOLCK) => {
                crate::notice(format_args!("`{path}` takes no locks, so other runs go unnoticed"));
                Ok(())
            }
            Err(error) => Err(error).during(format!("lock {path}")),
        }
    }

    /// Gives the type of lock that `fcntl` leaves in the request.
    fn lock(&self, command: i32, kind: i32, first: i64, last: i64) -> io::Result<i32> {
        let mut request = libc::flock {
            l_type: kind as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: first,
            l_len: last - first + 1,
            l_pid: 0,
        };
        // SAFETY: these commands read and write one request.
        check(unsafe { libc::fcntl(self.directory.as_raw_fd(), command, &raw mut request) })?;
        Ok(request.l_type.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_holds_proc_if_it_is_mounted_anywhere_beneath() {
        let mounts = b"proc /proc proc rw 0 0\nproc /srv/my\\040jail/proc proc rw 0 0\nproc /mnt/a tmpfs rw 0 0\n";
        let holds = |folder: &str| holds_proc(mounts, Path::new(folder));
        assert!(["/", "/srv", "/srv/my jail"].into_iter().all(holds));
        assert!(!["/srv/my", "/srv/my jail/data", "/mnt"].into_iter().any(holds));
    }
}

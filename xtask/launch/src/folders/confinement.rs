//! What holds a guest's process to its folders, even if the monitor is taken over.
//!
//! Landlock decides what it can open, create and remove, but not whose modes and times it can
//! change. So it also gets a mount namespace in which nothing is writable but its writable folders.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;

use abi::boot::FIRST_FOLDER_FD;
use landlock::{
    ABI, Access, AccessFs, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    make_bitflags,
};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{self, Resource};
use rustix::thread::{self, CapabilitySet, UnshareFlags, unshare_unsafe};

use super::Folder;
use crate::error::{During, Error};
use crate::process::check;

/// Whether this kernel has the Landlock that host folders on `linux` need, or else why not.
pub fn landlock_support() -> Result<(), String> {
    ruleset(&[]).map(drop).map_err(|error| error.to_string())
}

/// The Landlock rules that the monitor puts itself under before any compartment runs.
pub(crate) fn ruleset(folders: &[Folder]) -> Result<OwnedFd, Error> {
    let reading = make_bitflags!(AccessFs::{ReadFile | ReadDir});
    let writing = make_bitflags!(AccessFs::{
        WriteFile | Truncate | MakeReg | MakeDir | MakeSym | RemoveFile | RemoveDir | Refer
    });
    let build = || {
        let rules = folders.iter().map(|folder| {
            let access = if folder.writable { reading | writing } else { reading };
            Ok::<_, RulesetError>(PathBeneath::new(folder.directory.as_fd(), access))
        });
        Ruleset::default().handle_access(AccessFs::from_all(ABI::V5))?.create()?.add_rules(rules)
    };
    let built = build().map_err(io::Error::other).during("confine the image to its folders")?;
    Option::from(built).ok_or_else(|| {
        Error::Missing(
            "host folders on `linux` need a kernel with Landlock; `--platform qemu` does not"
                .into(),
        )
    })
}

/// The mount namespace of a process on `linux`, worked out before it is forked.
pub(crate) struct Confinement {
    /// Each folder's path, and the attributes of its mount.
    folders: Vec<(CString, u64)>,
    /// Files of `/proc/self` that keep the user's ids the same in a user namespace.
    identity: [(&'static CStr, String); 3],
}

impl Confinement {
    pub(crate) fn new(folders: &[Folder]) -> Self {
        let describe = |folder: &Folder| {
            let path = CString::new(folder.path.as_os_str().as_bytes());
            let access = if folder.writable { 0 } else { libc::MOUNT_ATTR_RDONLY };
            (path.expect("a path that opened has no NUL"), access | libc::MOUNT_ATTR_NODEV)
        };
        let (user, group) = (process::geteuid().as_raw(), process::getegid().as_raw());
        let identity = [
            (c"/proc/self/setgroups", "deny".into()),
            (c"/proc/self/uid_map", format!("{user} {user} 1")),
            (c"/proc/self/gid_map", format!("{group} {group} 1")),
        ];
        Self { folders: folders.iter().map(describe).collect(), identity }
    }

    /// Moves the calling process, just forked, into the namespace, and puts each folder's own mount
    /// on its descriptor. It makes system calls only, and does not allocate.
    pub(crate) fn enter(&self) -> io::Result<()> {
        // SAFETY: the table of descriptors is not among what is unshared.
        if unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.is_err() {
            // SAFETY: as above.
            unsafe { unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNS) }?;
            for (path, text) in &self.identity {
                let file = rustix::fs::open(*path, OFlags::WRONLY, Mode::empty())?;
                rustix::io::write(file, text.as_bytes())?;
            }
        }
        for ((path, attributes), number) in self.folders.iter().zip(FIRST_FOLDER_FD..) {
            let flags = libc::OPEN_TREE_CLONE | libc::AT_RECURSIVE as u32;
            // SAFETY: the call reads the path.
            let tree =
                unsafe { libc::syscall(libc::SYS_open_tree, libc::AT_FDCWD, path.as_ptr(), flags) };
            check(tree)?;
            // SAFETY: the descriptor is new, and nothing else owns it.
            let tree = unsafe { OwnedFd::from_raw_fd(tree as RawFd) };
            restrict_mounts(tree.as_raw_fd(), c"", *attributes)?;
            // SAFETY: `number` holds only the same folder, on the host's own mount.
            check(unsafe { libc::dup2(tree.as_raw_fd(), number) })?;
        }
        restrict_mounts(libc::AT_FDCWD, c"/", libc::MOUNT_ATTR_RDONLY)?;
        prepare_for_folders()
    }
}

/// Sets attributes of a mount and all beneath it, and keeps out what the host mounts there later.
fn restrict_mounts(base: RawFd, path: &CStr, attr_set: u64) -> io::Result<()> {
    let change =
        libc::mount_attr { attr_set, attr_clr: 0, propagation: libc::MS_PRIVATE, userns_fd: 0 };
    let (flags, bytes) = (libc::AT_EMPTY_PATH | libc::AT_RECURSIVE, size_of_val(&change));
    // SAFETY: the call reads the path and the structure.
    check(unsafe {
        libc::syscall(libc::SYS_mount_setattr, base, path.as_ptr(), flags, &raw const change, bytes)
    })
}

/// Readies the calling process, just forked, to work on files for a guest. It makes system calls
/// only, and does not allocate.
pub(crate) fn prepare_for_folders() -> io::Result<()> {
    // The guest has a umask of its own.
    process::umask(Mode::empty());
    let mut limit = process::getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = process::setrlimit(Resource::Nofile, limit);

    // With the first, what root writes to a set-id file would leave it one.
    let unwanted = [CapabilitySet::FSETID, CapabilitySet::MKNOD];
    let mut sets = thread::capabilities(None)?;
    for capability in unwanted {
        sets.inheritable -= capability;
        match thread::remove_capability_from_bounding_set(capability) {
            // Whoever may not drop it, and does not have it, will not gain it.
            Err(Errno::PERM) if !sets.permitted.contains(capability) => {}
            dropped => dropped?,
        }
    }
    Ok(thread::set_capabilities(None, sets)?)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn landlock_opens_only_the_folders_and_only_as_mounted() {
        if let Err(reason) = landlock_support() {
            // The test runner hides what `eprintln!` writes in a test that passes.
            return crate::notice(format_args!("NOT RUN: the test of Landlock: {reason}"));
        }
        let top = tempfile::tempdir().unwrap();
        let paths = ["outside", "shown", "writable"].map(|name| top.path().join(name));
        for path in &paths {
            fs::create_dir(path).and_then(|()| fs::write(path.join("file"), "")).unwrap();
        }
        let folders = [(&paths[1], false), (&paths[2], true)].map(|(path, writable)| Folder {
            path: path.clone(),
            directory: fs::File::open(path).unwrap().into(),
            writable,
        });
        let rules = ruleset(&folders).unwrap();
        let attempts = || {
            paths.each_ref().map(|path| {
                let (file, fifo) = (path.join("file"), path.join("fifo"));
                let made = rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, Mode::RWXU);
                let _ = fs::remove_file(fifo);
                [fs::read(&file).is_ok(), fs::write(&file, "").is_ok(), made.is_ok()]
            })
        };
        // The rules bind only the thread that takes them on.
        let confined = std::thread::scope(|scope| {
            let confined = scope.spawn(|| {
                thread::set_no_new_privs(true).unwrap();
                // SAFETY: the call takes no memory.
                check(unsafe {
                    libc::syscall(libc::SYS_landlock_restrict_self, rules.as_raw_fd(), 0)
                })
                .unwrap();
                attempts()
            });
            confined.join().unwrap()
        });
        assert_eq!(confined, [[false; 3], [true, false, false], [true, true, false]]);
        assert_eq!(attempts(), [[true; 3]; 3]);
    }
}

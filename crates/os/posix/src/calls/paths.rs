//! Opening files, and making and removing names.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::Cell;

use gates::Sink;
use linux_raw_sys::general as linux;
use vfs::{Changes, OpenFlags, Special};

use crate::errno::*;
pub use crate::file::Location;
use crate::file::{Found, Memfd, Node, fetch_path, joined, wanted_by};
use crate::memory::Pointer;
use crate::proc;
use crate::thread::Thread;

pub type PathPointer = Pointer<u8>;

/// Stands for the working directory where a descriptor is expected.
pub const HERE: i32 = linux::AT_FDCWD;

pub fn read_path(thread: &Thread, pointer: PathPointer) -> Result<Vec<u8>> {
    joined(&[thread.memory().string(pointer, vfs::MAX_PATH_BYTES + 1)?])
}

impl Location {
    pub fn new(thread: &Thread, directory: i32, path: PathPointer) -> Result<Self> {
        let path = read_path(thread, path)?;
        require(!path.is_empty(), ENOENT)?;
        Self::of(thread, directory, path)
    }

    pub fn of(thread: &Thread, directory: i32, path: Vec<u8>) -> Result<Self> {
        Self::resolve(&thread.process, directory, path)
    }
}

fn creation_mode(thread: &Thread, mode: u32) -> u32 {
    mode & 0o7777 & !thread.process.umask.get()
}

/// The owner of what the thread creates, unless that is root, to whom `vfs` gives everything.
fn new_owner(thread: &Thread) -> Option<Changes> {
    let credentials = thread.credentials.borrow();
    let (user, group) = (credentials.user.effective, credentials.group.effective);
    (user | group != 0).then(|| Changes {
        user: Some(user),
        group: Some(group),
        ..Changes::default()
    })
}

/// Adds a name by `make`, and gives what it stands for to the thread's user.
fn create(
    thread: &Thread,
    location: &Location,
    make: impl Fn(Option<vfs::File>, &[u8]) -> core::result::Result<(), vfs::Error>,
) -> Result<()> {
    location.change_name(EEXIST, |base, path| {
        make(base, path)?;
        // In a host folder, the host has the last word on owners.
        let _ = new_owner(thread).map(|owner| vfs::change_at(base, path, false, owner));
        Ok(())
    })
}

pub fn umask(thread: &Thread, mask: u32) -> Result<u32> {
    Ok(thread.process.umask.replace(mask & 0o777))
}

pub fn open(thread: &Thread, path: PathPointer, flags: u32, mode: u32) -> Result<i32> {
    openat(thread, HERE, path, flags, mode)
}

pub fn creat(thread: &Thread, path: PathPointer, mode: u32) -> Result<i32> {
    open(thread, path, linux::O_CREAT | linux::O_WRONLY | linux::O_TRUNC, mode)
}

pub fn openat(
    thread: &Thread,
    directory: i32,
    path: PathPointer,
    flags: u32,
    mode: u32,
) -> Result<i32> {
    let location = Location::new(thread, directory, path)?;
    thread.process.require_free_descriptor()?;
    let (wanted, mode) = (wanted_by(flags), creation_mode(thread, mode));
    let is_unnamed = flags & (linux::__O_TMPFILE | linux::O_PATH) == linux::__O_TMPFILE;
    let is_missing = || location.apply(true, |base, path| vfs::stat_at(base, path, true)).is_err();
    let owner = new_owner(thread)
        .filter(|_| is_unnamed || wanted.contains(OpenFlags::CREATE) && is_missing());
    let found = if is_unnamed {
        let is_valid = flags & (linux::O_DIRECTORY | linux::O_CREAT) == linux::O_DIRECTORY;
        require(is_valid && wanted.contains(OpenFlags::WRITE), EINVAL)?;
        match location.apply(true, |base, path| vfs::open_unnamed(base, path, wanted, mode))? {
            Found::Stored(opened) => Found::Stored(opened.into()),
            _ => return Err(EOPNOTSUPP),
        }
    } else {
        location.find(wanted, mode)?
    };
    if let (Some(owner), Found::Stored(Node { file, .. })) = (owner, &found) {
        // In a host folder, the host has the last word on owners.
        let _ = vfs::change(*file, owner);
    }
    thread.process.install_shared(found.into_file(thread, flags)?, 0, flags)
}

pub fn memfd_create(thread: &Thread, name: Pointer<u8>, flags: u32) -> Result<i32> {
    const MAX_NAME_BYTES: usize = 249;
    require(flags & !(linux::MFD_CLOEXEC | linux::MFD_ALLOW_SEALING) == 0, EINVAL)?;
    let name = read_path(thread, name)?;
    require(name.len() <= MAX_NAME_BYTES, EINVAL)?;
    require_headroom()?;
    let access = OpenFlags::READ | OpenFlags::WRITE | OpenFlags::EXCLUSIVE;
    let mut node = Node::from(vfs::open_unnamed(None, b"/", access, 0o777)?);
    new_owner(thread).map(|owner| vfs::change(node.file, owner)).transpose()?;
    let seals = if flags & linux::MFD_ALLOW_SEALING == 0 { linux::F_SEAL_SEAL } else { 0 };
    node.memfd = Some(Rc::new(Memfd { name, seals: Cell::new(seals) }));
    let closing = if flags & linux::MFD_CLOEXEC == 0 { 0 } else { linux::O_CLOEXEC };
    thread.process.install(node, linux::O_RDWR | closing)
}

pub fn mknod(thread: &Thread, path: PathPointer, mode: u32, device: u32) -> Result<()> {
    mknodat(thread, HERE, path, mode, device)
}

pub fn mknodat(
    thread: &Thread,
    directory: i32,
    path: PathPointer,
    mode: u32,
    device: u32,
) -> Result<()> {
    let special = match mode & linux::S_IFMT {
        0 | linux::S_IFREG => None,
        linux::S_IFIFO => Some(Special::Fifo),
        linux::S_IFSOCK => Some(Special::Socket),
        linux::S_IFCHR if thread.credentials.borrow().is_privileged() => {
            Some(Special::Device(device))
        }
        linux::S_IFCHR | linux::S_IFBLK | linux::S_IFDIR => return Err(EPERM),
        _ => return Err(EINVAL),
    };
    let (mode, new) = (creation_mode(thread, mode), OpenFlags::CREATE | OpenFlags::EXCLUSIVE);
    create(thread, &Location::new(thread, directory, path)?, |base, path| match special {
        None => vfs::close(vfs::open(base, path, new, mode)?.file),
        Some(special) => vfs::make_special(base, path, special, mode),
    })
}

pub fn mkdir(thread: &Thread, path: PathPointer, mode: u32) -> Result<()> {
    mkdirat(thread, HERE, path, mode)
}

pub fn mkdirat(thread: &Thread, directory: i32, path: PathPointer, mode: u32) -> Result<()> {
    let mode = creation_mode(thread, mode & 0o1777);
    create(thread, &Location::new(thread, directory, path)?, |base, path| {
        vfs::mkdir(base, path, mode)
    })
}

pub fn rmdir(thread: &Thread, path: PathPointer) -> Result<()> {
    unlinkat(thread, HERE, path, linux::AT_REMOVEDIR)
}

pub fn unlink(thread: &Thread, path: PathPointer) -> Result<()> {
    unlinkat(thread, HERE, path, 0)
}

pub fn unlinkat(thread: &Thread, directory: i32, path: PathPointer, flags: u32) -> Result<()> {
    require(flags & !linux::AT_REMOVEDIR == 0, EINVAL)?;
    Location::new(thread, directory, path)?.change_name(EPERM, |base, path| {
        if flags == 0 { vfs::unlink(base, path) } else { vfs::rmdir(base, path) }
    })
}

pub fn rename(thread: &Thread, old: PathPointer, new: PathPointer) -> Result<()> {
    renameat2(thread, HERE, old, HERE, new, 0)
}

pub fn renameat(
    thread: &Thread,
    old_base: i32,
    old: PathPointer,
    new_base: i32,
    new: PathPointer,
) -> Result<()> {
    renameat2(thread, old_base, old, new_base, new, 0)
}

pub fn renameat2(
    thread: &Thread,
    old_base: i32,
    old: PathPointer,
    new_base: i32,
    new: PathPointer,
    flags: u32,
) -> Result<()> {
    require([0, linux::RENAME_NOREPLACE, linux::RENAME_EXCHANGE].contains(&flags), EINVAL)?;
    let (old, new) = (Location::new(thread, old_base, old)?, Location::new(thread, new_base, new)?);
    old.change_names(&new, |old, new| match flags {
        linux::RENAME_EXCHANGE => vfs::exchange(old.0, old.1, new.0, new.1),
        _ => vfs::rename(old.0, old.1, new.0, new.1, flags == 0),
    })
}

pub fn link(thread: &Thread, old: PathPointer, new: PathPointer) -> Result<()> {
    linkat(thread, HERE, old, HERE, new, 0)
}

pub fn linkat(
    thread: &Thread,
    old_base: i32,
    old: PathPointer,
    new_base: i32,
    new: PathPointer,
    flags: u32,
) -> Result<()> {
    require(flags & !(linux::AT_SYMLINK_FOLLOW | linux::AT_EMPTY_PATH) == 0, EINVAL)?;
    let (old, new) = (read_path(thread, old)?, Location::new(thread, new_base, new)?);
    let link = |node: &Node| {
        require(node.memfd.is_none(), EXDEV)?;
        new.change_name(EEXIST, |base, path| vfs::link_file(node.file, base, path))
    };
    if old.is_empty() {
        require(flags & linux::AT_EMPTY_PATH != 0, ENOENT)?;
        return link(thread.file(old_base)?.object.node().ok_or(EXDEV)?);
    }
    let mut wanted = OpenFlags::PATH;
    wanted.set(OpenFlags::NO_FOLLOW, flags & linux::AT_SYMLINK_FOLLOW == 0);
    match Location::of(thread, old_base, old)?.find(wanted, 0)? {
        Found::Stored(node) => link(&node),
        _ => Err(EXDEV),
    }
}

pub fn symlink(thread: &Thread, target: PathPointer, path: PathPointer) -> Result<()> {
    symlinkat(thread, target, HERE, path)
}

pub fn symlinkat(
    thread: &Thread,
    target: PathPointer,
    directory: i32,
    path: PathPointer,
) -> Result<()> {
    let (location, target) = (Location::new(thread, directory, path)?, read_path(thread, target)?);
    create(thread, &location, |base, path| vfs::symlink(&target, base, path))
}

pub fn readlink(
    thread: &Thread,
    path: PathPointer,
    room: Pointer<u8>,
    bytes: i32,
) -> Result<usize> {
    readlinkat(thread, HERE, path, room, bytes)
}

pub fn readlinkat(
    thread: &Thread,
    directory: i32,
    path: PathPointer,
    room: Pointer<u8>,
    bytes: i32,
) -> Result<usize> {
    require(bytes > 0, EINVAL)?;
    let (path, viewer) = (read_path(thread, path)?, &thread.process);
    let target = if path.is_empty() {
        let file = thread
            .file(directory)
            .map_err(|error| if directory == HERE { ENOENT } else { error })?;
        match (file.downcast::<Node>(), file.downcast::<proc::Open>()) {
            (Some(node), _) => fetch_path(|target| vfs::readlink(Some(node.file), b"", target)),
            (_, open) => open.ok_or(ENOENT)?.entry.target(viewer),
        }?
    } else {
        let (location, mut buffer) =
            (Location::of(thread, directory, path)?, [0; vfs::MAX_PATH_BYTES]);
        let mut sink = Sink::new(&mut buffer);
        let found = location.apply(false, |base, path| vfs::readlink(base, path, &mut sink))?;
        let length = sink.len();
        match found {
            Found::Stored(()) => joined(&[&buffer[..length]]),
            Found::Proc(entry) => entry.target(viewer),
            Found::Open(_) => Err(EINVAL),
        }?
    };
    let length = target.len().min(bytes as usize);
    thread.memory().write_bytes(room, &target[..length]).and(Ok(length))
}

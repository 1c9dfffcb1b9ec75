//! Opening files, and making and removing names.

use alloc::vec::Vec;

use gates::Sink;
use linux_raw_sys::general as linux;
use vfs::OpenFlags;

use crate::errno::{EEXIST, EINVAL, ENOENT, ENOTDIR, EOPNOTSUPP, Result, require};
pub use crate::file::Location;
use crate::file::OpenFile;
use crate::memory::Pointer;
use crate::thread::Thread;

pub type PathPointer = Pointer<u8>;

/// Stands for the working directory where a descriptor is expected.
pub const HERE: i32 = linux::AT_FDCWD;

pub fn read_path(thread: &Thread, pointer: PathPointer) -> Result<Vec<u8>> {
    let memory = thread.memory();
    let bytes = memory.string(pointer, vfs::MAX_PATH_BYTES + 1)?;
    let mut path = Vec::new();
    path.try_reserve_exact(bytes.len())?;
    path.extend(bytes);
    Ok(path)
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
    require(flags & linux::__O_TMPFILE == 0, EOPNOTSUPP)?;
    let location = Location::new(thread, directory, path)?;
    thread.process.require_free_descriptor()?;
    let mut wanted = match flags & linux::O_ACCMODE {
        linux::O_RDONLY => OpenFlags::READ,
        linux::O_WRONLY => OpenFlags::WRITE,
        _ => OpenFlags::READ | OpenFlags::WRITE,
    };
    for (bit, flag) in [
        (linux::O_CREAT, OpenFlags::CREATE),
        (linux::O_EXCL, OpenFlags::EXCLUSIVE),
        (linux::O_TRUNC, OpenFlags::TRUNCATE),
        (linux::O_DIRECTORY, OpenFlags::DIRECTORY),
        (linux::O_NOFOLLOW, OpenFlags::NO_FOLLOW),
        (linux::O_PATH, OpenFlags::PATH),
    ] {
        wanted.set(flag, flags & bit != 0);
    }
    let file = match location.special() {
        Some(special) => {
            require(!wanted.contains(OpenFlags::CREATE | OpenFlags::EXCLUSIVE), EEXIST)?;
            require(!wanted.contains(OpenFlags::DIRECTORY), ENOTDIR)?;
            special.open(thread, flags)?
        }
        None => OpenFile::new(location.open(wanted, creation_mode(thread, mode))?, flags)?,
    };
    thread.process.install_shared(file, 0, flags)
}

pub fn mkdir(thread: &Thread, path: PathPointer, mode: u32) -> Result<()> {
    mkdirat(thread, HERE, path, mode)
}

pub fn mkdirat(thread: &Thread, directory: i32, path: PathPointer, mode: u32) -> Result<()> {
    let Location { base, path } = Location::new(thread, directory, path)?;
    Ok(vfs::mkdir(base, &path, creation_mode(thread, mode & 0o1777))?)
}

pub fn rmdir(thread: &Thread, path: PathPointer) -> Result<()> {
    unlinkat(thread, HERE, path, linux::AT_REMOVEDIR)
}

pub fn unlink(thread: &Thread, path: PathPointer) -> Result<()> {
    unlinkat(thread, HERE, path, 0)
}

pub fn unlinkat(thread: &Thread, directory: i32, path: PathPointer, flags: u32) -> Result<()> {
    require(flags & !linux::AT_REMOVEDIR == 0, EINVAL)?;
    let Location { base, path } = Location::new(thread, directory, path)?;
    Ok(if flags == 0 { vfs::unlink(base, &path) } else { vfs::rmdir(base, &path) }?)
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
    require(flags & !linux::RENAME_NOREPLACE == 0, EINVAL)?;
    let (old, new) = (Location::new(thread, old_base, old)?, Location::new(thread, new_base, new)?);
    Ok(vfs::rename(old.base, &old.path, new.base, &new.path, flags == 0)?)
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
    require(flags & !linux::AT_SYMLINK_FOLLOW == 0, EINVAL)?;
    let (old, new) = (Location::new(thread, old_base, old)?, Location::new(thread, new_base, new)?);
    Ok(vfs::link(old.base, &old.path, new.base, &new.path, flags != 0)?)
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
    let Location { base, path } = Location::new(thread, directory, path)?;
    Ok(vfs::symlink(&read_path(thread, target)?, base, &path)?)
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
    let location = Location::of(thread, directory, read_path(thread, path)?)?;
    require(location.special().is_none(), EINVAL)?;
    let mut memory = thread.memory();
    let mut sink = Sink::new(memory.bytes_mut(room, vfs::MAX_PATH_BYTES.min(bytes as usize))?);
    vfs::readlink(location.base, &location.path, &mut sink)?;
    Ok(sink.len())
}

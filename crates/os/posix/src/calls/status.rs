//! Reading and changing what is known of a file: its status, size, owner and times.

use alloc::rc::Rc;

use linux_raw_sys::general as linux;
use vfs::{Changes, Kind, OpenFlags, TimeChange};

use super::paths::{HERE, Location, PathPointer, read_path};
use super::transfer::unsigned;
use crate::errno::*;
use crate::file::{Node, OpenFile, stat_of};
use crate::layouts::{FileSystemStat, NS_PER_SECOND, Stat, Timespec};
use crate::memory::Pointer;
use crate::thread::Thread;

const NO_FOLLOW: u32 = linux::AT_SYMLINK_NOFOLLOW;

/// The file that a call of the `*at` family is about.
enum Target {
    Open(Rc<OpenFile>),
    Path { location: Location, follow: bool },
}

impl Target {
    fn new(thread: &Thread, directory: i32, path: PathPointer, flags: u32) -> Result<Self> {
        require(flags & !(NO_FOLLOW | linux::AT_EMPTY_PATH | linux::AT_NO_AUTOMOUNT) == 0, EINVAL)?;
        let mut path = read_path(thread, path)?;
        if path.is_empty() {
            require(flags & linux::AT_EMPTY_PATH != 0, ENOENT)?;
            if directory != HERE {
                return thread.file(directory).map(Self::Open);
            }
            path.push(b'.');
        }
        let location = Location::of(thread, directory, path)?;
        match location.special() {
            Some(special) => special.open(thread, linux::O_PATH).map(Self::Open),
            None => Ok(Self::Path { location, follow: flags & NO_FOLLOW == 0 }),
        }
    }

    fn status(&self) -> Result<Stat> {
        match self {
            Self::Open(file) => file.object.status(),
            Self::Path { location, follow } => {
                Ok(stat_of(vfs::stat_at(location.base, &location.path, *follow)?))
            }
        }
    }

    fn change(&self, changes: Changes) -> Result<()> {
        Ok(match self {
            Self::Open(file) => vfs::change(file.downcast::<Node>().ok_or(EPERM)?.file, changes),
            Self::Path { location, follow } => {
                vfs::change_at(location.base, &location.path, *follow, changes)
            }
        }?)
    }

    fn file_system(&self) -> Result<vfs::Statistics> {
        Ok(match self {
            Self::Open(file) => vfs::statfs(file.downcast::<Node>().ok_or(EOPNOTSUPP)?.file),
            Self::Path { location, follow } => {
                let mut flags = OpenFlags::PATH;
                flags.set(OpenFlags::NO_FOLLOW, !follow);
                vfs::statfs(location.open(flags, 0)?.file)
            }
        }?)
    }
}

pub fn stat(thread: &Thread, path: PathPointer, out: Pointer<Stat>) -> Result<()> {
    newfstatat(thread, HERE, path, out, 0)
}

pub fn lstat(thread: &Thread, path: PathPointer, out: Pointer<Stat>) -> Result<()> {
    newfstatat(thread, HERE, path, out, NO_FOLLOW)
}

pub fn fstat(thread: &Thread, descriptor: i32, out: Pointer<Stat>) -> Result<()> {
    thread.write(out, &thread.file(descriptor)?.object.status()?)
}

pub fn newfstatat(
    thread: &Thread,
    directory: i32,
    path: PathPointer,
    out: Pointer<Stat>,
    flags: u32,
) -> Result<()> {
    thread.write(out, &Target::new(thread, directory, path, flags)?.status()?)
}

pub fn access(thread: &Thread, path: PathPointer, mode: u32) -> Result<()> {
    faccessat2(thread, HERE, path, mode, 0)
}

pub fn faccessat(thread: &Thread, directory: i32, path: PathPointer, mode: u32) -> Result<()> {
    faccessat2(thread, directory, path, mode, 0)
}

/// The process is root, whom only a read-only mount or a file that nobody may execute stops.
pub fn faccessat2(
    thread: &Thread,
    directory: i32,
    path: PathPointer,
    mode: u32,
    flags: u32,
) -> Result<()> {
    require(mode & !(linux::R_OK | linux::W_OK | linux::X_OK) == 0, EINVAL)?;
    let target = Target::new(thread, directory, path, flags & !linux::AT_EACCESS)?;
    let found = target.status()?.mode;
    let is_executable = found & 0o111 != 0 || found & linux::S_IFMT == linux::S_IFDIR;
    require(mode & linux::X_OK == 0 || is_executable, EACCES)?;
    require(mode & linux::W_OK == 0 || !target.file_system().is_ok_and(|it| it.read_only), EROFS)
}

fn write_file_system(thread: &Thread, target: Target, out: Pointer<FileSystemStat>) -> Result<()> {
    const ST_RDONLY: u64 = 1;
    const ST_VALID: u64 = 0x20;
    let it = target.file_system()?;
    let status = FileSystemStat {
        kind: it.magic.into(),
        block_bytes: it.block_bytes.into(),
        blocks: it.blocks,
        free_blocks: it.free_blocks,
        available_blocks: it.free_blocks,
        inodes: it.nodes,
        free_inodes: it.free_nodes,
        name_bytes: vfs::MAX_NAME_BYTES as u64,
        fragment_bytes: it.block_bytes.into(),
        flags: if it.read_only { ST_VALID | ST_RDONLY } else { ST_VALID },
        ..FileSystemStat::default()
    };
    thread.write(out, &status)
}

pub fn statfs(thread: &Thread, path: PathPointer, out: Pointer<FileSystemStat>) -> Result<()> {
    write_file_system(thread, Target::new(thread, HERE, path, 0)?, out)
}

pub fn fstatfs(thread: &Thread, descriptor: i32, out: Pointer<FileSystemStat>) -> Result<()> {
    write_file_system(thread, Target::Open(thread.file(descriptor)?), out)
}

fn new_mode(mode: u32) -> Changes {
    Changes { mode: Some(mode & 0o7777), ..Changes::default() }
}

pub fn chmod(thread: &Thread, path: PathPointer, mode: u32) -> Result<()> {
    fchmodat(thread, HERE, path, mode)
}

pub fn fchmod(thread: &Thread, descriptor: i32, mode: u32) -> Result<()> {
    Target::Open(thread.file(descriptor)?).change(new_mode(mode))
}

pub fn fchmodat(thread: &Thread, directory: i32, path: PathPointer, mode: u32) -> Result<()> {
    Target::new(thread, directory, path, 0)?.change(new_mode(mode))
}

fn new_owner(user: u32, group: u32) -> Changes {
    let given = |id| (id != u32::MAX).then_some(id);
    Changes { user: given(user), group: given(group), ..Changes::default() }
}

pub fn chown(thread: &Thread, path: PathPointer, user: u32, group: u32) -> Result<()> {
    fchownat(thread, HERE, path, user, group, 0)
}

pub fn lchown(thread: &Thread, path: PathPointer, user: u32, group: u32) -> Result<()> {
    fchownat(thread, HERE, path, user, group, NO_FOLLOW)
}

pub fn fchown(thread: &Thread, descriptor: i32, user: u32, group: u32) -> Result<()> {
    Target::Open(thread.file(descriptor)?).change(new_owner(user, group))
}

pub fn fchownat(
    thread: &Thread,
    directory: i32,
    path: PathPointer,
    user: u32,
    group: u32,
    flags: u32,
) -> Result<()> {
    Target::new(thread, directory, path, flags)?.change(new_owner(user, group))
}

pub fn utimensat(
    thread: &Thread,
    directory: i32,
    path: Option<PathPointer>,
    times: Option<Pointer<[Timespec; 2]>>,
    flags: u32,
) -> Result<()> {
    const SECOND: i64 = NS_PER_SECOND as i64;
    let change = |time: Timespec| match time.nanoseconds {
        it if it == linux::UTIME_OMIT.into() => Ok(None),
        it if it == linux::UTIME_NOW.into() => Ok(Some(TimeChange::Now)),
        it @ 0..SECOND => {
            Ok(Some(TimeChange::To(time.seconds.saturating_mul(SECOND).saturating_add(it))))
        }
        _ => Err(EINVAL),
    };
    let [accessed, modified] = thread
        .read_optional(times)?
        .map_or([Ok(Some(TimeChange::Now)); 2], |times| times.map(change));
    let target = match path {
        Some(path) => Target::new(thread, directory, path, flags)?,
        None => Target::Open(thread.file(directory)?),
    };
    target.change(Changes { accessed: accessed?, modified: modified?, ..Changes::default() })
}

pub fn truncate(thread: &Thread, path: PathPointer, bytes: i64) -> Result<()> {
    let (bytes, location) = (unsigned(bytes)?, Location::new(thread, HERE, path)?);
    require(location.special().is_none(), EINVAL)?;
    location.open(OpenFlags::WRITE, 0)?.truncate(bytes)
}

pub fn ftruncate(thread: &Thread, descriptor: i32, bytes: i64) -> Result<()> {
    let (bytes, file) = (unsigned(bytes)?, thread.file(descriptor)?);
    file.require_writable().map_err(|_| EINVAL)?;
    file.downcast::<Node>().ok_or(EINVAL)?.truncate(bytes)
}

pub fn fallocate(
    thread: &Thread,
    descriptor: i32,
    mode: u32,
    offset: i64,
    bytes: i64,
) -> Result<()> {
    let file = thread.file(descriptor)?;
    require(bytes > 0, EINVAL)?;
    require(mode & !linux::FALLOC_FL_KEEP_SIZE == 0, EOPNOTSUPP)?;
    file.require_writable()?;
    let node = file.downcast::<Node>().filter(|node| node.kind == Kind::File).ok_or(ENODEV)?;
    Ok(vfs::allocate(node.file, unsigned(offset)?, bytes as u64, mode != 0)?)
}

pub fn fsync(thread: &Thread, descriptor: i32) -> Result<()> {
    thread.file(descriptor)?.downcast::<Node>().ok_or(EINVAL)?.sync()
}

pub fn fadvise64(
    thread: &Thread,
    descriptor: i32,
    _offset: i64,
    bytes: i64,
    advice: u32,
) -> Result<()> {
    thread.file(descriptor)?.object.offset().ok_or(ESPIPE)?;
    require(bytes >= 0 && advice <= linux::POSIX_FADV_NOREUSE, EINVAL)
}

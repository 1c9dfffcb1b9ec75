//! Reading and changing what is known of a file: its status, mode, owner and times.

use alloc::rc::Rc;

use linux_raw_sys::general as linux;
use vfs::{Changes, OpenFlags, TimeChange};
use zerocopy::{Immutable, IntoBytes};

use super::paths::{HERE, Location, PathPointer, read_path};
use crate::errno::*;
use crate::file::{Found, Node, OpenFile, stat_of};
use crate::layouts::{FileSystemStat, NS_PER_SECOND, Stat, Timespec, Timeval};
use crate::memory::Pointer;
use crate::proc;
use crate::thread::Thread;

pub const NO_FOLLOW: u32 = linux::AT_SYMLINK_NOFOLLOW;

/// The file that a call of the `*at` family is about.
pub enum Target {
    Open(Rc<OpenFile>),
    Path { location: Location, follow: bool },
}

impl Target {
    pub fn new(thread: &Thread, directory: i32, path: PathPointer, flags: u32) -> Result<Self> {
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
        Ok(Self::Path { location, follow: flags & NO_FOLLOW == 0 })
    }

    /// For a call that `O_PATH` is not enough for.
    pub fn opened(thread: &Thread, descriptor: i32) -> Result<Self> {
        let file = thread.file(descriptor)?;
        require(!file.has(linux::O_PATH), EBADF).and(Ok(Self::Open(file)))
    }

    fn status(&self) -> Result<Stat> {
        match self {
            Self::Open(file) => file.object.status(),
            Self::Path { location, follow } => {
                match location
                    .apply(*follow, |base, path| vfs::stat_special_at(base, path, *follow))?
                {
                    Found::Stored(found) => Ok(stat_of(found)),
                    Found::Proc(entry) => Ok(entry.status()),
                    Found::Open(file) => file.object.status(),
                }
            }
        }
    }

    /// `EOPNOTSUPP` if no file system holds it.
    pub fn with_node<T>(&self, action: impl FnOnce(&Node) -> Result<T>) -> Result<T> {
        match self {
            Self::Open(file) => action(file.object.node().ok_or(EOPNOTSUPP)?),
            Self::Path { location, follow } => {
                let mut flags = OpenFlags::PATH;
                flags.set(OpenFlags::NO_FOLLOW, !follow);
                let Found::Stored(node) = location.find(flags, 0)? else { return Err(EOPNOTSUPP) };
                action(&node)
            }
        }
    }

    pub fn with_node_to_change(
        &self,
        thread: &Thread,
        action: impl FnOnce(&Node) -> Result<()>,
    ) -> Result<()> {
        self.with_node(|node| {
            require(thread.process.sandbox.borrow().view.may_change(node), EROFS)?;
            action(node)
        })
    }

    fn change(&self, thread: &Thread, changes: Changes) -> Result<()> {
        match self {
            Self::Open(file) => {
                require(file.object.node().is_some(), EPERM)?;
                self.with_node_to_change(thread, |node| Ok(vfs::change(node.file, changes)?))
            }
            Self::Path { location, follow } => {
                let change = |base, path: &[u8]| vfs::change_at(base, path, *follow, changes);
                match location.apply(*follow, change)? {
                    Found::Stored(()) => Ok(()),
                    Found::Proc(_) => Err(EPERM),
                    Found::Open(file) => Self::Open(file).change(thread, changes),
                }
            }
        }
    }

    fn file_system(&self) -> Result<vfs::Statistics> {
        let found = self.with_node(|node| Ok(vfs::statfs(node.file)?));
        if found != Err(EOPNOTSUPP) {
            return found;
        }
        let status = self.status()?;
        let magic = match status.mode & linux::S_IFMT {
            _ if status.device == proc::DEVICE => linux::PROC_SUPER_MAGIC,
            linux::S_IFIFO => linux::PIPEFS_MAGIC,
            linux::S_IFSOCK => linux::SOCKFS_MAGIC,
            _ => linux::ANON_INODE_FS_MAGIC,
        };
        let (blocks, free_blocks, nodes, free_nodes, read_only) = Default::default();
        Ok(vfs::Statistics {
            magic,
            block_bytes: 4096,
            blocks,
            free_blocks,
            nodes,
            free_nodes,
            read_only,
        })
    }
}

/// `struct statx`.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct ExtendedStat {
    mask: u32,
    block_bytes: u32,
    attributes: u64,
    links: u32,
    user: u32,
    group: u32,
    /// Sixteen bits, and as many of padding.
    mode: u32,
    inode: u64,
    bytes: u64,
    blocks: u64,
    known_attributes: u64,
    /// Of access, birth, change and modification.
    times: [Timespec; 4],
    /// Each is a major and a minor number.
    special_device: [u32; 2],
    device: [u32; 2],
    mount: u64,
    unused: [u64; 13],
}

const _: () = assert!(size_of::<ExtendedStat>() == size_of::<linux::statx>());

pub fn statx(
    thread: &Thread,
    directory: i32,
    path: PathPointer,
    flags: u32,
    mask: u32,
    out: Pointer<ExtendedStat>,
) -> Result<()> {
    const SYNC: u32 = linux::AT_STATX_SYNC_TYPE;
    require(flags & SYNC != SYNC && mask & linux::STATX__RESERVED == 0, EINVAL)?;
    let it = Target::new(thread, directory, path, flags & !SYNC)?.status()?;
    let split = |number: u64| {
        [number >> 8 & 0xfff, number & 0xff | number >> 12 & !0xff].map(|it| it as u32)
    };
    let status = ExtendedStat {
        mask: linux::STATX_BASIC_STATS | linux::STATX_MNT_ID,
        block_bytes: it.block_bytes as u32,
        links: it.links as u32,
        user: it.user,
        group: it.group,
        mode: it.mode,
        inode: it.inode,
        bytes: it.bytes,
        blocks: it.blocks,
        times: [it.accessed, Timespec::default(), it.changed, it.modified],
        special_device: split(it.special_device),
        device: split(it.device),
        mount: it.device,
        ..ExtendedStat::default()
    };
    thread.write(out, &status)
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

/// Modes are not enforced, so only a read-only mount or a file that nobody may execute refuses.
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
    let is_stored =
        matches!(found & linux::S_IFMT, linux::S_IFREG | linux::S_IFDIR | linux::S_IFLNK);
    require(
        mode & linux::W_OK == 0 || !is_stored || !target.file_system().is_ok_and(|it| it.read_only),
        EROFS,
    )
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
    Target::Open(thread.file(descriptor)?).change(thread, new_mode(mode))
}

pub fn fchmodat(thread: &Thread, directory: i32, path: PathPointer, mode: u32) -> Result<()> {
    fchmodat2(thread, directory, path, mode, 0)
}

pub fn fchmodat2(
    thread: &Thread,
    directory: i32,
    path: PathPointer,
    mode: u32,
    flags: u32,
) -> Result<()> {
    Target::new(thread, directory, path, flags)?.change(thread, new_mode(mode))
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
    Target::Open(thread.file(descriptor)?).change(thread, new_owner(user, group))
}

pub fn fchownat(
    thread: &Thread,
    directory: i32,
    path: PathPointer,
    user: u32,
    group: u32,
    flags: u32,
) -> Result<()> {
    Target::new(thread, directory, path, flags)?.change(thread, new_owner(user, group))
}

pub fn utimensat(
    thread: &Thread,
    directory: i32,
    path: Option<PathPointer>,
    times: Option<Pointer<[Timespec; 2]>>,
    flags: u32,
) -> Result<()> {
    set_times(thread, directory, path, thread.read_optional(times)?, flags)
}

fn set_times(
    thread: &Thread,
    directory: i32,
    path: Option<PathPointer>,
    times: Option<[Timespec; 2]>,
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
    let [accessed, modified] =
        times.map_or([Ok(Some(TimeChange::Now)); 2], |times| times.map(change));
    let target = match path {
        Some(path) => Target::new(thread, directory, path, flags)?,
        None => Target::Open(thread.file(directory)?),
    };
    target
        .change(thread, Changes { accessed: accessed?, modified: modified?, ..Changes::default() })
}

pub fn utimes(
    thread: &Thread,
    path: PathPointer,
    times: Option<Pointer<[Timeval; 2]>>,
) -> Result<()> {
    futimesat(thread, HERE, Some(path), times)
}

pub fn futimesat(
    thread: &Thread,
    directory: i32,
    path: Option<PathPointer>,
    times: Option<Pointer<[Timeval; 2]>>,
) -> Result<()> {
    let times = thread.read_optional(times)?;
    let is_valid = |time: &Timeval| (0..1_000_000).contains(&time.microseconds);
    require(times.iter().flatten().all(is_valid), EINVAL)?;
    let exact = |it: Timeval| Timespec { seconds: it.seconds, nanoseconds: it.microseconds * 1000 };
    set_times(thread, directory, path, times.map(|times| times.map(exact)), 0)
}

pub fn utime(thread: &Thread, path: PathPointer, times: Option<Pointer<[i64; 2]>>) -> Result<()> {
    let exact = |seconds| Timespec { seconds, nanoseconds: 0 };
    set_times(thread, HERE, Some(path), thread.read_optional(times)?.map(|it| it.map(exact)), 0)
}

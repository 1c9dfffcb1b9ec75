//! Paths, mounts and open files.
//!
//! Operations fail as their Linux counterparts do for a privileged user: modes and owners are
//! recorded, not enforced. Descriptors, offsets, the umask and the working directory are the
//! caller's to keep.
//!
//! A path is bytes, with no NUL. A relative one starts at `base`, an open directory, or at the root
//! if that is `None`. An absolute one starts at the root. Either stays within the view that `base`
//! was opened in, if there is one: see [`narrow`].

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod boot;
mod delegation;
mod files;
mod host;
mod image;
mod listing;
mod locks;
mod memory;
mod names;
mod namespace;
mod open;
mod paths;
mod provider;
mod resolve;
mod view;

pub use filesystem::{
    Changes, DirectoryEntry, Error, Kind, LOCK_END, Lock, LockFamily, LockKind,
    MAX_ATTRIBUTE_BYTES, MAX_FILE_BYTES, MAX_NAME_BYTES, MAX_PATH_BYTES, Metadata, Special,
    Statistics, TimeChange,
};
use gates::{Caller, Sink, Source, gate};
pub use locks::{Conflict, LockOwner, MAX_LOCKS_PER_FILE};
pub use memory::Memory;
pub use namespace::{At, MAX_MOUNTS, MAX_OPEN_FILES, Namespace};
pub use open::{File, Identity, OpenFlags, Opened};
pub use provider::Provider;
pub use resolve::MAX_SYMLINKS;
use spin::Mutex;
pub use view::{MAX_VIEW_PATHS, Reach};

/// If a mount fails, so does everything: else files meant for the host would end with the run.
static NAMESPACE: Mutex<Option<Result<Namespace, Error>>> = Mutex::new(None);

fn with<T>(operation: impl FnOnce(&mut Namespace) -> Result<T, Error>) -> Result<T, Error> {
    operation(
        NAMESPACE.lock().get_or_insert_with(boot::namespace).as_mut().map_err(|error| *error)?,
    )
}

/// Mounts what the profile and the run ask for, as the first use of any other gate does.
#[gate]
pub fn prepare() -> Result<(), Error> {
    with(|_| Ok(()))
}

/// Opens `path`. `mode` is for a file that this creates.
#[gate]
pub fn open(
    caller: Caller,
    base: Option<File>,
    path: &[u8],
    flags: OpenFlags,
    mode: u32,
) -> Result<Opened, Error> {
    with(|namespace| namespace.open(At { caller, base, path }, flags, mode))
}

/// Ends a handle, even if the file system then reports an error.
#[gate]
pub fn close(caller: Caller, file: File) -> Result<(), Error> {
    with(|namespace| namespace.close(caller, file))
}

/// Fills `data` from `offset` on, stopping short only at the end of the file.
#[gate]
pub fn read_at(caller: Caller, file: File, offset: u64, data: &mut Sink<'_>) -> Result<(), Error> {
    with(|namespace| namespace.read_at(caller, file, offset, data))
}

/// Writes at `offset` and returns how many bytes, which is fewer only if space ran out midway.
#[gate]
pub fn write_at(caller: Caller, file: File, offset: u64, data: Source<'_>) -> Result<usize, Error> {
    with(|namespace| namespace.write_at(caller, file, offset, data))
}

/// Writes at the end of the file, atomically. Returns how many bytes, and the offset after them.
#[gate]
pub fn append(caller: Caller, file: File, data: Source<'_>) -> Result<(usize, u64), Error> {
    with(|namespace| namespace.append(caller, file, data))
}

/// Cuts or extends a file that is open for writing.
#[gate]
pub fn truncate(caller: Caller, file: File, size_bytes: u64) -> Result<(), Error> {
    with(|namespace| namespace.truncate(caller, file, size_bytes))
}

/// Reserves storage for a range, and extends the file over it unless `keep_size` is set.
#[gate]
pub fn allocate(
    caller: Caller,
    file: File,
    offset: u64,
    bytes: u64,
    keep_size: bool,
) -> Result<(), Error> {
    with(|namespace| namespace.allocate(caller, file, offset, bytes, keep_size))
}

/// Returns once a file or directory is as lasting as its file system can make it.
#[gate]
pub fn sync(caller: Caller, file: File) -> Result<(), Error> {
    with(|namespace| namespace.sync(caller, file))
}

/// Takes, changes or gives up a lock, or answers [`Error::WouldBlock`]. No bell says when to try
/// again. A record lock needs a file that is open for reading if shared, and for writing if not.
#[gate]
pub fn lock(caller: Caller, file: File, owner: LockOwner, lock: Lock) -> Result<(), Error> {
    with(|namespace| namespace.lock(caller, file, owner, lock))
}

/// A record lock that would keep `owner` from taking `lock`, if there is one.
#[gate]
pub fn find_lock(
    caller: Caller,
    file: File,
    owner: LockOwner,
    lock: Lock,
) -> Result<Option<Conflict>, Error> {
    with(|namespace| namespace.find_lock(caller, file, owner, lock))
}

#[gate]
pub fn stat(caller: Caller, file: File) -> Result<Metadata, Error> {
    with(|namespace| namespace.stat(caller, file))
}

/// Like [`stat`], by path. `follow` says whether to follow a final symbolic link.
#[gate]
pub fn stat_at(
    caller: Caller,
    base: Option<File>,
    path: &[u8],
    follow: bool,
) -> Result<Metadata, Error> {
    with(|namespace| namespace.stat_at(At { caller, base, path }, follow))
}

/// Sets mode, owner and times. Any handle serves, as with Linux's `AT_EMPTY_PATH`.
#[gate]
pub fn change(caller: Caller, file: File, changes: Changes) -> Result<(), Error> {
    with(|namespace| namespace.change(caller, file, changes))
}

/// Like [`change`], by path.
#[gate]
pub fn change_at(
    caller: Caller,
    base: Option<File>,
    path: &[u8],
    follow: bool,
    changes: Changes,
) -> Result<(), Error> {
    with(|namespace| namespace.change_at(At { caller, base, path }, follow, changes))
}

/// Describes the file system that holds `file`.
#[gate]
pub fn statfs(caller: Caller, file: File) -> Result<Statistics, Error> {
    with(|namespace| namespace.statfs(caller, file))
}

/// Lists a directory, `.` and `..` included, until `entries` is full. None means the end.
///
/// `cookie` is 0 or an entry's `next_cookie`, and stays valid as the directory changes: a name
/// that is there throughout a listing appears in it exactly once.
#[gate]
pub fn read_directory(
    caller: Caller,
    directory: File,
    cookie: u64,
    entries: &mut Sink<'_, DirectoryEntry>,
) -> Result<(), Error> {
    with(|namespace| namespace.read_directory(caller, directory, cookie, entries))
}

/// The absolute path of an open directory, with no NUL, or [`Error::Range`] if it does not fit.
#[gate]
pub fn directory_path(caller: Caller, directory: File, path: &mut Sink<'_>) -> Result<(), Error> {
    with(|namespace| namespace.directory_path(caller, directory, path))
}

#[gate]
pub fn mkdir(caller: Caller, base: Option<File>, path: &[u8], mode: u32) -> Result<(), Error> {
    with(|namespace| namespace.mkdir(At { caller, base, path }, mode))
}

#[gate]
pub fn rmdir(caller: Caller, base: Option<File>, path: &[u8]) -> Result<(), Error> {
    with(|namespace| namespace.rmdir(At { caller, base, path }))
}

/// Removes a name. The file lives on while it is open.
#[gate]
pub fn unlink(caller: Caller, base: Option<File>, path: &[u8]) -> Result<(), Error> {
    with(|namespace| namespace.unlink(At { caller, base, path }))
}

/// Moves a name. Without `replace`, a taken `new_path` is [`Error::Exists`].
#[gate]
pub fn rename(
    caller: Caller,
    base: Option<File>,
    path: &[u8],
    new_base: Option<File>,
    new_path: &[u8],
    replace: bool,
) -> Result<(), Error> {
    let new = At { caller, base: new_base, path: new_path };
    with(|namespace| namespace.rename(At { caller, base, path }, new, replace))
}

/// Gives a file another name. `follow` says whether to follow a symbolic link at `path`.
#[gate]
pub fn link(
    caller: Caller,
    base: Option<File>,
    path: &[u8],
    new_base: Option<File>,
    new_path: &[u8],
    follow: bool,
) -> Result<(), Error> {
    let new = At { caller, base: new_base, path: new_path };
    with(|namespace| namespace.link(At { caller, base, path }, new, follow))
}

/// Makes `path` a symbolic link to `target`.
#[gate]
pub fn symlink(
    caller: Caller,
    target: &[u8],
    base: Option<File>,
    path: &[u8],
) -> Result<(), Error> {
    with(|namespace| namespace.symlink(target, At { caller, base, path }))
}

/// As much as fits of a symbolic link's target. An empty `path` means `base` itself.
#[gate]
pub fn readlink(
    caller: Caller,
    base: Option<File>,
    path: &[u8],
    target: &mut Sink<'_>,
) -> Result<(), Error> {
    with(|namespace| namespace.readlink(At { caller, base, path }, target))
}

/// Opens the root in a new view, which has only `paths`. Each of those is `r` or `w`, for read-only
/// or writable, then an absolute path, then a NUL. They are resolved now, in the view of `base`, and
/// one that asks for more than that gives is [`Error::NotPermitted`].
///
/// What is opened through a handle is in that handle's view. There, nothing exists but the paths,
/// what is beneath them, and the directories and symbolic links on the way to them.
#[gate]
pub fn narrow(caller: Caller, base: Option<File>, paths: Source<'_>) -> Result<Opened, Error> {
    with(|namespace| namespace.narrow(caller, base, paths))
}

/// What the view of the handle `view` allows with an open file, going by the name that it has now.
#[gate]
pub fn reach(caller: Caller, view: Option<File>, file: File) -> Result<Reach, Error> {
    with(|namespace| namespace.reach(caller, view, file))
}

/// Opens an open file again, in the view of the handle `view`. It need no longer have a name.
#[gate]
pub fn reopen(
    caller: Caller,
    view: Option<File>,
    file: File,
    flags: OpenFlags,
) -> Result<Opened, Error> {
    with(|namespace| namespace.reopen(caller, view, file, flags))
}

/// Like [`directory_path`], for any kind of file: the name that it was opened by, or has moved to.
#[gate]
pub fn file_path(caller: Caller, file: File, path: &mut Sink<'_>) -> Result<(), Error> {
    with(|namespace| namespace.file_path(caller, file, path))
}

/// Stops every path of this caller that leads to a directory, so that the caller can serve what is
/// in it. A caller has one such directory, which is not a mount's root.
///
/// A stopped call changes nothing and fails with [`Error::CrossDevice`]. That has other causes too:
/// only [`delegated_path`] says that a path is the caller's to serve.
#[gate]
pub fn delegate(caller: Caller, path: &[u8]) -> Result<(), Error> {
    with(|namespace| namespace.delegate(At { caller, base: None, path }))
}

/// Whether a path leads to the caller's delegated directory. If so, pushes what follows that.
#[gate]
pub fn delegated_path(
    caller: Caller,
    base: Option<File>,
    path: &[u8],
    follow: bool,
    rest: &mut Sink<'_>,
) -> Result<bool, Error> {
    with(|namespace| namespace.delegated_path(At { caller, base, path }, follow, rest))
}

/// Opens the directory at `path`, or the one that a mount hides there. From then on, the names in
/// the hidden one show wherever the mount's root has none of its own.
#[gate]
pub fn underlay(caller: Caller, path: &[u8]) -> Result<Opened, Error> {
    with(|namespace| namespace.underlay(At { caller, base: None, path }))
}

/// Pushes the path of the mount with this index, or answers `false` past the last. The root is 0.
#[gate]
pub fn mount_point(index: u32, path: &mut Sink<'_>) -> Result<bool, Error> {
    with(|namespace| namespace.mount_point(index as usize, path))
}

/// Like [`stat_at`], and tells a special file from a regular one.
#[gate]
pub fn stat_special_at(
    caller: Caller,
    base: Option<File>,
    path: &[u8],
    follow: bool,
) -> Result<(Metadata, Option<Special>), Error> {
    with(|namespace| namespace.stat_special_at(At { caller, base, path }, follow))
}

/// Makes a FIFO, a socket or a device. Opening one only marks its place.
#[gate]
pub fn make_special(
    caller: Caller,
    base: Option<File>,
    path: &[u8],
    special: Special,
    mode: u32,
) -> Result<(), Error> {
    with(|namespace| namespace.make_special(At { caller, base, path }, special, mode))
}

/// Creates a file with no name in the directory at `path`, as Linux's `O_TMPFILE` does.
#[gate]
pub fn open_unnamed(
    caller: Caller,
    base: Option<File>,
    path: &[u8],
    flags: OpenFlags,
    mode: u32,
) -> Result<Opened, Error> {
    with(|namespace| namespace.open_unnamed(At { caller, base, path }, flags, mode))
}

/// Like [`link`], for an open file.
#[gate]
pub fn link_file(caller: Caller, file: File, base: Option<File>, path: &[u8]) -> Result<(), Error> {
    with(|namespace| namespace.link_file(file, At { caller, base, path }))
}

/// Swaps what two names stand for.
#[gate]
pub fn exchange(
    caller: Caller,
    base: Option<File>,
    path: &[u8],
    other_base: Option<File>,
    other_path: &[u8],
) -> Result<(), Error> {
    let other = At { caller, base: other_base, path: other_path };
    with(|namespace| namespace.exchange(At { caller, base, path }, other))
}

/// Where the first data, or the first hole, is from `offset` on, if that is within the file.
#[gate]
pub fn seek(
    caller: Caller,
    file: File,
    offset: u64,
    wants_data: bool,
) -> Result<Option<u64>, Error> {
    with(|namespace| namespace.seek(caller, file, offset, wants_data))
}

/// Pushes as much as fits of an extended attribute, and returns its whole length. The empty name
/// stands for the list of names, each with a NUL after it.
#[gate]
pub fn attribute(
    caller: Caller,
    file: File,
    name: &[u8],
    value: &mut Sink<'_>,
) -> Result<usize, Error> {
    with(|namespace| namespace.attribute(caller, file, name, value))
}

#[gate]
pub fn set_attribute(
    caller: Caller,
    file: File,
    name: &[u8],
    value: Source<'_>,
) -> Result<(), Error> {
    with(|namespace| namespace.set_attribute(caller, file, name, Some(value)))
}

#[gate]
pub fn remove_attribute(caller: Caller, file: File, name: &[u8]) -> Result<(), Error> {
    with(|namespace| namespace.set_attribute(caller, file, name, None))
}

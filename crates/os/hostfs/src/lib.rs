//! The host's folders, at the level of nodes. Paths and open files are `vfs`'s business.
//!
//! This component is not what keeps a guest within a folder, or a folder unchanged: the monitor and
//! the host do that. Each operation waits for the host.
//!
//! A node belongs to the compartment that asked for its root. It lasts while it is held, and
//! otherwise until [`RECENT_NODES`] others have been seen.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod direct;
mod files;
mod host;
mod locks;
mod names;
mod ninep;
mod nodes;
mod recall;
mod restore;
mod store;

use filesystem::{
    Changes, DirectoryEntry, Error, Lock, LockFamily, Metadata, Node, Statistics, Step,
};
use gates::{Caller, Sink, Source, gate};
use host::Access;
pub use nodes::{MAX_DEPTH, RECENT_NODES};
use recall::Answers;
pub use recall::RECALL_NS;
use spin::Mutex;
use store::Store;

static STORE: Mutex<Option<Store>> = Mutex::new(None);

static ANSWERS: Mutex<Answers> = Mutex::new(Answers::new());

/// Runs `operation` if all the `nodes` are the caller's.
fn with<T>(
    caller: Caller,
    nodes: &[Node],
    operation: impl FnOnce(&mut Store) -> Result<T, Error>,
) -> Result<T, Error> {
    let mut store = STORE.lock();
    let store = store.get_or_insert_with(Store::new);
    if store.restores != monitor::checkpoint::restores() {
        store.reconnect();
        *ANSWERS.lock() = Answers::new();
    }
    for &node in nodes {
        store.nodes.get(node).ok().filter(|entry| entry.owner == caller).ok_or(Error::Stale)?;
    }
    operation(store)
}

/// The root of the folder with this number: see [`monitor::Setting::Mount`].
#[gate]
pub fn root(caller: Caller, folder: u32) -> Result<Node, Error> {
    with(caller, &[], |store| store.root(caller, folder))
}

/// Pushes a step for each component of `path`, until a name is missing or is not a directory's.
/// Returns the metadata of the last node reached.
#[gate]
pub fn walk(
    caller: Caller,
    directory: Node,
    path: &[u8],
    steps: &mut Sink<'_, Step>,
) -> Result<Metadata, Error> {
    with(caller, &[directory], |store| store.walk(directory, path, steps))
}

/// Like [`walk`], but it may repeat what the host said up to [`RECALL_NS`] ago.
#[gate]
pub fn recall_walk(
    caller: Caller,
    directory: Node,
    path: &[u8],
    steps: &mut Sink<'_, Step>,
) -> Result<Metadata, Error> {
    with(caller, &[directory], |store| ANSWERS.lock().walk(store, directory, path, steps))
}

/// Like [`read_link`], in the manner of [`recall_walk`].
#[gate]
pub fn recall_link(caller: Caller, link: Node, target: &mut Sink<'_>) -> Result<(), Error> {
    with(caller, &[link], |store| ANSWERS.lock().read_link(store, link, target))
}

/// Keeps a node until [`release`], and opens it as asked. With `truncate` it is emptied.
#[gate]
pub fn hold(
    caller: Caller,
    node: Node,
    read: bool,
    write: bool,
    truncate: bool,
) -> Result<(), Error> {
    let access = match (read, write || truncate) {
        (true, true) => Some(Access::Both),
        (true, false) => Some(Access::Read),
        (false, true) => Some(Access::Write),
        (false, false) => None,
    };
    with(caller, &[node], |store| {
        store.hold(node, access)?;
        if truncate && let Err(error) = store.truncate(node, 0) {
            return store.release(node).and(Err(error));
        }
        Ok(())
    })
}

/// The last release closes the file on the host, which also ends its locks there.
#[gate]
pub fn release(caller: Caller, node: Node) -> Result<(), Error> {
    with(caller, &[node], |store| store.release(node))
}

#[gate]
pub fn stat(caller: Caller, node: Node) -> Result<Metadata, Error> {
    with(caller, &[node], |store| store.stat(node))
}

/// Refuses a mode with a set-id bit.
#[gate]
pub fn change(caller: Caller, node: Node, changes: Changes) -> Result<(), Error> {
    with(caller, &[node], |store| store.change(node, changes))
}

/// Describes the host's file system under the node's folder.
#[gate]
pub fn statistics(caller: Caller, node: Node) -> Result<Statistics, Error> {
    with(caller, &[node], |store| store.statistics(node))
}

#[gate]
pub fn read(caller: Caller, file: Node, offset: u64, data: &mut Sink<'_>) -> Result<(), Error> {
    with(caller, &[file], |store| store.read(file, offset, data))
}

/// Returns how many bytes it wrote, which is fewer than given only if the host failed midway.
#[gate]
pub fn write(caller: Caller, file: Node, offset: u64, data: Source<'_>) -> Result<usize, Error> {
    with(caller, &[file], |store| store.write(file, offset, data))
}

/// Like [`write()`], at the end of the file. Also returns the new end.
#[gate]
pub fn append(caller: Caller, file: Node, data: Source<'_>) -> Result<(usize, u64), Error> {
    with(caller, &[file], |store| store.append(file, data))
}

#[gate]
pub fn truncate(caller: Caller, file: Node, size_bytes: u64) -> Result<(), Error> {
    with(caller, &[file], |store| store.truncate(file, size_bytes))
}

/// Reserves storage for a range, and extends the file over it unless `keep_size` is set.
#[gate]
pub fn allocate(
    caller: Caller,
    file: Node,
    offset: u64,
    bytes: u64,
    keep_size: bool,
) -> Result<(), Error> {
    with(caller, &[file], |store| store.allocate(file, offset, bytes, keep_size))
}

/// Returns once the host's `fsync` of a file or a directory has.
#[gate]
pub fn sync(caller: Caller, node: Node) -> Result<(), Error> {
    with(caller, &[node], |store| store.sync(node))
}

/// Sets what the guest as a whole holds of a range on the host, or answers [`Error::WouldBlock`].
/// On `qemu` no lock reaches the host.
#[gate]
pub fn lock(caller: Caller, file: Node, family: LockFamily, lock: Lock) -> Result<(), Error> {
    with(caller, &[file], |store| store.lock(file, family, lock))
}

/// A record lock of the host's that is in the way of `wanted`.
#[gate]
pub fn find_lock(caller: Caller, file: Node, wanted: Lock) -> Result<Option<Lock>, Error> {
    with(caller, &[file], |store| store.find_lock(file, wanted))
}

/// Pushes as much as fits of a symbolic link's target.
#[gate]
pub fn read_link(caller: Caller, link: Node, target: &mut Sink<'_>) -> Result<(), Error> {
    with(caller, &[link], |store| store.read_link(link, target))
}

/// Lists a directory in the host's order, from `cookie`: 0 or an entry's `next_cookie`.
#[gate]
pub fn read_directory(
    caller: Caller,
    directory: Node,
    cookie: u64,
    entries: &mut Sink<'_, DirectoryEntry>,
) -> Result<(), Error> {
    with(caller, &[directory], |store| store.read_directory(directory, cookie, entries))
}

/// Returns a directory's parent, and pushes its name there.
#[gate]
pub fn parent(caller: Caller, directory: Node, name: &mut Sink<'_>) -> Result<Node, Error> {
    with(caller, &[directory], |store| store.parent(directory, name))
}

/// Creates an empty file, and holds it for reading and writing.
#[gate]
pub fn create_file(caller: Caller, directory: Node, name: &[u8], mode: u32) -> Result<Node, Error> {
    with(caller, &[directory], |store| store.create_file(directory, name, mode))
}

#[gate]
pub fn create_directory(
    caller: Caller,
    directory: Node,
    name: &[u8],
    mode: u32,
) -> Result<(), Error> {
    with(caller, &[directory], |store| store.create_directory(directory, name, mode))
}

#[gate]
pub fn create_symlink(
    caller: Caller,
    directory: Node,
    name: &[u8],
    target: &[u8],
) -> Result<(), Error> {
    with(caller, &[directory], |store| store.create_symlink(directory, name, target))
}

/// Gives `node`, which is not a directory, another name.
#[gate]
pub fn link(caller: Caller, directory: Node, name: &[u8], node: Node) -> Result<(), Error> {
    with(caller, &[directory, node], |store| store.link(directory, name, node))
}

/// Removes a name. If it is a directory's, that must be empty.
#[gate]
pub fn remove(caller: Caller, directory: Node, name: &[u8]) -> Result<(), Error> {
    with(caller, &[directory], |store| store.remove(directory, name))
}

/// Moves a name, replacing what `rename(2)` would.
#[gate]
pub fn rename(
    caller: Caller,
    directory: Node,
    name: &[u8],
    new_directory: Node,
    new_name: &[u8],
) -> Result<(), Error> {
    let (from, to) = ((directory, name), (new_directory, new_name));
    with(caller, &[directory, new_directory], |store| store.rename(from, to))
}

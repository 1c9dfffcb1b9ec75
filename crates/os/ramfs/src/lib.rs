//! A file system in memory, at the level of nodes. Paths and open files are `vfs`'s business.
//!
//! A node belongs to the compartment whose volume it is in. It lives while it has a name or is held.
//! Reading does not change access times, as with Linux's `noatime`.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod attributes;
mod contents;
mod directory;
mod inode;
mod names;
mod space;
mod store;

use filesystem::{Changes, DirectoryEntry, Error, Metadata, Node, Special, Statistics, Step};
use gates::{Caller, Sink, Source, gate};
use names::New;
use spin::{Mutex, Once};
use store::Store;
pub use store::{MAX_NODES, MAX_VOLUMES};

static STORE: Mutex<Store> = Mutex::new(Store::new());

/// Nothing sets the wall clock, so `time` is asked once, and not at each write.
fn now_ns() -> Result<i64, Error> {
    static WALL_OFFSET_NS: Once<u64> = Once::new();
    let offset_ns = WALL_OFFSET_NS.try_call_once(time::wall_offset_ns)?;
    Ok(i64::try_from(offset_ns.saturating_add(monitor::now_ns())).unwrap_or(i64::MAX))
}

/// The root of the caller's volume with this number, which starts empty.
#[gate]
pub fn root(caller: Caller, volume: u32) -> Result<Node, Error> {
    STORE.lock().root(caller, volume, now_ns()?)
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
    STORE.lock().walk(caller, directory, path, steps)
}

/// Keeps a node alive until [`release`]. With `truncate` it must be a file, which is emptied.
#[gate]
pub fn hold(caller: Caller, node: Node, truncate: bool) -> Result<(), Error> {
    let mut store = STORE.lock();
    let inode = store.inode_mut(caller, node)?;
    if truncate {
        inode.truncate(0, now_ns()?)?;
    }
    inode.holds += 1;
    Ok(())
}

#[gate]
pub fn release(caller: Caller, node: Node) -> Result<(), Error> {
    STORE.lock().release(caller, node)
}

#[gate]
pub fn stat(caller: Caller, node: Node) -> Result<Metadata, Error> {
    Ok(STORE.lock().inode(caller, node)?.metadata(node))
}

#[gate]
pub fn change(caller: Caller, node: Node, changes: Changes) -> Result<(), Error> {
    STORE.lock().inode_mut(caller, node)?.change(changes, now_ns()?)
}

/// Describes all volumes together, as they share one heap.
#[gate]
pub fn statistics() -> Result<Statistics, Error> {
    Ok(STORE.lock().statistics())
}

#[gate]
pub fn read(caller: Caller, file: Node, offset: u64, data: &mut Sink<'_>) -> Result<(), Error> {
    STORE.lock().inode(caller, file)?.contents()?.read(offset, data);
    Ok(())
}

/// Returns how many bytes it wrote, which is fewer than given only if space ran out midway.
#[gate]
pub fn write(caller: Caller, file: Node, offset: u64, data: Source<'_>) -> Result<usize, Error> {
    STORE.lock().write(caller, file, offset, data, now_ns()?)
}

/// Like [`write()`], at the end of the file. Also returns the new end.
#[gate]
pub fn append(caller: Caller, file: Node, data: Source<'_>) -> Result<(usize, u64), Error> {
    let mut store = STORE.lock();
    let end = store.inode(caller, file)?.contents()?.size_bytes();
    let written = store.write(caller, file, end, data, now_ns()?)?;
    Ok((written, end + written as u64))
}

#[gate]
pub fn truncate(caller: Caller, file: Node, size_bytes: u64) -> Result<(), Error> {
    STORE.lock().inode_mut(caller, file)?.truncate(size_bytes, now_ns()?)
}

/// Fills the holes in a range, and extends the file over it unless `keep_size` is set.
#[gate]
pub fn allocate(
    caller: Caller,
    file: Node,
    offset: u64,
    bytes: u64,
    keep_size: bool,
) -> Result<(), Error> {
    let range = offset..offset.saturating_add(bytes);
    STORE.lock().allocate(caller, file, range, keep_size, now_ns()?)
}

/// Pushes as much as fits of a symbolic link's target.
#[gate]
pub fn read_link(caller: Caller, link: Node, target: &mut Sink<'_>) -> Result<(), Error> {
    target.extend(STORE.lock().inode(caller, link)?.target()?);
    Ok(())
}

/// Lists `.`, `..` and then the names, newest first, from `cookie`: 0 or an entry's `next_cookie`.
#[gate]
pub fn read_directory(
    caller: Caller,
    directory: Node,
    cookie: u64,
    entries: &mut Sink<'_, DirectoryEntry>,
) -> Result<(), Error> {
    STORE.lock().read_directory(caller, directory, cookie, entries)
}

/// Returns a directory's parent, and pushes its name there.
#[gate]
pub fn parent(caller: Caller, directory: Node, name: &mut Sink<'_>) -> Result<Node, Error> {
    STORE.lock().parent(caller, directory, name)
}

/// Creates an empty file, and holds it.
#[gate]
pub fn create_file(caller: Caller, directory: Node, name: &[u8], mode: u32) -> Result<Node, Error> {
    STORE.lock().create(caller, directory, name, New::File { mode }, now_ns()?)
}

#[gate]
pub fn create_directory(
    caller: Caller,
    directory: Node,
    name: &[u8],
    mode: u32,
) -> Result<(), Error> {
    STORE.lock().create(caller, directory, name, New::Directory { mode }, now_ns()?).map(drop)
}

#[gate]
pub fn create_symlink(
    caller: Caller,
    directory: Node,
    name: &[u8],
    target: &[u8],
) -> Result<(), Error> {
    STORE.lock().create(caller, directory, name, New::Symlink { target }, now_ns()?).map(drop)
}

/// Gives `node`, which is not a directory, another name.
#[gate]
pub fn link(caller: Caller, directory: Node, name: &[u8], node: Node) -> Result<(), Error> {
    STORE.lock().link(caller, directory, name, node, now_ns()?)
}

/// Removes a name. If it is a directory's, that must be empty.
#[gate]
pub fn remove(caller: Caller, directory: Node, name: &[u8]) -> Result<(), Error> {
    STORE.lock().remove(caller, directory, name, now_ns()?)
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
    STORE.lock().rename(caller, (directory, name), (new_directory, new_name), now_ns()?)
}

/// Swaps what two names stand for.
#[gate]
pub fn exchange(
    caller: Caller,
    directory: Node,
    name: &[u8],
    other_directory: Node,
    other_name: &[u8],
) -> Result<(), Error> {
    STORE.lock().exchange(caller, (directory, name), (other_directory, other_name), now_ns()?)
}

/// Creates a FIFO, a socket or a device.
#[gate]
pub fn create_special(
    caller: Caller,
    directory: Node,
    name: &[u8],
    special: Special,
    mode: u32,
) -> Result<(), Error> {
    let new = New::Special { special, mode };
    STORE.lock().create(caller, directory, name, new, now_ns()?).map(drop)
}

/// Creates an empty file with no name, and holds it. `may_link` says whether it can get one.
#[gate]
pub fn create_unnamed(caller: Caller, mode: u32, may_link: bool) -> Result<Node, Error> {
    STORE.lock().create_unnamed(caller, mode, may_link, now_ns()?)
}

/// Where the first data, or the first hole, is from `offset` on, if that is within the file.
#[gate]
pub fn seek(
    caller: Caller,
    file: Node,
    offset: u64,
    wants_data: bool,
) -> Result<Option<u64>, Error> {
    Ok(STORE.lock().inode(caller, file)?.contents()?.seek(offset, wants_data))
}

/// Pushes as much as fits of an extended attribute, and returns its whole length. The empty name
/// stands for the list of names, each with a NUL after it.
#[gate]
pub fn attribute(
    caller: Caller,
    node: Node,
    name: &[u8],
    value: &mut Sink<'_>,
) -> Result<usize, Error> {
    STORE.lock().inode(caller, node)?.attributes.get(name, value)
}

#[gate]
pub fn set_attribute(
    caller: Caller,
    node: Node,
    name: &[u8],
    value: Source<'_>,
) -> Result<(), Error> {
    let mut store = STORE.lock();
    let (inode, space) = store.inode_and_space(caller, node)?;
    inode.attributes.set(name, value, space)?;
    inode.changed_ns = now_ns()?;
    Ok(())
}

#[gate]
pub fn remove_attribute(caller: Caller, node: Node, name: &[u8]) -> Result<(), Error> {
    let mut store = STORE.lock();
    let inode = store.inode_mut(caller, node)?;
    inode.attributes.remove(name)?;
    inode.changed_ns = now_ns()?;
    Ok(())
}

#[cfg(test)]
mod tests;

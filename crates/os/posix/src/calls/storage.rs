//! A file's size and storage, and making it last.

use linux_raw_sys::general as linux;
use vfs::OpenFlags;

use super::paths::{HERE, Location, PathPointer};
use super::transfer::unsigned;
use crate::errno::*;
use crate::file::{Found, Node, Object};
use crate::memory::views;
use crate::process;
use crate::thread::Thread;

pub fn truncate(thread: &Thread, path: PathPointer, bytes: i64) -> Result<()> {
    let (bytes, location) = (unsigned(bytes)?, Location::new(thread, HERE, path)?);
    match location.find(OpenFlags::WRITE, 0)? {
        Found::Stored(node) if node.is_regular() => node.truncate(bytes),
        _ => Err(EINVAL),
    }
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
    let node = file.downcast::<Node>().filter(|node| node.is_regular()).ok_or(ENODEV)?;
    let end = unsigned(offset)?.saturating_add(bytes as u64);
    node.require_growable_to(end)?;
    views::require_room(node, end)?;
    Ok(vfs::allocate(node.file, offset as u64, bytes as u64, mode != 0)?)
}

pub fn fsync(thread: &Thread, descriptor: i32) -> Result<()> {
    thread.file(descriptor)?.downcast::<Node>().ok_or(EINVAL)?.sync()
}

pub fn sync_file_range(
    thread: &Thread,
    descriptor: i32,
    offset: i64,
    bytes: i64,
    flags: u32,
) -> Result<()> {
    const WAIT_BEFORE_WRITE_AND_WAIT_AFTER: u32 = 7;
    const WAIT_AFTER: u32 = 4;
    let file = thread.file(descriptor)?;
    let end = unsigned(offset).and(unsigned(bytes)).ok().and(offset.checked_add(bytes));
    require(end.is_some() && flags & !WAIT_BEFORE_WRITE_AND_WAIT_AFTER == 0, EINVAL)?;
    let node = file.downcast::<Node>().ok_or(ESPIPE)?;
    if flags & WAIT_AFTER == 0 { views::write_back(node, views::WHOLE_FILE) } else { node.sync() }
}

/// Syncs the files that the sandbox has open for writing, and that `is_wanted` picks.
fn sync_open_files(thread: &Thread, is_wanted: impl Fn(&Node) -> bool) -> Result<()> {
    let mut result = Ok(());
    for process in process::visible(&thread.process) {
        let table = process.descriptors.borrow();
        let files = (0..table.end() as i32).filter_map(|descriptor| table.get(descriptor).ok());
        let written = files.filter(|file| file.require_writable().is_ok());
        for node in written.filter_map(|file| file.downcast()).filter(|node| is_wanted(node)) {
            result = result.and(node.sync());
        }
    }
    result
}

pub fn sync(thread: &Thread) -> Result<()> {
    views::write_back_all();
    // sync(2) cannot fail.
    sync_open_files(thread, |_| true).or(Ok(()))
}

pub fn syncfs(thread: &Thread, descriptor: i32) -> Result<()> {
    let device = thread.file(descriptor)?.object.status()?.device;
    views::write_back_all();
    sync_open_files(thread, |node| node.status().is_ok_and(|it| it.device == device))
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

pub fn readahead(thread: &Thread, descriptor: i32) -> Result<()> {
    let file = thread.file(descriptor)?;
    file.require_readable()?;
    require(file.downcast::<Node>().is_some_and(Node::is_regular), EINVAL)
}

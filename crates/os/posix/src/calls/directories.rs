//! The working directory, and listings.

use alloc::rc::Rc;

use gates::Sink;
use linux_raw_sys::general as linux;
use vfs::{DirectoryEntry, Kind, OpenFlags};
use zerocopy::{Immutable, IntoBytes};

use super::paths::{HERE, Location, PathPointer};
use crate::errno::{EINVAL, ENOTDIR, ERANGE, Result, require};
use crate::file::{Node, OpenFile};
use crate::memory::Pointer;
use crate::thread::Thread;

const ENTRIES_PER_BATCH: usize = 32;

/// What precedes the name in a `struct linux_dirent64`.
#[derive(IntoBytes, Immutable)]
#[repr(C, packed)]
struct RecordHeader {
    inode: u64,
    next_cookie: u64,
    record_bytes: u16,
    kind: u8,
}

fn as_directory(file: &OpenFile) -> Result<&Node> {
    file.downcast::<Node>().filter(|node| node.kind == Kind::Directory).ok_or(ENOTDIR)
}

fn enter(thread: &Thread, directory: Rc<OpenFile>) -> Result<()> {
    as_directory(&directory)?;
    thread.process.directory.replace(Some(directory));
    Ok(())
}

pub fn chdir(thread: &Thread, path: PathPointer) -> Result<()> {
    let node = Location::new(thread, HERE, path)?.open(OpenFlags::PATH, 0)?;
    enter(thread, OpenFile::new(node, linux::O_PATH)?)
}

pub fn fchdir(thread: &Thread, descriptor: i32) -> Result<()> {
    enter(thread, thread.file(descriptor)?)
}

pub fn getcwd(thread: &Thread, room: Pointer<u8>, room_bytes: usize) -> Result<usize> {
    let mut path = [0; vfs::MAX_PATH_BYTES + 1];
    let mut sink = Sink::new(&mut path[..vfs::MAX_PATH_BYTES]);
    match &*thread.process.directory.borrow() {
        Some(directory) => vfs::directory_path(as_directory(directory)?.file, &mut sink)?,
        None => _ = sink.push(b'/'),
    }
    let bytes = sink.len() + 1;
    require(bytes <= room_bytes, ERANGE)?;
    thread.memory().write_bytes(room, &path[..bytes]).map(|()| bytes)
}

pub fn getdents64(
    thread: &Thread,
    descriptor: i32,
    room: Pointer<u8>,
    room_bytes: u32,
) -> Result<usize> {
    let file = thread.file(descriptor)?;
    let directory = as_directory(&file)?;
    file.require_readable()?;
    let mut memory = thread.memory();
    let room = memory.bytes_mut(room, room_bytes as usize)?;
    let mut batch = [DirectoryEntry::empty(); ENTRIES_PER_BATCH];
    let mut used = 0;
    loop {
        let mut sink = Sink::new(&mut batch);
        vfs::read_directory(directory.file, directory.offset.get(), &mut sink)?;
        let count = sink.len();
        for entry in &batch[..count] {
            let Some(bytes) = write_record(entry, &mut room[used..]) else {
                return require(used > 0, EINVAL).map(|()| used);
            };
            used += bytes;
            directory.offset.set(entry.next_cookie);
        }
        if count == 0 {
            return Ok(used);
        }
    }
}

/// Writes an entry's record if it fits, and returns its length.
fn write_record(entry: &DirectoryEntry, room: &mut [u8]) -> Option<usize> {
    let name = entry.name();
    let bytes = (size_of::<RecordHeader>() + name.len() + 1).next_multiple_of(8);
    let (header, rest) = room.get_mut(..bytes)?.split_at_mut(size_of::<RecordHeader>());
    let kind = match entry.kind() {
        Some(Kind::File) => linux::DT_REG,
        Some(Kind::Directory) => linux::DT_DIR,
        Some(Kind::Symlink) => linux::DT_LNK,
        None => linux::DT_UNKNOWN,
    };
    let (inode, next_cookie) = (entry.inode, entry.next_cookie);
    header.copy_from_slice(
        RecordHeader { inode, next_cookie, record_bytes: bytes as u16, kind: kind as u8 }
            .as_bytes(),
    );
    rest.fill(0);
    rest[..name.len()].copy_from_slice(name);
    Some(bytes)
}

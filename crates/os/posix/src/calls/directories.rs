//! The working directory, and listings.

use alloc::rc::Rc;

use gates::Sink;
use linux_raw_sys::general as linux;
use vfs::{DirectoryEntry, Kind, OpenFlags, Special};
use zerocopy::{Immutable, IntoBytes};

use super::paths::{HERE, Location, PathPointer};
use crate::errno::{EINVAL, ENOTDIR, ERANGE, Result, require};
use crate::file::{Node, OpenFile, joined};
use crate::memory::Pointer;
use crate::proc;
use crate::thread::Thread;

const ENTRIES_PER_BATCH: usize = 32;

/// What precedes the name in a `struct linux_dirent`. A `struct linux_dirent64` has the type next.
#[derive(IntoBytes, Immutable)]
#[repr(C, packed)]
struct RecordHeader {
    inode: u64,
    next_cookie: u64,
    record_bytes: u16,
}

enum Directory<'a> {
    Stored(&'a Node),
    Proc(&'a proc::Open),
}

impl<'a> Directory<'a> {
    fn of(file: &'a OpenFile) -> Result<Self> {
        match (file.downcast::<Node>(), file.downcast::<proc::Open>()) {
            (Some(node), _) if node.kind == Kind::Directory => Ok(Self::Stored(node)),
            (_, Some(open)) if open.entry.kind() == Kind::Directory => Ok(Self::Proc(open)),
            _ => Err(ENOTDIR),
        }
    }
}

fn enter(thread: &Thread, directory: Rc<OpenFile>) -> Result<()> {
    Directory::of(&directory)?;
    thread.process.directory.replace(Some(directory));
    Ok(())
}

pub fn chdir(thread: &Thread, path: PathPointer) -> Result<()> {
    let found = Location::new(thread, HERE, path)?.find(OpenFlags::PATH, 0)?;
    enter(thread, found.into_file(thread, linux::O_PATH)?)
}

pub fn fchdir(thread: &Thread, descriptor: i32) -> Result<()> {
    enter(thread, thread.file(descriptor)?)
}

pub fn getcwd(thread: &Thread, room: Pointer<u8>, room_bytes: usize) -> Result<usize> {
    let path = match thread.process.directory.borrow().as_deref().map(Directory::of).transpose()? {
        Some(Directory::Stored(node)) => node.path(),
        Some(Directory::Proc(open)) => open.entry.path(),
        None => joined(&[b"/"]),
    }?;
    require(path.len() < room_bytes, ERANGE)?;
    thread.memory().write_bytes(room, &joined(&[&path, &[0]])?).and(Ok(path.len() + 1))
}

pub fn getdents(thread: &Thread, descriptor: i32, room: Pointer<u8>, bytes: u32) -> Result<usize> {
    list(thread, descriptor, room, bytes, false)
}

pub fn getdents64(
    thread: &Thread,
    descriptor: i32,
    room: Pointer<u8>,
    bytes: u32,
) -> Result<usize> {
    list(thread, descriptor, room, bytes, true)
}

fn list(
    thread: &Thread,
    descriptor: i32,
    room: Pointer<u8>,
    room_bytes: u32,
    is_type_first: bool,
) -> Result<usize> {
    let file = thread.file(descriptor)?;
    let (directory, offset) = (Directory::of(&file)?, file.object.offset().ok_or(ENOTDIR)?);
    file.require_readable()?;
    // One that was opened in a wider view would list what this one hides.
    let view = thread.process.sandbox.borrow().view.clone();
    let narrowed = match directory {
        Directory::Stored(node) if !view.is_whole() => {
            Some(view.open_again(node, OpenFlags::READ)?)
        }
        _ => None,
    };
    let mut batch = [DirectoryEntry::empty(); ENTRIES_PER_BATCH];
    let mut used = 0;
    loop {
        let mut sink = Sink::new(&mut batch);
        match directory {
            Directory::Stored(node) => {
                vfs::read_directory(
                    narrowed.as_ref().unwrap_or(node).file,
                    offset.get(),
                    &mut sink,
                )?;
            }
            Directory::Proc(open) => open.list(&thread.process, &mut sink)?,
        }
        let (count, mut memory) = (sink.len(), thread.memory());
        let room = memory.bytes_mut(room, room_bytes as usize)?;
        for entry in &batch[..count] {
            let Some(bytes) = write_record(entry, &mut room[used..], is_type_first) else {
                return require(used > 0, EINVAL).map(|()| used);
            };
            used += bytes;
            offset.set(entry.next_cookie);
        }
        if count == 0 {
            return Ok(used);
        }
    }
}

/// Writes an entry's record if it fits, and returns its length.
fn write_record(entry: &DirectoryEntry, room: &mut [u8], is_type_first: bool) -> Option<usize> {
    let name = entry.name();
    let bytes = (size_of::<RecordHeader>() + name.len() + 2).next_multiple_of(8);
    let (header, rest) = room.get_mut(..bytes)?.split_at_mut(size_of::<RecordHeader>());
    let kind = match entry.kind() {
        Some(Kind::File) => match entry.special() {
            None => linux::DT_REG,
            Some(Special::Fifo) => linux::DT_FIFO,
            Some(Special::Socket) => linux::DT_SOCK,
            Some(Special::Device(_)) => linux::DT_CHR,
        },
        Some(Kind::Directory) => linux::DT_DIR,
        Some(Kind::Symlink) => linux::DT_LNK,
        None => linux::DT_UNKNOWN,
    };
    let (inode, next_cookie) = (entry.inode, entry.next_cookie);
    header.copy_from_slice(
        RecordHeader { inode, next_cookie, record_bytes: bytes as u16 }.as_bytes(),
    );
    rest.fill(0);
    rest[if is_type_first { 0 } else { rest.len() - 1 }] = kind as u8;
    rest[is_type_first.into()..][..name.len()].copy_from_slice(name);
    Some(bytes)
}

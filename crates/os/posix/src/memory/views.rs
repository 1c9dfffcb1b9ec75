//! Shared mappings of files.
//!
//! A file's view is one memory object, which every process that maps the file shares. It is a copy:
//! whatever reads the file first has the view written back, and whatever writes the file has it
//! reloaded. No page says that it is dirty, so writing back compares the view with the file.
//! Both read holes too, so a view holds no more of its file than the machine has memory.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::ops::Range;

use abi::layout::PAGE_BYTES;
use gates::{Sink, Source};
use monitor::app::Protection;
use monitor::object::{MAX_OBJECT_BYTES, Object};
use vfs::Identity;

use super::ranges::Ranges;
use super::{buffer, cache, common, is_zero, steps, total_bytes};
use crate::errno::{EIO, ENODEV, ENOMEM, ENOSPC, Result, require, require_headroom};
use crate::file::{Node, OpenFile};
use crate::global::Global;

pub const WHOLE_FILE: Range<u64> = 0..u64::MAX;

/// The files that have a [`Mapping`].
static VIEWS: Global<BTreeMap<Identity, Rc<View>>> = Global::new(BTreeMap::new());

struct View {
    identity: Identity,
    /// It has each byte at its offset in the file.
    object: Object,
    loaded: RefCell<Ranges>,
    /// What is or has been mapped writable.
    may_differ: RefCell<Ranges>,
    /// A handle for each mapping, and whether it can write.
    handles: RefCell<Vec<(vfs::File, bool)>>,
}

/// What one `mmap` made, with the parts that it has been cut into and their copies in children.
pub struct Mapping {
    view: Rc<View>,
    /// Keeps `handle` open, and with it the locks of the open file, as a mapping does on Linux.
    pub file: Rc<OpenFile>,
    handle: (vfs::File, bool),
}

/// Reads a file from `offset` on, as far as it and `room` go.
pub(super) fn read(handle: vfs::File, offset: u64, room: &mut [u8]) -> Result<&[u8]> {
    let mut sink = Sink::new(room);
    vfs::read_at(handle, offset, &mut sink)?;
    let length = sink.len();
    Ok(&room[..length])
}

fn require_within_memory(parts: impl Iterator<Item = Range<u64>>) -> Result<()> {
    let bytes: u64 = parts.map(|part| part.end.saturating_sub(part.start)).sum();
    require(bytes <= total_bytes()?, ENOMEM)
}

impl View {
    fn writer(&self) -> Option<vfs::File> {
        self.handles.borrow().iter().find(|(_, can_write)| *can_write).map(|(handle, _)| *handle)
    }

    /// Copies from the file. Where the view is known to be zero, holes stay holes.
    fn load(&self, offsets: Range<u64>, is_blank: bool) -> Result<()> {
        let (handle, _) = *self.handles.borrow().first().ok_or(EIO)?;
        let mut room = buffer(&offsets)?;
        for (offset, bytes) in steps(offsets) {
            let stored = read(handle, offset, &mut room[..bytes])?;
            if !(stored.is_empty() || is_blank && is_zero(stored)) {
                cache::making_room(|| self.object.write(offset, stored))?;
            }
            if stored.len() < bytes {
                break;
            }
        }
        Ok(())
    }

    /// Gives the file the bytes that have been stored here. Those past its end go nowhere.
    fn write_back(&self, handle: vfs::File, offsets: Range<u64>) -> Result<()> {
        for part in self.may_differ.borrow().within(offsets) {
            let (mut old_room, mut new_room) = (buffer(&part)?, buffer(&part)?);
            for (offset, bytes) in steps(part) {
                let old = read(handle, offset, &mut old_room[..bytes])?;
                if old.is_empty() {
                    return Ok(());
                }
                let new = &mut new_room[..old.len()];
                self.object.read(offset, new)?;
                if old == new {
                    continue;
                }
                let differs = |index: &usize| old[*index] != new[*index];
                let first = (0..old.len()).find(differs).unwrap_or_default();
                let end = (0..old.len()).rfind(differs).unwrap_or_default() + 1;
                cache::forget(self.identity);
                let changed = Source::new(&new[first..end]);
                require(
                    vfs::write_at(handle, offset + first as u64, changed)? == end - first,
                    ENOSPC,
                )?;
            }
        }
        Ok(())
    }

    /// For callers that have no way to report failed storage.
    fn write_back_or_log(&self, handle: vfs::File) {
        if let Err(error) = self.write_back(handle, WHOLE_FILE) {
            let number = error.number();
            monitor::log(format_args!("stores to a mapped file are lost: errno {number}"));
        }
    }

    fn zero(&self, offsets: Range<u64>) -> Result<()> {
        const ZEROS: &[u8] = &[0; PAGE_BYTES as usize];
        for part in self.loaded.borrow().within(offsets) {
            let start = part.start.next_multiple_of(PAGE_BYTES).min(part.end);
            let end = (part.end - part.end % PAGE_BYTES).max(start);
            for edge in [part.start..start, end..part.end].into_iter().filter(|it| !it.is_empty()) {
                self.object.write(edge.start, &ZEROS[..(edge.end - edge.start) as usize])?;
            }
            if start < end {
                self.object.discard(start, end - start)?;
            }
        }
        Ok(())
    }
}

impl Mapping {
    pub fn new(file: Rc<OpenFile>) -> Result<Rc<Self>> {
        let &Node { identity, file: handle, .. } = file.downcast().ok_or(ENODEV)?;
        require_headroom()?;
        let view = match view_of(identity) {
            Some(view) => view,
            None => Rc::new(View {
                identity,
                object: cache::new_object(MAX_OBJECT_BYTES)?,
                loaded: RefCell::default(),
                may_differ: RefCell::default(),
                handles: RefCell::default(),
            }),
        };
        let handle = (handle, file.require_writable().is_ok());
        view.handles.borrow_mut().try_reserve(1)?;
        view.handles.borrow_mut().push(handle);
        VIEWS.with(|views| views.insert(identity, view.clone()));
        Ok(Rc::new(Self { view, file, handle }))
    }

    pub fn object(&self) -> &Object {
        &self.view.object
    }

    /// Makes these pages of the view ready to be mapped with `protection`.
    pub(super) fn prepare(&self, offsets: Range<u64>, protection: Protection) -> Result<()> {
        require(offsets.end <= MAX_OBJECT_BYTES, ENOMEM)?;
        let mut loaded = self.view.loaded.borrow_mut();
        if loaded.missing(offsets.clone()).next().is_some() {
            let file = 0..vfs::stat(self.handle.0)?.size_bytes;
            let added = loaded.missing(offsets.clone()).map(|part| common(&part, &file));
            require_within_memory(loaded.within(file.clone()).chain(added))?;
        }
        for part in loaded.missing(offsets.clone()) {
            if let Err(error) = self.view.load(part.clone(), true) {
                self.view.object.discard(part.start, part.end - part.start)?;
                return Err(error);
            }
        }
        loaded.add(offsets.clone())?;
        if protection.contains(Protection::WRITE) {
            self.view.may_differ.borrow_mut().add(offsets)?;
        }
        Ok(())
    }

    /// Writes these bytes back, and with `lasting` waits for the file system too.
    pub fn sync(&self, offsets: Range<u64>, lasting: bool) -> Result<()> {
        let Some(writer) = self.view.writer() else { return Ok(()) };
        self.view.write_back(writer, offsets)?;
        if lasting { Ok(vfs::sync(writer)?) } else { Ok(()) }
    }

    /// Makes these bytes zero, in the view and so in the file.
    pub fn erase(&self, offsets: Range<u64>) -> Result<()> {
        self.view.may_differ.borrow_mut().add(offsets.clone())?;
        self.view.zero(offsets)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let (view, (handle, can_write)) = (&self.view, self.handle);
        let mut handles = view.handles.borrow_mut();
        if let Some(index) = handles.iter().position(|it| *it == self.handle) {
            handles.swap_remove(index);
        }
        if handles.is_empty() {
            VIEWS.with(|views| views.remove(&view.identity));
        }
        drop(handles);
        // While another can still write back, a child that exits need not compare a large file.
        if can_write && view.writer().is_none() {
            view.write_back_or_log(handle);
            view.may_differ.take();
        }
    }
}

#[inline]
fn view_of(identity: Identity) -> Option<Rc<View>> {
    VIEWS.with(|views| views.get(&identity).cloned())
}

/// For a caller that is about to read these bytes of a file, or to make them last.
#[inline]
pub fn write_back(node: &Node, offsets: Range<u64>) -> Result<()> {
    let Some(view) = view_of(node.identity) else { return Ok(()) };
    view.writer().map_or(Ok(()), |writer| view.write_back(writer, offsets))
}

/// For a caller that may be about to make a file this long.
#[inline]
pub fn require_room(node: &Node, size_bytes: u64) -> Result<()> {
    let Some(view) = view_of(node.identity) else { return Ok(()) };
    require_within_memory(view.loaded.borrow().within(0..size_bytes))
}

/// For a caller that has written these bytes of a file.
#[inline]
pub fn reload(node: &Node, offsets: Range<u64>) -> Result<()> {
    cache::forget(node.identity);
    let Some(view) = view_of(node.identity) else { return Ok(()) };
    view.loaded.borrow().within(offsets).try_for_each(|part| view.load(part, false))
}

/// For a caller that has set a file's size. What lies past it reads as zero.
pub fn cut(node: &Node, size_bytes: u64) -> Result<()> {
    cache::forget(node.identity);
    view_of(node.identity).map_or(Ok(()), |view| view.zero(size_bytes..u64::MAX))
}

/// For the end of the run.
pub fn write_back_all() {
    VIEWS.with(|views| {
        for view in views.values() {
            if let Some(writer) = view.writer() {
                view.write_back_or_log(writer);
            }
        }
    });
}

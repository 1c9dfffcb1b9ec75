//! Shared mappings of files.
//!
//! The monitor maps only anonymous pages, so a view is a copy. Whatever reads a file first has the
//! views of it written back, and whatever writes one has them reloaded. No page says that it is
//! dirty: writing back compares the view with the file.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::Range;

use abi::layout::PAGE_BYTES;
use gates::{Sink, Source};
use monitor::app::{Protection, Space};
use vfs::Identity;

use super::READ_WRITE;
use crate::errno::{EACCES, EIO, ENOMEM, ENOSPC, Result, require};
use crate::file::{Node, OpenFile};
use crate::global::Global;

/// Of all processes together. Each read and write of a file looks through them.
const MAX_VIEWS: usize = 4096;

/// How much is compared or loaded at once.
const STEP_BYTES: usize = 32 << 10;

pub const WHOLE_FILE: Range<u64> = 0..u64::MAX;

static VIEWS: Global<Vec<View>> = Global::new(Vec::new());

/// Pages of one protection that show a part of a file. They are mapped for as long as it is listed.
#[derive(Clone)]
struct View {
    space: Space,
    pages: Range<u64>,
    /// Of its first byte in the file.
    offset: u64,
    protection: Protection,
    /// It is or has been writable, so it may differ from the file.
    may_differ: bool,
    identity: Identity,
    handle: vfs::File,
    /// Keeps `handle` open, and with it the locks of the open file, as a mapping does on Linux.
    file: Rc<OpenFile>,
}

impl View {
    fn offsets(&self) -> Range<u64> {
        self.offset..self.offset + (self.pages.end - self.pages.start)
    }

    fn address_of(&self, offset: u64) -> u64 {
        self.pages.start + (offset - self.offset)
    }

    /// The part of `offsets` that it shows of that file, unless that is none.
    fn shows(&self, identity: Identity, offsets: &Range<u64>) -> Option<Range<u64>> {
        Some(common(&self.offsets(), offsets))
            .filter(|it| self.identity == identity && !it.is_empty())
    }

    fn is_within(&self, space: Space, pages: &Range<u64>) -> bool {
        self.space == space && !common(&self.pages, pages).is_empty()
    }

    /// Copies between `bytes` and what it shows from `offset` on, whatever its protection.
    fn copy(&self, offset: u64, bytes: &mut [u8], direction: Direction) -> Result<()> {
        let (start, length) = (self.address_of(offset), bytes.len());
        let end = start + length as u64;
        require(self.pages.start <= start && end <= self.pages.end, EIO)?;
        let needed = if direction == Direction::In { READ_WRITE } else { Protection::READ };
        let first_page = start - start % PAGE_BYTES;
        let protect = |protection| match self.protection.contains(needed) {
            true => Ok(()),
            false => self.space.protect(
                first_page,
                end.next_multiple_of(PAGE_BYTES) - first_page,
                protection,
            ),
        };
        protect(needed)?;
        // SAFETY: the range is the application's, is mapped, and now allows this. A call whose own
        // buffer lies in it is written back before the buffer is filled, and reloaded after its
        // last use.
        unsafe {
            match direction {
                Direction::In => (start as *mut u8).copy_from(bytes.as_ptr(), length),
                Direction::Out => (start as *const u8).copy_to(bytes.as_mut_ptr(), length),
            }
        }
        Ok(protect(self.protection)?)
    }

    /// Reads the file from `offset` on, as far as `room`, `end` and the file go.
    fn read<'a>(&self, offset: u64, end: u64, room: &'a mut [u8]) -> Result<&'a mut [u8]> {
        let wanted_bytes = room.len().min((end - offset) as usize);
        let mut sink = Sink::new(&mut room[..wanted_bytes]);
        vfs::read_at(self.handle, offset, &mut sink)?;
        let length = sink.len();
        Ok(&mut room[..length])
    }

    fn load(&self, offsets: Range<u64>) -> Result<()> {
        let mut room = buffer(&offsets)?;
        for offset in offsets.clone().step_by(STEP_BYTES) {
            match self.read(offset, offsets.end, &mut room)? {
                [] => break,
                stored => self.copy(offset, stored, Direction::In)?,
            }
        }
        Ok(())
    }

    /// Gives the file, and the other views of it, the bytes that have been stored here. Those past
    /// the end of the file go nowhere.
    fn write_back(&self, offsets: Range<u64>, all: &[View]) -> Result<()> {
        if !self.may_differ {
            return Ok(());
        }
        let (mut old_room, mut new_room) = (buffer(&offsets)?, buffer(&offsets)?);
        for offset in offsets.clone().step_by(STEP_BYTES) {
            let old = &*self.read(offset, offsets.end, &mut old_room)?;
            if old.is_empty() {
                break;
            }
            let new = &mut new_room[..old.len()];
            self.copy(offset, new, Direction::Out)?;
            if old == new {
                continue;
            }
            let differs = |index: &usize| old[*index] != new[*index];
            let first = (0..old.len()).find(differs).unwrap_or_default();
            let end = (0..old.len()).rfind(differs).unwrap_or_default() + 1;
            let (old, new, offset) = (&old[first..end], &new[first..end], offset + first as u64);
            require(vfs::write_at(self.handle, offset, Source::new(new))? == new.len(), ENOSPC)?;
            for other in all.iter().filter(|other| !core::ptr::eq(*other, self)) {
                if let Some(part) = other.shows(self.identity, &(offset..offset + new.len() as u64))
                {
                    let skipped = (part.start - offset) as usize;
                    other.merge(part, &old[skipped..], &new[skipped..])?;
                }
            }
        }
        Ok(())
    }

    /// Takes the bytes that changed from `old` to `new`, and keeps its own stores to the rest.
    fn merge(&self, offsets: Range<u64>, old: &[u8], new: &[u8]) -> Result<()> {
        let mut own = buffer(&offsets)?;
        self.copy(offsets.start, &mut own, Direction::Out)?;
        let pairs = own.iter_mut().zip(old.iter().zip(new));
        pairs.filter(|(_, (old, new))| old != new).for_each(|(own, (_, new))| *own = *new);
        self.copy(offsets.start, &mut own, Direction::In)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    In,
    Out,
}

fn common(first: &Range<u64>, second: &Range<u64>) -> Range<u64> {
    first.start.max(second.start)..first.end.min(second.end)
}

/// Room for one step through `offsets`.
fn buffer(offsets: &Range<u64>) -> Result<Vec<u8>> {
    let length = STEP_BYTES.min((offsets.end - offsets.start) as usize);
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(length)?;
    buffer.resize(length, 0);
    Ok(buffer)
}

/// Shows `visit` each view of a part of a file, with what it shows of that, and all views.
#[inline]
fn each_of(
    node: &Node,
    offsets: Range<u64>,
    visit: impl Fn(&View, Range<u64>, &[View]) -> Result<()>,
) -> Result<()> {
    VIEWS.with(|views| {
        views.iter().try_for_each(|view| match view.shows(node.identity, &offsets) {
            Some(part) => visit(view, part, views),
            None => Ok(()),
        })
    })
}

/// For a caller that is about to read these bytes of a file, or to make them last.
#[inline]
pub fn write_back(node: &Node, offsets: Range<u64>) -> Result<()> {
    each_of(node, offsets, View::write_back)
}

/// For a caller that has written these bytes of a file.
#[inline]
pub fn reload(node: &Node, offsets: Range<u64>) -> Result<()> {
    each_of(node, offsets, |view, part, _| view.load(part))
}

/// For a caller that has set a file's size. What lies past it reads as zero.
pub fn cut(node: &Node, size_bytes: u64) -> Result<()> {
    each_of(node, size_bytes..u64::MAX, |view, part, _| {
        let whole_pages = part.start.next_multiple_of(PAGE_BYTES);
        if part.start < whole_pages {
            view.copy(part.start, &mut buffer(&(part.start..whole_pages))?, Direction::In)?;
        }
        if whole_pages < part.end {
            view.space.discard(view.address_of(whole_pages), part.end - whole_pages)?;
        }
        Ok(())
    })
}

/// Lists mapped pages that hold a copy of `file` from `offset` on.
pub(super) fn add(
    (space, pages, protection): (Space, Range<u64>, Protection),
    file: Rc<OpenFile>,
    offset: u64,
) -> Result<()> {
    let &Node { identity, file: handle, .. } = file.downcast().ok_or(EIO)?;
    let may_differ = protection.contains(Protection::WRITE);
    let view = View { space, pages, offset, protection, may_differ, identity, handle, file };
    VIEWS.with(|views| push(views, view))
}

fn push(views: &mut Vec<View>, view: View) -> Result<()> {
    require(views.len() < MAX_VIEWS, ENOMEM)?;
    views.try_reserve(1)?;
    views.push(view);
    Ok(())
}

/// Splits views, so that each lies wholly inside `pages` or wholly outside.
pub(super) fn split(space: Space, pages: &Range<u64>) -> Result<()> {
    VIEWS.with(|views| {
        for address in [pages.start, pages.end] {
            let straddles = |it: &View| it.pages.start < address && address < it.pages.end;
            if let Some(index) = views.iter().position(|it| it.space == space && straddles(it)) {
                let lower = views[index].clone();
                let offset = lower.offset + (address - lower.pages.start);
                push(views, View { pages: address..lower.pages.end, offset, ..lower })?;
                views[index].pages.end = address;
            }
        }
        Ok(())
    })
}

/// Writes back what `pages` show, and with `lasting` waits for the file system too. One failure
/// does not keep the rest from being written.
pub(super) fn sync(space: Space, pages: &Range<u64>, lasting: bool) -> Result<()> {
    VIEWS.with(|views| {
        let results = views.iter().filter(|view| view.is_within(space, pages)).map(|view| {
            let part = common(&view.pages, pages);
            let offset_of = |address: u64| view.offset + (address - view.pages.start);
            view.write_back(offset_of(part.start)..offset_of(part.end), views)?;
            if lasting && view.may_differ { Ok(vfs::sync(view.handle)?) } else { Ok(()) }
        });
        results.reduce(Result::and).unwrap_or(Ok(()))
    })
}

/// Forgets the views in `pages`, which [`split`] has seen.
pub(super) fn remove(space: Space, pages: &Range<u64>) {
    VIEWS.with(|views| views.retain(|view| !view.is_within(space, pages)));
}

/// Fails unless each view in `pages` may have this protection.
pub(super) fn check(space: Space, pages: &Range<u64>, protection: Protection) -> Result<()> {
    VIEWS.with(|views| {
        let mut within = views.iter().filter(|view| view.is_within(space, pages));
        within.try_for_each(|view| allow(&view.file, protection))
    })
}

/// Fails unless a view of `file` may have this protection. None can run, since a write to the file
/// would change code that has been checked.
pub fn allow(file: &OpenFile, protection: Protection) -> Result<()> {
    require(!protection.contains(Protection::EXECUTE), EACCES)?;
    require(!protection.contains(Protection::WRITE) || file.require_writable().is_ok(), EACCES)
}

/// Records the new protection of `pages`, which [`split`] has seen.
pub(super) fn protect(space: Space, pages: &Range<u64>, protection: Protection) {
    VIEWS.with(|views| {
        for view in views.iter_mut().filter(|view| view.is_within(space, pages)) {
            view.protection = protection;
            view.may_differ |= protection.contains(Protection::WRITE);
        }
    });
}

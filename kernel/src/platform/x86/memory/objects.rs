//! Memory objects. Each is a sparse tree whose leaves are frames, of which it is one of the owners.
//!
//! The monitor has the nodes of the trees mapped, and none of the frames that they lead to.

use core::ops::Range;
use core::sync::atomic::AtomicU16;
use core::sync::atomic::Ordering::Relaxed;

use abi::call::{Error, Protection};
use abi::layout::{MAX_OBJECTS, PAGE_BYTES};

use super::cover::{ENTRIES, span};
use super::entry::Entry;
use super::ledger::{Ledger, MAX_RECORDS, Record};
use super::scratch::{self, Alias, Place};
use super::{MANAGER, Manager, window};

/// A node is mapped this far above its frame.
const NODES: u64 = 0xffff_c000_0000_0000;

/// Marks a leaf, as a frame's address may be zero.
const HAS_FRAME: u64 = 1;

/// The ledger's number for each of the core's.
static NUMBERS: [AtomicU16; MAX_OBJECTS] = [const { AtomicU16::new(0) }; MAX_OBJECTS];

pub fn create(object: usize, bytes: u64) -> Result<(), Error> {
    super::allow_sharing()?;
    if !MANAGER.lock().tables.ledger.has_records() {
        let start = window::try_lazy(size_of::<[Record; MAX_RECORDS]>() as u64)?;
        // SAFETY: the pages are zeros, mapped for good, and have no other use.
        let records = unsafe { core::slice::from_raw_parts_mut(start.cast(), MAX_RECORDS) };
        MANAGER.lock().tables.ledger = Ledger::new(records);
    }
    // Records are used under the lock, where no page may fault.
    let untouched = MANAGER.lock().tables.ledger.next_untouched();
    if let Some(start) = untouched.map(|record| record as u64) {
        let end = start + size_of::<Record>() as u64;
        super::populate(start - start % PAGE_BYTES..end.next_multiple_of(PAGE_BYTES))?;
    }
    let levels = 1 + (1..).take_while(|&levels| span(levels + 1) < bytes).count() as u32;
    let number = MANAGER.lock().tables.ledger.add(levels).ok_or(Error::OutOfMemory)?;
    NUMBERS[object].store(number, Relaxed);
    Ok(())
}

/// The parts of `bytes` from `offset` on that lie in each page: the page's offset, the part's
/// place in the page, and its place in a buffer.
pub(super) fn parts(offset: u64, bytes: usize) -> impl Iterator<Item = (u64, usize, Range<usize>)> {
    let mut done = 0;
    core::iter::from_fn(move || {
        let at = offset + done as u64;
        let within = at % PAGE_BYTES;
        let part = done..bytes.min(done + (PAGE_BYTES - within) as usize);
        done = part.end;
        (!part.is_empty()).then_some((at - within, within as usize, part))
    })
}

pub fn read(object: usize, offset: u64, room: &mut [u8]) {
    for (page, within, part) in parts(offset, room.len()) {
        // The buffer may fault, so the lock ends here. The handle keeps the frame.
        let frame = MANAGER.lock().frame_of(NUMBERS[object].load(Relaxed), page);
        let room = &mut room[part];
        match frame.map(|frame| Alias::new(Place::Transfer, frame)) {
            // SAFETY: the part is within the page. The buffer may be a view of the same frame, but
            // any bytes are valid.
            Some(alias) => unsafe {
                alias.start::<u8>().add(within).copy_to(room.as_mut_ptr(), room.len());
            },
            None => room.fill(0),
        }
    }
}

pub fn write(object: usize, offset: u64, data: &[u8]) -> Result<(), Error> {
    for (page, within, part) in parts(offset, data.len()) {
        let (number, data) = (NUMBERS[object].load(Relaxed), &data[part]);
        // A frame that is about to be overwritten need not be zeroed, unless the buffer could turn
        // out to be a view of it. Touching the buffer first settles that.
        for byte in [&data[0], &data[data.len() - 1]] {
            // SAFETY: it is a reference.
            unsafe { core::ptr::read_volatile(byte) };
        }
        let mut manager = MANAGER.lock();
        let keep = manager.reserve_frames;
        let frame = manager.frame_or_new(number, page, keep, data.len() < PAGE_BYTES as usize)?;
        let alias = Alias::new(Place::Transfer, frame);
        drop(manager);
        // SAFETY: as in `read`.
        unsafe { alias.start::<u8>().add(within).copy_from(data.as_ptr(), data.len()) };
    }
    Ok(())
}

/// A page that is mapped somewhere keeps its frame, and is zeroed there.
pub fn discard(object: usize, offsets: Range<u64>) {
    let (mut manager, number) = (MANAGER.lock(), NUMBERS[object].load(Relaxed));
    let Record { root, levels, .. } = *manager.tables.ledger.record(number);
    manager.tables.ledger.record(number).root = manager.prune(root, levels, 0, Some(&offsets));
}

pub fn release(object: usize) {
    let mut manager = MANAGER.lock();
    manager.tables.ledger.let_go(NUMBERS[object].load(Relaxed), 1);
    manager.end_unused_objects();
}

pub fn show(
    range: Range<u64>,
    protection: Protection,
    key: u64,
    (object, offset): (usize, u64),
    shared: bool,
) -> Result<(), Error> {
    let number = NUMBERS[object].load(Relaxed);
    let view = Entry::lazy(protection, key).viewing(number, offset, range.start, shared);
    let mut manager = MANAGER.lock();
    let keep = manager.keep_for(range.start);
    manager.edit(range, keep, |_| view)
}

/// The offset of the first page, from the one at `from` on, that has a frame.
#[cfg(feature = "qemu")]
pub(super) fn next_frame(object: usize, from: u64) -> Option<u64> {
    fn search(link: u64, level: u32, start: u64, from: u64) -> Option<u64> {
        if link == 0 || level == 0 {
            return (link != 0).then_some(start);
        }
        let first = from.saturating_sub(start) / span(level);
        (first..ENTRIES).map(|index| start + index * span(level)).find_map(|offset| {
            // SAFETY: a node is mapped for as long as it is in a tree.
            search(unsafe { word(link, level, offset).read() }, level - 1, offset, from)
        })
    }
    let record = *MANAGER.lock().tables.ledger.record(NUMBERS[object].load(Relaxed));
    search(record.root, record.levels, 0, from)
}

/// The word of a node, which is at `level`, that leads to `offset`.
fn word(node: u64, level: u32, offset: u64) -> *mut u64 {
    (node as *mut u64).wrapping_add((offset / span(level) % ENTRIES) as usize)
}

impl Manager {
    pub(super) fn frame_of(&mut self, object: u16, offset: u64) -> Option<u64> {
        let Record { root, levels, .. } = *self.tables.ledger.record(object);
        let leaf = (1..=levels).rev().try_fold(root, |node, level| {
            // SAFETY: a node is mapped for as long as it is in a tree.
            (node != 0).then(|| unsafe { word(node, level, offset).read() })
        })?;
        leaf.checked_sub(HAS_FRAME)
    }

    /// Unless it is `zeroed`, a new frame has to be overwritten before anything else runs.
    pub(super) fn frame_or_new(
        &mut self,
        object: u16,
        offset: u64,
        keep: u64,
        zeroed: bool,
    ) -> Result<u64, Error> {
        let record = self.tables.ledger.record(object);
        let (levels, mut link) = (record.levels, &raw mut record.root);
        // SAFETY: each link is in a record or a node, to neither of which a reference is live.
        unsafe {
            for level in (1..=levels).rev() {
                if link.read() == 0 {
                    link.write(self.new_node(keep)?);
                }
                link = word(link.read(), level, offset);
            }
            if link.read() == 0 {
                let frame = self.tables.frames.take(keep).ok_or(Error::OutOfMemory)?;
                if zeroed {
                    scratch::fill(frame, 0);
                }
                link.write(frame + HAS_FRAME);
            }
            Ok(link.read() - HAS_FRAME)
        }
    }

    #[inline]
    pub(super) fn end_unused_objects(&mut self) {
        while let Some(Record { root, levels, .. }) = self.tables.ledger.take_unused() {
            self.prune(root, levels, 0, None);
        }
    }

    fn new_node(&mut self, keep: u64) -> Result<u64, Error> {
        let frame = self.tables.frames.take(keep).ok_or(Error::OutOfMemory)?;
        let slot = self.tables.slot(NODES + frame, keep);
        let slot = slot.inspect_err(|_| self.tables.frames.give_back(frame))?;
        scratch::fill(frame, 0);
        slot.set(Entry::monitor_data().backed_by(frame));
        Ok(NODES + frame)
    }

    /// Empties the part of a tree that starts at offset `start`: what is `discarded` of it, or all
    /// of an object that has ended. Level 0 is a leaf. Returns what replaces `link`.
    fn prune(&mut self, link: u64, level: u32, start: u64, discarded: Option<&Range<u64>>) -> u64 {
        let spared = |it: &Range<u64>| it.end <= start || start + span(level + 1) <= it.start;
        if link == 0 || discarded.is_some_and(spared) {
            return link;
        }
        if level == 0 {
            let frame = link - HAS_FRAME;
            if discarded.is_some() && self.tables.frames.is_shared(frame) {
                scratch::fill(frame, 0);
                return link;
            }
            self.tables.frames.give_back(frame);
            return 0;
        }
        let mut left = 0;
        for offset in (0..ENTRIES).map(|index| start + index * span(level)) {
            let word = word(link, level, offset);
            // SAFETY: the node is mapped, and no reference to it exists.
            unsafe {
                if word.read() != 0 {
                    word.write(self.prune(word.read(), level - 1, offset, discarded));
                    left |= word.read();
                }
            }
        }
        if left != 0 {
            return link;
        }
        self.tables
            .edit(link..link + PAGE_BYTES, 0, |_| Entry::UNMAPPED)
            .expect("a backed page has its tables");
        0
    }
}

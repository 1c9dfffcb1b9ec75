//! The page tables, reached through an entry of the root that points at the root.
//!
//! Level 1 is the last, whose entries are pages, and level 4 is the root.

use core::arch::x86_64::{__m128i, _mm_set1_epi64x};
use core::ops::Range;

use abi::call::Error;
use abi::layout::PAGE_BYTES;
use x86_64::VirtAddr;
use x86_64::instructions::tlb;

use super::Page;
use super::entry::Entry;
use super::frames::Frames;

pub const ENTRIES: u64 = 512;
const ROOT_LEVEL: u32 = 4;

pub const RECURSIVE_INDEX: u64 = 510;
const RECURSIVE_BASE: u64 = 0xffff << 48 | RECURSIVE_INDEX << 39;

/// Past this many changed pages, flushing the whole TLB is cheaper than flushing each.
const MAX_SINGLE_FLUSHES: u32 = 32;

/// Where a frame is mapped for the moment that it takes to fill it.
pub static SCRATCH: Page = Page::new();

/// The bytes under one entry.
const fn span(level: u32) -> u64 {
    PAGE_BYTES << (9 * (level - 1))
}

/// The place of the entry for an address, under tables that exist.
#[derive(Clone, Copy)]
struct Slot(*mut Entry);

impl Slot {
    fn of(level: u32, address: u64) -> Self {
        let step = |address: u64, _| RECURSIVE_BASE | (address >> 9 & (span(ROOT_LEVEL) - 8));
        Self((0..level).fold(address, step) as *mut Entry)
    }

    fn get(self) -> Entry {
        // SAFETY: this module makes a slot only after it has seen the table above present.
        unsafe { self.0.read_volatile() }
    }

    fn set(self, entry: Entry) {
        // SAFETY: as in `get`.
        unsafe { self.0.write_volatile(entry) }
    }
}

fn flush(address: u64) {
    tlb::flush(VirtAddr::new_truncate(address));
}

/// The parts of `range` under each entry of a level.
fn pieces(level: u32, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let mut start = range.start;
    core::iter::from_fn(move || {
        let piece = start..range.end.min((start | (span(level) - 1)).saturating_add(1));
        start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}

/// Whether an address is a view of the tables, where entries of every level look like pages.
pub fn shows_tables(address: u64) -> bool {
    address & !(span(ROOT_LEVEL) - 1) == RECURSIVE_BASE
}

/// The entry that governs an address, and its level.
fn find(address: u64) -> (u32, Entry) {
    let mut level = ROOT_LEVEL;
    loop {
        let entry = Slot::of(level, address).get();
        if level == 1 || !entry.is_present() {
            return (level, entry);
        }
        level -= 1;
    }
}

pub fn lookup(address: u64) -> Entry {
    find(address).1
}

/// The entries that govern a range, each with how many of the range's pages it covers.
pub fn leaves(range: Range<u64>) -> impl Iterator<Item = (Entry, u64)> {
    let mut start = range.start;
    core::iter::from_fn(move || {
        let (level, entry) = (start < range.end).then(|| find(start))?;
        let piece = pieces(level, start..range.end).next()?;
        start = piece.end;
        Some((entry, (piece.end - piece.start) / PAGE_BYTES))
    })
}

/// Fills a frame with one word. It has a ring-0 address only until this returns.
fn fill(frame: u64, word: u64) {
    let (page, slot) = (SCRATCH.address(), Slot::of(1, SCRATCH.address()));
    slot.set(Entry::monitor_data().backed_by(frame));
    // Under TCG these stores are several times faster than a string instruction.
    for index in 0..PAGE_BYTES as usize / size_of::<__m128i>() {
        // SAFETY: the page is mapped to a frame that nothing else uses, and x86-64 has SSE2.
        unsafe { (page as *mut __m128i).add(index).write_volatile(_mm_set1_epi64x(word as i64)) };
    }
    slot.set(Entry::UNMAPPED);
    flush(page);
}

/// The right to change the tables, and the frames to do it with.
///
/// Where a method takes `keep`, it fails rather than leave fewer frames than that free.
pub struct Tables {
    pub frames: Frames<'static>,
}

impl Tables {
    /// Replaces each entry that governs `range` with what `change` makes of it, which is the same
    /// frame or none. On failure nothing has changed.
    pub fn edit(
        &mut self,
        range: Range<u64>,
        keep: u64,
        change: impl Fn(Entry) -> Entry,
    ) -> Result<(), Error> {
        if range.is_empty() {
            return Ok(());
        }
        // Only the entries that straddle an end need new tables, so nothing can fail after this.
        for edge in [range.start, range.end] {
            self.descend(edge, keep, |level, entry| {
                !edge.is_multiple_of(span(level)) && change(entry) != entry
            })?;
        }
        let mut stale_pages = 0;
        self.edit_level(ROOT_LEVEL, range, &change, &mut stale_pages);
        if stale_pages > MAX_SINGLE_FLUSHES {
            tlb::flush_all();
        }
        Ok(())
    }

    /// Gives a lazy page a frame of zeros.
    pub fn back(&mut self, page: u64, keep: u64) -> Result<u64, Error> {
        self.descend(page, keep, |_, _| true)?;
        let frame = self.frames.take(keep).ok_or(Error::OutOfMemory)?;
        fill(frame, 0);
        let slot = Slot::of(1, page);
        slot.set(slot.get().backed_by(frame));
        Ok(frame)
    }

    /// Sets one page's entry, and leaves the old frame and the TLB to the caller.
    pub fn set(&mut self, page: u64, entry: Entry) -> Result<(), Error> {
        self.descend(page, 0, |_, _| true)?;
        Slot::of(1, page).set(entry);
        Ok(())
    }

    /// Clears an entry of the root, and leaves the tables under it to the caller.
    pub fn forget_root_entry(&mut self, address: u64) {
        Slot::of(ROOT_LEVEL, address).set(Entry::UNMAPPED);
        tlb::flush_all();
    }

    /// Turns the entry that governs `address` into a table of its copies, for as long as `wanted`.
    fn descend(
        &mut self,
        address: u64,
        keep: u64,
        wanted: impl Fn(u32, Entry) -> bool,
    ) -> Result<(), Error> {
        let (found_level, entry) = find(address);
        for level in (2..=found_level).rev().take_while(|&level| wanted(level, entry)) {
            let frame = self.frames.take(keep).ok_or(Error::OutOfMemory)?;
            fill(frame, entry.bits());
            Slot::of(level, address).set(Entry::table(frame));
        }
        Ok(())
    }

    fn edit_level(
        &mut self,
        level: u32,
        range: Range<u64>,
        change: &impl Fn(Entry) -> Entry,
        stale_pages: &mut u32,
    ) {
        for piece in pieces(level, range) {
            let (address, slot) = (piece.start, Slot::of(level, piece.start));
            let old = slot.get();
            if level > 1 && old.is_present() {
                self.edit_level(level - 1, piece, change, stale_pages);
                self.fold(level, address);
                continue;
            }
            let new = change(old);
            if new == old {
                continue;
            }
            slot.set(new);
            if let (Some(frame), None) = (old.frame(), new.frame()) {
                self.frames.give_back(frame);
            }
            if old.is_present() {
                *stale_pages = stale_pages.saturating_add(1);
                if *stale_pages <= MAX_SINGLE_FLUSHES {
                    flush(address);
                }
            }
        }
    }

    /// Frees the table under an entry if its entries are all alike and point to nothing.
    fn fold(&mut self, level: u32, address: u64) {
        let sample = Slot::of(level - 1, address).get();
        if sample.is_present() || sample.frame().is_some() {
            return;
        }
        let first = Slot::of(level - 1, address & !(span(level) - 1)).0;
        if (0..ENTRIES as usize).all(|index| Slot(first.wrapping_add(index)).get() == sample) {
            let slot = Slot::of(level, address);
            self.frames.give_back(slot.get().address());
            slot.set(sample);
            // The CPU may have cached the table both as a page and as a step towards `address`.
            flush(first as u64);
            flush(address);
        }
    }
}

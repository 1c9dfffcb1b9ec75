//! The page tables, reached through an entry of the root that points at the root.
//!
//! Level 1 is the last, whose entries are pages, and level 4 is the root.

use core::ops::Range;

use abi::call::Error;
use abi::layout::PAGE_BYTES;
use x86_64::VirtAddr;
use x86_64::instructions::tlb;

use super::cover::{ENTRIES, ROOT_LEVEL, span};
use super::entry::Entry;
use super::frames::Frames;
use super::ledger::Ledger;
use super::scratch::fill;

pub const RECURSIVE_INDEX: u64 = 510;
const RECURSIVE_BASE: u64 = 0xffff << 48 | RECURSIVE_INDEX << 39;

/// Past this many changed pages, flushing the whole TLB is cheaper than flushing each.
const MAX_SINGLE_FLUSHES: u32 = 32;

/// The place of the entry for an address, under tables that exist.
#[derive(Clone, Copy)]
pub struct Slot(*mut Entry);

impl Slot {
    pub fn of(level: u32, address: u64) -> Self {
        let step = |address: u64, _| RECURSIVE_BASE | (address >> 9 & (span(ROOT_LEVEL) - 8));
        Self((0..level).fold(address, step) as *mut Entry)
    }

    /// A later slot of the same table.
    pub fn after(self, count: usize) -> Self {
        Self(self.0.wrapping_add(count))
    }

    pub fn get(self) -> Entry {
        // SAFETY: a slot is made only after the table above has been seen present.
        unsafe { self.0.read_volatile() }
    }

    pub fn set(self, entry: Entry) {
        // SAFETY: as in `get`.
        unsafe { self.0.write_volatile(entry) }
    }
}

pub fn flush(address: u64) {
    tlb::flush(VirtAddr::new_truncate(address));
}

pub fn flush_all() {
    cfg_select! {
        // SAFETY: it is the current root.
        feature = "nested" => unsafe { crate::platform::x86::nested::registers::load_cr3(root()) },
        _ => tlb::flush_all(),
    }
}

/// The frame of the root table that is in use.
#[cfg(feature = "nested")]
pub fn root() -> u64 {
    x86_64::registers::control::Cr3::read_raw().0.start_address().as_u64()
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

/// The first page of a range whose entry is `wanted`.
#[cfg(feature = "qemu")]
pub fn first_page(range: Range<u64>, wanted: impl Fn(Entry) -> bool) -> Option<u64> {
    let mut page = range.start;
    for (entry, pages) in leaves(range) {
        if wanted(entry) {
            return Some(page);
        }
        page += pages * PAGE_BYTES;
    }
    None
}

/// The right to change the tables, and the frames to do it with.
///
/// Where a method takes `keep`, it fails rather than leave fewer frames than that free.
pub struct Tables {
    pub frames: Frames<'static>,
    pub ledger: Ledger<'static>,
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
            flush_all();
        }
        Ok(())
    }

    /// Gives a lazy page a frame of zeros.
    pub fn back(&mut self, page: u64, keep: u64) -> Result<u64, Error> {
        let slot = self.slot(page, keep)?;
        let frame = self.frames.take(keep).ok_or(Error::OutOfMemory)?;
        fill(frame, 0);
        slot.set(slot.get().backed_by(frame));
        Ok(frame)
    }

    /// The slot of one page, with the tables above it made.
    pub fn slot(&mut self, page: u64, keep: u64) -> Result<Slot, Error> {
        self.descend(page, keep, |_, _| true).map(|()| Slot::of(1, page))
    }

    /// Makes the slot for `address` at `level` exist for good.
    pub fn pin(&mut self, level: u32, address: u64, keep: u64) -> Result<(), Error> {
        self.descend(address, keep, |above, _| above > level)?;
        if level < ROOT_LEVEL {
            let slot = Slot::of(level + 1, address);
            slot.set(slot.get().pinned());
        }
        Ok(())
    }

    /// Sets one page's entry, and leaves the old frame and the TLB to the caller.
    pub fn set(&mut self, page: u64, entry: Entry) -> Result<(), Error> {
        self.slot(page, 0).map(|slot| slot.set(entry))
    }

    /// Clears an entry of the root, and leaves the tables under it to the caller.
    pub fn forget_root_entry(&mut self, address: u64) {
        Slot::of(ROOT_LEVEL, address).set(Entry::UNMAPPED);
        flush_all();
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
        let first = Slot::of(level, range.start);
        for (index, piece) in pieces(level, range).enumerate() {
            let (address, slot) = (piece.start, first.after(index));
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
            if new.frame().is_none() {
                self.hold(level, new);
                self.let_go(level, old);
            }
            if old.is_present() {
                *stale_pages = stale_pages.saturating_add(1);
                if *stale_pages <= MAX_SINGLE_FLUSHES {
                    flush(address);
                }
            }
        }
    }

    /// Counts one more entry like this, which is not a table, among the users of what it names.
    #[inline]
    pub fn hold(&mut self, level: u32, entry: Entry) {
        if let Some(frame) = entry.frame() {
            self.frames.share(frame);
        } else if let Some(object) = entry.object() {
            self.ledger.hold(object, span(level) / PAGE_BYTES);
        }
    }

    /// The opposite of [`Self::hold`].
    #[inline]
    pub fn let_go(&mut self, level: u32, entry: Entry) {
        if let Some(frame) = entry.frame() {
            self.frames.give_back(frame);
        } else if let Some(object) = entry.object() {
            self.ledger.let_go(object, span(level) / PAGE_BYTES);
        }
    }

    /// Frees the table under an entry if its entries are all alike and point to nothing.
    fn fold(&mut self, level: u32, address: u64) {
        let sample = Slot::of(level - 1, address).get();
        let slot = Slot::of(level, address);
        if sample.is_present() || sample.frame().is_some() || slot.get().is_pinned() {
            return;
        }
        let first = Slot::of(level - 1, address & !(span(level) - 1));
        if (0..ENTRIES as usize).all(|index| first.after(index).get() == sample) {
            self.frames.give_back(slot.get().address());
            slot.set(sample);
            // The CPU may have cached the table both as a page and as a step towards `address`.
            flush(first.0 as u64);
            flush(address);
        }
    }
}

//! Address spaces.
//!
//! There is one root. A space is its own values for the few entries that govern the private
//! ranges, and the tables under those. So all else is common to the spaces with nothing to keep in
//! step, and the recursive view of the tables always shows the current one.

use alloc::vec::Vec;
use core::ops::Range;

use abi::call::Error;
use abi::layout::{APP_SPACE, ARENA_BASE, MAX_SPACES};
use abi::plan::{Region, RegionKind};
use spin::Mutex;
use x86_64::VirtAddr;
use x86_64::registers::segmentation::{GS, Segment64};

use super::MANAGER;
use super::cover::{Run, cover, span};
use super::entry::Entry;
use super::scratch::{self, Alias, Place};
use super::tables::{self, Slot, Tables};
use crate::memory::region_of;
use crate::platform::x86::NESTED;

struct Spaces {
    /// The entries that differ between spaces. Empty until the first fork.
    runs: Vec<Run>,
    /// The current space's is out of date.
    saved: Vec<Saved>,
}

#[derive(Clone, Default)]
struct Saved {
    /// Its values for the runs.
    entries: Vec<Entry>,
    /// The monitor has no use for it, but a program can set it.
    gs_base: u64,
    sink: Option<u64>,
}

static SPACES: Mutex<Spaces> = Mutex::new(Spaces { runs: Vec::new(), saved: Vec::new() });

fn slots(run: Run) -> impl Iterator<Item = Slot> {
    let first = Slot::of(run.level, run.start);
    (0..run.count).map(move |index| first.after(index))
}

/// Takes in the addresses beside a range that are never mapped, so that few entries cover it.
fn widen(range: Range<u64>) -> Range<u64> {
    if range == APP_SPACE {
        0..range.end
    } else if range.start >= ARENA_BASE {
        // The plan starts each region of the arena on such a boundary.
        range.start..range.end.next_multiple_of(span(3))
    } else {
        range
    }
}

/// A vector with every element written, so that using it under the lock on the tables cannot fault.
fn filled<T: Clone>(value: T, count: usize) -> Result<Vec<T>, Error> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(count).or(Err(Error::OutOfMemory))?;
    vector.resize(count, value);
    // The compiler would otherwise be free to skip stores that are later overwritten.
    Ok(core::hint::black_box(vector))
}

impl Spaces {
    /// Readies space 0 to have company.
    fn start() -> Result<Self, Error> {
        super::allow_sharing()?;
        let ranges = crate::spaces::private_ranges().filter(|range| !range.is_empty());
        let runs: Vec<_> = ranges.map(widen).flat_map(cover).collect();
        for run in &runs {
            let mut manager = MANAGER.lock();
            let keep = manager.reserve_frames;
            manager.tables.pin(run.level, run.start, keep)?;
        }
        let mut saved = filled(Saved::default(), MAX_SPACES)?;
        saved[0].entries = filled(Entry::UNMAPPED, runs.iter().map(|run| run.count).sum())?;
        Ok(Self { runs, saved })
    }
}

pub fn fork(child: usize, with_memory: bool) -> Result<(), Error> {
    let mut spaces = SPACES.lock();
    // The monitor's heap draws on the reserve, and never gives back.
    MANAGER.lock().require(0)?;
    if spaces.runs.is_empty() {
        *spaces = Spaces::start()?;
    }
    let mut entries = filled(Entry::UNMAPPED, spaces.saved[0].entries.len())?;
    let copied = |run: &Run| with_memory || run.start >= APP_SPACE.end;

    // Another program must not find its parent's registers and arguments there.
    let of_threads = |it: &Region| matches!(it.kind, RegionKind::Stack | RegionKind::Exchange);
    let blank = |run: &Run| !with_memory && region_of(run.start).is_some_and(of_threads);

    let mut manager = MANAGER.lock();
    if manager.sink.is_some() {
        return Err(Error::OutOfMemory);
    }
    manager.require(spaces.runs.iter().copied().filter(copied).map(count_frames).sum())?;
    let mut first = 0;
    for run in &spaces.runs {
        if copied(run) {
            manager.tables.duplicate(*run, &mut entries[first..first + run.count], blank(run));
        }
        first += run.count;
    }
    drop(manager);
    tables::flush_all();
    let gs_base = if with_memory { GS::read_base().as_u64() } else { 0 };
    spaces.saved[child] = Saved { entries, gs_base, sink: None };
    Ok(())
}

pub fn enter(from: usize, to: usize, ending: bool) {
    let Spaces { runs, saved } = &mut *SPACES.lock();
    let mut manager = MANAGER.lock();
    if ending {
        runs.iter().for_each(|&run| manager.tables.dismantle(run));
        manager.end_unused_objects();
        manager.sink.into_iter().for_each(|sink| manager.tables.frames.give_back(sink));
    }
    let [left, entered] = saved.get_disjoint_mut([from, to]).expect("these are two spaces");
    left.sink = core::mem::replace(&mut manager.sink, entered.sink);
    drop(manager);
    left.gs_base = GS::read_base().as_u64();
    // SAFETY: the monitor never uses GS.
    unsafe { GS::write_base(VirtAddr::new_truncate(entered.gs_base)) };
    let mut pairs = left.entries.iter_mut().zip(&entered.entries);
    for &run in runs.iter() {
        for (slot, (old, new)) in slots(run).zip(&mut pairs) {
            *old = slot.get();
            slot.set(*new);
        }
    }
    tables::flush_all();
    if ending {
        saved[from] = Saved::default();
    }
}

/// Whether a fork copies these pages at once. A nested monitor writes gate state, stacks and shadow
/// with write protection off, and would never learn that a frame there had other owners.
fn is_copied_at_once(run: Run) -> bool {
    NESTED && run.start >= APP_SPACE.end
}

/// How many frames a copy of these entries takes.
fn count_frames(run: Run) -> u64 {
    if run.level == 1 {
        let backed = || slots(run).filter(|slot| slot.get().frame().is_some()).count() as u64;
        return if is_copied_at_once(run) { backed() } else { 0 };
    }
    let tables = slots(run).enumerate().filter(|(_, slot)| slot.get().is_present());
    tables.map(|(index, _)| 1 + count_frames(Run::under(run.level, run.address(index)))).sum()
}

impl Tables {
    /// Makes `copies` govern the same pages as `run`, and has both copy a private one to write it.
    /// If `blank`, the copies get only the rights. The caller has counted the frames that this
    /// takes, and flushes the TLB.
    fn duplicate(&mut self, run: Run, copies: &mut [Entry], blank: bool) {
        for (index, (slot, copy)) in slots(run).zip(copies).enumerate() {
            let mut entry = slot.get();
            if entry == Entry::UNMAPPED {
                // Most are, and this is the shortest way through.
            } else if run.level > 1 && entry.is_present() {
                let under = Run::under(run.level, run.address(index));
                let frame = self.frames.take(0).expect("the tables have been counted");
                let alias = Alias::new(Place::Table(under.level), frame);
                // SAFETY: the page is mapped to a frame that nothing else uses.
                let table = unsafe { core::slice::from_raw_parts_mut(alias.start(), under.count) };
                self.duplicate(under, table, blank);
                entry = Entry::table(frame);
            } else if blank {
                entry = entry.without_frame();
            } else if let Some(frame) = entry.frame().filter(|_| is_copied_at_once(run)) {
                let own = self.frames.take(0).expect("the pages have been counted");
                scratch::copy(frame, own);
                entry = entry.without_frame().backed_by(own);
            } else {
                self.hold(run.level, entry);
                if entry.frame().is_some() {
                    entry = entry.with_other_owners();
                    slot.set(entry);
                }
            }
            *copy = entry;
        }
    }

    /// Gives up all that lies under these entries, which the caller replaces before a frame is taken.
    fn dismantle(&mut self, run: Run) {
        for (index, slot) in slots(run).enumerate() {
            let entry = slot.get();
            if run.level > 1 && entry.is_present() {
                self.dismantle(Run::under(run.level, run.address(index)));
                self.frames.give_back(entry.address());
            } else if entry != Entry::UNMAPPED {
                self.let_go(run.level, entry);
            }
        }
    }
}

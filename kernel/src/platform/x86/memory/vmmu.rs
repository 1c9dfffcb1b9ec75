//! The virtual MMU: outer code's own page tables, which it changes only through these operations.
//!
//! Its pages are frames that nothing else maps, and its tables govern only [`OUTER_SPACE`]. So no
//! other part of the monitor has to know of either.

use alloc::collections::{BTreeMap, BTreeSet};

use abi::call::Error;
use abi::mmu::entry::{ACCESSED, DIRTY, FRAME, KEY_SHIFT, NO_EXECUTE, PRESENT, USER, WRITABLE};
use abi::mmu::{MAX_BATCH, MAX_ENTRIES, MAX_PAGES, OUTER_SPACE, Operation, PageKind, Update};
use abi::plan::{Compartment, MONITOR_KEY, RegionKind};
use spin::Mutex;

use super::cover::{ENTRIES, ROOT_LEVEL, span};
use super::entry::Entry;
use super::scratch::{self, Alias, Place};
use super::tables::{self, RECURSIVE_INDEX, Slot};
use super::{MANAGER, early};
use crate::memory::{borrow, region_of};
use crate::platform::x86::nested::{self, registers};

/// What the monitor knows of a frame that outer code holds.
#[derive(Clone, Copy)]
struct Page {
    owner: u64,
    /// Zero for data.
    level: u32,
}

/// An entry that is present. They sort by the frame that they point to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Mapping {
    frame: u64,
    table: u64,
    index: u64,
}

struct Mmu {
    pages: BTreeMap<u64, Page>,
    mappings: BTreeSet<Mapping>,
    /// The root that the monitor booted with, once it has been asked to load another.
    first_root: Option<u64>,
    /// The TLB may hold an entry that has changed.
    stale: bool,
}

static MMU: Mutex<Mmu> = Mutex::new(Mmu {
    pages: BTreeMap::new(),
    mappings: BTreeSet::new(),
    first_root: None,
    stale: false,
});

pub fn serve(caller: &Compartment, [operation, a, b]: [u64; 3]) -> Result<u64, Error> {
    let (mut mmu, done) = (MMU.lock(), |()| 0);
    let result = match Operation::from_number(operation).ok_or(Error::Invalid)? {
        Operation::Allocate => mmu.allocate(caller),
        Operation::Free => mmu.free(caller, a).map(done),
        Operation::Kind => Ok(mmu.kind(caller, a) as u64),
        Operation::DeclareTable => mmu.declare_table(caller, a, b).map(done),
        Operation::RemoveTable => mmu.remove_table(caller, a).map(done),
        Operation::WriteEntries if b > MAX_BATCH as u64 => Err(Error::Invalid),
        Operation::WriteEntries => mmu.write_entries(caller, borrow(caller, a, b)?).map(done),
        Operation::LoadCr0 => registers::load_cr0(a).map(done),
        Operation::LoadCr3 => mmu.load_root(caller, a).map(done),
        Operation::LoadCr4 => registers::load_cr4(a).map(done),
        Operation::LoadMsr => registers::load_msr(a, b).map(done),
    };
    if core::mem::take(&mut mmu.stale) {
        tables::flush_all();
    }
    result
}

/// Lends the entries of a table of outer code's.
fn with_table<T>(frame: u64, visit: impl FnOnce(&mut [u64; ENTRIES as usize]) -> T) -> T {
    let alias = Alias::new(Place::Transfer, frame);
    // SAFETY: the page is mapped to a frame to which no other reference exists.
    visit(unsafe { &mut *alias.start() })
}

/// Whether an entry of a root is outer code's to write.
fn is_outer(index: u64) -> bool {
    OUTER_SPACE.contains(&(index * span(ROOT_LEVEL)))
}

/// The monitor's heap draws on the reserve, which must be whole before the records grow.
fn require_room(count: usize, limit: usize) -> Result<(), Error> {
    if count > limit { Err(Error::OutOfMemory) } else { MANAGER.lock().require(1) }
}

impl Mmu {
    /// The level of a page of the caller's.
    fn level(&self, caller: &Compartment, frame: u64) -> Result<u32, Error> {
        let own = self.pages.get(&frame).filter(|page| page.owner == caller.index);
        own.map(|page| page.level).ok_or(Error::Denied)
    }

    fn kind(&self, caller: &Compartment, frame: u64) -> PageKind {
        if let Ok(level) = self.level(caller, frame) {
            return PageKind::from_number(level.into()).expect("the first kinds are the levels");
        }
        let Some(region) = early::page_of(frame).and_then(region_of) else {
            return PageKind::Managed;
        };
        match (region.kind, region.key) {
            (RegionKind::Code, MONITOR_KEY) => PageKind::MonitorCode,
            (_, MONITOR_KEY) | (RegionKind::Public, _) => PageKind::MonitorData,
            _ if nested::is_code_of_ring_0(region) => PageKind::OuterCode,
            (RegionKind::Code, _) => PageKind::UserCode,
            _ => PageKind::LinkedData,
        }
    }

    fn mappings_of(&self, frame: u64) -> impl Iterator<Item = &Mapping> {
        let first = |frame| Mapping { frame, table: 0, index: 0 };
        self.mappings.range(first(frame)..first(frame + 1))
    }

    fn allocate(&mut self, caller: &Compartment) -> Result<u64, Error> {
        require_room(self.pages.len() + 1, MAX_PAGES)?;
        let frame = MANAGER.lock().tables.frames.take(0).ok_or(Error::OutOfMemory)?;
        scratch::fill(frame, 0);
        self.pages.insert(frame, Page { owner: caller.index, level: 0 });
        Ok(frame)
    }

    fn free(&mut self, caller: &Compartment, frame: u64) -> Result<(), Error> {
        if self.level(caller, frame)? != 0 || self.mappings_of(frame).next().is_some() {
            return Err(Error::Denied);
        }
        self.pages.remove(&frame);
        MANAGER.lock().tables.frames.give_back(frame);
        Ok(())
    }

    fn declare_table(&mut self, caller: &Compartment, frame: u64, level: u64) -> Result<(), Error> {
        if !(1..=ROOT_LEVEL.into()).contains(&level) {
            return Err(Error::Invalid);
        }
        if self.level(caller, frame)? != 0 {
            return Err(Error::Denied);
        }
        for &Mapping { table, index, .. } in self.mappings_of(frame) {
            with_table(table, |entries| entries[index as usize] &= !WRITABLE);
        }
        scratch::fill(frame, 0);
        self.pages.insert(frame, Page { owner: caller.index, level: level as u32 });
        self.stale = true;
        Ok(())
    }

    fn remove_table(&mut self, caller: &Compartment, table: u64) -> Result<(), Error> {
        let level = self.level(caller, table)?;
        let is_parent = |mapping: &Mapping| self.pages[&mapping.table].level > 1;
        if level == 0 || table == tables::root() || self.mappings_of(table).any(is_parent) {
            return Err(Error::Denied);
        }
        for index in (0..ENTRIES).filter(|&index| level < ROOT_LEVEL || is_outer(index)) {
            self.write(Update { table, index, value: 0 });
        }
        scratch::fill(table, 0);
        self.pages.insert(table, Page { owner: caller.index, level: 0 });
        Ok(())
    }

    /// Writes all of them, or none. No update changes what makes another valid.
    fn write_entries(&mut self, caller: &Compartment, updates: &[Update]) -> Result<(), Error> {
        // The caller's list could lie in a buffer that a device is filling.
        let updates = core::hint::black_box(updates.to_vec());
        updates.iter().try_for_each(|&update| self.check(caller, update))?;
        let added = updates.iter().filter(|update| update.value != 0).count();
        if added != 0 {
            require_room(self.mappings.len() + added, MAX_ENTRIES)?;
        }
        updates.into_iter().for_each(|update| self.write(update));
        Ok(())
    }

    fn check(&self, caller: &Compartment, update: Update) -> Result<(), Error> {
        let Update { table, index, value } = update;
        let level = self.level(caller, table)?;
        if index >= ENTRIES {
            return Err(Error::Invalid);
        }
        if level == 0 || level == ROOT_LEVEL && !is_outer(index) {
            return Err(Error::Denied);
        }
        if value == 0 {
            return Ok(());
        }
        let target = self.level(caller, value & FRAME)?;
        let (required, free) = match (level, target) {
            // A page is under its owner's key, and is never code.
            (1, _) => {
                let key = region_of(caller.statics.start).ok_or(Error::Invalid)?.key;
                let rights = PRESENT | USER | NO_EXECUTE | key << KEY_SHIFT;
                (rights, if target == 0 { WRITABLE } else { 0 })
            }
            // Keys apply only if every level is a user's.
            _ if target == level - 1 => (PRESENT | USER, WRITABLE | NO_EXECUTE),
            _ => return Err(Error::Denied),
        };
        let allowed = value & !(FRAME | ACCESSED | DIRTY | free) == required;
        allowed.then_some(()).ok_or(Error::Denied)
    }

    fn write(&mut self, Update { table, index, value }: Update) {
        let old = with_table(table, |it| core::mem::replace(&mut it[index as usize], value));
        if old != 0 {
            self.mappings.remove(&Mapping { frame: old & FRAME, table, index });
            self.stale = true;
        }
        if value != 0 {
            self.mappings.insert(Mapping { frame: value & FRAME, table, index });
        }
    }

    /// The monitor's part of the address space moves to whichever root is in use.
    fn load_root(&mut self, caller: &Compartment, root: u64) -> Result<(), Error> {
        let first_root = *self.first_root.get_or_insert_with(tables::root);
        if root != first_root && self.level(caller, root)? != ROOT_LEVEL {
            return Err(Error::Denied);
        }
        if root != tables::root() {
            with_table(root, |entries| {
                for index in (0..ENTRIES).filter(|&index| !is_outer(index)) {
                    let own = Slot::of(ROOT_LEVEL, index * span(ROOT_LEVEL)).get();
                    entries[index as usize] = own.bits();
                }
                entries[RECURSIVE_INDEX as usize] = Entry::recursive(root).bits();
            });
        }
        // SAFETY: it has just been given all that the monitor uses.
        unsafe { registers::load_cr3(root) };
        Ok(())
    }
}

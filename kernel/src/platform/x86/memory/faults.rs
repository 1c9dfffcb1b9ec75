//! The page faults that are no error: a first touch, and a first write to a frame with other owners.

use abi::call::Error;
use abi::hardening::Shadow;
use abi::layout::{APP_SPACE, PAGE_BYTES};

use super::entry::Entry;
use super::tables::{self, Slot};
use super::{MANAGER, Manager, scratch};
use crate::platform::x86::{NESTED, cpu};
use crate::traps::{Access, Event};

/// The most pages of zeros that one fault backs beyond its own.
const MAX_AHEAD_PAGES: u64 = 63;

/// A fault on a view also maps the pages that the object has in an aligned block of this many.
const AROUND_PAGES: u64 = 32;

/// Makes an access possible, or says why it may not go on. `rip` is for a compartment's.
pub fn resolve(address: u64, access: Access, rip: Option<u64>) -> Result<(), Event> {
    let page = address - address % PAGE_BYTES;
    let pkru = if NESTED && rip.is_none() { 0 } else { cpu::pkru() };
    let entry = if tables::shows_tables(page) { Entry::UNMAPPED } else { tables::lookup(page) };
    let key = entry.key_forbids(access, pkru);
    let wanting = entry.is_lazy() || entry.copies_on_write() && access == Access::Write;
    if key || !wanting || !entry.allows(access, rip.is_some()) {
        return Err(Event::Memory { address, access, key });
    }
    let mut manager = MANAGER.lock();
    let by_app = rip.is_some_and(|rip| is_application(pkru, rip));
    // The application's own fault can end one process, where any other would end the run.
    let limited = by_app && (APP_SPACE.contains(&page) || entry.copies_on_write());
    let keep = if limited { manager.reserve_frames } else { 0 };
    let result = if by_app && manager.sink.is_some() {
        Err(Error::OutOfMemory)
    } else if Shadow::BOTH.contains(&page) && !entry.allows(Access::Write, true) {
        manager.zeros(0).and_then(|zeros| manager.tables.set(page, entry.on_loan(zeros)))
    } else if !by_app && access == Access::Read && APP_SPACE.contains(&page) {
        manager.supply_for_reading(page, entry, keep)
    } else if !by_app && access == Access::Write && manager.can_sink(page) {
        // The other half is for the components' own needs.
        let keep = manager.reserve_frames / 2;
        let supplied = manager.supply(page, entry, access, keep);
        supplied.map(|()| manager.back_ahead(page, entry)).or_else(|_| manager.sink(page))
    } else {
        manager.supply(page, entry, access, keep).map(|()| manager.back_ahead(page, entry))
    };
    result.map_err(|_| Event::OutOfMemory { address })
}

/// Takes the faults that a write to `range` would, were write protection on.
#[cfg(feature = "nested")]
#[inline(never)]
pub fn prepare_write(range: core::ops::Range<u64>) {
    use x86_64::structures::paging::PageTableFlags;

    let mut page = range.start - range.start % PAGE_BYTES;
    while !range.is_empty() && page < range.end {
        let rest = page..range.end.next_multiple_of(PAGE_BYTES);
        let Some((entry, pages)) = tables::leaves(rest).next() else { return };
        // Only in the application's space can a read leave a lazy page with a frame that others own.
        let will_fault = !entry.is_present() && !APP_SPACE.contains(&page);
        if will_fault || entry.flags().contains(PageTableFlags::WRITABLE) {
            page += pages * PAGE_BYTES;
        } else if let Err(event) = resolve(page, Access::Write, None) {
            crate::traps::in_monitor(event, prepare_write as *const () as u64);
        }
    }
}

/// Backs the page if it has to, since this may be asked while a fault is being reported, when
/// another could not be taken. Lack of memory does not change the answer, on which the scan relies.
pub fn is_readable(address: u64) -> bool {
    let (page, entry) = (address - address % PAGE_BYTES, tables::lookup(address));
    let will_be = entry.is_lazy() && entry.allows(Access::Read, false);
    if will_be && let Some(mut manager) = MANAGER.try_lock() {
        let _ = manager.supply_for_reading(page, entry, 0);
    }
    will_be || entry.is_present()
}

fn is_application(pkru: u64, rip: u64) -> bool {
    let app = crate::compartment(crate::plan().app.compartment);
    pkru == app.pkru && (APP_SPACE.contains(&rip) || app.code.contains(rip))
}

impl Manager {
    /// Gives a page, which `entry` governs, whatever it lacks for an access that its rights allow.
    pub(super) fn supply(
        &mut self,
        page: u64,
        entry: Entry,
        access: Access,
        keep: u64,
    ) -> Result<(), Error> {
        if let Some(object) = entry.object() {
            self.back_view(page, entry, object, keep)?;
        } else if entry.is_lazy() {
            self.tables.back(page, keep)?;
        }
        if entry.copies_on_write() && access == Access::Write {
            self.make_own(page, keep)?;
        }
        Ok(())
    }

    /// Like [`Self::supply`], for a reader that is not likely to write next. A scan or a checkpoint
    /// of a large, untouched mapping then takes only tables.
    fn supply_for_reading(&mut self, page: u64, entry: Entry, keep: u64) -> Result<(), Error> {
        let can_share = APP_SPACE.contains(&page) && self.tables.frames.counts_wanted().is_none();
        if entry.object().is_some() || !can_share {
            return self.supply(page, entry, Access::Read, keep);
        }
        let (zeros, slot) = (self.zeros(keep)?, self.tables.slot(page, keep)?);
        self.tables.frames.share(zeros);
        slot.set(entry.backed_by(zeros).with_other_owners());
        Ok(())
    }

    /// A frame of zeros that the manager owns for good, so that nobody else is ever its only owner.
    fn zeros(&mut self, keep: u64) -> Result<u64, Error> {
        if let Some(frame) = self.zero_frame {
            return Ok(frame);
        }
        let frame = self.tables.frames.take(keep).ok_or(Error::OutOfMemory)?;
        scratch::fill(frame, 0);
        Ok(*self.zero_frame.insert(frame))
    }

    fn back_view(&mut self, page: u64, view: Entry, object: u16, keep: u64) -> Result<(), Error> {
        self.tables.slot(page, keep)?;
        self.frame_or_new(object, view.offset_at(page), keep, true)?;
        let start = page - page % (AROUND_PAGES * PAGE_BYTES);
        let (first, mut backed) = (Slot::of(1, start), 0);
        for index in 0..AROUND_PAGES {
            let (slot, offset) =
                (first.after(index as usize), view.offset_at(start + index * PAGE_BYTES));
            if slot.get() == view
                && let Some(frame) = self.frame_of(object, offset)
            {
                self.tables.frames.share(frame);
                slot.set(view.backed_by(frame));
                backed += 1;
            }
        }
        self.tables.ledger.let_go(object, backed);
        self.end_unused_objects();
        Ok(())
    }

    /// Makes a backed page the only owner of its frame.
    fn make_own(&mut self, page: u64, keep: u64) -> Result<(), Error> {
        let (slot, frames) = (Slot::of(1, page), &mut self.tables.frames);
        let mut frame = slot.get().address();
        if frames.is_shared(frame) {
            let copy = frames.take(keep).ok_or(Error::OutOfMemory)?;
            scratch::copy(frame, copy);
            frames.give_back(frame);
            frame = copy;
        }
        slot.set(slot.get().without_frame().backed_by(frame));
        tables::flush(page);
        Ok(())
    }

    /// Backs pages after `page` if those before it are backed, as the access then looks sequential.
    /// It backs at most half as many as it finds, which bounds what a wrong guess wastes.
    fn back_ahead(&mut self, page: u64, lazy: Entry) {
        if !lazy.is_lazy() || lazy.object().is_some() {
            return;
        }
        let is_own = |entry: Entry| entry.frame().is_some() && !entry.copies_on_write();
        let behind = (1..=2 * MAX_AHEAD_PAGES)
            .map_while(|distance| page.checked_sub(distance * PAGE_BYTES))
            .take_while(|&earlier| is_own(tables::lookup(earlier)))
            .count() as u64;
        for later in (1..=behind / 2).map(|distance| page + distance * PAGE_BYTES) {
            if tables::lookup(later) != lazy
                || self.tables.back(later, self.reserve_frames).is_err()
            {
                break;
            }
        }
    }
}

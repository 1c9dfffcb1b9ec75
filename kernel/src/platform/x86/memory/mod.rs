//! The address space: mappings that take memory once touched, and the faults that back them.

pub mod early;
mod entry;
mod frames;
mod tables;
pub mod window;

use core::cell::UnsafeCell;
use core::ops::Range;

use abi::call::{Error, Memory, Protection};
use abi::hardening::Shadow;
use abi::layout::{APP_SPACE, PAGE_BYTES};
use abi::public::Public;
use spin::Mutex;

use self::entry::Entry;
use self::frames::Frames;
use self::tables::{ENTRIES, Tables};
use crate::traps::{Access, Event};

/// The most pages that one fault backs beyond its own.
const MAX_AHEAD_PAGES: u64 = 63;

struct Space {
    tables: Tables,
    total_bytes: u64,
    /// Frames that the application cannot take, so that the components can still tell it so.
    reserve_frames: u64,
    zero_frame: Option<u64>,
}

static SPACE: Mutex<Space> = Mutex::new(Space {
    tables: Tables { frames: Frames::empty() },
    total_bytes: 0,
    reserve_frames: 0,
    zero_frame: None,
});

/// A page of the monitor's statics, kept for its address: another frame is mapped there.
#[repr(C, align(4096))]
struct Page(UnsafeCell<[u8; PAGE_BYTES as usize]>);

// SAFETY: the contents are reached only through raw pointers, on one CPU.
unsafe impl Sync for Page {}

impl Page {
    const fn new() -> Self {
        Self(UnsafeCell::new([0; PAGE_BYTES as usize]))
    }

    fn address(&self) -> u64 {
        self.0.get() as u64
    }
}

/// The public page again, where no key stops the monitor from writing.
static PUBLIC_ALIAS: Page = Page::new();

#[inline]
pub fn public() -> &'static Public {
    const { assert!(size_of::<Public>() <= PAGE_BYTES as usize) };
    // SAFETY: the page is always mapped, and `Public` holds only atomic integers.
    unsafe { &*PUBLIC_ALIAS.0.get().cast() }
}

impl Space {
    /// How many frames must stay free when this address takes one.
    fn keep_for(&self, address: u64) -> u64 {
        if APP_SPACE.contains(&address) { self.reserve_frames } else { 0 }
    }

    /// Backs a page of shadow that nobody writes. Those are never unmapped, so all share one frame.
    fn show_zeros(&mut self, page: u64, lazy: Entry) -> Result<(), Error> {
        match self.zero_frame {
            Some(frame) => self.tables.set(page, lazy.backed_by(frame)),
            None => self.tables.back(page, 0).map(|frame| self.zero_frame = Some(frame)),
        }
    }

    /// Backs pages after `page` if those before it are backed, as the access then looks sequential.
    /// It backs at most half as many as it finds, which bounds what a wrong guess wastes.
    fn back_ahead(&mut self, page: u64, lazy: Entry) {
        let behind = (1..=2 * MAX_AHEAD_PAGES)
            .map_while(|distance| page.checked_sub(distance * PAGE_BYTES))
            .take_while(|&earlier| tables::lookup(earlier).frame().is_some())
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

pub fn map(range: Range<u64>, protection: Protection, key: u64) -> Result<(), Error> {
    let mut space = SPACE.lock();
    let (keep, lazy) = (space.keep_for(range.start), Entry::lazy(protection, key));
    space.tables.edit(range, keep, |_| lazy)
}

pub fn protect(range: Range<u64>, protection: Protection, key: u64) -> Result<(), Error> {
    let mut space = SPACE.lock();
    if !tables::leaves(range.clone()).all(|(entry, _)| entry.is_mapped()) {
        return Err(Error::Invalid);
    }
    let (keep, rights) = (space.keep_for(range.start), Entry::lazy(protection, key));
    space.tables.edit(range, keep, |entry| entry.with_rights(rights))
}

pub fn unmap(range: Range<u64>) -> Result<(), Error> {
    let mut space = SPACE.lock();
    // Cutting a lazy range takes tables, and an application that is out of memory must be able to.
    let keep = space.keep_for(range.start) / 2;
    space.tables.edit(range, keep, |_| Entry::UNMAPPED)
}

pub fn discard(range: Range<u64>) -> Result<(), Error> {
    SPACE.lock().tables.edit(range, 0, Entry::without_frame)
}

pub fn populate(range: Range<u64>) -> Result<(), Error> {
    let mut space = SPACE.lock();
    let mut lazy_pages = 0;
    for (entry, pages) in tables::leaves(range.clone()) {
        if !entry.is_mapped() {
            return Err(Error::Invalid);
        }
        lazy_pages += if entry.is_lazy() { pages } else { 0 };
    }
    // A request that cannot be met must not take all there is on its way to failing. Its tables
    // are one for each run of entries, and one more at each end of the three lower levels.
    let most_tables = lazy_pages.div_ceil(ENTRIES - 1) + 6;
    if lazy_pages != 0 && lazy_pages + most_tables > space.tables.frames.free_count() {
        return Err(Error::OutOfMemory);
    }
    for page in range.step_by(PAGE_BYTES as usize) {
        if tables::lookup(page).is_lazy() {
            space.tables.back(page, 0)?;
        }
    }
    Ok(())
}

/// Puts other frames behind pages that are backed. The old ones are the caller's to keep track of.
#[cfg(feature = "xen")]
pub fn replace_frames(pages_and_frames: impl Iterator<Item = (u64, u64)>) {
    let tables = &mut SPACE.lock().tables;
    for (page, frame) in pages_and_frames {
        let entry = tables::lookup(page).without_frame().backed_by(frame);
        tables.set(page, entry).expect("a backed page has its tables");
    }
    x86_64::instructions::tlb::flush_all();
}

pub fn is_backed(address: u64) -> bool {
    tables::lookup(address).is_present()
}

/// The physical address behind a mapped one, which is backed first if it is lazy.
pub fn physical(address: u64) -> Option<u64> {
    let (entry, offset) = (tables::lookup(address), address % PAGE_BYTES);
    let frame = if entry.is_lazy() {
        SPACE.lock().tables.back(address - offset, 0).ok()
    } else {
        entry.frame()
    };
    Some(frame? + offset)
}

/// Backs a page that was touched while not present, or says why the access may not go on.
pub fn resolve(address: u64, access: Access, from_ring_3: bool, pkru: u64) -> Result<(), Event> {
    let page = address - address % PAGE_BYTES;
    let entry = if tables::shows_tables(page) { Entry::UNMAPPED } else { tables::lookup(page) };
    let key = entry.key_forbids(access, pkru);
    if key || !entry.is_lazy() || !entry.allows(access, from_ring_3) {
        return Err(Event::Memory { address, access, key });
    }
    let mut space = SPACE.lock();
    if Shadow::BOTH.contains(&page) && !entry.allows(Access::Write, true) {
        return space.show_zeros(page, entry).map_err(|_| Event::OutOfMemory { address });
    }
    let keep = space.keep_for(page);
    space.tables.back(page, keep).map_err(|_| Event::OutOfMemory { address })?;
    space.back_ahead(page, entry);
    Ok(())
}

pub fn usage() -> Memory {
    let space = SPACE.lock();
    let free_frames = space.tables.frames.free_count().saturating_sub(space.reserve_frames);
    Memory { total_bytes: space.total_bytes, free_bytes: free_frames * PAGE_BYTES }
}

//! Memory: mappings that take frames once touched, address spaces and objects.

#[cfg(feature = "qemu")]
pub mod checkpoint;
mod cover;
#[cfg(feature = "qemu")]
pub mod devices;
pub mod doom;
pub mod early;
mod entry;
pub mod faults;
mod frames;
mod ledger;
pub mod objects;
mod protected;
mod scratch;
pub mod spaces;
mod tables;
#[cfg(feature = "nested")]
pub mod validation;
#[cfg(feature = "nested")]
pub mod vmmu;
pub mod window;

use core::cell::UnsafeCell;
use core::ops::Range;

use abi::call::{Error, Memory, Protection};
use abi::layout::{APP_SPACE, PAGE_BYTES};
use abi::public::Public;
use spin::Mutex;

use self::cover::ENTRIES;
use self::entry::Entry;
use self::frames::Frames;
use self::ledger::Ledger;
use self::tables::Tables;
use crate::traps::Access;

struct Manager {
    tables: Tables,
    total_bytes: u64,
    /// Frames that the application cannot take, so that the components can still tell it so.
    reserve_frames: u64,
    zero_frame: Option<u64>,
    /// The current space's, if it is [doomed](doom).
    sink: Option<u64>,
}

static MANAGER: Mutex<Manager> = Mutex::new(Manager {
    tables: Tables { frames: Frames::empty(), ledger: Ledger::empty() },
    total_bytes: 0,
    reserve_frames: 0,
    zero_frame: None,
    sink: None,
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

impl Manager {
    /// How many frames must stay free when this address takes one.
    fn keep_for(&self, address: u64) -> u64 {
        if APP_SPACE.contains(&address) { self.reserve_frames } else { 0 }
    }

    /// [`Tables::edit`], and then the end of the objects whose last view that removed.
    fn edit(
        &mut self,
        range: Range<u64>,
        keep: u64,
        change: impl Fn(Entry) -> Entry,
    ) -> Result<(), Error> {
        self.tables.edit(range, keep, change)?;
        self.end_unused_objects();
        Ok(())
    }

    /// Fails unless the application could take this many frames.
    fn require(&self, frames: u64) -> Result<(), Error> {
        let enough = self.tables.frames.free_count() >= self.reserve_frames + frames;
        enough.then_some(()).ok_or(Error::OutOfMemory)
    }
}

/// Starts to count each frame's owners, which an image that never shares one does without.
fn allow_sharing() -> Result<(), Error> {
    let Some(count) = MANAGER.lock().tables.frames.counts_wanted() else { return Ok(()) };
    let bytes = ((count * size_of::<u32>()) as u64).next_multiple_of(PAGE_BYTES);
    MANAGER.lock().require(bytes / PAGE_BYTES)?;
    let start = window::try_lazy(bytes)?;
    populate(start as u64..start as u64 + bytes)?;
    // SAFETY: the pages are zeros, backed for good, and have no other use.
    let counts = unsafe { core::slice::from_raw_parts_mut(start.cast(), count) };
    MANAGER.lock().tables.frames.count_owners(counts);
    Ok(())
}

pub fn map(range: Range<u64>, protection: Protection, key: u64) -> Result<(), Error> {
    let mut manager = MANAGER.lock();
    let (keep, lazy) = (manager.keep_for(range.start), Entry::lazy(protection, key));
    manager.edit(range, keep, |_| lazy)
}

pub fn protect(range: Range<u64>, protection: Protection, key: u64) -> Result<(), Error> {
    let mut manager = MANAGER.lock();
    if !tables::leaves(range.clone()).all(|(entry, _)| entry.is_mapped()) {
        return Err(Error::Invalid);
    }
    let (keep, rights) = (manager.keep_for(range.start), Entry::lazy(protection, key));
    manager.edit(range, keep, |entry| entry.with_rights(rights))
}

pub fn check_writable(range: Range<u64>) -> Result<(), Error> {
    let is_writable =
        |(entry, _): (Entry, u64)| entry.is_mapped() && entry.allows(Access::Write, true);
    tables::leaves(range).all(is_writable).then_some(()).ok_or(Error::Invalid)
}

pub fn unmap(range: Range<u64>) -> Result<(), Error> {
    let mut manager = MANAGER.lock();
    // Cutting a lazy range takes tables, and an application that is out of memory must be able to.
    let keep = manager.keep_for(range.start) / 2;
    manager.edit(range, keep, |_| Entry::UNMAPPED)
}

pub fn discard(range: Range<u64>) -> Result<(), Error> {
    let emptied = |entry: Entry| match entry.frame() {
        Some(_) if !entry.is_shared() => entry.without_frame(),
        _ => entry,
    };
    MANAGER.lock().edit(range, 0, emptied)
}

pub fn populate(range: Range<u64>) -> Result<(), Error> {
    let mut manager = MANAGER.lock();
    let mut lazy_pages = 0;
    for (entry, pages) in tables::leaves(range.clone()) {
        if !entry.is_mapped() {
            return Err(Error::Invalid);
        }
        lazy_pages += if entry.is_lazy() || entry.copies_on_write() { pages } else { 0 };
    }
    // A request that cannot be met must not take all there is on its way to failing. Its tables
    // are one for each run of entries, and one more at each end of the three lower levels.
    let most_tables = lazy_pages.div_ceil(ENTRIES - 1) + 6;
    if lazy_pages != 0 && lazy_pages + most_tables > manager.tables.frames.free_count() {
        return Err(Error::OutOfMemory);
    }
    for page in range.step_by(PAGE_BYTES as usize) {
        let entry = tables::lookup(page);
        let access = if entry.allows(Access::Write, false) { Access::Write } else { Access::Read };
        manager.supply(page, entry, access, 0)?;
    }
    Ok(())
}

/// Puts other frames behind pages that are backed. The old ones are the caller's to keep track of.
#[cfg(feature = "xen")]
pub fn replace_frames(pages_and_frames: impl Iterator<Item = (u64, u64)>) {
    let tables = &mut MANAGER.lock().tables;
    for (page, frame) in pages_and_frames {
        let entry = tables::lookup(page).without_frame().backed_by(frame);
        tables.set(page, entry).expect("a backed page has its tables");
    }
    tables::flush_all();
}

/// The physical address behind a mapped one that all spaces have in common, which is backed first
/// if it is lazy.
pub fn physical(address: u64) -> Option<u64> {
    let (entry, offset) = (tables::lookup(address), address % PAGE_BYTES);
    let frame = if entry.is_lazy() {
        MANAGER.lock().tables.back(address - offset, 0).ok()
    } else {
        entry.frame()
    };
    Some(frame? + offset)
}

pub fn usage() -> Memory {
    let manager = MANAGER.lock();
    let free_frames = manager.tables.frames.free_count().saturating_sub(manager.reserve_frames);
    Memory { total_bytes: manager.total_bytes, free_bytes: free_frames * PAGE_BYTES }
}

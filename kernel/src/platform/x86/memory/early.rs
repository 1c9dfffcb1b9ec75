//! Turns the page tables that `boot.s` built into the image's address space.
//!
//! Physical memory holds the image from [`IMAGE_PHYSICAL_BASE`], then those tables, then the
//! bitmap of free frames.

use core::ops::Range;
use core::slice;

use abi::call::Protection;
use abi::layout::{IMAGE_BASE, IMAGE_PHYSICAL_BASE, PAGE_BYTES};
use abi::plan::RegionKind;
use abi::public::Public;
use x86_64::structures::paging::PageTableFlags;

use super::entry::Entry;
pub use super::entry::{BOOT_FLAGS as PAGE_FLAGS, TABLE_FLAGS};
use super::frames::Frames;
use super::ledger::Ledger;
use super::tables::{self, RECURSIVE_INDEX, Tables};
use super::{MANAGER, PUBLIC_ALIAS, scratch, window};
#[cfg(feature = "nested")]
use crate::platform::x86::nested;
use crate::platform::x86::{NESTED, segments};
use crate::report::refuse;

// Where the boot tables are, in bytes from the root. Each of the first two is a level-3 table and
// the four level-2 tables that cover 4 GiB.
pub const IDENTITY_TABLES: u64 = PAGE_BYTES;
pub const IMAGE_DIRECTORIES: u64 = IDENTITY_TABLES + 5 * PAGE_BYTES;
pub const IMAGE_TABLES: u64 = IMAGE_DIRECTORIES + 5 * PAGE_BYTES;

pub const LARGE_PAGE_FLAGS: u64 = PAGE_FLAGS | PageTableFlags::HUGE_PAGE.bits();

/// The top of RAM, where the firmware and the loader write, must be this far above the image.
pub const FIRMWARE_BYTES: u64 = 2 << 20;

/// The reserve is this part of memory, within these bounds.
const RESERVE_DIVISOR: u64 = 16;
const MIN_RESERVE_BYTES: u64 = 1 << 20;
const MAX_RESERVE_BYTES: u64 = 16 << 20;

/// The least that is worth starting with, beyond the image and the reserve.
const MIN_FREE_BYTES: u64 = 2 << 20;

unsafe extern "C" {
    #[link_name = "caisson.public"]
    safe static PUBLIC: Public;
}

/// Takes over `ram`, apart from `settings`, and removes the identity map.
pub fn init(
    ram: impl Iterator<Item = Range<u64>> + Clone,
    boot_tables: Range<u64>,
    settings: Range<u64>,
) {
    let root = boot_tables.start;
    // SAFETY: the identity map shows the root there, and that entry is unused.
    unsafe {
        (root as *mut Entry).add(RECURSIVE_INDEX as usize).write_volatile(Entry::recursive(root));
    }

    let total_bytes: u64 = ram.clone().map(|range| range.end - range.start).sum();
    let ram_end = ram.clone().map(|range| range.end).max().unwrap_or(0);
    let words = Frames::words_for(ram_end);
    let bitmap = boot_tables.end..boot_tables.end + (words * size_of::<u64>()) as u64;
    let taken = IMAGE_PHYSICAL_BASE..bitmap.end;
    let settings = if settings.is_empty() { ram_end..ram_end } else { settings };
    let fits = ram.clone().any(|range| range.start <= taken.start && taken.end <= range.end);
    // Xen's loader puts the settings between the image and the tables, and QEMU's at the top.
    if !fits || (settings.start < taken.end && root < settings.end) {
        too_little_memory(total_bytes, taken.end + FIRMWARE_BYTES);
    }

    // SAFETY: the identity map shows this RAM, which holds nothing.
    let storage = unsafe { slice::from_raw_parts_mut(bitmap.start as *mut u64, words) };
    let mut frames = Frames::new(storage, ram_end);
    // What the CPU runs with paging off is there: see `qemu::unpaged` and `qemu::forgery`.
    let low = if NESTED || crate::plan().iommu != 0 { 0..0 } else { 0..taken.start };
    for range in ram {
        for free in [low.clone(), taken.end..settings.start, settings.end.max(taken.end)..ram_end] {
            frames.add(range.start.max(free.start)..range.end.min(free.end));
        }
    }
    let reserve_bytes = (total_bytes / RESERVE_DIVISOR).clamp(MIN_RESERVE_BYTES, MAX_RESERVE_BYTES);
    let used_bytes = total_bytes - frames.free_count() * PAGE_BYTES;
    if total_bytes < used_bytes + reserve_bytes + MIN_FREE_BYTES {
        too_little_memory(total_bytes, used_bytes + reserve_bytes + MIN_FREE_BYTES);
    }

    let mut tables = Tables { frames, ledger: Ledger::empty() };
    protect_image(&mut tables, root - IMAGE_PHYSICAL_BASE, &settings);
    *MANAGER.lock() = super::Manager {
        tables,
        total_bytes,
        reserve_frames: reserve_bytes / PAGE_BYTES,
        zero_frame: None,
        sink: None,
    };

    let storage = window::physical(bitmap, Entry::monitor_data());
    let tables = &mut MANAGER.lock().tables;
    // SAFETY: these are the same words, and their old address is not used again.
    tables.frames.relocate(unsafe { slice::from_raw_parts_mut(storage.cast(), words) });
    tables.forget_root_entry(0);
    tables.frames.add(root + IDENTITY_TABLES..root + IMAGE_DIRECTORIES);
}

fn too_little_memory(total_bytes: u64, needed_bytes: u64) -> ! {
    // The firmware keeps some hundreds of KiB that the memory map does not count.
    let (has, needs) = (total_bytes.div_ceil(1 << 20), needed_bytes.div_ceil(1 << 20) + 1);
    refuse(format_args!(
        "this image needs at least {needs} MiB of memory, and the machine has {has}"
    ))
}

fn frame_of(page: u64) -> u64 {
    page - IMAGE_BASE + IMAGE_PHYSICAL_BASE
}

/// Where the image would have a frame's bytes, had it been loaded there.
#[cfg(feature = "nested")]
pub(super) fn page_of(frame: u64) -> Option<u64> {
    let page = frame.checked_sub(IMAGE_PHYSICAL_BASE)?.checked_add(IMAGE_BASE)?;
    (page < abi::layout::ARENA_BASE).then_some(page)
}

fn pages(range: Range<u64>) -> impl Iterator<Item = u64> {
    range.step_by(PAGE_BYTES as usize)
}

/// Changes the rights to pages of the monitor's code. It takes no lock, and so can be used under any.
#[cfg(feature = "nested")]
#[inline(never)]
pub fn protect_code(range: Range<u64>, protection: Protection) {
    let rights = Entry::lazy(protection, abi::plan::MONITOR_KEY);
    for page in pages(range) {
        let slot = tables::Slot::of(1, page);
        let was_present = slot.get().is_present();
        slot.set(rights.backed_by(frame_of(page)));
        if was_present {
            tables::flush(page);
        }
    }
}

/// Lets all of ring 0 read a page of the image at `alias` too.
#[cfg(feature = "nested")]
pub fn alias_for_ring_0(page: u64, alias: u64) {
    let entry = Entry::lazy(Protection::READ, 0).for_ring_0().on_loan(frame_of(page));
    MANAGER.lock().tables.set(alias, entry).expect("the boot has memory for three tables");
}

/// Gives each loaded region its rights, and frees the pages that are in none and not `kept`.
fn protect_image(tables: &mut Tables, image_bytes: u64, kept: &Range<u64>) {
    let mut set = |page, entry| tables.set(page, entry).expect("the image's tables exist");

    for region in crate::plan().regions.iter() {
        let protection = match region.kind {
            RegionKind::Code => Protection::READ | Protection::EXECUTE,
            RegionKind::Constants | RegionKind::Public => Protection::READ,
            RegionKind::Statics | RegionKind::GateState => Protection::READ | Protection::WRITE,
            RegionKind::Protected if region.span.start < abi::layout::ARENA_BASE => {
                Protection::READ
            }
            _ => continue,
        };
        let rights = Entry::lazy(protection, region.key);
        #[cfg(feature = "nested")]
        let rights = if nested::is_code_of_ring_0(region) { rights.for_ring_0() } else { rights };
        pages(region.span.range()).for_each(|page| set(page, rights.backed_by(frame_of(page))));
    }
    #[cfg(feature = "nested")]
    for (page, protection) in [
        (&raw const segments::DESCRIPTORS as u64, Protection::READ),
        (nested::gates::pad().start, Protection::READ | Protection::WRITE),
    ] {
        set(page, Entry::lazy(protection, 0).for_ring_0().backed_by(frame_of(page)));
    }
    let public = frame_of(&raw const PUBLIC as u64);
    set(PUBLIC_ALIAS.address(), Entry::monitor_data().backed_by(public));
    for page in segments::guard_pages().map(|guard| guard.start).chain(scratch::pages()) {
        set(page, Entry::UNMAPPED);
    }

    for page in pages(IMAGE_BASE..IMAGE_BASE + image_bytes) {
        if !tables::lookup(page).is_mapped() {
            tables.set(page, Entry::UNMAPPED).expect("the image's tables exist");
            let frame = frame_of(page);
            if frame + PAGE_BYTES <= kept.start || kept.end <= frame {
                tables.frames.give_back(frame);
            }
        }
    }
    tables::flush_all();
}

//! What a nested monitor makes sure of before outer code first runs.

use alloc::vec::Vec;

use abi::layout::{IMAGE_BASE, IMAGE_PHYSICAL_BASE, PAGE_BYTES};
use abi::plan::{MONITOR_KEY, RegionKind};
use x86_64::VirtAddr;
use x86_64::structures::paging::PageTableFlags as Flags;

use super::cover::{ROOT_LEVEL, Run};
use super::entry::Entry;
use super::scratch::{Alias, Place};
use super::tables::{self, Slot};
use crate::memory::region_of;
use crate::platform::x86::nested;

/// The RAM below where the CPU goes on an SMI, which has a use of its own.
const LOW_MEMORY_BYTES: u64 = 0x3_8000;

/// An address, and what is wrong with its mapping.
type Flaw = (u64, &'static str);

/// Shows `visit` each entry that is present, with its level and address, but for the tables' view
/// of themselves.
fn walk(run: Run, visit: &mut impl FnMut(u32, u64, Entry) -> Result<(), Flaw>) -> Result<(), Flaw> {
    for index in 0..run.count {
        let address = VirtAddr::new_truncate(run.address(index)).as_u64();
        let entry = Slot::of(run.level, address).get();
        if entry.is_present() {
            visit(run.level, address, entry)?;
            if run.level > 1 && !tables::shows_tables(address) {
                walk(Run::under(run.level, address), visit)?;
            }
        }
    }
    Ok(())
}

/// Checks every mapping that exists against the invariants, whoever made it.
pub fn check_mappings() -> Result<(), Flaw> {
    let root = Run::under(ROOT_LEVEL + 1, 0);
    let mut table_frames = Vec::new();
    walk(root, &mut |level, address, entry| {
        if level > 1 && entry.flags().contains(Flags::HUGE_PAGE) {
            return Err((address, "is a large one"));
        }
        if tables::shows_tables(address) && entry.flags().contains(Flags::WRITABLE) {
            return Err((address, "lets outer code write the page tables"));
        }
        table_frames.extend((level > 1).then(|| entry.address()));
        Ok(())
    })?;
    table_frames.sort_unstable();
    walk(root, &mut |level, address, entry| match level {
        1 => flaw_of(address, entry, &table_frames).map_or(Ok(()), |flaw| Err((address, flaw))),
        _ => Ok(()),
    })
}

fn flaw_of(page: u64, entry: Entry, table_frames: &[u64]) -> Option<&'static str> {
    let [writable, user, data] = [Flags::WRITABLE, Flags::USER_ACCESSIBLE, Flags::NO_EXECUTE]
        .map(|flag| entry.flags().contains(flag));
    // The image lies in physical memory as it does in the address space.
    let loaded_at = (entry.address() + IMAGE_BASE).checked_sub(IMAGE_PHYSICAL_BASE);
    let loaded = loaded_at.and_then(region_of).filter(|it| it.span.start < abi::layout::ARENA_BASE);
    let is_guarded = loaded.is_some_and(|it| it.key == MONITOR_KEY || it.kind == RegionKind::Code)
        || table_frames.binary_search(&entry.address()).is_ok();
    let is_scanned = region_of(page).is_some_and(nested::is_code_of_ring_0)
        && loaded_at == Some(page)
        && !nested::privileged::pages().contains(&page);
    let is_pad = nested::gates::pad().contains(&page);
    if writable && !is_pad && (is_guarded || !user || entry.key() == MONITOR_KEY) {
        Some("lets outer code write what is the monitor's")
    } else if writable && !data && !user {
        Some("is both writable and executable")
    } else {
        (!data && !user && !is_scanned).then_some("lets ring 0 run code that was not scanned")
    }
}

/// Puts a way to the monitor at the physical address that the gates have with paging off.
///
/// A CPU refuses to turn paging off in 64-bit mode, but QEMU's emulation does it. The next
/// instruction is then fetched from the low half of its address, and so is the IDT. No compartment
/// ever gets a frame there.
pub fn catch_unpaged_gates() {
    unsafe extern "C" {
        fn pvh_paging_off();
    }
    const NOP: u8 = 0x90;
    let handler = super::early::frame_of(pvh_paging_off as *const () as u64) as u32;
    let [a, b, c, d] = handler.to_le_bytes();
    // MOV EAX, handler; JMP EAX
    let jump = [0xb8, a, b, c, d, 0xff, 0xe0];
    let gates = nested::gates::code();
    let [first, last] = [gates.start, gates.end + jump.len() as u64].map(|it| it - IMAGE_BASE);
    assert!(last < LOW_MEMORY_BYTES, "the gates come first in the image");
    for number in first / PAGE_BYTES..=last / PAGE_BYTES {
        let alias = Alias::new(Place::Transfer, number * PAGE_BYTES);
        // SAFETY: the page is mapped to a frame that has no other use.
        let page = unsafe { &mut *alias.start::<[u8; PAGE_BYTES as usize]>() };
        page.fill(NOP);
        if number == last / PAGE_BYTES {
            page[PAGE_BYTES as usize - jump.len()..].copy_from_slice(&jump);
        }
    }
}

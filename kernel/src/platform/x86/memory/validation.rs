//! What a nested monitor makes sure of before outer code first runs.

use alloc::vec::Vec;

use abi::plan::{MONITOR_KEY, RegionKind};
use x86_64::VirtAddr;
use x86_64::structures::paging::PageTableFlags as Flags;

use super::cover::{ROOT_LEVEL, Run};
use super::early;
use super::entry::Entry;
use super::tables::{self, Slot};
use crate::memory::region_of;
use crate::platform::x86::nested;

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
    let loaded_at = early::page_of(entry.address());
    let loaded = loaded_at.and_then(region_of);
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

//! Grant tables, version 1 (`grant_table.h`): which domain may reach which page of this one.

use core::ops::Range;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

use abi::layout::PAGE_BYTES;
use spin::Once;

use super::hypercall::{self, Domain, Family};
use super::physical::{self, Space};
use crate::platform::x86::memory::window;
use crate::report::refuse;

/// Xen's default limit, which is enough for seven whole links and the network.
const MAX_TABLE_PAGES: u64 = 64;
const ENTRIES_PER_PAGE: u32 = (PAGE_BYTES as usize / size_of::<AtomicU64>()) as u32;
/// The toolstack's own entries.
const RESERVED_ENTRIES: u32 = 8;

const GTF_PERMIT_ACCESS: u64 = 1;
const GTF_READONLY: u64 = 1 << 2;
/// `GTF_reading` and `GTF_writing`, which Xen sets while the other domain uses the page.
const IN_USE: u64 = 0b11 << 3;

const GNTTABOP_MAP_GRANT_REF: u64 = 0;
const GNTTABOP_UNMAP_GRANT_REF: u64 = 1;
const GNTMAP_HOST_MAP: u32 = 1 << 1;

struct Table {
    physical: u64,
    /// Each is a `struct grant_entry_v1`: 16 bits of flags, a domain and a frame number.
    entries: &'static [AtomicU64],
}

static TABLE: Once<Table> = Once::new();
static NEXT_REFERENCE: AtomicU32 = AtomicU32::new(RESERVED_ENTRIES);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

pub fn init() {
    let physical = physical::reserve(MAX_TABLE_PAGES);
    let first = window::shared(physical..physical + MAX_TABLE_PAGES * PAGE_BYTES);
    let count = MAX_TABLE_PAGES as usize * ENTRIES_PER_PAGE as usize;
    // SAFETY: the mapping is permanent, and `reserve` has Xen fill a page before it is used.
    let entries = unsafe { core::slice::from_raw_parts(first.cast(), count) };
    TABLE.call_once(|| Table { physical, entries });
}

fn table() -> &'static Table {
    TABLE.get().expect("boot maps the grant table first")
}

/// Sets references aside for good.
pub fn reserve(count: u32) -> Range<u32> {
    let first = NEXT_REFERENCE.fetch_add(count, Relaxed);
    let placed = if first == RESERVED_ENTRIES { 0 } else { first.div_ceil(ENTRIES_PER_PAGE) };
    let needed = (first + count).div_ceil(ENTRIES_PER_PAGE);
    for page in (placed..needed).map(u64::from) {
        let address = table().physical + page * PAGE_BYTES;
        if page >= MAX_TABLE_PAGES || physical::place(Space::GrantTable, page, address).is_err() {
            refuse(format_args!("this image needs a `max_grant_frames` of at least {needed}"));
        }
    }
    first..first + count
}

/// Opens the page at a physical address to one domain, under a reference that is not in use.
pub fn give(reference: u32, domain: Domain, frame: u64, access: Access) {
    let flags = GTF_PERMIT_ACCESS | if access == Access::Read { GTF_READONLY } else { 0 };
    let entry = flags | u64::from(domain) << 16 | (frame / PAGE_BYTES) << 32;
    table().entries[reference as usize].store(entry, SeqCst);
}

/// Closes a page again. False if the other domain still has it mapped.
pub fn revoke(reference: u32) -> bool {
    let close = |entry| (entry & IN_USE == 0).then_some(0);
    table().entries[reference as usize].fetch_update(SeqCst, SeqCst, close).is_ok()
}

/// `struct gnttab_map_grant_ref`.
#[derive(Default)]
#[repr(C)]
struct MapRequest {
    address: u64,
    flags: u32,
    reference: u32,
    domain: Domain,
    status: i16,
    handle: u32,
    bus_address: u64,
}

/// `struct gnttab_unmap_grant_ref`.
#[derive(Default)]
#[repr(C)]
struct UnmapRequest {
    address: u64,
    bus_address: u64,
    handle: u32,
    status: i16,
}

/// Another domain's page, at a physical address of this one until it is dropped.
pub struct Mapping {
    pub address: u64,
    handle: u32,
}

impl Mapping {
    /// `address` comes from [`physical::reserve`]. Fails unless the page is granted for writing.
    pub fn new(domain: Domain, reference: u32, address: u64) -> Option<Self> {
        let flags = GNTMAP_HOST_MAP;
        let mut request = MapRequest { address, flags, reference, domain, ..Default::default() };
        // SAFETY: the address has no RAM to replace.
        unsafe { hypercall::operate(Family::GrantTable, GNTTABOP_MAP_GRANT_REF, &mut request) }
            .ok()?;
        (request.status == 0).then(|| Self { address, handle: request.handle })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let (address, handle) = (self.address, self.handle);
        let mut request = UnmapRequest { address, handle, ..Default::default() };
        // SAFETY: this empties only the address that `new` filled, with the handle that it got.
        let _ = unsafe {
            hypercall::operate(Family::GrantTable, GNTTABOP_UNMAP_GRANT_REF, &mut request)
        };
    }
}

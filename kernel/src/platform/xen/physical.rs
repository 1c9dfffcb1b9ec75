//! Physical addresses with no RAM behind them, where Xen puts its own pages and other domains'
//! (`memory.h`).

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use abi::layout::PAGE_BYTES;

use super::hypercall::{self, Domain, Failure, Family, SELF};
use super::rings::Page;
use crate::platform::x86::memory::window;

const XENMEM_ADD_TO_PHYSMAP: u64 = 7;

/// Devices and the toolstack's own pages lie below this.
const LOWEST_FREE: u64 = 4 << 30;

/// `XENMAPSPACE_*`.
#[derive(Clone, Copy)]
pub enum Space {
    SharedInfo = 0,
    GrantTable = 1,
}

/// `struct xen_add_to_physmap`.
#[repr(C)]
struct AddToPhysmap {
    domain: Domain,
    size: u16,
    space: u32,
    index: u64,
    frame_number: u64,
}

static NEXT_FREE: AtomicU64 = AtomicU64::new(0);

pub fn init(ram_end: u64) {
    NEXT_FREE.store(ram_end.next_multiple_of(PAGE_BYTES).max(LOWEST_FREE), Relaxed);
}

pub fn reserve(pages: u64) -> u64 {
    NEXT_FREE.fetch_add(pages * PAGE_BYTES, Relaxed)
}

/// Has Xen show one of its pages at an address from [`reserve`].
pub fn place(space: Space, index: u64, address: u64) -> Result<(), Failure> {
    let frame_number = address / PAGE_BYTES;
    let mut request =
        AddToPhysmap { domain: SELF, size: 0, space: space as u32, index, frame_number };
    // SAFETY: the address has no RAM to replace.
    unsafe { hypercall::operate(Family::Memory, XENMEM_ADD_TO_PHYSMAP, &mut request) }
}

/// Maps a page that the toolstack has set aside.
pub fn special_page(frame_number: u64) -> Page {
    let start = frame_number * PAGE_BYTES;
    // SAFETY: the mapping is permanent, and the frame allocator does not have the frame.
    unsafe { Page::at(window::shared(start..start + PAGE_BYTES)) }
}

/// A new page of zeros, and its physical address.
pub fn new_page() -> (Page, u64) {
    let (address, frame) = window::backed_page();
    // SAFETY: the mapping is permanent, and has no other use.
    (unsafe { Page::at(address as *mut u8) }, frame)
}

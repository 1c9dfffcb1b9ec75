//! Where things go in an address space: the heap, the main stack and new mappings.
//!
//! | From | Holds |
//! | --- | --- |
//! | 4 MiB | A program with a fixed address |
//! | 1 GiB | Its stubs, and `MAP_32BIT` from the top down |
//! | 4 GiB | The heap of `brk` |
//! | 256 GiB | Other mappings, from the top down |
//! | 18 GiB below the end | Programs, libraries and other private mappings of files |
//! | 17 GiB below the end | Their stubs |
//! | 16 GiB below the end | The main stack, from the top down |

use alloc::rc::Rc;
use core::cmp::Ordering;
use core::ops::Range;

use abi::layout::PAGE_BYTES;
use monitor::app::{APP_SPACE, Protection};

use super::{ANONYMOUS, AddressSpace, STUB_DISTANCE_BYTES, Zone, common, page_range, whole_pages};
use crate::errno::{EEXIST, ENOMEM, Result, require};
use crate::file::OpenFile;

const LOW: Range<u64> = 1 << 30..1 << 31;
const HEAP: Range<u64> = 1 << 32..1 << 38;
const STACK: Range<u64> = APP_SPACE.end - (16 << 30)..APP_SPACE.end;
const STUBS: Range<u64> = STACK.start - STUB_DISTANCE_BYTES..STACK.start;
const CODE: Range<u64> = STUBS.start - STUB_DISTANCE_BYTES..STUBS.start;

pub const ZONES: [Range<u64>; 3] = [LOW, HEAP.end..CODE.start, CODE];
pub const EMPTY_HEAP: Range<u64> = HEAP.start..HEAP.start;

/// The space below the main stack in which a fault counts as its overflow.
const STACK_GAP_BYTES: u64 = 1 << 20;

/// What a higher `RLIMIT_STACK` gives.
const MAX_STACK_BYTES: u64 = 1 << 30;

pub fn stack_of(bytes: u64) -> Range<u64> {
    let most = STACK.end - STACK.start - STACK_GAP_BYTES;
    STACK.end - bytes.min(most).next_multiple_of(PAGE_BYTES)..STACK.end
}

/// Where a new mapping is wanted.
pub enum Placement {
    Replacing(u64),
    Exactly(u64),
    /// At this address if it is free, and otherwise in the zone.
    Near(u64, Zone),
}

/// A line of `/proc/PID/maps`.
pub struct Listed<'a> {
    pub range: Range<u64>,
    pub protection: Protection,
    pub is_shared: bool,
    pub offset: u64,
    pub file: Option<&'a Rc<OpenFile>>,
    /// Stands for the path where there is no file. It may be empty.
    pub label: &'a [u8],
    /// The number of the monitor's object that it shows, and where in that it starts.
    pub object: Option<(u64, u64)>,
}

impl AddressSpace {
    /// Chooses the pages for a new mapping.
    pub fn place(&self, placement: Placement, bytes: u64) -> Result<Range<u64>> {
        match placement {
            Placement::Replacing(address) => page_range(address, bytes),
            Placement::Exactly(address) => {
                let range = page_range(address, bytes)?;
                require(self.areas.is_free(range.clone()), EEXIST).map(|()| range)
            }
            Placement::Near(hint, zone) => match page_range(hint & !(PAGE_BYTES - 1), bytes) {
                Ok(range)
                    if range.end <= if zone == Zone::Low { LOW.end } else { STUBS.start }
                        && self.areas.is_free(range.clone()) =>
                {
                    Ok(range)
                }
                _ => page_range(
                    self.areas.find_free(zone, whole_pages(bytes)?).ok_or(ENOMEM)?,
                    bytes,
                ),
            },
        }
    }

    pub fn main_stack(&self) -> Range<u64> {
        self.main_stack.clone()
    }

    /// Maps a new main stack, of the size that this `RLIMIT_STACK` asks for.
    pub fn map_stack(&mut self, limit_bytes: u64, protection: Protection) -> Result<()> {
        self.main_stack = stack_of(limit_bytes.min(MAX_STACK_BYTES));
        self.map(self.main_stack(), super::Area::anonymous(protection), true)
    }

    /// Extends the main stack to a new `RLIMIT_STACK`, if nothing is in the way. It never shrinks.
    pub fn set_stack_limit(&mut self, limit_bytes: u64) {
        let added = stack_of(limit_bytes.min(MAX_STACK_BYTES)).start..self.main_stack.start;
        if !added.is_empty()
            && self.areas.is_free(added.clone())
            && let Some(area) = self.areas.at(added.end).map(|(_, area)| area.clone())
            && area.is_anonymous()
            && self.map(added.clone(), area, true).is_ok()
        {
            self.main_stack.start = added.start;
        }
    }

    /// Whether a fault at `address` means that the stack at `stack_pointer` has run out.
    pub fn is_stack_overflow(&self, address: u64, stack_pointer: u64) -> bool {
        const NEAR_BYTES: u64 = 64 << 10;
        let is_guard = self.areas.at(address).is_some_and(|(_, area)| area.protection.is_empty());
        (self.main_stack.start - STACK_GAP_BYTES..self.main_stack.start).contains(&address)
            || is_guard && address.abs_diff(stack_pointer) < NEAR_BYTES
    }

    pub fn heap(&self) -> Range<u64> {
        self.heap.clone()
    }

    /// Moves the empty heap above a program that ends at `address`, if that reaches into it.
    pub fn start_heap_after(&mut self, address: u64) {
        if HEAP.contains(&address) {
            self.heap = address..address;
        }
    }

    /// Moves the end of the `brk` heap if it can, and returns where the end is.
    pub fn set_break(&mut self, wanted: u64) -> u64 {
        if (self.heap.start..HEAP.end).contains(&wanted) {
            let old_end = self.heap.end.next_multiple_of(PAGE_BYTES);
            let new_end = wanted.next_multiple_of(PAGE_BYTES);
            let moved = match new_end.cmp(&old_end) {
                Ordering::Less => self.unmap(new_end..old_end).is_ok(),
                Ordering::Equal => true,
                Ordering::Greater => {
                    self.areas.is_free(old_end..new_end)
                        && self.map(old_end..new_end, ANONYMOUS, false).is_ok()
                }
            };
            if moved {
                self.heap.end = wanted;
            }
        }
        self.heap.end
    }

    /// Every area, in order.
    pub fn listing(&self) -> impl Iterator<Item = Listed<'_>> {
        self.areas.iter().map(|(range, area)| Listed {
            protection: area.protection,
            is_shared: area.is_shared(),
            offset: if area.source(range.start).is_some() {
                area.offset_of(range.start)
            } else {
                0
            },
            file: area.file(),
            object: area.source(range.start).map(|(object, offset)| (object.number(), offset)),
            label: match area.label() {
                _ if !common(&range, &self.main_stack).is_empty() => b"[stack]",
                _ if !common(&range, &self.heap).is_empty() => b"[heap]",
                label => label,
            },
            range,
        })
    }
}

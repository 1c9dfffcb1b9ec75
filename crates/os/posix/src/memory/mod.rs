//! A process's memory: its mappings, and checked access to them.

mod areas;
mod buffers;
mod pointer;
pub mod views;

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::Cell;
use core::ops::Range;

use abi::layout::PAGE_BYTES;
use areas::Areas;
pub use areas::{Area, Backing};
pub use buffers::{Buffers, CHUNK_BYTES, MAX_TRANSFER_BYTES, with_staging};
use monitor::app::{APP_SPACE, Protection, Space};
pub use pointer::Pointer;

use crate::errno::{EINVAL, ENOMEM, Result, require, require_headroom};
use crate::file::OpenFile;

/// Linux's default for `vm.max_map_count`.
const MAX_AREAS: usize = 65_530;

/// Where the heap of `brk` starts, and the lowest address that `mmap` chooses, far above it.
const BREAK_BASE: u64 = 1 << 32;
const PLACEMENT_BASE: u64 = 1 << 38;

/// The space below the main stack in which `mmap` places nothing.
const STACK_GAP_BYTES: u64 = 1 << 20;

pub const READ_WRITE: Protection = Protection::READ.union(Protection::WRITE);
pub const ANONYMOUS: Area = Area { protection: READ_WRITE, backing: Backing::Anonymous };

pub struct AddressSpace {
    space: Space,
    areas: Areas,
    /// The bounds of writable areas that were used of late: most calls touch one of a few.
    recently_writable: [Cell<(u64, u64)>; 4],
    program_break: u64,
    main_stack: Range<u64>,
    staging: Vec<u8>,
}

/// `bytes` rounded up to whole pages.
pub fn whole_pages(bytes: u64) -> Result<u64> {
    bytes.checked_next_multiple_of(PAGE_BYTES).ok_or(ENOMEM)
}

/// The pages that hold `bytes` from `start`. Fails if any is outside the application's addresses.
pub fn page_range(start: u64, bytes: u64) -> Result<Range<u64>> {
    require(start.is_multiple_of(PAGE_BYTES), EINVAL)?;
    let end = start.checked_add(whole_pages(bytes)?).ok_or(ENOMEM)?;
    require(APP_SPACE.start <= start && end <= APP_SPACE.end, ENOMEM)?;
    Ok(start..end)
}

impl AddressSpace {
    /// A space with nothing mapped, which keeps its top `stack_bytes` for the main stack.
    pub fn new(space: Space, stack_bytes: u64) -> Self {
        let main_stack = APP_SPACE.end - stack_bytes.next_multiple_of(PAGE_BYTES)..APP_SPACE.end;
        Self {
            space,
            areas: Areas::new(PLACEMENT_BASE..main_stack.start - STACK_GAP_BYTES),
            recently_writable: Default::default(),
            program_break: BREAK_BASE,
            main_stack,
            staging: Vec::new(),
        }
    }

    pub fn areas(&self) -> &Areas {
        &self.areas
    }

    fn edit(&mut self) -> &mut Areas {
        self.recently_writable = Default::default();
        &mut self.areas
    }

    pub fn main_stack(&self) -> Range<u64> {
        self.main_stack.clone()
    }

    /// Records a part of the linked program.
    ///
    /// # Safety
    /// `range` has to be the application's own memory, and mapped with `protection` for ever.
    pub unsafe fn add_image(&mut self, range: Range<u64>, protection: Protection) {
        if !range.is_empty() {
            self.edit().set(range, Some(Area { protection, backing: Backing::Image }));
        }
    }

    /// Whether a fault at `address` means that the stack at `stack_pointer` has run out.
    pub fn is_stack_overflow(&self, address: u64, stack_pointer: u64) -> bool {
        const NEAR_BYTES: u64 = 64 << 10;
        let is_guard = self.areas.at(address).is_some_and(|(_, area)| area.protection.is_empty());
        (self.main_stack.start - STACK_GAP_BYTES..self.main_stack.start).contains(&address)
            || is_guard && address.abs_diff(stack_pointer) < NEAR_BYTES
    }

    fn require_room_in_table(&self) -> Result<()> {
        require(self.areas.len() < MAX_AREAS, ENOMEM)?;
        require_headroom()
    }

    /// Replaces pages, which [`page_range`] has passed, with zeros.
    pub fn map(&mut self, range: Range<u64>, area: Area, overcommit: bool) -> Result<()> {
        self.require_room_in_table()?;
        self.write_back_before_removal(&range)?;
        self.space.map(range.start, range.end - range.start, area.protection, overcommit)?;
        views::remove(self.space, &range);
        self.edit().set(range, Some(area));
        Ok(())
    }

    pub fn unmap(&mut self, range: Range<u64>) -> Result<()> {
        // Only a hole in the middle of an area adds to the table.
        if self
            .areas
            .at(range.start)
            .is_some_and(|(it, _)| it.start < range.start && range.end < it.end)
        {
            self.require_room_in_table()?;
        }
        self.write_back_before_removal(&range)?;
        self.space.unmap(range.start, range.end - range.start)?;
        views::remove(self.space, &range);
        self.edit().set(range, None);
        Ok(())
    }

    /// Keeps mapped pages, which hold a copy of `file` from `offset` on, in step with it.
    pub fn share(&mut self, range: Range<u64>, file: Rc<OpenFile>, offset: u64) -> Result<()> {
        let (_, area) = self.areas.at(range.start).ok_or(ENOMEM)?;
        views::add((self.space, range, area.protection), file, offset)
    }

    /// Gives files what has been stored in `range`. With `lasting`, also waits for their storage.
    pub fn write_back(&self, range: &Range<u64>, lasting: bool) -> Result<()> {
        views::sync(self.space, range, lasting)
    }

    /// For a process that is ending.
    pub fn write_back_files(&self) {
        self.write_back_or_log(&APP_SPACE);
    }

    fn write_back_before_removal(&self, range: &Range<u64>) -> Result<()> {
        views::split(self.space, range)?;
        self.write_back_or_log(range);
        Ok(())
    }

    /// For calls that have no way to report failed storage.
    fn write_back_or_log(&self, range: &Range<u64>) {
        if let Err(error) = self.write_back(range, false) {
            let number = error.number();
            monitor::log(format_args!("stores to a mapped file are lost: errno {number}"));
        }
    }

    pub fn protect(&mut self, range: Range<u64>, protection: Protection) -> Result<()> {
        require(self.areas.all(range.clone(), |_| true), ENOMEM)?;
        self.require_room_in_table()?;
        views::check(self.space, &range, protection)?;
        views::split(self.space, &range)?;
        self.space.protect(range.start, range.end - range.start, protection)?;
        views::protect(self.space, &range, protection);
        self.edit().protect(range, protection);
        Ok(())
    }

    /// Frees the memory behind mapped pages, which then read as zero.
    pub fn discard(&mut self, range: Range<u64>) -> Result<()> {
        Ok(self.space.discard(range.start, range.end - range.start)?)
    }

    /// Moves the end of the `brk` heap if it can, and returns where the end is.
    pub fn set_break(&mut self, wanted: u64) -> u64 {
        if (BREAK_BASE..PLACEMENT_BASE).contains(&wanted) {
            let old_end = self.program_break.next_multiple_of(PAGE_BYTES);
            let new_end = wanted.next_multiple_of(PAGE_BYTES);
            let moved = match new_end.cmp(&old_end) {
                core::cmp::Ordering::Less => self.unmap(new_end..old_end).is_ok(),
                core::cmp::Ordering::Equal => true,
                core::cmp::Ordering::Greater => {
                    self.areas.is_free(old_end..new_end)
                        && self.map(old_end..new_end, ANONYMOUS, false).is_ok()
                }
            };
            if moved {
                self.program_break = wanted;
            }
        }
        self.program_break
    }

    /// Moves `old`, which lies in `area`, to a larger range elsewhere, and returns its start.
    pub fn relocate(&mut self, old: Range<u64>, area: Area, new_bytes: u64) -> Result<u64> {
        // Whatever grows once grows again. Room above it spares most of those moves.
        let roomy = self.areas.find_free(new_bytes.saturating_mul(2));
        let start = roomy.or_else(|| self.areas.find_free(new_bytes)).ok_or(ENOMEM)?;
        let (kept_end, end) = (start + (old.end - old.start), start + new_bytes);
        self.map(kept_end..end, area, false)?;
        if let Err(error) = self.move_pages(old.clone(), start..kept_end, area) {
            self.unmap(start..end)?;
            return Err(error);
        }
        self.unmap(old)?;
        Ok(start)
    }

    /// Copies a step at a time and frees as it goes, so that the data never takes twice its size.
    fn move_pages(&mut self, from: Range<u64>, to: Range<u64>, area: Area) -> Result<()> {
        const STEP_BYTES: u64 = 1 << 20;
        const PAGE: usize = PAGE_BYTES as usize;
        self.map(to.clone(), Area { protection: READ_WRITE, ..area }, true)?;
        if !area.protection.contains(Protection::READ) {
            self.protect(from.clone(), Protection::READ)?;
        }
        let mut page = [0; PAGE];
        for step_start in from.clone().step_by(STEP_BYTES as usize) {
            let step = step_start..from.end.min(step_start + STEP_BYTES);
            for address in step.clone().step_by(PAGE) {
                page.copy_from_slice(self.bytes(Pointer::new(address), PAGE)?);
                if page != [0; PAGE] {
                    self.write_bytes(Pointer::new(to.start + (address - from.start)), &page)?;
                }
            }
            self.discard(step)?;
        }
        if area.protection == READ_WRITE { Ok(()) } else { self.protect(to, area.protection) }
    }
}

#[cfg(test)]
pub mod testing {
    use super::*;

    /// A space whose only memory is a writable copy of `bytes`.
    pub fn space_with(bytes: &[u8]) -> (AddressSpace, Pointer<u8>) {
        let start = bytes.to_vec().leak().as_mut_ptr() as u64;
        let mut space = AddressSpace::new(Space::INITIAL, PAGE_BYTES);
        // SAFETY: the copy is leaked, and nothing else refers to it.
        unsafe { space.add_image(start..start + bytes.len() as u64, READ_WRITE) };
        (space, Pointer::new(start))
    }
}

//! Growing and moving mappings.

use alloc::rc::Rc;
use core::ops::Range;

use abi::layout::PAGE_BYTES;
use monitor::app::Protection;
use monitor::object::MAX_OBJECT_BYTES;

use super::{AddressSpace, Area, Backing, Pointer, READ_WRITE, Traits, is_zero, total_bytes};
use crate::errno::{EFAULT, ENOMEM, Result, require};

impl AddressSpace {
    /// Fails unless all of `range` is what Linux would call one mapping. Returns its first area.
    pub fn single_mapping(&self, range: &Range<u64>) -> Result<Area> {
        let (_, first) = self.areas.at(range.start).ok_or(EFAULT)?;
        // A file's mapping that has grown may show two of the cache's copies.
        let continues = |area: &Area| match (&first.backing, &area.backing) {
            (Backing::Image | Backing::Stubs(_), _) => false,
            (Backing::File { file, .. }, Backing::File { file: same, .. }) => {
                Rc::ptr_eq(file, same)
                    && (first.origin, first.protection) == (area.origin, area.protection)
            }
            _ => first == area,
        };
        require(continues(first) && self.areas.all(range.clone(), continues), EFAULT)?;
        Ok(first.clone())
    }

    /// Maps at `range` what `area`, which need not be mapped there, would show if it reached so far.
    pub fn extend(&mut self, range: Range<u64>, mut area: Area) -> Result<()> {
        let offsets = area.offsets_of(&range);
        match &mut area.backing {
            Backing::File { file, pages, code } => {
                require(!area.traits.contains(Traits::SEALED), ENOMEM)?;
                require(offsets.end <= vfs::MAX_FILE_BYTES, ENOMEM)?;
                *pages = self.pages_of(file, offsets, range.start - 1)?;
                *code = None;
            }
            Backing::Shared(_) => require(offsets.end <= MAX_OBJECT_BYTES, ENOMEM)?,
            _ => {}
        }
        self.map(range, area, false)
    }

    /// A move reads every private page, touched or not, so it is held to the machine's memory.
    pub fn require_movable(&self, range: Range<u64>) -> Result<()> {
        let is_copied =
            |area: &Area| area.is_anonymous() || area.traits.contains(Traits::MAY_DIFFER);
        let copied = self.areas.within(range).filter(|(_, area)| is_copied(area));
        let bytes: u64 = copied.map(|(part, _)| part.end - part.start).sum();
        require(bytes <= total_bytes()?, ENOMEM)
    }

    /// Makes `to`, which is free and no shorter, show what the single mapping at `from` does. The
    /// anonymous pages of `from` are freed. For a thread of this space.
    pub fn copy_mapping(&mut self, from: Range<u64>, to: Range<u64>) -> Result<()> {
        let shift = to.start.wrapping_sub(from.start);
        let moved = |mut area: Area| {
            if !area.is_anonymous() {
                area.origin = area.origin.wrapping_add(shift);
            }
            area
        };
        let first = self.single_mapping(&from)?;
        let kept_end = from.end.wrapping_add(shift);
        let mut result = match kept_end < to.end {
            true => self.extend(kept_end..to.end, moved(first)),
            false => Ok(()),
        };
        let mut rest = from;
        while result.is_ok()
            && let Some((part, area)) = self.areas.take_next(&mut rest)
        {
            result = self.copy_area(part.clone(), part.start.wrapping_add(shift), moved(area));
        }
        result.or_else(|error| self.unmap(to).and(Err(error)))
    }

    /// Copies a step at a time and frees as it goes, so that the data never takes twice its size.
    fn copy_area(&mut self, from: Range<u64>, start: u64, mut area: Area) -> Result<()> {
        const STEP_BYTES: u64 = 1 << 20;
        const PAGE: usize = PAGE_BYTES as usize;
        let to = start..start + (from.end - from.start);
        let (is_anonymous, protection) = (area.is_anonymous(), area.protection);
        let may_differ = area.traits.contains(Traits::MAY_DIFFER);
        if let Backing::File { code, .. } = &mut area.backing {
            // The patches would jump to stubs that stay behind.
            require(code.take().is_none() || !may_differ, ENOMEM)?;
        }
        if !is_anonymous && !may_differ {
            return self.map(to, area, true);
        }
        self.map(to.clone(), Area { protection: READ_WRITE, ..area }, true)?;
        if protection.is_empty() {
            self.protect(from.clone(), Protection::READ)?;
        }
        let mut page = [0; PAGE];
        for step_start in from.clone().step_by(STEP_BYTES as usize) {
            let step = step_start..from.end.min(step_start + STEP_BYTES);
            for address in step.clone().step_by(PAGE) {
                page.copy_from_slice(self.bytes(Pointer::new(address), PAGE)?);
                let target = Pointer::new(start + (address - from.start));
                if if is_anonymous { !is_zero(&page) } else { self.bytes(target, PAGE)? != page } {
                    self.write_bytes(target, &page)?;
                }
            }
            if is_anonymous && step.end < from.end {
                self.discard(step)?;
            }
        }
        self.protect(from, protection)?;
        self.protect(to, protection)
    }
}

//! A process's memory: its mappings, and checked access to them.

mod area;
mod areas;
mod buffers;
pub mod cache;
mod code;
mod files;
mod fork;
mod layout;
mod pointer;
mod ranges;
mod remap;
pub mod views;

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::Cell;
use core::ops::Range;

use abi::layout::PAGE_BYTES;
pub use area::{ANONYMOUS, Area, Backing, SharedMemory, Traits};
use areas::Areas;
pub use areas::Zone;
pub use buffers::{Buffers, CHUNK_BYTES, MAX_TRANSFER_BYTES, with_staging};
pub use code::{STUB_DISTANCE_BYTES, allows_writable_code, exports, require_not_writable_code};
pub use layout::Placement;
use monitor::app::{APP_SPACE, Protection, Space};
pub use pointer::Pointer;

use crate::errno::{EACCES, EINVAL, ENOMEM, Result, require, require_headroom};

/// Linux's default for `vm.max_map_count`.
const MAX_AREAS: usize = 65_530;

/// How much of a file or an object passes through the heap at once.
const STEP_BYTES: usize = 64 << 10;

pub const READ_WRITE: Protection = Protection::READ.union(Protection::WRITE);

pub struct AddressSpace {
    space: Space,
    areas: Areas,
    /// The bounds of writable areas that were used of late: most calls touch one of a few.
    recently_writable: [Cell<(u64, u64)>; 4],
    /// What `brk` has given.
    heap: Range<u64>,
    main_stack: Range<u64>,
    staging: Vec<u8>,
    /// Where the program's first stack has these strings.
    pub arguments: Range<u64>,
    pub environment: Range<u64>,
    /// A copy of the auxiliary vector.
    pub auxiliary: Vec<u64>,
    /// `MCL_FUTURE`.
    pub locks_new_areas: bool,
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

/// The machine's memory. Asked once, because the monitor's answer measures every shared object.
pub fn total_bytes() -> Result<u64> {
    static TOTAL_BYTES: spin::Once<u64> = spin::Once::new();
    Ok(*TOTAL_BYTES.try_call_once(|| monitor::memory().map(|memory| memory.total_bytes))?)
}

fn common(first: &Range<u64>, second: &Range<u64>) -> Range<u64> {
    first.start.max(second.start)..first.end.min(second.end)
}

/// Room for one step through `offsets`.
fn buffer(offsets: &Range<u64>) -> Result<Vec<u8>> {
    let length = STEP_BYTES.min(offsets.end.saturating_sub(offsets.start) as usize);
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(length)?;
    buffer.resize(length, 0);
    Ok(buffer)
}

/// The start and length of each step through `offsets`.
fn steps(offsets: Range<u64>) -> impl Iterator<Item = (u64, usize)> {
    let end = offsets.end;
    offsets.step_by(STEP_BYTES).map(move |start| (start, STEP_BYTES.min((end - start) as usize)))
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.chunks(256).all(|chunk| chunk.iter().fold(0, |all, byte| all | byte) == 0)
}

impl AddressSpace {
    /// A space with nothing mapped, which keeps its top `stack_bytes` for the main stack.
    pub fn new(space: Space, stack_bytes: u64) -> Self {
        Self {
            space,
            areas: Areas::new(layout::ZONES),
            recently_writable: Default::default(),
            heap: layout::EMPTY_HEAP,
            main_stack: layout::stack_of(stack_bytes),
            staging: Vec::new(),
            arguments: 0..0,
            environment: 0..0,
            auxiliary: Vec::new(),
            locks_new_areas: false,
        }
    }

    pub fn space(&self) -> Space {
        self.space
    }

    pub fn areas(&self) -> &Areas {
        &self.areas
    }

    fn edit(&mut self) -> &mut Areas {
        self.recently_writable = Default::default();
        &mut self.areas
    }

    /// Records a part of the linked program.
    ///
    /// # Safety
    /// `range` has to be the application's own memory, and mapped with `protection` for ever.
    pub unsafe fn add_image(&mut self, range: Range<u64>, protection: Protection) {
        if !range.is_empty() {
            self.edit().set(range, Some(Area::showing(Backing::Image, 0, 0, protection)));
        }
    }

    fn require_room_in_table(&self) -> Result<()> {
        require(self.areas.len() < MAX_AREAS, ENOMEM)?;
        require_headroom()
    }

    /// Has the monitor put the first contents of `area` in `range`.
    fn fill(&self, range: &Range<u64>, area: &Area, overcommit: bool) -> Result<()> {
        let (start, bytes) = (range.start, range.end - range.start);
        cache::making_room(|| match area.source(start) {
            Some((object, offset)) => {
                self.space.show(start, bytes, area.protection, object, offset)
            }
            None => self.space.map(start, bytes, area.protection, overcommit),
        })
    }

    /// Replaces pages, which [`page_range`] has passed.
    pub fn map(&mut self, range: Range<u64>, mut area: Area, overcommit: bool) -> Result<()> {
        require(area.allows(area.protection), EACCES)?;
        self.require_room_in_table()?;
        if let Backing::SharedFile(mapping) = &area.backing {
            mapping.prepare(area.offsets_of(&range), area.protection)?;
        }
        if self.locks_new_areas {
            area.traits |= Traits::LOCKED;
        }
        self.fill(&range, &area, overcommit)?;
        self.record(range, Some(area));
        Ok(())
    }

    pub fn unmap(&mut self, range: Range<u64>) -> Result<()> {
        if self.areas.is_free(range.clone()) {
            return Ok(());
        }
        // Only a hole in the middle of an area adds to the table.
        if self
            .areas
            .at(range.start)
            .is_some_and(|(it, _)| it.start < range.start && range.end < it.end)
        {
            self.require_room_in_table()?;
        }
        self.space.unmap(range.start, range.end - range.start)?;
        self.record(range, None);
        Ok(())
    }

    /// Notes what the monitor has put in `range`.
    fn record(&mut self, range: Range<u64>, area: Option<Area>) {
        self.remove_stubs_of(&range);
        self.edit().set(range, area);
    }

    pub fn protect(&mut self, range: Range<u64>, protection: Protection) -> Result<()> {
        require(self.areas.all(range.clone(), |_| true), ENOMEM)?;
        require(self.areas.all(range.clone(), |area| area.allows(protection)), EACCES)?;
        if self.areas.all(range.clone(), |area| area.protection == protection) {
            return Ok(());
        }
        self.require_room_in_table()?;
        for (part, area) in self.areas.within(range.clone()) {
            if let Backing::SharedFile(mapping) = &area.backing {
                mapping.prepare(area.offsets_of(&part), protection)?;
            }
        }
        cache::making_room(|| {
            self.space.protect(range.start, range.end - range.start, protection)
        })?;
        self.edit().change(range, |area| area.set_protection(protection));
        Ok(())
    }

    /// Gives or takes `traits` wherever something is mapped in `range`.
    pub fn set_traits(&mut self, range: Range<u64>, traits: Traits, value: bool) -> Result<()> {
        self.require_room_in_table()?;
        self.edit().change(range, |area| area.traits.set(traits, value));
        Ok(())
    }

    /// Frees the private pages in `range`, which then have their first contents again.
    pub fn discard(&mut self, range: Range<u64>) -> Result<()> {
        self.areas.within(range).try_for_each(|(part, area)| match area.backing {
            Backing::Anonymous => Ok(self.space.discard(part.start, part.end - part.start)?),
            Backing::File { .. } if area.traits.contains(Traits::MAY_DIFFER) => {
                self.fill(&part, area, true)
            }
            _ => Ok(()),
        })
    }

    /// Gives memory to the private, writable pages in `range`, if there is enough for all.
    pub fn populate(&mut self, mut range: Range<u64>) -> Result<()> {
        while let Some((part, area)) = self.areas.take_next(&mut range) {
            if area.protection == READ_WRITE && !area.is_shared() {
                require(part.end - part.start <= monitor::memory()?.free_bytes / 2, ENOMEM)?;
                for page in part.step_by(PAGE_BYTES as usize) {
                    let byte = &mut self.bytes_mut(Pointer::new(page), 1)?[0];
                    *byte = core::hint::black_box(*byte);
                }
            }
        }
        Ok(())
    }

    /// Maps all of `memory`, as `shmat` does. Without `WRITE` it can never be made writable.
    pub fn map_shared(
        &mut self,
        memory: &Rc<SharedMemory>,
        address: Option<u64>,
        protection: Protection,
        replace: bool,
    ) -> Result<u64> {
        let range = match address {
            Some(address) => page_range(address, memory.bytes).map_err(|_| EINVAL)?,
            None => self.place(Placement::Near(0, Zone::General), memory.bytes)?,
        };
        require(!range.is_empty() && (replace || self.areas.is_free(range.clone())), EINVAL)?;
        let mut area = Area::showing(Backing::Shared(memory.clone()), 0, range.start, protection);
        area.traits.set(Traits::NEVER_WRITABLE, !protection.contains(Protection::WRITE));
        self.map(range.clone(), area, true).map(|()| range.start)
    }

    /// Unmaps what is left of the shared memory that was mapped at `address`, as `shmdt` does,
    /// provided that `accept` knows it.
    pub fn detach(
        &mut self,
        address: u64,
        accept: impl Fn(&Rc<SharedMemory>) -> bool,
    ) -> Result<Rc<SharedMemory>> {
        let shown = |area: &Area| match &area.backing {
            Backing::Shared(memory) if area.origin == address && accept(memory) => {
                Some(memory.clone())
            }
            _ => None,
        };
        let mut rest = address..APP_SPACE.end;
        let memory = self.areas.within(rest.clone()).find_map(|(_, it)| shown(it)).ok_or(EINVAL)?;
        while let Some((part, area)) = self.areas.take_next(&mut rest) {
            if shown(&area).is_some_and(|it| Rc::ptr_eq(&it, &memory)) {
                self.unmap(part)?;
            }
        }
        Ok(memory)
    }

    /// If `address` is in shared memory, an object and an offset that name it in every process.
    pub fn shared_word(&self, address: u64) -> Option<(u64, u64)> {
        let (_, area) = self.areas.at(address).filter(|(_, area)| area.is_shared())?;
        area.source(address).map(|(object, offset)| (object.number(), offset))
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

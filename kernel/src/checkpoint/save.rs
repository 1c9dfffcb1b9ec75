//! Describes the system, in the order in which a restore has to build it. Needs all keys.

use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use abi::call::{Error, Protection};
use abi::checkpoint::Area;
use abi::hardening::Shadow;
use abi::layout::{APP_SPACE, EXCHANGE_SLOT_BYTES, MAX_THREADS, PAGE_BYTES, SMALL_POOL_BYTES};
use abi::plan::{Compartment, MONITOR_KEY, NONE, RegionKind};

use super::Record;
use super::features::Features;
use super::stream::{Writer, zeros};
use crate::platform::{Checkpoints, Machine, Platform};
use crate::spaces::{self, INITIAL};
use crate::{clock, compartment, hardening, memory, objects, plan, stacks, threads};

pub const PAGE: usize = PAGE_BYTES as usize;

static ZEROS: [u8; PAGE] = [0; PAGE];

struct Saver<'a> {
    writer: &'a mut Writer,
    /// For a page of an object's.
    scratch: Vec<u8>,
}

pub fn save(writer: &mut Writer, areas: &[Area], result: u64, watch_ns: u64) -> Result<(), Error> {
    let now_ns = clock::now_ns();
    areas.iter().try_for_each(check)?;
    let mut saver = Saver { writer, scratch: zeros(PAGE)? };

    saver.writer.put(&Features::read());
    saver.objects()?;
    saver.writer.put(&Record::Protected);
    super::protected::save(saver.writer);
    // Each space is a copy of the first, made when that has the plan's threads and little else.
    let later = || spaces::checkpoint::all().filter(|&number| number != INITIAL);
    saver.threads(INITIAL)?;
    later().for_each(|number| saver.writer.put(&Record::Space { number }));
    later().try_for_each(|space| saver.threads(space))?;
    // Making a thread writes gate state, so that comes after.
    for space in spaces::checkpoint::all() {
        saver.within(space, |saver| {
            saver.compartments(|address| space == INITIAL || spaces::is_private(address))?;
            saver.areas(areas.iter().filter(|area| area.space == space as u64))
        })?;
    }
    for space in spaces::checkpoint::all().filter(|&space| spaces::find(space as u64).is_err()) {
        saver.writer.put(&Record::Release { space });
    }
    crate::windows::save(|row| saver.writer.put(&Record::Window(row)));
    let public = Machine::public();
    public.watch_ns.store(watch_ns, Relaxed);
    saver.writer.put(&Record::End { now_ns, bells: public.pending_bells.load(Relaxed), result });
    super::lasting_words().for_each(|word| saver.writer.put(word));
    Ok(())
}

/// The supervisor lists the areas, and can name nothing but the application's memory.
fn check(area: &Area) -> Result<(), Error> {
    let inside =
        APP_SPACE.start <= area.start && area.start < area.end && area.end <= APP_SPACE.end;
    if !inside || !(area.start | area.end | area.offset).is_multiple_of(PAGE_BYTES) {
        return Err(Error::Invalid);
    }
    spaces::find(area.space).and(crate::code::protection(area.protection))?;
    if area.object != NONE {
        objects::checkpoint::is_frozen(area.object, area.offset, area.end - area.start)?;
    }
    Ok(())
}

/// # Safety
///
/// The page must be readable, and not change while the bytes are in use.
pub unsafe fn page_at<'a>(address: u64) -> &'a [u8; PAGE] {
    // SAFETY: the caller vouches for the page.
    unsafe { &*(address as *const [u8; PAGE]) }
}

fn shadow_of(owner: &Compartment) -> Option<Shadow> {
    hardening::shadowed().find(|it| it.compartment == owner.index).map(|it| it.shadow)
}

impl Saver<'_> {
    fn within(
        &mut self,
        space: usize,
        save: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.writer.put(&Record::Enter { space });
        spaces::within(space, || save(self))
    }

    fn objects(&mut self) -> Result<(), Error> {
        for (number, bytes) in objects::checkpoint::all() {
            self.writer.put(&Record::Object { number, bytes });
            let mut next = 0;
            while let Some(offset) = Machine::next_in_object(number, next)?.filter(|&it| it < bytes)
            {
                objects::read(number as u64, offset, &mut self.scratch)?;
                if self.scratch != ZEROS {
                    self.writer.put(&Record::ObjectPage { number, offset });
                    self.writer.put(&self.scratch[..]);
                }
                next = offset + PAGE_BYTES;
            }
            if objects::checkpoint::is_frozen(number as u64, 0, 0)? {
                self.writer.put(&Record::Freeze { number });
            }
        }
        Ok(())
    }

    fn threads(&mut self, space: usize) -> Result<(), Error> {
        self.within(space, |saver| (0..MAX_THREADS).try_for_each(|it| saver.thread(it, space)))
    }

    /// Does nothing unless there is such a thread in `space`.
    fn thread(&mut self, index: usize, space: usize) -> Result<(), Error> {
        let Some(creator) = threads::checkpoint::creator_if_in(index, space) else { return Ok(()) };
        self.writer.put(&Record::Thread { index, creator });
        // SAFETY: each part is a field of the thread, and less than a page.
        threads::checkpoint::parts(index, |first, bytes| unsafe {
            self.writer.put_raw(first, bytes)
        });
        for stacks in plan().stacks.iter() {
            self.written(stacks.of(index))?;
        }
        for hardened in hardening::shadowed() {
            let stack = stacks::of(compartment(hardened.compartment)).of(index);
            self.written(hardening::pages(hardened.shadow, stack))?;
        }
        for edge in plan().edges.iter().filter(|edge| edge.walled != 0) {
            // SAFETY: the plan gives each walled edge a counter per thread.
            let used_bytes = u64::from(unsafe { edge.exchange_used.add(index).read() });
            let bytes = used_bytes.min(EXCHANGE_SLOT_BYTES).next_multiple_of(PAGE_BYTES);
            let far =
                (edge.callee_exchange != edge.caller_exchange).then_some(edge.callee_exchange);
            for area in [edge.caller_exchange].into_iter().chain(far) {
                let start = stacks::exchange_slot(area, index).start;
                self.written(start..start + bytes)?;
            }
        }
        Ok(())
    }

    /// Statics, gate state, heaps and the packet pool, of those that start at a `wanted` address.
    fn compartments(&mut self, wanted: impl Fn(u64) -> bool) -> Result<(), Error> {
        let regions = plan().regions.iter();
        for region in regions.filter(|it| it.key != MONITOR_KEY && wanted(it.span.start)) {
            let owner = plan().compartments.iter().find(|it| it.statics == region.span);
            match (region.kind, owner) {
                (RegionKind::Statics, Some(owner)) => {
                    let zeroed = owner.data_end.next_multiple_of(PAGE_BYTES);
                    self.all(region.span.start..zeroed);
                    self.written(zeroed..region.span.end)?;
                    if let Some(shadow) = shadow_of(owner) {
                        self.all(hardening::pages(shadow, region.span.range()));
                    }
                }
                (RegionKind::Statics | RegionKind::GateState, _) => self.all(region.span.range()),
                // Reading the large buffers would take memory, and their frames are for the old link.
                (RegionKind::Packets, _) => {
                    self.written(region.span.start..region.span.start + SMALL_POOL_BYTES as u64)?
                }
                _ => {}
            }
        }
        for owner in plan().compartments.iter().filter(|owner| wanted(owner.heap.start)) {
            let open = memory::open_heap(owner);
            if open.is_empty() {
                continue;
            }
            self.writer
                .put(&Record::Heap { compartment: owner.index, bytes: open.end - open.start });
            self.written(open.clone())?;
            shadow_of(owner)
                .map_or(Ok(()), |shadow| self.written(hardening::pages(shadow, open)))?;
        }
        Ok(())
    }

    fn areas<'a>(&mut self, areas: impl Iterator<Item = &'a Area> + Clone) -> Result<(), Error> {
        areas.clone().try_for_each(|area| self.area(area))?;
        // Mapping an area clears its shadow, a page of which may serve several.
        if hardening::shadowed().any(|hardened| hardened.shadow == Shadow::OF_C_PROGRAM) {
            for area in areas {
                self.written(hardening::pages(Shadow::OF_C_PROGRAM, area.start..area.end))?;
            }
        }
        Ok(())
    }

    fn area(&mut self, area: &Area) -> Result<(), Error> {
        self.writer.put(&Record::Map(*area));
        if area.object != NONE && !objects::checkpoint::is_frozen(area.object, 0, 0)? {
            return Ok(());
        }
        let (range, key) = (area.start..area.end, plan().app.key);
        let (mut is_open, mut is_unveiled) = (false, false);
        let saved = Machine::each_written(range.clone(), &mut |address| {
            // A page may keep its contents while it has no rights.
            if area.protection == 0 && !is_unveiled {
                Machine::protect(range.clone(), Protection::READ, key)?;
                is_unveiled = true;
            }
            if !Machine::is_readable(address) {
                return Err(Error::Invalid);
            }
            let original = if area.object == NONE {
                &ZEROS[..]
            } else {
                objects::read(
                    area.object,
                    area.offset + (address - area.start),
                    &mut self.scratch,
                )?;
                &self.scratch
            };
            // SAFETY: the page is readable, and no compartment is running.
            if unsafe { page_at(address) } != original {
                if !core::mem::replace(&mut is_open, true) {
                    self.writer.put(&Record::Open(*area));
                }
                self.all(address..address + PAGE_BYTES);
            }
            Ok(())
        });
        if is_open {
            self.writer.put(&Record::Close(*area));
        }
        if is_unveiled {
            Machine::protect(range, Protection::empty(), key)?;
        }
        saved
    }

    /// Every page of a range that is readable.
    fn all(&mut self, range: Range<u64>) {
        for address in range.step_by(PAGE) {
            self.writer.put(&Record::Page { address });
            // SAFETY: the caller has the range from the plan or has checked it.
            self.writer.put(unsafe { page_at(address) });
        }
    }

    /// The pages that are not zeros, of a readable range that will start as zeros.
    fn written(&mut self, range: Range<u64>) -> Result<(), Error> {
        Machine::each_written(range, &mut |address| {
            // SAFETY: the caller has the range from the plan, and it is open.
            if *unsafe { page_at(address) } != ZEROS {
                self.all(address..address + PAGE_BYTES);
            }
            Ok(())
        })
    }
}

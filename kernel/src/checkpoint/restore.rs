//! Builds a saved system again, before any compartment has run.
//!
//! The state comes in one file with the image, and is believed as the image is.

use core::sync::atomic::Ordering::Relaxed;

use abi::call::{Error, View, bell};
use abi::checkpoint::Area;
use abi::plan::NONE;

use super::features::Features;
use super::save::PAGE;
use super::stream::{Reader, zeros};
use super::{RESTORING, Record};
use crate::memory::{self, READ_WRITE, change_app_range};
use crate::platform::{Exit, Machine, Platform};
use crate::spaces::{self, INITIAL};
use crate::{clock, code, compartment, events, objects, plan, report, threads, watchdog};

/// Pages are taken by touching them, which cannot fail cleanly. So every so often, this many must be free.
const PAGES_PER_CHECK: u64 = 64;

/// Returns the way into the thread that took the checkpoint.
#[cold]
pub fn restore() -> Exit {
    RESTORING.store(true, Relaxed);
    let result = match Machine::with_all_keys(replay) {
        Ok(result) => result,
        Err(Error::OutOfMemory) => report::refuse(format_args!(
            "cannot restore: the saved system needs more memory; give it more with --memory"
        )),
        Err(error) => report::refuse(format_args!("cannot restore: the monitor says {error:?}")),
    };
    RESTORING.store(false, Relaxed);
    // A stack protector's canary is one word that both copies name, and every open frame holds it.
    crate::draw_secrets_if(|secret| secret.copies[0] != secret.copies[1]);
    Machine::public().restores.fetch_add(1, Relaxed);
    events::ring(bell::CONSOLE_INPUT | bell::NET_DEVICE);
    watchdog::note_yield();
    threads::checkpoint::resume(result)
}

fn replay() -> Result<u64, Error> {
    let (mut reader, mut pages, mut scratch) = (Reader::new()?, 0, zeros(PAGE)?);
    // SAFETY: the features come first.
    unsafe { reader.get::<Features>() }.require();
    loop {
        // SAFETY: records follow, each with what its description says.
        match unsafe { reader.get() } {
            Record::Object { number, bytes } => objects::checkpoint::create(number, bytes)?,
            Record::ObjectPage { number, offset } => {
                // SAFETY: any bytes are a page.
                unsafe { reader.fill(scratch.as_mut_ptr(), PAGE) };
                objects::write(number as u64, offset, &scratch)?;
            }
            Record::Freeze { number } => objects::freeze(number as u64)?,
            Record::Space { number } => spaces::checkpoint::create(number)?,
            Record::Enter { space } => spaces::enter(space),
            Record::Thread { index, creator } => {
                threads::checkpoint::create(index, creator)?;
                // SAFETY: these parts were saved, and point at nothing but the plan.
                threads::checkpoint::parts(index, |first, bytes| unsafe {
                    reader.fill(first, bytes)
                });
            }
            Record::Heap { compartment: index, bytes } => {
                memory::grow_heap(compartment(index), bytes)?;
            }
            Record::Window(row) => crate::windows::restore(row)?,
            Record::Map(area) => map(area)?,
            Record::Open(area) => change(area, |range| code::protect(range, READ_WRITE))?,
            Record::Close(area) => {
                change(area, |range| code::protect(range, code::protection(area.protection)?))?
            }
            Record::Page { address } => {
                if pages % PAGES_PER_CHECK == 0 {
                    require_room(address)?;
                }
                pages += 1;
                Machine::prepare_write(address..address + PAGE as u64);
                // SAFETY: earlier records have made the page writable, and it is not the monitor's.
                unsafe { reader.fill(address as *mut u8, PAGE) };
            }
            // SAFETY: the record says what follows.
            Record::Protected => unsafe { super::protected::restore(&mut reader, &mut scratch) }?,
            Record::Release { space } => {
                spaces::enter(INITIAL);
                spaces::release(space)?;
            }
            Record::End { now_ns, bells, result } => {
                // SAFETY: the words follow.
                super::lasting_words()
                    .for_each(|word| word.store(unsafe { reader.get() }, Relaxed));
                let wall_ns = Machine::public().boot_time_ns.load(Relaxed) + clock::now_ns();
                clock::count_from(wall_ns.saturating_sub(now_ns));
                // A thread may have been preempted in the middle of reading the clock.
                Machine::public().clock.version.fetch_add(1, Relaxed);
                events::ring(bells & bell::RESTARTED);
                spaces::enter(INITIAL);
                return Ok(result);
            }
        }
    }
}

fn require_room(address: u64) -> Result<(), Error> {
    let is_backed = plan().compartments.iter().any(|owner| owner.heap.contains(address));
    let has_room = is_backed || Machine::memory().free_bytes >= PAGES_PER_CHECK * PAGE as u64;
    has_room.then_some(()).ok_or(Error::OutOfMemory)
}

fn change(
    area: Area,
    change: impl FnOnce(core::ops::Range<u64>) -> Result<(), Error>,
) -> Result<(), Error> {
    change_app_range([area.space, area.start, area.end - area.start], change)
}

fn map(area: Area) -> Result<(), Error> {
    let Area { object, offset, protection, .. } = area;
    change(area, |range| match object {
        NONE => memory::map_for_app(range, code::protection(protection)?, true),
        _ => objects::show(range, View { object, offset, protection }),
    })
}

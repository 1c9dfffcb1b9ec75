//! A shadow of the process table, in a write-logged region.
//!
//! `/proc` shows what is in either. So a process cannot be hidden from it without a write to the
//! shadow, which the monitor logs. `docs/protected-regions.md` gives the layout to the log's readers.

use alloc::rc::Rc;
use alloc::vec::Vec;

use monitor::protected::Policy;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::Process;
use super::table::{self, MAX_PROCESSES};
use crate::errno::{ENOMEM, ESRCH, Result};
use crate::thread::{NAME_BYTES, Thread};

/// All zeros if it is free.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Slot {
    id: i32,
    /// The process that made it.
    creator: i32,
    /// What it was called when it was made, or when it last began a program.
    name: [u8; NAME_BYTES],
}

monitor::declare!(static PROCESSES: [Slot; MAX_PROCESSES] = Policy::WriteLogged);

/// The offset of each slot, and the id in it.
fn slots() -> impl Iterator<Item = (usize, i32)> {
    let offsets = (0..MAX_PROCESSES).map(|index| index * size_of::<Slot>());
    offsets.filter_map(|offset| Some((offset, PROCESSES.region().get(offset)?)))
}

/// Writes `bytes`, at `field`, in the first slot that holds `id`.
fn change(id: i32, field: usize, bytes: &[u8]) -> Result<()> {
    // A host test has no monitor to write the region.
    if cfg!(not(caisson)) {
        return Ok(());
    }
    let (offset, _) = slots().find(|slot| slot.1 == id).ok_or(ESRCH)?;
    PROCESSES.region().write(offset + field, bytes).or(Err(ENOMEM))
}

/// There are as many slots as the table has places, and the monitor refuses no write to one. So
/// these fail only for a host that is out of memory, or after tampering that is in the log.
pub fn add(id: i32, creator: i32, name: [u8; NAME_BYTES]) {
    let _ = change(0, 0, Slot { id, creator, name }.as_bytes());
}

pub fn rename(id: i32, name: [u8; NAME_BYTES]) {
    let _ = change(id, core::mem::offset_of!(Slot, name), &name);
}

pub fn remove(id: i32) {
    let _ = change(id, 0, Slot::new_zeroed().as_bytes());
}

/// The process with this id in `viewer`'s sandbox, even if it is in the shadow alone and still runs.
pub fn expose(viewer: &Process, id: i32) -> Result<Rc<Process>> {
    let hidden = || Thread::process_of_any(id).filter(|_| slots().any(|slot| slot.1 == id));
    table::get(id).or_else(hidden).filter(|it| viewer.sees(it)).ok_or(ESRCH)
}

/// The ids that [`expose`] finds, in order.
pub fn exposed(viewer: &Process) -> Result<Vec<i32>> {
    let shadowed = slots().map(|slot| slot.1).filter(|&id| id != 0);
    let hidden = shadowed.filter(|&id| table::get(id).is_none() && expose(viewer, id).is_ok());
    let mut ids = Vec::new();
    for id in table::visible(viewer).map(|it| it.id).chain(hidden) {
        ids.try_reserve(1).or(Err(ENOMEM))?;
        ids.push(id);
    }
    ids.sort_unstable();
    Ok(ids)
}

//! Who the process is: root, with no parent, leading its own group and session.

use crate::errno::{EINVAL, EPERM, ESRCH, Result, require};
use crate::memory::Pointer;
use crate::thread::Thread;

const ROOT: u32 = 0;
/// Asks that an id be left as it is.
const UNCHANGED: u32 = u32::MAX;

pub fn getpid(thread: &Thread) -> Result<i32> {
    Ok(thread.process.id)
}

pub fn getppid(_: &Thread) -> Result<i32> {
    Ok(0)
}

/// The group or the session of process `id`, where zero is the caller.
pub fn leader(thread: &Thread, id: i32) -> Result<i32> {
    require(id == 0 || id == thread.process.id, ESRCH)?;
    getpid(thread)
}

/// The leader of a session can join no other group, and start no other session.
pub fn leave_group(_: &Thread) -> Result<()> {
    Err(EPERM)
}

pub fn get_id(_: &Thread) -> Result<u32> {
    Ok(ROOT)
}

pub fn get_three_ids(
    thread: &Thread,
    real: Pointer<u32>,
    effective: Pointer<u32>,
    saved: Pointer<u32>,
) -> Result<()> {
    [real, effective, saved].into_iter().try_for_each(|out| thread.write(out, &ROOT))
}

pub fn set_id(_: &Thread, id: u32) -> Result<()> {
    require(id == ROOT, EPERM)
}

pub fn set_two_ids(thread: &Thread, real: u32, effective: u32) -> Result<()> {
    set_three_ids(thread, real, effective, UNCHANGED)
}

/// Nothing enforces permissions, so to grant another id would promise what is not kept.
pub fn set_three_ids(_: &Thread, real: u32, effective: u32, saved: u32) -> Result<()> {
    require([real, effective, saved].iter().all(|id| [ROOT, UNCHANGED].contains(id)), EPERM)
}

pub fn getgroups(_: &Thread, room: i32) -> Result<usize> {
    require(room >= 0, EINVAL).map(|()| 0)
}

pub fn setgroups(_: &Thread, count: u32) -> Result<()> {
    require(count == 0, EPERM)
}

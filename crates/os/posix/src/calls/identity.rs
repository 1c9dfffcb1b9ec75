//! Who a process is: its ids, its group and session, and its user.

use alloc::rc::Rc;
use alloc::vec::Vec;

use linux_raw_sys::general::NGROUPS_MAX;
use zerocopy::IntoBytes;

use crate::credentials::{Capability, Ids, UNCHANGED};
use crate::errno::{EINVAL, EPERM, Result, require, require_room};
use crate::memory::Pointer;
use crate::process::{self, Process, Traits};
use crate::thread::Thread;

pub fn getpid(thread: &Thread) -> Result<i32> {
    Ok(thread.process.id)
}

pub fn getppid(thread: &Thread) -> Result<i32> {
    Ok(thread.process.parent_id())
}

/// The process with this id, where zero is the caller's.
pub fn named(thread: &Thread, id: i32) -> Result<Rc<Process>> {
    if id == 0 { Ok(thread.process.clone()) } else { process::find_by_any_id(&thread.process, id) }
}

pub fn getpgrp(thread: &Thread) -> Result<i32> {
    getpgid(thread, 0)
}

pub fn getpgid(thread: &Thread, id: i32) -> Result<i32> {
    Ok(named(thread, id)?.group.get())
}

pub fn getsid(thread: &Thread, id: i32) -> Result<i32> {
    Ok(named(thread, id)?.session.get())
}

pub fn setpgid(thread: &Thread, id: i32, group: i32) -> Result<()> {
    let group = if group == 0 { id } else { group };
    require(group >= 0, EINVAL)?;
    let target = named(thread, id)?;
    require(id == 0 || id == target.id, EINVAL)?;
    thread.process.set_group_of(&target, if group == 0 { target.id } else { group })
}

pub fn setsid(thread: &Thread) -> Result<i32> {
    thread.process.start_session().map(|()| thread.process.id)
}

pub fn getuid(thread: &Thread) -> Result<u32> {
    Ok(thread.credentials.borrow().user.real)
}

pub fn geteuid(thread: &Thread) -> Result<u32> {
    Ok(thread.credentials.borrow().user.effective)
}

pub fn getgid(thread: &Thread) -> Result<u32> {
    Ok(thread.credentials.borrow().group.real)
}

pub fn getegid(thread: &Thread) -> Result<u32> {
    Ok(thread.credentials.borrow().group.effective)
}

type Out = Pointer<u32>;

fn write_ids(thread: &Thread, ids: Ids, [real, effective, saved]: [Out; 3]) -> Result<()> {
    thread.write(real, &ids.real)?;
    thread.write(effective, &ids.effective)?;
    thread.write(saved, &ids.saved)
}

pub fn getresuid(thread: &Thread, real: Out, effective: Out, saved: Out) -> Result<()> {
    write_ids(thread, thread.credentials.borrow().user, [real, effective, saved])
}

pub fn getresgid(thread: &Thread, real: Out, effective: Out, saved: Out) -> Result<()> {
    write_ids(thread, thread.credentials.borrow().group, [real, effective, saved])
}

fn change_user(thread: &Thread, change: impl FnOnce(Ids, bool) -> Result<Ids>) -> Result<()> {
    let mut credentials = thread.credentials.borrow_mut();
    let new = change(credentials.user, credentials.has(Capability::SET_USER))?;
    note_change(&thread.process, credentials.user, new);
    credentials.set_user(new);
    Ok(())
}

fn change_group(thread: &Thread, change: impl FnOnce(Ids, bool) -> Result<Ids>) -> Result<()> {
    let mut credentials = thread.credentials.borrow_mut();
    let new = change(credentials.group, credentials.has(Capability::SET_GROUP))?;
    note_change(&thread.process, credentials.group, new);
    credentials.set_group(new);
    Ok(())
}

/// prctl(2): a new effective id resets these two.
fn note_change(process: &Process, old: Ids, new: Ids) {
    if old.effective != new.effective {
        process.traits.update(|traits| Traits { is_dumpable: false, ..traits });
        process.family.parent_death_signal.set(None);
    }
}

/// It returns the old id, whether or not the change was allowed.
fn change_file_id(present: &mut u32, wanted: u32, held: Ids, is_privileged: bool) -> u32 {
    let is_allowed = wanted != UNCHANGED && (is_privileged || held.holds(wanted));
    core::mem::replace(present, if is_allowed { wanted } else { *present })
}

pub fn setfsuid(thread: &Thread, id: u32) -> Result<u32> {
    let own = &mut *thread.credentials.borrow_mut();
    let is_privileged = own.has(Capability::SET_USER);
    Ok(change_file_id(&mut own.file_user, id, own.user, is_privileged))
}

pub fn setfsgid(thread: &Thread, id: u32) -> Result<u32> {
    let own = &mut *thread.credentials.borrow_mut();
    let is_privileged = own.has(Capability::SET_GROUP);
    Ok(change_file_id(&mut own.file_group, id, own.group, is_privileged))
}

pub fn setuid(thread: &Thread, id: u32) -> Result<()> {
    change_user(thread, |ids, is_privileged| ids.with_one(id, is_privileged))
}

pub fn setgid(thread: &Thread, id: u32) -> Result<()> {
    change_group(thread, |ids, is_privileged| ids.with_one(id, is_privileged))
}

pub fn setreuid(thread: &Thread, real: u32, effective: u32) -> Result<()> {
    change_user(thread, |ids, is_privileged| ids.with_two(real, effective, is_privileged))
}

pub fn setregid(thread: &Thread, real: u32, effective: u32) -> Result<()> {
    change_group(thread, |ids, is_privileged| ids.with_two(real, effective, is_privileged))
}

pub fn setresuid(thread: &Thread, real: u32, effective: u32, saved: u32) -> Result<()> {
    change_user(thread, |ids, is_privileged| {
        ids.with_three([real, effective, saved], is_privileged)
    })
}

pub fn setresgid(thread: &Thread, real: u32, effective: u32, saved: u32) -> Result<()> {
    change_group(thread, |ids, is_privileged| {
        ids.with_three([real, effective, saved], is_privileged)
    })
}

pub fn getgroups(thread: &Thread, room: i32, out: Pointer<u8>) -> Result<usize> {
    let groups = thread.credentials.borrow().groups.clone();
    require(room == 0 || room >= groups.len() as i32, EINVAL)?;
    if room > 0 && !groups.is_empty() {
        thread.memory().write_bytes(out, groups.as_bytes())?;
    }
    Ok(groups.len())
}

pub fn setgroups(thread: &Thread, count: u32, list: Pointer<u32>) -> Result<()> {
    require(thread.credentials.borrow().has(Capability::SET_GROUP), EPERM)?;
    require(count <= NGROUPS_MAX, EINVAL)?;
    let mut groups = Vec::new();
    groups.try_reserve_exact(count as usize)?;
    for index in 0..count as usize {
        groups.push(thread.read(list.at(index))?);
    }
    groups.sort_unstable();
    // The `Rc` is a copy.
    require_room(groups.as_bytes().len())?;
    thread.credentials.borrow_mut().groups = groups.into();
    Ok(())
}

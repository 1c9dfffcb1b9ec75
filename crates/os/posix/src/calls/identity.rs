//! Who the process is: it has no parent, leads its own group and session, and starts as root.

use alloc::vec::Vec;

use linux_raw_sys::general::NGROUPS_MAX;
use zerocopy::IntoBytes;

use crate::credentials::Ids;
use crate::errno::{EINVAL, EPERM, ESRCH, Result, require};
use crate::memory::Pointer;
use crate::thread::Thread;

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
    change(credentials.user, credentials.is_privileged()).map(|ids| credentials.user = ids)
}

fn change_group(thread: &Thread, change: impl FnOnce(Ids, bool) -> Result<Ids>) -> Result<()> {
    let mut credentials = thread.credentials.borrow_mut();
    change(credentials.group, credentials.is_privileged()).map(|ids| credentials.group = ids)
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
    require(thread.credentials.borrow().is_privileged(), EPERM)?;
    require(count <= NGROUPS_MAX, EINVAL)?;
    let mut groups = Vec::new();
    groups.try_reserve_exact(count as usize)?;
    for index in 0..count as usize {
        groups.push(thread.read(list.at(index))?);
    }
    groups.sort_unstable();
    thread.credentials.borrow_mut().groups = groups.into();
    Ok(())
}

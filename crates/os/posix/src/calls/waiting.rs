//! Waiting for children, and pidfds.

use alloc::rc::Rc;

use linux_raw_sys::general as linux;

use super::times::usage_of;
use crate::credentials::Capability;
use crate::errno::{EAGAIN, EBADF, ECHILD, EINVAL, EPERM, ESRCH, Result, require};
use crate::layouts::{SignalInfo, Usage};
use crate::memory::Pointer;
use crate::process::{self, Change, Handle, Process};
use crate::signal::Signal;
use crate::sleep::FOREVER;
use crate::thread::Thread;
use crate::watch::Events;

const COMMON_OPTIONS: u32 = linux::WNOHANG
    | linux::WSTOPPED
    | linux::WCONTINUED
    | linux::__WNOTHREAD
    | linux::__WCLONE
    | linux::__WALL;

enum Whom {
    Any,
    Id(i32),
    Group(i32),
}

impl Whom {
    fn includes(&self, child: &Process, options: u32) -> bool {
        let is_clone = child.family.exit_signal.get() != Some(Signal::CHILD);
        let is_named = match *self {
            Self::Any => true,
            Self::Id(id) => child.id == id,
            Self::Group(group) => child.group_for_parent() == group,
        };
        is_named && (options & linux::__WALL != 0 || is_clone == (options & linux::__WCLONE != 0))
    }
}

/// The first child with a change that `options` ask for. `ECHILD` if none could ever have one.
fn find(parent: &Process, whom: &Whom, options: u32) -> Result<Option<(Rc<Process>, Change)>> {
    let mut is_possible = false;
    for child in parent.family.children.borrow().values().filter(|it| whom.includes(it, options)) {
        let change = child.family.change.get();
        let option = match change {
            Some(Change::Ended(_)) => linux::WEXITED,
            Some(Change::Stopped(_)) => linux::WSTOPPED,
            Some(Change::Continued) => linux::WCONTINUED,
            None => 0,
        };
        if options & option != 0 {
            return Ok(change.map(|change| (child.clone(), change)));
        }
        is_possible |= option != linux::WEXITED;
    }
    require(is_possible, ECHILD).map(|()| None)
}

fn wait(
    thread: &Thread,
    whom: &Whom,
    options: u32,
    usage: Option<Pointer<Usage>>,
) -> Result<Option<(Rc<Process>, Change)>> {
    let parent = &thread.process;
    let (child, change) = loop {
        match find(parent, whom, options)? {
            Some(found) => break found,
            None if options & linux::WNOHANG != 0 => return Ok(None),
            None => {}
        }
        parent.family.waiters.add(thread.waker.clone(), Events::READABLE)?;
        let slept = thread.sleep(FOREVER, false);
        parent.family.waiters.remove(&*thread.waker);
        slept?;
    };
    if options & linux::WNOWAIT == 0 {
        match change {
            Change::Ended(_) => child.reap(),
            _ => child.family.change.set(None),
        }
    }
    thread.write_optional(usage, &usage_of(child.cpu_ns_for(parent)))?;
    Ok(Some((child, change)))
}

pub fn wait4(
    thread: &Thread,
    id: i32,
    status: Option<Pointer<u32>>,
    options: u32,
    usage: Option<Pointer<Usage>>,
) -> Result<i32> {
    require(options & !COMMON_OPTIONS == 0, EINVAL)?;
    let whom = match id {
        -1 => Whom::Any,
        0 => Whom::Group(thread.process.group.get()),
        1.. => Whom::Id(id),
        _ => Whom::Group(id.checked_neg().ok_or(ESRCH)?),
    };
    let found = wait(thread, &whom, options | linux::WEXITED, usage)?;
    let Some((child, change)) = found else { return Ok(0) };
    thread.write_optional(status, &change.status()).map(|()| child.id)
}

pub fn waitid(
    thread: &Thread,
    kind: u32,
    id: i32,
    out: Option<Pointer<SignalInfo>>,
    options: u32,
    usage: Option<Pointer<Usage>>,
) -> Result<()> {
    require(options & !(COMMON_OPTIONS | linux::WEXITED | linux::WNOWAIT) == 0, EINVAL)?;
    require(options & (linux::WEXITED | linux::WSTOPPED | linux::WCONTINUED) != 0, EINVAL)?;
    let whom = match (kind, id) {
        (linux::P_ALL, _) => Whom::Any,
        (linux::P_PID, 1..) => Whom::Id(id),
        (linux::P_PGID, 0) => Whom::Group(thread.process.group.get()),
        (linux::P_PGID, 1..) => Whom::Group(id),
        (linux::P_PIDFD, 0..) => {
            let child = process_behind(thread, id)?;
            // Once it has been waited for, another child may have its id.
            require(child.parent().is_some(), ECHILD)?;
            Whom::Id(child.id)
        }
        _ => return Err(EINVAL),
    };
    let may_block = kind != linux::P_PIDFD || thread.file(id)?.may_block();
    let found = wait(thread, &whom, options | if may_block { 0 } else { linux::WNOHANG }, usage)?;
    require(found.is_some() || options & linux::WNOHANG != 0, EAGAIN)?;
    let info = found.map(|(child, change)| child.describe(change)).unwrap_or_default();
    thread.write_optional(out, &info)
}

fn process_behind(thread: &Thread, descriptor: i32) -> Result<Rc<Process>> {
    thread.file(descriptor)?.downcast().map(|Handle(process)| process.clone()).ok_or(EBADF)
}

/// The process of a pidfd, if it has not been waited for and is in the caller's sandbox.
pub fn reach(thread: &Thread, descriptor: i32) -> Result<Rc<Process>> {
    let target = process_behind(thread, descriptor)?;
    let found = process::find(&thread.process, target.id)?;
    require(Rc::ptr_eq(&found, &target), ESRCH).map(|()| target)
}

pub fn pidfd_open(thread: &Thread, id: i32, flags: u32) -> Result<i32> {
    require(id > 0 && flags & !linux::O_NONBLOCK == 0, EINVAL)?;
    let handle = Handle(process::find(&thread.process, id)?);
    thread.process.install(handle, linux::O_RDWR | linux::O_CLOEXEC | flags)
}

pub fn pidfd_getfd(thread: &Thread, handle: i32, descriptor: i32, flags: u32) -> Result<i32> {
    require(flags == 0, EINVAL)?;
    let target = reach(thread, handle)?;
    require(!target.is_zombie(), ESRCH)?;
    let own = thread.credentials.borrow();
    let is_owner = own.owns(&target.credentials()) && target.traits.get().is_dumpable;
    require(is_owner || own.has(Capability::TRACE) || target.id == thread.process.id, EPERM)?;
    let file = target.descriptors.borrow().get(descriptor)?.clone();
    thread.process.install_shared(file, 0, linux::O_CLOEXEC)
}

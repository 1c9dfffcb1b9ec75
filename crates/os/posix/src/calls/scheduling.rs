//! Priorities, policies and the one CPU. Threads take equal turns, whatever is set here.

use alloc::rc::Rc;
use alloc::vec::Vec;

use linux_raw_sys::general as linux;

use crate::credentials::Capability;
use crate::errno::{EACCES, EINVAL, EPERM, ESRCH, Result, require, require_room};
use crate::layouts::Timespec;
use crate::memory::Pointer;
use crate::process;
use crate::thread::{Scheduling, Thread};

/// The monitor's time slice.
const SLICE_NS: u64 = 4_000_000;

/// What lists of all processes and all threads may take.
const MAX_LIST_BYTES: usize = 64 << 10;

/// `getpriority` returns this less the nice value, so as never to look like an error.
const NICE_BIAS: i32 = 20;

pub fn sched_yield(thread: &Thread) -> Result<()> {
    thread.yield_now();
    Ok(())
}

/// The thread with this id, where zero is the caller.
pub fn named(thread: &Thread, id: i32) -> Result<Rc<Thread>> {
    process::find_thread(&thread.process, if id == 0 { thread.id } else { id })
}

fn require_control(thread: &Thread, target: &Thread) -> Result<()> {
    let (own, theirs) = (thread.credentials.borrow(), target.credentials.borrow().user);
    let is_owner = [theirs.real, theirs.effective].contains(&own.user.effective);
    require(is_owner || own.has(Capability::NICE), EPERM)
}

pub fn sched_getaffinity(
    thread: &Thread,
    id: i32,
    bytes: u32,
    mask: Pointer<u64>,
) -> Result<usize> {
    require(bytes > 0 && bytes.is_multiple_of(8), EINVAL)?;
    named(thread, id)?;
    thread.write(mask, &1).map(|()| size_of::<u64>())
}

pub fn sched_setaffinity(thread: &Thread, id: i32, bytes: u32, mask: Pointer<u8>) -> Result<()> {
    require_control(thread, &*named(thread, id)?)?;
    require(bytes > 0 && thread.read(mask)? & 1 != 0, EINVAL)
}

pub fn getcpu(
    thread: &Thread,
    cpu: Option<Pointer<u32>>,
    node: Option<Pointer<u32>>,
) -> Result<()> {
    thread.write_optional(cpu, &0)?;
    thread.write_optional(node, &0)
}

fn select(thread: &Thread, which: u32, who: i32) -> Result<Vec<Rc<Thread>>> {
    let own = &thread.process;
    if which == linux::PRIO_PROCESS {
        return named(thread, who).map(|it| alloc::vec![it]);
    }
    require(matches!(which, linux::PRIO_PGRP | linux::PRIO_USER), EINVAL)?;
    let key = |it: &Thread| match which {
        linux::PRIO_PGRP => it.process.group.get(),
        _ => it.credentials.borrow().user.real.cast_signed(),
    };
    let wanted = if who == 0 { key(thread) } else { who };
    require_room(MAX_LIST_BYTES)?;
    let processes = Vec::from_iter(process::visible(own));
    let threads = processes.iter().flat_map(|it| it.threads());
    let chosen: Vec<_> = threads.filter(|it| key(it) == wanted).collect();
    require(!chosen.is_empty(), ESRCH).map(|()| chosen)
}

pub fn getpriority(thread: &Thread, which: u32, who: i32) -> Result<i32> {
    let threads = select(thread, which, who)?;
    threads.iter().map(|it| NICE_BIAS - it.scheduling.get().nice).max().ok_or(ESRCH)
}

pub fn setpriority(thread: &Thread, which: u32, who: i32, nice: i32) -> Result<()> {
    let nice = nice.clamp(-NICE_BIAS, NICE_BIAS - 1);
    let set = |target: &Rc<Thread>| {
        require_control(thread, target)?;
        let is_allowed = nice >= target.scheduling.get().nice
            || (NICE_BIAS - nice) as u64 <= target.process.soft_limit(linux::RLIMIT_NICE)
            || thread.credentials.borrow().has(Capability::NICE);
        require(is_allowed, EACCES)?;
        target.scheduling.update(|it| Scheduling { nice, ..it });
        Ok(())
    };
    select(thread, which, who)?.iter().map(set).fold(Ok(()), Result::and)
}

/// The least and the greatest priority of a policy.
fn priorities(policy: u32) -> Result<(i32, i32)> {
    match policy {
        linux::SCHED_FIFO | linux::SCHED_RR => Ok((1, 99)),
        linux::SCHED_NORMAL | linux::SCHED_BATCH | linux::SCHED_IDLE | linux::SCHED_DEADLINE => {
            Ok((0, 0))
        }
        _ => Err(EINVAL),
    }
}

pub fn sched_get_priority_min(_: &Thread, policy: u32) -> Result<i32> {
    priorities(policy).map(|(least, _)| least)
}

pub fn sched_get_priority_max(_: &Thread, policy: u32) -> Result<i32> {
    priorities(policy).map(|(_, greatest)| greatest)
}

pub fn sched_getscheduler(thread: &Thread, id: i32) -> Result<u32> {
    require(id >= 0, EINVAL)?;
    Ok(named(thread, id)?.scheduling.get().policy)
}

pub fn sched_setscheduler(
    thread: &Thread,
    id: i32,
    policy: u32,
    priority: Option<Pointer<i32>>,
) -> Result<()> {
    require(id >= 0, EINVAL)?;
    let (priority, target) = (thread.read(priority.ok_or(EINVAL)?)?, named(thread, id)?);
    let bare = policy & !linux::SCHED_RESET_ON_FORK;
    let (least, greatest) = priorities(bare)?;
    require((least..=greatest).contains(&priority) && bare != linux::SCHED_DEADLINE, EINVAL)?;
    // Real time cannot be promised, so it is refused as in a container that has no share of it.
    require(priority == 0, EPERM)?;
    require_control(thread, &target)?;
    target.scheduling.update(|it| Scheduling { policy, ..it });
    Ok(())
}

pub fn sched_getparam(thread: &Thread, id: i32, priority: Option<Pointer<i32>>) -> Result<()> {
    let priority = priority.ok_or(EINVAL)?;
    sched_getscheduler(thread, id)?;
    thread.write(priority, &0)
}

pub fn sched_setparam(thread: &Thread, id: i32, priority: Option<Pointer<i32>>) -> Result<()> {
    sched_setscheduler(thread, id, sched_getscheduler(thread, id)?, priority)
}

pub fn sched_rr_get_interval(thread: &Thread, id: i32, out: Pointer<Timespec>) -> Result<()> {
    sched_getscheduler(thread, id)?;
    thread.write(out, &Timespec::from_ns(SLICE_NS))
}

//! Sending signals to threads, processes and groups.

use alloc::rc::Rc;

use linux_raw_sys::general as linux;

use super::waiting::reach;
use crate::errno::{EINVAL, EPERM, ESRCH, Result, require};
use crate::layouts::SignalInfo;
use crate::memory::Pointer;
use crate::process::{self, FIRST_ID, Process};
use crate::signal::{Signal, sender};
use crate::thread::Thread;

/// The description of a signal that the thread sends. Its number is yet to be checked.
fn describe(thread: &Thread, number: i32, code: i32) -> SignalInfo {
    let mut info = SignalInfo { signal: number, code, ..SignalInfo::default() };
    info.fields[0] = sender(thread.process.id, thread.credentials.borrow().user.real);
    info
}

/// One that the caller wrote. Only to itself may it pass for the kernel, or for `kill`.
fn read_info(
    thread: &Thread,
    pointer: Pointer<SignalInfo>,
    number: i32,
    is_for_itself: bool,
) -> Result<SignalInfo> {
    let info = thread.read(pointer)?;
    require(is_for_itself || info.code < 0 && info.code != linux::SI_TKILL, EPERM)?;
    Ok(SignalInfo { signal: number, ..info })
}

/// The signal to send, if the thread may. Number 0 only asks that.
fn permit(thread: &Thread, target: &Process, info: &SignalInfo) -> Result<Option<Signal>> {
    let (own, signal) = (&thread.process, Signal::optional(info.signal)?);
    let is_allowed = own.id == target.id
        || thread.credentials.borrow().may_signal(&target.credentials())
        || signal == Some(Signal::CONTINUE) && own.session == target.session;
    require(is_allowed, EPERM).map(|()| signal)
}

fn to_process(thread: &Thread, target: &Process, info: SignalInfo) -> Result<()> {
    permit(thread, target, &info)?.map_or(Ok(()), |signal| target.send(signal, info))
}

fn to_thread(thread: &Thread, process: Option<i32>, id: i32, info: SignalInfo) -> Result<()> {
    require(id > 0 && process.is_none_or(|it| it > 0), EINVAL)?;
    let target = process::find_thread(&thread.process, id)?;
    require(process.is_none_or(|it| it == target.process.id), ESRCH)?;
    permit(thread, &target.process, &info)?.map_or(Ok(()), |signal| target.send(signal, info))
}

/// It succeeds if any of them could be signalled.
fn to_each(
    thread: &Thread,
    targets: impl Iterator<Item = Rc<Process>>,
    info: SignalInfo,
) -> Result<()> {
    let results = targets.map(|target| to_process(thread, &target, info));
    results.reduce(Result::or).unwrap_or(Err(ESRCH))
}

pub fn kill(thread: &Thread, target: i32, number: i32) -> Result<()> {
    let (own, info) = (&thread.process, describe(thread, number, linux::SI_USER as i32));
    match target {
        1.. => to_process(thread, &*process::find_by_any_id(own, target)?, info),
        0 => to_each(thread, process::members(own, own.group.get()), info),
        -1 => {
            let others =
                process::each().filter(|it| ![FIRST_ID, own.id].contains(&it.id) && own.sees(it));
            // Linux does not count a refusal here.
            to_each(thread, others, info).or_else(|it| require(it == EPERM, it))
        }
        _ => to_each(thread, process::members(own, target.wrapping_neg()), info),
    }
}

pub fn tkill(thread: &Thread, id: i32, number: i32) -> Result<()> {
    to_thread(thread, None, id, describe(thread, number, linux::SI_TKILL))
}

pub fn tgkill(thread: &Thread, process: i32, id: i32, number: i32) -> Result<()> {
    to_thread(thread, Some(process), id, describe(thread, number, linux::SI_TKILL))
}

pub fn rt_sigqueueinfo(
    thread: &Thread,
    id: i32,
    number: i32,
    info: Pointer<SignalInfo>,
) -> Result<()> {
    let info = read_info(thread, info, number, id == thread.id)?;
    to_process(thread, &*process::find_by_any_id(&thread.process, id)?, info)
}

pub fn rt_tgsigqueueinfo(
    thread: &Thread,
    process: i32,
    id: i32,
    number: i32,
    info: Pointer<SignalInfo>,
) -> Result<()> {
    to_thread(thread, Some(process), id, read_info(thread, info, number, id == thread.id)?)
}

pub fn pidfd_send_signal(
    thread: &Thread,
    handle: i32,
    number: i32,
    info: Option<Pointer<SignalInfo>>,
    flags: u32,
) -> Result<()> {
    require(flags == 0, EINVAL)?;
    let target = reach(thread, handle)?;
    let info = match info {
        Some(pointer) => {
            require(thread.read(pointer)?.signal == number, EINVAL)?;
            read_info(thread, pointer, number, target.id == thread.id)?
        }
        None => describe(thread, number, linux::SI_USER as i32),
    };
    to_process(thread, &target, info)
}

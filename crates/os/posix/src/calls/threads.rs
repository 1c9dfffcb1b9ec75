//! Starting, ending and naming threads.

use linux_raw_sys::{general as linux, prctl as control};
use monitor::app::Context;

use super::{Completion, missing};
use crate::errno::{ECHILD, EINVAL, EPERM, Result, require, require_headroom};
use crate::memory::Pointer;
use crate::process::Ending;
use crate::thread::{ADDRESS_LIMIT, NAME_BYTES, Thread};

pub fn clone(parent: &Thread, context: &mut Context, arguments: [u64; 6]) -> Completion {
    Completion::Returns(start_thread(parent, context, arguments))
}

fn start_thread(
    parent: &Thread,
    context: &Context,
    [flags, stack, parent_word, child_word, tls, _]: [u64; 6],
) -> Result<u64> {
    const THREAD: u32 = linux::CLONE_VM
        | linux::CLONE_FS
        | linux::CLONE_FILES
        | linux::CLONE_SIGHAND
        | linux::CLONE_THREAD;
    const OPTIONAL: u32 = linux::CLONE_SYSVSEM
        | linux::CLONE_SETTLS
        | linux::CLONE_PARENT_SETTID
        | linux::CLONE_CHILD_SETTID
        | linux::CLONE_CHILD_CLEARTID
        | linux::CLONE_DETACHED
        | linux::CSIGNAL;
    let has = |flag: u32| flags as u32 & flag != 0;
    if !has(linux::CLONE_THREAD) {
        return Err(missing(linux::__NR_fork.into()));
    }
    require(flags as u32 & !OPTIONAL == THREAD && stack < ADDRESS_LIMIT, EINVAL)?;
    let tls = if has(linux::CLONE_SETTLS) { tls } else { parent.tls_base.get() };
    require(tls < ADDRESS_LIMIT, EPERM)?;
    require_headroom()?;

    let mut context = context.clone();
    context.registers.rax = 0;
    if stack != 0 {
        context.registers.rsp = stack;
    }
    let child = Thread::spawn(&parent.process, &context)?;
    child.tls_base.set(tls);
    child.name.set(parent.name.get());
    child.credentials.replace(parent.credentials.borrow().clone());
    child.set_mask(parent.mask());
    child
        .clear_on_exit
        .set(Pointer::optional(child_word).filter(|_| has(linux::CLONE_CHILD_CLEARTID)));
    for (flag, word) in
        [(linux::CLONE_PARENT_SETTID, parent_word), (linux::CLONE_CHILD_SETTID, child_word)]
    {
        if has(flag) {
            // The thread exists by now, so Linux too ignores a bad pointer.
            let _ = parent.write(Pointer::new(word), &child.id);
        }
    }
    Ok(child.id as u64)
}

pub fn exit(thread: &Thread, _: &mut Context, [status, ..]: [u64; 6]) -> Completion {
    thread.leave(status as u8);
    Completion::ThreadEnded
}

pub fn exit_group(thread: &Thread, status: u32) -> Result<()> {
    thread.process.end(Ending::Status(status as u8))
}

/// The process has no children.
pub fn wait(_: &Thread) -> Result<()> {
    Err(ECHILD)
}

/// It needs a trap because the monitor sets the base when it resumes the thread.
pub fn arch_prctl(thread: &Thread, _: &mut Context, [code, address, ..]: [u64; 6]) -> Completion {
    const ARCH_GET_FS: u32 = 0x1003;
    let result = match code as u32 {
        linux::ARCH_SET_FS => set_tls(thread, address),
        ARCH_GET_FS => thread.write(Pointer::new(address), &thread.tls_base.get()),
        _ => Err(EINVAL),
    };
    Completion::Returns(result.map(|()| 0))
}

fn set_tls(thread: &Thread, base: u64) -> Result<()> {
    require(base < ADDRESS_LIMIT, EPERM)?;
    monitor::app::set_tls(base)?;
    thread.tls_base.set(base);
    Ok(())
}

pub fn set_tid_address(thread: &Thread, word: Option<Pointer<u32>>) -> Result<i32> {
    thread.clear_on_exit.set(word);
    Ok(thread.id)
}

pub fn gettid(thread: &Thread) -> Result<i32> {
    Ok(thread.id)
}

pub fn sched_yield(thread: &Thread) -> Result<()> {
    thread.yield_now();
    Ok(())
}

fn require_thread(thread: &Thread, id: i32) -> Result<()> {
    if id == 0 { Ok(()) } else { thread.process.thread(id).map(drop) }
}

pub fn sched_getaffinity(
    thread: &Thread,
    id: i32,
    bytes: u32,
    mask: Pointer<u64>,
) -> Result<usize> {
    require(bytes > 0 && bytes.is_multiple_of(8), EINVAL)?;
    require_thread(thread, id)?;
    thread.write(mask, &1).map(|()| size_of::<u64>())
}

pub fn sched_setaffinity(thread: &Thread, id: i32, bytes: u32, mask: Pointer<u8>) -> Result<()> {
    require_thread(thread, id)?;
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

/// With one CPU, every other thread has passed a barrier since it last ran.
pub fn membarrier(_: &Thread, command: u32, flags: u32) -> Result<u32> {
    /// The global and the private commands, and the two that register for them.
    const SUPPORTED: u32 = 0x1f;
    require(flags == 0 && command & !SUPPORTED == 0 && command.count_ones() <= 1, EINVAL)?;
    Ok(if command == 0 { SUPPORTED } else { 0 })
}

pub fn prctl(thread: &Thread, option: u32, argument: Pointer<u8>) -> Result<()> {
    match option {
        control::PR_SET_NAME => {
            let mut name = [0; NAME_BYTES];
            for (index, byte) in name[..NAME_BYTES - 1].iter_mut().enumerate() {
                *byte = thread.read(argument.at(index))?;
                if *byte == 0 {
                    break;
                }
            }
            thread.name.set(name);
            Ok(())
        }
        control::PR_GET_NAME => thread.write(argument.cast(), &thread.name.get()),
        _ => Err(EINVAL),
    }
}

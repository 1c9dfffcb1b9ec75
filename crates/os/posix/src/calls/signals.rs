//! Blocking, handling and waiting for signals.

use linux_raw_sys::general as linux;
use monitor::app::{Context, Trap};

use super::Completion;
use super::descriptors::CREATION_FLAGS;
use crate::errno::{EAGAIN, EINTR, EINVAL, ETIMEDOUT, Result, require};
use crate::layouts::{Action, SignalInfo, Timespec};
use crate::memory::Pointer;
use crate::signal::{Signal, SignalFile, UNBLOCKABLE, restore_frame};
use crate::sleep::{FOREVER, deadline_after, never_restarted};
use crate::thread::Thread;
use crate::trap::handle_fault;

fn require_set_size(bytes: usize) -> Result<()> {
    require(bytes == size_of::<u64>(), EINVAL)
}

pub fn read_set(thread: &Thread, set: Pointer<u64>, bytes: usize) -> Result<u64> {
    require_set_size(bytes)?;
    Ok(thread.read(set)? & !UNBLOCKABLE)
}

pub fn rt_sigaction(
    thread: &Thread,
    number: i32,
    new: Option<Pointer<Action>>,
    old: Option<Pointer<Action>>,
    set_bytes: usize,
) -> Result<()> {
    require_set_size(set_bytes)?;
    let signal = Signal::new(number)?;
    let previous = thread.process.action(signal);
    if let Some(action) = thread.read_optional(new)? {
        require(signal.bit() & UNBLOCKABLE == 0, EINVAL)?;
        thread.process.set_action(signal, Action { mask: action.mask & !UNBLOCKABLE, ..action });
    }
    thread.write_optional(old, &previous)
}

pub fn rt_sigprocmask(
    thread: &Thread,
    how: u32,
    new: Option<Pointer<u64>>,
    old: Option<Pointer<u64>>,
    set_bytes: usize,
) -> Result<()> {
    require_set_size(set_bytes)?;
    let previous = thread.mask();
    if let Some(set) = thread.read_optional(new)? {
        thread.set_mask(match how {
            linux::SIG_BLOCK => previous | set,
            linux::SIG_UNBLOCK => previous & !set,
            linux::SIG_SETMASK => set,
            _ => return Err(EINVAL),
        });
    }
    thread.write_optional(old, &previous)
}

pub fn rt_sigpending(thread: &Thread, out: Pointer<u64>, set_bytes: usize) -> Result<()> {
    require_set_size(set_bytes)?;
    thread.write(out, &(thread.pending() & thread.mask()))
}

pub fn rt_sigreturn(thread: &Thread, context: &mut Context, _: [u64; 6]) -> Completion {
    if restore_frame(thread, context).is_err() {
        handle_fault(thread, Trap::Protection, 0, context);
    }
    Completion::Restored
}

pub fn sigaltstack(thread: &Thread, context: &mut Context, [new, old, ..]: [u64; 6]) -> Completion {
    let (stack, stack_pointer) = (&thread.signals.alternate_stack, context.registers.rsp);
    let exchange = || {
        let previous = stack.get();
        if let Some(wanted) = thread.read_optional(Pointer::optional(new))? {
            stack.set(previous.replace(wanted, stack_pointer)?);
        }
        thread.write_optional(Pointer::optional(old), &previous.describe(stack_pointer))
    };
    Completion::Returns(exchange().map(|()| 0))
}

pub fn pause(thread: &Thread) -> Result<()> {
    loop {
        thread.sleep(FOREVER, false).map_err(never_restarted)?;
    }
}

pub fn rt_sigsuspend(thread: &Thread, mask: Pointer<u64>, set_bytes: usize) -> Result<()> {
    thread.with_mask(Some(read_set(thread, mask, set_bytes)?), || pause(thread))
}

pub fn rt_sigtimedwait(
    thread: &Thread,
    set: Pointer<u64>,
    out: Option<Pointer<SignalInfo>>,
    timeout: Option<Pointer<Timespec>>,
    set_bytes: usize,
) -> Result<u32> {
    let wanted = read_set(thread, set, set_bytes)?;
    let deadline_ns = deadline_after(thread.read_ns(timeout)?);
    loop {
        if let Some((signal, info)) = thread.take_signal(wanted) {
            // It may have been chosen for another of the set, which it no longer waits for.
            thread.process.choose_threads();
            return thread.write_optional(out, &info).map(|()| signal.number().into());
        }
        thread.signals.awaited.set(wanted);
        let slept = thread.sleep(deadline_ns, false);
        thread.signals.awaited.set(0);
        slept.map_err(|error| if error == ETIMEDOUT { EAGAIN } else { EINTR })?;
    }
}

pub fn signalfd(thread: &Thread, descriptor: i32, set: Pointer<u64>, bytes: usize) -> Result<i32> {
    signalfd4(thread, descriptor, set, bytes, 0)
}

pub fn signalfd4(
    thread: &Thread,
    descriptor: i32,
    set: Pointer<u64>,
    set_bytes: usize,
    flags: u32,
) -> Result<i32> {
    let wanted = read_set(thread, set, set_bytes)?;
    require(flags & !CREATION_FLAGS == 0, EINVAL)?;
    if descriptor == -1 {
        return thread
            .process
            .install(SignalFile::new(&thread.process, wanted), linux::O_RDWR | flags);
    }
    thread.file(descriptor)?.downcast::<SignalFile>().ok_or(EINVAL)?.set_wanted(wanted);
    Ok(descriptor)
}

/// Linux has a thread make this call to resume one that a stop cut short. Here a stop cuts none short.
pub fn restart_syscall(_: &Thread) -> Result<()> {
    Err(EINTR)
}

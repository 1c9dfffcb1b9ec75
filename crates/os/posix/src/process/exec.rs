//! A process's change of program: execve(2), from the point where the loader has accepted it.

use alloc::boxed::Box;
use alloc::rc::Rc;
use core::cell::RefCell;

use super::{Ending, Traits};
use crate::errno::{ENOMEM, RESTARTABLE, Result, require, require_headroom};
use crate::loader::Program;
use crate::signal::Signal;
use crate::thread::{Seat, Start, Thread};

/// Replaces the running thread with one that has the process's id and starts by loading `program`.
///
/// The new thread takes this one's seat, unless another process shares the memory. A thread cannot
/// leave its space, so then the new one gets a seat in an empty space.
pub fn execute(thread: &Thread, program: Program) -> Result<()> {
    let process = &thread.process;
    require(!thread.is_doomed(), RESTARTABLE)?;
    require_headroom()?;
    let elsewhere = if process.shares_memory() {
        let memory = thread.memory().fork_empty()?;
        Some((Seat::new(memory.space()).map_err(|_| ENOMEM)?, Rc::new(RefCell::new(memory))))
    } else {
        None
    };

    process.threads().filter(|other| other.id != thread.id).for_each(|other| other.doom());
    process.family.heir.replace(Some(thread.waker.clone()));
    thread.wait_until(|| process.thread_count() == 1);
    process.family.heir.take();
    if process.unshare_descriptors().is_err() {
        process.end(Ending::Signal(Signal::SEGMENTATION));
    }
    require(!thread.is_doomed(), RESTARTABLE)?;

    process.descriptors.borrow_mut().close_for_exec();
    process.timers.delete_created();
    process.signals.forget_handlers();
    process.executable.replace(program.path.clone());
    process.family.has_executed.set(true);
    process.family.exit_signal.set(Some(Signal::CHILD));
    process.traits.update(|traits| Traits { is_dumpable: true, ..traits });

    thread.withdraw();
    let (seat, memory) = elsewhere.unwrap_or_else(|| {
        if thread.memory().clear().is_err() {
            process.end(Ending::Signal(Signal::SEGMENTATION));
        }
        (Seat::present(), thread.address_space.clone())
    });
    process.memory.replace(Some(memory.clone()));
    let name = program.name;
    let heir = seat.fill(process.id, process, memory, Start::Program(Box::new(program)));
    heir.take_after(thread);
    heir.take_over(thread);
    heir.name.set(name);
    super::shadow::rename(process.id, name);
    if process.ending.get().is_some() {
        heir.doom();
    }
    heir.credentials.borrow_mut().adjust_for_exec();
    process.release_lender();
    Ok(())
}

//! Chooses which thread runs. The monitor does the switching.
//!
//! Threads take turns in the order in which they became ready. A thread runs until it calls
//! [`wait`], [`yield_now`] or [`exit`]; [`ring`], [`wake`] and [`admit`] never switch.
//!
//! `run_queue` and `scheduler` follow the model in `proof/`, and must change together with it.

#![no_std]
#![forbid(unsafe_code)]

mod bells;
mod deadlines;
mod dispatch;
mod run_queue;
mod scheduler;
mod thread_set;

use core::fmt;

pub use bells::Bells;
use dispatch::{BOOT_THREAD, Dispatcher, Monitor};
use gates::{Cross, Fault, gate};
use monitor::app::Trap;
use monitor::thread;

/// A deadline that never passes.
pub const FOREVER: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub enum Error {
    /// The id is out of range, or names no thread that has been admitted.
    NoSuchThread,
    AlreadyAdmitted,
    /// The monitor refused to let the machine idle.
    Refused,
    Fault(Fault),
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NoSuchThread => formatter.write_str("there is no such thread"),
            Self::AlreadyAdmitted => formatter.write_str("the thread is already admitted"),
            Self::Refused => formatter.write_str("the monitor refused to wait"),
            Self::Fault(fault) => fmt::Display::fmt(fault, formatter),
        }
    }
}

impl core::error::Error for Error {}

static DISPATCHER: Dispatcher<Monitor> = Dispatcher::new(Monitor);

/// Only the thread that was chosen can give up the CPU. The bodies test this again, under the lock
/// that they take anyway, so that what is proved also holds where no wall checks conditions.
fn caller_is_running() -> bool {
    DISPATCHER.scheduler().check_running(thread::current()).is_ok()
}

/// Blocks until one of `bells` has rung since this thread last got it from here, [`wake`] names
/// the thread, or the monotonic clock reaches `deadline_ns`. Returns those of `bells` that have
/// rung. It may return for no reason.
#[gate(requires = caller_is_running(), ensures = |&heard| bells.contains(heard))]
pub fn wait(bells: Bells, deadline_ns: u64) -> Result<Bells, Error> {
    DISPATCHER.wait(thread::current(), bells, deadline_ns)
}

/// Rings `bells` for every thread of every VM, whether it waits for them now or later. Only the host can ring
/// [`Bells::TERMINATE`].
#[gate]
pub fn ring(bells: Bells) -> Result<(), Error> {
    DISPATCHER.ring(bells.for_callers());
    Ok(())
}

/// [`ring`] and then [`wait`], in one crossing.
#[gate(requires = caller_is_running(), ensures = |&heard| bells.contains(heard))]
pub fn ring_and_wait(rung: Bells, bells: Bells, deadline_ns: u64) -> Result<Bells, Error> {
    DISPATCHER.ring(rung.for_callers());
    DISPATCHER.wait(thread::current(), bells, deadline_ns)
}

/// Ends the thread's present [`wait`], or else its next.
#[gate]
pub fn wake(thread: usize) -> Result<(), Error> {
    DISPATCHER.scheduler().wake(thread)
}

/// Lets every other ready thread run once.
#[gate(requires = caller_is_running())]
pub fn yield_now() -> Result<(), Error> {
    DISPATCHER.yield_now(thread::current())
}

/// Lets a thread from `monitor::thread::create` run. No bell has rung for it yet.
#[gate]
pub fn admit(thread: usize) -> Result<(), Error> {
    DISPATCHER.admit(thread)
}

/// Ends the calling thread. Returns only an error.
#[gate(requires = caller_is_running())]
pub fn exit() -> Result<(), Error> {
    DISPATCHER.scheduler().exit(thread::current())?;
    // An admitted id may name no thread, and a refused `retire` is fatal. This thread is sure.
    thread::retire(BOOT_THREAD)
}

/// The boot thread. It is never queued, and runs again only to hand over after an [`exit`].
pub fn start() -> ! {
    let mut outcome =
        (BOOT_THREAD + 1..thread::started_at_boot()).try_for_each(|id| DISPATCHER.admit(id));
    loop {
        if let Err(error) = outcome {
            panic!("cannot schedule: {error}");
        }
        outcome = DISPATCHER.hand_over(BOOT_THREAD);
    }
}

/// Preempts a Rust application in an image without `posix`, and looks after a thread whose own
/// compartment has been restarted.
pub fn on_trap(trap: Trap, detail: u64) -> ! {
    if trap != Trap::Orphaned {
        // A thread that cannot yield can still carry on.
        let _ = DISPATCHER.yield_now(thread::current());
        monitor::app::resume()
    }
    while monitor::now_ns() < detail && wait(Bells::NONE, detail).is_ok() {}
    // A service begins again. Any other thread was the old compartment's own, and ends with it.
    thread::revive();
    panic!("cannot end a thread that has no compartment: {:?}", exit())
}

//! Threads. The monitor creates and switches them; `sched` chooses which one runs.

use core::sync::atomic::Ordering::Relaxed;

use abi::call::{Call, Error};
pub use abi::layout::MAX_THREADS;

use crate::raw::{call, diverge, plan, public};

/// The running thread's index, below [`MAX_THREADS`].
#[inline]
pub fn current() -> usize {
    public().thread.load(Relaxed) as usize
}

/// How many threads the plan starts. They are numbered from 0, which is the scheduler's own.
pub fn started_at_boot() -> usize {
    plan().map_or(0, |plan| plan.starts.len())
}

/// Whether the running thread should let others run: its slice is over, or a bell has rung.
#[inline]
pub fn should_yield() -> bool {
    public().slice_over.load(Relaxed) | public().pending_bells.load(Relaxed) != 0
}

/// Creates a thread that will call `function(argument)` in the calling compartment, and returns
/// its index. It does not run until `sched` is told of it.
pub fn create(function: extern "C" fn(u64) -> !, argument: u64) -> Result<usize, Error> {
    call(Call::CreateThread, [function as usize as u64, argument])
}

/// Runs thread `next`, and returns when some thread switches back. Needs `schedule`.
#[inline]
pub fn switch(next: usize) -> Result<(), Error> {
    call(Call::Switch, [next as u64, 0]).map(drop)
}

/// Destroys the running thread and runs `next`. Needs `schedule`.
pub fn retire(next: usize) -> ! {
    diverge(Call::Switch, [next as u64, 1])
}

/// Sends the running thread back to the function that it first began in, after that compartment's
/// restart. Returns only for a thread that the plan did not start. Needs `schedule`.
pub fn revive() -> Error {
    call(Call::Revive, []).err().unwrap_or(Error::Invalid)
}

/// Collects the [`crate::bell`]s that have rung, idling until one does or the clock reaches
/// `deadline_ns`; it may return early. Zero never idles, and `u64::MAX` has no deadline.
/// Starts a new time slice, and so clears [`should_yield`]. Needs `schedule`.
#[inline]
pub fn wait(deadline_ns: u64) -> Result<u64, Error> {
    wait_for(u64::MAX, deadline_ns)
}

/// Like [`wait`], but of the bells that other VMs ring, only those `awaited` end the idling.
#[inline]
pub fn wait_for(awaited: u64, deadline_ns: u64) -> Result<u64, Error> {
    call(Call::Wait, [deadline_ns, awaited]).map(|bells| bells as u64)
}

//! Linux system calls, on top of the other components.
//!
//! The application comes in by the [`syscall`] gate, or by a trap ([`on_trap`]) when the call needs
//! its registers or a signal has to be delivered. `docs/system-calls.md` lists the calls.
//!
//! Objects are counted with `Rc` and changed through cells. Threads change only where one sleeps or
//! yields (the `sleep` module), and no borrow is held across that.

#![no_std]

extern crate alloc;
#[cfg(test)]
extern crate std;

mod accounts;
mod calls;
mod checkpoint;
mod clock;
mod credentials;
mod errno;
mod etc;
mod file;
mod furnish;
mod futex;
mod global;
mod housekeeper;
mod ipc;
mod layouts;
mod loader;
mod memory;
mod proc;
mod process;
mod sandbox;
mod signal;
mod sleep;
mod socket;
mod start;
mod thread;
mod timer;
mod trap;
mod watch;

use gates::{Fault, gate};
pub use start::start;
use thread::Thread;
pub use trap::on_trap;

/// What [`syscall`] returns when the caller has to repeat the call with a `syscall` instruction.
pub const TRAP: i64 = -512;

/// Makes a Linux system call. An error is its negated `errno`.
#[gate]
pub fn syscall(number: u64, arguments: [u64; 6]) -> Result<i64, Fault> {
    let thread = Thread::current().ok_or(Fault::Invalid)?;
    let returned = serve(&thread, number, &arguments);
    if thread.is_doomed() {
        // It is not asked to trap, which it could refuse to do.
        thread.leave();
        drop(thread);
        trap::exit();
    }
    Ok(returned)
}

#[inline]
fn serve(thread: &Thread, number: u64, arguments: &[u64; 6]) -> i64 {
    thread.unfinished.set(None);
    let Some(result) = calls::run_plain(thread, number, arguments) else { return TRAP };
    // The timer preempts only the application's own code.
    if monitor::thread::should_yield() && !thread.is_doomed() {
        thread.yield_now();
    }
    if thread.is_interrupted() || result.is_err_and(errno::Errno::is_interruption) {
        thread.wait_while_stopped();
        thread.unfinished.set(Some((number, result)));
        return TRAP;
    }
    errno::encode(result)
}

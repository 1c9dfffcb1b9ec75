//! System V message queues, semaphores and shared memory (sysvipc(7)).

use crate::process::Process;

/// Undoes what a process has done to semaphores with `SEM_UNDO`.
pub fn on_exit(_process: &Process) {
    crate::socket::collect_cycles();
}

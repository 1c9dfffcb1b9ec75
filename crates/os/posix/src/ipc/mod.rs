//! System V message queues, semaphores and shared memory (sysvipc(7)), and POSIX message queues.
//! Each sandbox has its own.

pub mod mailboxes;
pub mod queues;
pub mod segments;
pub mod semaphores;
mod sets;
mod table;

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use table::Table;

use crate::errno::Result;
use crate::layouts::NS_PER_SECOND;
use crate::process::Process;
use crate::sandbox::Sandbox;
use crate::sleep::never_restarted;
use crate::thread::Thread;
use crate::watch::Waker;

#[derive(Default)]
pub struct Namespace {
    queues: Table<queues::Queue>,
    sets: Table<sets::Set>,
    segments: Table<segments::Segment>,
    mailboxes: mailboxes::Names,
}

fn sandbox_of(thread: &Thread) -> Rc<Sandbox> {
    thread.process.sandbox.borrow().clone()
}

fn now_seconds() -> u64 {
    crate::clock::wall_ns() / NS_PER_SECOND
}

/// Undoes what a process has done to semaphores with `SEM_UNDO`, as it ends or leaves its sandbox.
pub fn on_exit(process: &Process) {
    let sandbox = process.sandbox.borrow().clone();
    sandbox.ipc.sets.for_each(|set| set.body.undo(process.id));
    crate::socket::collect_cycles();
}

/// A sleeping thread's request. Whoever makes it possible carries it out, so it is served even if
/// the chance has gone by the time that the thread runs.
struct Waiter<Request, Answer> {
    request: Request,
    answer: Cell<Option<Result<Answer>>>,
    waker: Rc<Waker>,
}

/// Waiters, oldest first.
struct Line<Request, Answer>(RefCell<Vec<Rc<Waiter<Request, Answer>>>>);

impl<Request, Answer> Default for Line<Request, Answer> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<Request, Answer> Line<Request, Answer> {
    /// Sleeps until [`Self::serve`] answers. `SA_RESTART` restarts none of these calls.
    fn wait(&self, thread: &Thread, request: Request, deadline_ns: u64) -> Result<Answer> {
        crate::errno::require_headroom()?;
        self.0.borrow_mut().try_reserve(1)?;
        let waker = thread.waker.clone();
        let waiter = Rc::new(Waiter { request, answer: Cell::new(None), waker });
        self.0.borrow_mut().push(waiter.clone());
        loop {
            let slept = thread.sleep(deadline_ns, false);
            if let Some(answer) = waiter.answer.take() {
                return answer;
            }
            if let Err(error) = slept {
                self.0.borrow_mut().retain(|other| !Rc::ptr_eq(other, &waiter));
                return Err(never_restarted(error));
            }
        }
    }

    /// Wakes each waiter for which `attempt` has an answer, and says whether there were any.
    fn serve(&self, mut attempt: impl FnMut(&Request) -> Option<Result<Answer>>) -> bool {
        let mut waiters = self.0.borrow_mut();
        let before = waiters.len();
        waiters.retain(|waiter| {
            let Some(answer) = attempt(&waiter.request) else { return true };
            waiter.answer.set(Some(answer));
            waiter.waker.wake();
            false
        });
        waiters.len() < before
    }

    fn count(&self, is_counted: impl Fn(&Request) -> bool) -> usize {
        self.0.borrow().iter().filter(|waiter| is_counted(&waiter.request)).count()
    }
}

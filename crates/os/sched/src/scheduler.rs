//! What each thread waits for, on top of the run queue. Time is an argument.

use monitor::thread::MAX_THREADS;

use crate::bells::{BELL_COUNT, Bells};
use crate::deadlines::Deadlines;
use crate::run_queue::{RunQueue, State};
use crate::thread_set::ThreadSet;
use crate::{Error, FOREVER};

pub struct Scheduler {
    queue: RunQueue<MAX_THREADS>,
    deadlines: Deadlines,
    /// For each bell, the threads that have not been told of its last ring.
    latched: [ThreadSet; BELL_COUNT],
    /// For each bell, the threads blocked on it.
    listeners: [ThreadSet; BELL_COUNT],
    /// For each blocked thread, the bells that list it.
    awaited: [Bells; MAX_THREADS],
    /// The threads that have not been told of a wake.
    woken: ThreadSet,
}

impl Scheduler {
    pub const fn new() -> Self {
        Self {
            queue: RunQueue::new(),
            deadlines: Deadlines::new(),
            latched: [ThreadSet::EMPTY; BELL_COUNT],
            listeners: [ThreadSet::EMPTY; BELL_COUNT],
            awaited: [Bells::NONE; MAX_THREADS],
            woken: ThreadSet::EMPTY,
        }
    }

    pub fn admit(&mut self, thread: usize) -> Result<(), Error> {
        if self.queue.state(thread).ok_or(Error::NoSuchThread)? != State::Absent {
            return Err(Error::AlreadyAdmitted);
        }
        // The id may have been another thread's.
        self.take_news(thread, Bells::from_bits(u64::MAX));
        self.queue.admit(thread);
        Ok(())
    }

    pub fn exit(&mut self, thread: usize) -> Result<(), Error> {
        self.check_running(thread)?;
        self.queue.remove();
        Ok(())
    }

    pub fn ring(&mut self, bells: Bells) {
        for bell in bells.indices() {
            self.latched[bell] = ThreadSet::ALL;
            self.listeners[bell].members().for_each(|thread| self.unblock(thread));
        }
    }

    pub fn wake(&mut self, thread: usize) -> Result<(), Error> {
        if matches!(self.queue.state(thread), None | Some(State::Absent)) {
            return Err(Error::NoSuchThread);
        }
        self.woken.insert(thread);
        self.unblock(thread);
        Ok(())
    }

    /// Readies the threads whose deadline has come. Reads the clock only if there are sleepers.
    pub fn expire(&mut self, clock: impl FnOnce() -> u64) {
        if self.deadlines.earliest().is_some() {
            let now_ns = clock();
            while let Some((deadline_ns, thread)) = self.deadlines.earliest()
                && deadline_ns <= now_ns
            {
                self.unblock(thread);
            }
        }
    }

    /// The bells that some thread is blocked on.
    pub fn listened(&self) -> Bells {
        let heard = self.listeners.iter().enumerate().filter(|(_, threads)| !threads.is_empty());
        Bells::from_bits(heard.fold(0, |bits, (bell, _)| bits | 1 << bell))
    }

    pub fn next_deadline_ns(&self) -> u64 {
        self.deadlines.earliest().map_or(FOREVER, |(deadline_ns, _)| deadline_ns)
    }

    pub fn check_running(&self, thread: usize) -> Result<(), Error> {
        (self.queue.state(thread) == Some(State::Running)).then_some(()).ok_or(Error::NoSuchThread)
    }

    /// Whether a wait for `bells` would be over at once.
    pub fn has_news(&self, thread: usize, bells: Bells) -> bool {
        self.woken.contains(thread)
            || bells.indices().any(|bell| self.latched[bell].contains(thread))
    }

    /// Ends a wait: clears the thread's wake, and takes those of `bells` that have rung for it.
    pub fn take_news(&mut self, thread: usize, bells: Bells) -> Bells {
        self.woken.remove(thread);
        let rung = bells.indices().filter(|&bell| self.latched[bell].remove(thread));
        Bells::from_bits(rung.fold(0, |bits, bell| bits | 1 << bell))
    }

    /// Blocks `thread`, which is the running one.
    pub fn block(&mut self, thread: usize, bells: Bells, deadline_ns: u64) {
        self.queue.block();
        self.awaited[thread] = bells;
        bells.indices().for_each(|bell| self.listeners[bell].insert(thread));
        if deadline_ns != FOREVER {
            self.deadlines.set(thread, deadline_ns);
        }
    }

    /// Readies a thread if it is blocked.
    pub fn unblock(&mut self, thread: usize) {
        for bell in core::mem::take(&mut self.awaited[thread]).indices() {
            self.listeners[bell].remove(thread);
        }
        self.deadlines.cancel(thread);
        self.queue.unblock(thread);
    }

    pub fn preempt(&mut self) {
        self.queue.preempt();
    }

    pub fn choose(&mut self) -> Option<usize> {
        self.queue.choose()
    }
}

//! Carries out the scheduler's choices on a machine.

use monitor::{peer, thread};
use spin::{Mutex, MutexGuard};

use crate::scheduler::Scheduler;
use crate::{Bells, Error, FOREVER};

/// The thread that runs [`crate::start`].
pub const BOOT_THREAD: usize = 0;

/// The monitor's calls of these names, which tests replace.
pub trait Machine {
    fn now_ns(&self) -> u64;
    fn should_yield(&self) -> bool;
    fn has_peers(&self) -> bool;
    fn announce(&self, bells: Bells);
    fn wait(&self, awaited: Bells, deadline_ns: u64) -> Result<u64, monitor::Error>;
    fn switch(&self, next: usize) -> Result<(), monitor::Error>;
}

pub struct Monitor;

impl Machine for Monitor {
    fn now_ns(&self) -> u64 {
        monitor::now_ns()
    }

    fn should_yield(&self) -> bool {
        thread::should_yield()
    }

    fn has_peers(&self) -> bool {
        peer::any()
    }

    fn announce(&self, bells: Bells) {
        // Whoever may switch threads may do this too.
        let _ = peer::announce(bells.bits());
    }

    fn wait(&self, awaited: Bells, deadline_ns: u64) -> Result<u64, monitor::Error> {
        thread::wait_for(awaited.bits(), deadline_ns)
    }

    fn switch(&self, next: usize) -> Result<(), monitor::Error> {
        thread::switch(next)
    }
}

/// In its methods, `current` is the thread that calls.
pub struct Dispatcher<M> {
    /// Never held across a switch.
    scheduler: Mutex<Scheduler>,
    machine: M,
}

impl<M: Machine> Dispatcher<M> {
    pub const fn new(machine: M) -> Self {
        Self { scheduler: Mutex::new(Scheduler::new()), machine }
    }

    pub fn scheduler(&self) -> MutexGuard<'_, Scheduler> {
        self.scheduler.lock()
    }

    pub fn admit(&self, thread: usize) -> Result<(), Error> {
        if thread == BOOT_THREAD {
            return Err(Error::AlreadyAdmitted);
        }
        self.scheduler().admit(thread)
    }

    /// Rings `bells` in every VM.
    pub fn ring(&self, bells: Bells) {
        self.scheduler().ring(bells);
        if self.machine.has_peers() && !bells.is_empty() {
            self.machine.announce(bells);
        }
    }

    pub fn wait(&self, current: usize, bells: Bells, deadline_ns: u64) -> Result<Bells, Error> {
        let mut scheduler = self.scheduler();
        scheduler.check_running(current)?;
        let turn_over = self.catch_up(&mut scheduler)?;
        let passed = || deadline_ns != FOREVER && deadline_ns <= self.machine.now_ns();
        if !scheduler.has_news(current, bells) && !passed() {
            scheduler.block(current, bells, deadline_ns);
        } else if turn_over {
            // Otherwise a thread that always has news would keep the CPU.
            scheduler.preempt();
        }
        Ok(self.run_others(scheduler, current)?.take_news(current, bells))
    }

    pub fn yield_now(&self, current: usize) -> Result<(), Error> {
        let mut scheduler = self.scheduler();
        scheduler.check_running(current)?;
        self.catch_up(&mut scheduler)?;
        scheduler.preempt();
        self.run_others(scheduler, current).map(drop)
    }

    /// Leaves a thread that is not scheduled. Returns if something switches back to it.
    pub fn hand_over(&self, current: usize) -> Result<(), Error> {
        let mut scheduler = self.scheduler();
        self.catch_up(&mut scheduler)?;
        self.run_others(scheduler, current).map(drop)
    }

    /// Takes in bells and deadlines without idling. Returns whether the monitor asked for a yield.
    fn catch_up(&self, scheduler: &mut Scheduler) -> Result<bool, Error> {
        let turn_over = self.machine.should_yield();
        // Another VM's bells interrupt nothing, and so have to be asked for.
        if turn_over || self.machine.has_peers() {
            self.collect(scheduler, 0)?;
        }
        scheduler.expire(|| self.machine.now_ns());
        Ok(turn_over)
    }

    fn collect(&self, scheduler: &mut Scheduler, deadline_ns: u64) -> Result<(), Error> {
        let may_sleep = deadline_ns != 0 && self.machine.has_peers();
        let awaited = if may_sleep { scheduler.listened() } else { Bells::NONE };
        let rung = self.machine.wait(awaited, deadline_ns).map_err(|_| Error::Refused)?;
        let rung = Bells::from_bits(rung);
        scheduler.ring(rung);
        if rung.contains(Bells::RESTARTED) {
            // A thread that waits here on behalf of the crashed compartment has to get back to it.
            (0..thread::MAX_THREADS).for_each(|thread| _ = scheduler.wake(thread));
        }
        Ok(())
    }

    /// Returns when `current` has the CPU again. With nothing to run it idles here, on the thread
    /// that blocked last, which is often the next to be woken and then needs no switch.
    fn run_others<'a>(
        &'a self,
        mut scheduler: MutexGuard<'a, Scheduler>,
        current: usize,
    ) -> Result<MutexGuard<'a, Scheduler>, Error> {
        loop {
            match scheduler.choose() {
                Some(next) if next == current => return Ok(scheduler),
                Some(next) => {
                    drop(scheduler);
                    let switched = self.machine.switch(next);
                    scheduler = self.scheduler();
                    if switched.is_ok() {
                        return Ok(scheduler);
                    }
                    // Someone admitted an id that the monitor has no thread for.
                    scheduler.exit(next)?;
                }
                None => {
                    let deadline_ns = scheduler.next_deadline_ns();
                    if let Err(error) = self.collect(&mut scheduler, deadline_ns) {
                        // Nothing else is ready, so this gives the caller the CPU back.
                        scheduler.unblock(current);
                        scheduler.choose();
                        return Err(error);
                    }
                    scheduler.expire(|| self.machine.now_ns());
                }
            }
        }
    }
}

#[cfg(test)]
mod tests;

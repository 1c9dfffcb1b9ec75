//! Every way in which an application thread gives up the CPU.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use sched::Bells;
pub use sched::FOREVER;

use crate::errno::{
    EAGAIN, EIO, ETIMEDOUT, Errno, INTERRUPTED, RESTARTABLE, RESTARTED, Result, require,
};
use crate::file::OpenFile;
use crate::socket::network;
use crate::thread::Thread;
use crate::watch::Events;
use crate::{housekeeper, process};

/// Whether some sleeping thread listens for the network's bell. The first to sleep does, which
/// spares an event loop a switch of threads. The housekeeper listens for the others, so that a ring
/// wakes two threads at most.
static HAS_LISTENER: AtomicBool = AtomicBool::new(false);
static UNHEARING_SLEEPERS: AtomicUsize = AtomicUsize::new(0);

/// Whether the housekeeper has to listen to the network.
pub fn has_unhearing_sleepers() -> bool {
    UNHEARING_SLEEPERS.load(Relaxed) > 0
}

/// The monotonic time at which `timeout_ns` from now is over. No timeout is [`FOREVER`].
pub fn deadline_after(timeout_ns: Option<u64>) -> u64 {
    timeout_ns.map_or(FOREVER, |timeout_ns| monitor::now_ns().saturating_add(timeout_ns))
}

/// Turns the errors of [`Thread::sleep`] into those of a call that `SA_RESTART` does not restart.
pub fn never_restarted(error: Errno) -> Errno {
    if error == RESTARTABLE { INTERRUPTED } else { error }
}

/// Turns them into those of a call that never fails with `EINTR`.
pub fn always_restarted(error: Errno) -> Errno {
    if error.is_interruption() { RESTARTED } else { error }
}

impl Thread {
    /// Sleeps until something may have changed, for the caller to look again.
    ///
    /// Fails without sleeping if there is a signal to take ([`RESTARTABLE`]) or the deadline has
    /// passed ([`ETIMEDOUT`]). So the caller always gets a last look before it gives up.
    pub fn sleep(&self, deadline_ns: u64, needs_network: bool) -> Result<()> {
        require(!self.is_interrupted(), RESTARTABLE)?;
        let start_ns = monitor::now_ns();
        require(start_ns < deadline_ns, ETIMEDOUT)?;

        let listens = needs_network && !HAS_LISTENER.load(Relaxed);
        if listens {
            HAS_LISTENER.store(true, Relaxed);
        } else if needs_network {
            UNHEARING_SLEEPERS.fetch_add(1, Relaxed);
            housekeeper::listen_to_network();
        }
        self.end_turn(start_ns);
        let rung = self.wait(if listens { Bells::NET_READY } else { Bells::NONE }, deadline_ns);
        if listens {
            HAS_LISTENER.store(false, Relaxed);
        } else if needs_network {
            UNHEARING_SLEEPERS.fetch_sub(1, Relaxed);
        }
        self.come_back();

        let rung = rung?;
        if !listens || rung.contains(Bells::NET_READY) {
            network::expect_events();
        }
        if listens {
            network::refresh();
        }
        self.wait_while_stopped();
        Ok(())
    }

    fn wait(&self, bells: Bells, deadline_ns: u64) -> Result<Bells> {
        self.waker.set_asleep(true);
        self.is_waiting.set(true);
        let rung = sched::wait(bells, deadline_ns);
        self.is_waiting.set(false);
        self.waker.set_asleep(false);
        rung.map_err(|_| EIO)
    }

    /// Sleeps through signals until `is_done`, or until the thread is doomed.
    pub fn wait_until(&self, is_done: impl Fn() -> bool) {
        while !is_done() && !self.is_doomed() {
            self.end_turn(monitor::now_ns());
            // A wait that fails has ended for no reason, as any may.
            let _ = self.wait(Bells::NONE, FOREVER);
            self.come_back();
            network::expect_events();
        }
    }

    /// A stop holds a thread inside its call, which so need not be made again.
    #[inline]
    pub fn wait_while_stopped(&self) {
        self.wait_until(|| !self.process.is_stopped());
    }

    /// Lets other threads run, the network's among them.
    pub fn yield_now(&self) {
        self.end_turn(monitor::now_ns());
        // If the scheduler refuses, this thread just keeps the CPU.
        let _ = sched::yield_now();
        self.come_back();
        network::expect_events();
        self.wait_while_stopped();
    }

    /// For a long call, between two of its steps. Lets others run if their turn has come, and says
    /// whether the call may go on, or has to return what it has done so far.
    pub fn may_go_on(&self) -> bool {
        if monitor::thread::should_yield() && !self.is_doomed() {
            self.yield_now();
        }
        !self.is_interrupted()
    }

    /// Starts the thread's turn on the CPU, unless the run is ending.
    pub fn come_back(&self) {
        while process::is_run_ending() {
            let _ = sched::wait(Bells::NONE, FOREVER);
        }
        self.begin_turn();
        self.process.check_cpu_time();
    }

    /// Repeats `attempt` each time that `wanted` happens to `file`, for as long as it gives `EAGAIN`.
    /// A socket's timeout bounds the wait.
    #[inline]
    pub fn retry<T>(
        &self,
        file: &OpenFile,
        wanted: Events,
        may_block: bool,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        match attempt() {
            Err(EAGAIN) if may_block => self.block_on(file, wanted, &mut attempt),
            result => result,
        }
    }

    fn block_on<T>(
        &self,
        file: &OpenFile,
        wanted: Events,
        attempt: &mut dyn FnMut() -> Result<T>,
    ) -> Result<T> {
        let watchers = file.object.watchers().ok_or(EAGAIN)?;
        let timeout_ns = file.object.socket().and_then(|socket| socket.timeouts().of(wanted));
        let deadline_ns = deadline_after(timeout_ns);
        watchers.add(self.waker.clone(), wanted.or_failure())?;
        let result = loop {
            match self.sleep(deadline_ns, file.object.needs_network()) {
                Err(ETIMEDOUT) => break Err(EAGAIN),
                Err(error) if timeout_ns.is_some() => break Err(never_restarted(error)),
                Err(error) => break Err(error),
                Ok(()) => {}
            }
            match attempt() {
                Err(EAGAIN) => {}
                result => break result,
            }
        };
        watchers.remove(&*self.waker);
        result
    }
}

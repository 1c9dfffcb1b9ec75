//! The thread that turns bells and timers into signals and wake-ups, whatever the application is doing.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use linux_raw_sys::general::SI_USER;
use sched::Bells;

use crate::process::Process;
use crate::signal::Signal;
use crate::sleep::has_unhearing_sleepers;
use crate::socket::{network, recovery};
use crate::timer;
use crate::watch::{Events, Watchers};

/// The least time between two signals of an interval timer, so that the application gets to run.
const MIN_INTERVAL_NS: u64 = 50_000;

static THREAD: AtomicUsize = AtomicUsize::new(usize::MAX);
/// When it will look again of its own accord.
static DEADLINE_NS: AtomicU64 = AtomicU64::new(0);
static HEARS_NETWORK: AtomicBool = AtomicBool::new(false);

/// The setting of a timer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alarm {
    pub deadline_ns: u64,
    /// Zero if it rings once.
    pub interval_ns: u64,
}

impl Alarm {
    /// What it becomes by ringing at `now_ns`. It keeps its phase, and skips the rings it has missed.
    pub fn after_ringing(self, now_ns: u64) -> Option<Self> {
        let earliest_ns = now_ns.saturating_add(MIN_INTERVAL_NS);
        let step_ns =
            (earliest_ns - self.deadline_ns).checked_next_multiple_of(self.interval_ns)?;
        Some(Self { deadline_ns: self.deadline_ns.saturating_add(step_ns), ..self })
    }
}

/// Makes the housekeeper look again at what it has to wait for.
pub fn wake() {
    // Only a crashed scheduler refuses, and then nothing runs to hear of it.
    let _ = sched::wake(THREAD.load(Relaxed));
}

/// Makes sure that the housekeeper looks at the timers by `deadline_ns`.
pub fn wake_by(deadline_ns: u64) {
    if deadline_ns < DEADLINE_NS.load(Relaxed) {
        DEADLINE_NS.store(0, Relaxed);
        wake();
    }
}

pub fn listen_to_network() {
    if !HEARS_NETWORK.load(Relaxed) {
        wake();
    }
}

/// Serves for ever. `first` is process 1, and `input` watches the console's input.
pub fn run(first: &Process, input: &Watchers) -> ! {
    THREAD.store(monitor::thread::current(), Relaxed);
    loop {
        let mut bells =
            Bells::TERMINATE | Bells::CONSOLE_INPUT | Bells::RESTARTED | Bells::CHECKPOINT;
        HEARS_NETWORK.store(has_unhearing_sleepers(), Relaxed);
        if has_unhearing_sleepers() {
            bells |= Bells::NET_READY;
        }
        let deadline_ns = timer::first_deadline_ns().min(recovery::deadline_ns());
        DEADLINE_NS.store(deadline_ns, Relaxed);
        // A wait that fails has ended for no reason, as any may.
        let rung = sched::wait(bells, deadline_ns).unwrap_or(Bells::NONE);
        if rung.contains(Bells::CHECKPOINT) {
            crate::checkpoint::answer();
        }
        recovery::catch_up();
        if rung.contains(Bells::NET_READY) {
            network::expect_events();
            network::refresh();
        }
        if rung.contains(Bells::CONSOLE_INPUT) {
            input.notify(Events::READABLE);
        }
        if rung.contains(Bells::TERMINATE) {
            // A standard signal is refused only for want of memory, and then there is nobody to tell.
            let _ = first.send(Signal::TERMINATE, Signal::TERMINATE.info(SI_USER as i32, 0));
        }
        timer::ring_due(monitor::now_ns());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_interval_timer_keeps_its_phase_and_a_single_one_stops() {
        let alarm = Alarm { deadline_ns: 1_000_000, interval_ns: 1_000_000 };
        assert_eq!(alarm.after_ringing(3_400_000), Some(Alarm { deadline_ns: 4_000_000, ..alarm }));
        assert_eq!(Alarm { interval_ns: 0, ..alarm }.after_ringing(1_000_000), None);
    }
}

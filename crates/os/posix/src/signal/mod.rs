//! Signals: who gets one, and when it interrupts.

mod deliver;
mod frame;
mod set;

use core::cell::{Cell, RefCell};

pub use deliver::{deliver, deliver_fault};
pub use frame::{AlternateStack, restore_frame};
use set::Pending;
pub use set::{MAX_QUEUED, Signal, UNBLOCKABLE};

use crate::errno::Result;
use crate::layouts::{Action, SignalInfo};
use crate::process::Process;
use crate::thread::Thread;

/// The part of the signal state that a process's threads share.
pub struct SharedSignals {
    actions: [Cell<Action>; 64],
    pending: RefCell<Pending>,
}

impl Default for SharedSignals {
    fn default() -> Self {
        Self { actions: core::array::from_fn(|_| Cell::default()), pending: RefCell::default() }
    }
}

#[derive(Default)]
pub struct ThreadSignals {
    mask: Cell<u64>,
    /// The mask to go back to, after a call with a mask of its own was interrupted.
    saved_mask: Cell<Option<u64>>,
    /// What the thread waits for in `rt_sigtimedwait`.
    pub awaited: Cell<u64>,
    pending: RefCell<Pending>,
    /// Whether the thread has been chosen to take a signal. Other threads leave that signal alone.
    chosen: Cell<bool>,
    pub alternate_stack: Cell<AlternateStack>,
}

impl Process {
    pub fn action(&self, signal: Signal) -> Action {
        self.signals.actions[signal.index()].get()
    }

    pub fn set_action(&self, signal: Signal, action: Action) {
        self.signals.actions[signal.index()].set(action);
        if signal.is_ignored_by(&action) {
            self.signals.pending.borrow_mut().discard(signal);
            self.threads().for_each(|it| it.signals.pending.borrow_mut().discard(signal));
        }
    }

    /// Sends a signal to whichever thread will take it, the oldest first.
    pub fn send(&self, signal: Signal, info: SignalInfo) -> Result<()> {
        if self.threads().next().is_some_and(|first| !first.discards(signal)) {
            self.signals.pending.borrow_mut().push(signal, info)?;
            self.choose_threads();
        }
        Ok(())
    }

    /// Finds a thread for each signal that waits for the process.
    pub fn choose_threads(&self) {
        let mut unplaced = self.signals.pending.borrow().set();
        for thread in self.threads() {
            if unplaced == 0 {
                break;
            }
            if thread.accepted() & unplaced != 0 {
                unplaced &= !thread.accepted();
                thread.choose();
            }
        }
    }
}

impl Thread {
    pub fn mask(&self) -> u64 {
        self.signals.mask.get()
    }

    pub fn set_mask(&self, mask: u64) {
        self.signals.mask.set(mask & !UNBLOCKABLE);
        if self.signals.chosen.get() {
            // It may have just blocked the signal for which it was chosen.
            self.process.choose_threads();
        }
        self.signals.chosen.set(self.pending() & !self.mask() != 0);
    }

    /// Runs a wait under another mask. If a signal ends it, the handler runs under that mask too.
    pub fn with_mask<T>(&self, mask: Option<u64>, wait: impl FnOnce() -> Result<T>) -> Result<T> {
        let original = self.mask();
        if let Some(mask) = mask {
            self.set_mask(mask);
        }
        let result = wait();
        match &result {
            _ if mask.is_none() => {}
            Err(error) if error.is_interruption() => self.signals.saved_mask.set(Some(original)),
            _ => self.set_mask(original),
        }
        result
    }

    /// The signals that wait for this thread or its process.
    pub fn pending(&self) -> u64 {
        self.signals.pending.borrow().set() | self.process.signals.pending.borrow().set()
    }

    /// Whether the thread has a signal to take before it goes on.
    #[inline]
    pub fn is_interrupted(&self) -> bool {
        if self.signals.chosen.get() {
            self.signals.chosen.set(self.pending() & !self.mask() != 0);
        }
        self.signals.chosen.get()
    }

    pub fn send(&self, signal: Signal, info: SignalInfo) -> Result<()> {
        if !self.discards(signal) {
            self.signals.pending.borrow_mut().push(signal, info)?;
            if self.accepted() & signal.bit() != 0 {
                self.choose();
            }
        }
        Ok(())
    }

    pub fn take_signal(&self, wanted: u64) -> Option<(Signal, SignalInfo)> {
        let own = self.signals.pending.borrow_mut().take(wanted);
        own.or_else(|| self.process.signals.pending.borrow_mut().take(wanted))
    }

    fn accepted(&self) -> u64 {
        !self.mask() | self.signals.awaited.get()
    }

    /// A blocked signal is kept even if it is ignored, as its action may change before it is taken.
    fn discards(&self, signal: Signal) -> bool {
        self.mask() & signal.bit() == 0 && signal.is_ignored_by(&self.process.action(signal))
    }

    fn choose(&self) {
        self.signals.chosen.set(true);
        self.waker.wake();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::errno::INTERRUPTED;
    use crate::thread::testing::threads;

    const ALARM: Signal = Signal::ALARM;

    #[test]
    fn a_process_signal_goes_to_the_first_thread_that_takes_it_and_moves_on_if_that_blocks_it() {
        let ([first, second, third], _) = threads();
        first.set_mask(ALARM.bit());
        second.waker.set_asleep(true);
        first.process.send(ALARM, ALARM.info(0, 0)).unwrap();
        assert_eq!([&first, &second, &third].map(|it| it.is_interrupted()), [false, true, false]);
        assert!(!second.waker.is_asleep());
        second.set_mask(ALARM.bit());
        assert_eq!([&first, &second, &third].map(|it| it.is_interrupted()), [false, false, true]);
    }

    #[test]
    fn an_ignored_signal_is_dropped_unless_it_is_blocked() {
        let ([thread], _) = threads();
        let ignore = Action { handler: set::IGNORING_HANDLER, ..Action::default() };
        thread.process.set_action(ALARM, ignore);
        thread.send(ALARM, ALARM.info(0, 0)).unwrap();
        assert_eq!(thread.pending(), 0);
        thread.set_mask(u64::MAX);
        assert_eq!(thread.mask(), !UNBLOCKABLE);
        thread.send(ALARM, ALARM.info(0, 0)).unwrap();
        assert_eq!(thread.pending(), ALARM.bit());
        thread.process.set_action(ALARM, ignore);
        assert_eq!(thread.pending(), 0);
    }

    #[test]
    fn a_temporary_mask_outlasts_only_an_interrupted_wait() {
        let ([thread], _) = threads();
        thread.set_mask(ALARM.bit());
        assert_eq!(thread.with_mask(Some(0), || Ok(thread.mask())), Ok(0));
        assert_eq!(thread.mask(), ALARM.bit());
        assert_eq!(thread.with_mask::<()>(Some(0), || Err(INTERRUPTED)), Err(INTERRUPTED));
        assert_eq!((thread.mask(), thread.signals.saved_mask.get()), (0, Some(ALARM.bit())));
    }
}

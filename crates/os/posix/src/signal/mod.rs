//! Signals: who gets one, and when it interrupts.

mod deliver;
mod file;
mod frame;
mod set;
mod timers;

use core::cell::{Cell, RefCell};

pub use deliver::{deliver, deliver_fault};
pub use file::SignalFile;
pub use frame::{AlternateStack, restore_frame};
use linux_raw_sys::general::SI_TIMER;
use set::{DEFAULT_HANDLER, Pending, STOPPING};
pub use set::{IGNORING_HANDLER, MAX_QUEUED, Signal, UNBLOCKABLE, sender};
pub use timers::{Base, Notice, SignalTimer, SignalTimers};

use crate::errno::Result;
use crate::layouts::{Action, SignalInfo};
use crate::process::{Ending, Process, Shared};
use crate::thread::Thread;

/// The part of the signal state that a process's threads share.
pub struct SharedSignals {
    actions: Shared<[Action; 64]>,
    pending: RefCell<Pending>,
}

impl Default for SharedSignals {
    fn default() -> Self {
        Self { actions: Shared::new([Action::default(); 64]), pending: RefCell::default() }
    }
}

impl SharedSignals {
    /// A child's: the same actions, and nothing pending.
    pub fn inherit(&self, shares_actions: bool) -> Self {
        Self { actions: self.actions.inherit(shares_actions), pending: RefCell::default() }
    }

    /// For a new program, in which an ignored signal stays ignored.
    pub fn forget_handlers(&self) {
        self.actions.part(self.actions.get().map(|action| Action {
            handler: if action.handler == IGNORING_HANDLER {
                action.handler
            } else {
                DEFAULT_HANDLER
            },
            ..Action::default()
        }));
    }

    /// For a process that has ended. It keeps its actions, and sees no later change to them.
    pub fn retire(&self) {
        self.actions.part(self.actions.get());
        self.pending.take();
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
        self.signals.actions.borrow()[signal.index()]
    }

    pub fn set_action(&self, signal: Signal, action: Action) {
        self.signals.actions.borrow_mut()[signal.index()] = action;
        if signal.is_ignored_by(&action) {
            self.discard(signal.bit());
        }
    }

    fn discard(&self, set: u64) {
        self.signals.pending.borrow_mut().discard(set);
        self.threads().for_each(|it| it.signals.pending.borrow_mut().discard(set));
    }

    /// Sends a signal to whichever thread will take it, the oldest first.
    pub fn send(&self, signal: Signal, info: SignalInfo) -> Result<()> {
        let is_unblocked = || self.threads().any(|it| it.unblocked() & signal.bit() != 0);
        if let Some(leader) = self.leader()
            && !self.act_at_once(signal, is_unblocked)
            && !leader.discards(signal)
        {
            self.signals.pending.borrow_mut().push(signal, info)?;
            file::announce(self);
            self.choose_threads();
        }
        Ok(())
    }

    /// Does what needs no thread of the process, and says whether that was all. So a default action
    /// also reaches a thread that takes no signals for now, as in `vfork`.
    fn act_at_once(&self, signal: Signal, is_unblocked: impl FnOnce() -> bool) -> bool {
        if signal == Signal::CONTINUE {
            self.discard(STOPPING);
            self.resume();
        } else if signal.bit() & STOPPING != 0 {
            self.discard(Signal::CONTINUE.bit());
        }
        let action = self.action(signal);
        let is_default = action.handler == DEFAULT_HANDLER && !signal.is_ignored_by(&action);
        let acts = signal == Signal::KILL || is_default && !self.is_stopped() && is_unblocked();
        if acts && signal.bit() & STOPPING != 0 {
            self.stop(signal);
        } else if acts {
            self.end(Ending::Signal(signal));
        }
        acts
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
        self.signals.chosen.set(self.has_business());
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

    /// Whether the thread has a signal to take, or has to stop or leave, before it goes on.
    #[inline]
    pub fn is_interrupted(&self) -> bool {
        if self.signals.chosen.get() {
            self.signals.chosen.set(self.has_business());
        }
        self.signals.chosen.get()
    }

    fn has_business(&self) -> bool {
        self.pending() & !self.mask() != 0 || self.is_doomed() || self.process.is_stopped()
    }

    /// Has the thread look at itself before it next enters the application.
    pub fn alert(&self) {
        self.signals.chosen.set(true);
    }

    pub fn send(&self, signal: Signal, info: SignalInfo) -> Result<()> {
        let is_unblocked = || self.unblocked() & signal.bit() != 0;
        if !self.process.act_at_once(signal, is_unblocked) && !self.discards(signal) {
            self.signals.pending.borrow_mut().push(signal, info)?;
            file::announce(&self.process);
            if self.accepted() & signal.bit() != 0 {
                self.choose();
            }
        }
        Ok(())
    }

    pub fn take_signal(&self, wanted: u64) -> Option<(Signal, SignalInfo)> {
        let own = self.signals.pending.borrow_mut().take(wanted);
        let taken = own.or_else(|| self.process.signals.pending.borrow_mut().take(wanted));
        taken.inspect(|(_, info)| {
            if info.code == SI_TIMER {
                self.process.timers.note_taken(info);
            }
        })
    }

    pub fn take_pending_of(&self, former: &Self) {
        self.signals.pending.swap(&former.signals.pending);
        self.alert();
    }

    fn unblocked(&self) -> u64 {
        if self.is_doomed() { 0 } else { !self.mask() }
    }

    fn accepted(&self) -> u64 {
        self.unblocked() | self.signals.awaited.get()
    }

    /// A blocked signal is kept even if it is ignored, as its action may change before it is taken.
    fn discards(&self, signal: Signal) -> bool {
        self.mask() & signal.bit() == 0 && signal.is_ignored_by(&self.process.action(signal))
    }

    fn choose(&self) {
        self.alert();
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
        first.process.set_action(ALARM, Action { handler: 0x5000, ..Action::default() });
        first.set_mask(ALARM.bit());
        second.waker.set_asleep(true);
        first.process.send(ALARM, ALARM.info(0, 0)).unwrap();
        assert_eq!([&first, &second, &third].map(|it| it.is_interrupted()), [false, true, false]);
        assert!(!second.waker.is_asleep());
        second.set_mask(ALARM.bit());
        assert_eq!([&first, &second, &third].map(|it| it.is_interrupted()), [false, false, true]);
    }

    #[test]
    fn a_fatal_signal_dooms_every_thread_as_soon_as_one_would_take_it() {
        let ([first, second], _) = threads();
        first.set_mask(ALARM.bit());
        first.send(ALARM, ALARM.info(0, 0)).unwrap();
        assert!(!first.is_doomed() && !second.is_doomed());
        first.process.send(ALARM, ALARM.info(0, 0)).unwrap();
        assert!(first.is_doomed() && first.is_interrupted() && second.is_doomed());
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

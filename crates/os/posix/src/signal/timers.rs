//! The timers that send signals: those of setitimer(2) and timer_create(2), and `RLIMIT_CPU`.

use alloc::collections::BTreeMap;
use alloc::rc::{Rc, Weak};
use core::cell::{Cell, RefCell};

use linux_raw_sys::general as linux;

use super::{MAX_QUEUED, Signal};
use crate::errno::{EAGAIN, EINVAL, Result, require, require_headroom};
use crate::housekeeper::Alarm;
use crate::layouts::{Limit, NS_PER_SECOND, SignalInfo};
use crate::process::Process;
use crate::timer::{Ring, expire, reschedule};

/// What a timer counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Base {
    /// The monotonic clock, though absolute times are given as dates.
    Wall,
    Monotonic,
    /// The CPU time of its process, or of one of its threads.
    Process,
    Thread(i32),
}

/// How a timer tells of an expiration.
#[derive(Clone, Copy)]
pub struct Notice {
    pub signal: Option<Signal>,
    /// Whom the signal is for, if not the whole process.
    pub thread: Option<i32>,
    /// `si_value`. `None` stands for the timer's id.
    pub value: Option<u64>,
}

pub struct SignalTimer {
    /// Negative for those of `setitimer`.
    id: i32,
    process: Weak<Process>,
    pub base: Base,
    notice: Notice,
    alarm: Cell<Option<Alarm>>,
    /// How many more expirations the signal that was last taken stood for.
    pub overrun: Cell<i32>,
}

#[derive(Default)]
pub struct SignalTimers {
    by_id: RefCell<BTreeMap<i32, Rc<SignalTimer>>>,
    next_id: Cell<i32>,
    /// Whether any has counted CPU time.
    counts_cpu: Cell<bool>,
}

impl SignalTimer {
    pub fn now_ns(&self) -> u64 {
        let process = || self.process.upgrade();
        match self.base {
            Base::Wall | Base::Monotonic => monitor::now_ns(),
            Base::Process => process().map_or(0, |it| it.cpu_ns()),
            Base::Thread(id) => {
                process().and_then(|it| it.thread(id).ok()).map_or(0, |it| it.cpu_ns())
            }
        }
    }

    fn counts_cpu(&self) -> bool {
        matches!(self.base, Base::Process | Base::Thread(_))
    }

    /// Its interval, and the time until it next expires. Both are zero if it is not set.
    pub fn remaining_ns(&self) -> [u64; 2] {
        let Some(alarm) = self.alarm.get() else { return [0; 2] };
        let now_ns = self.now_ns();
        // One that is due and has not rung yet is still set.
        let left_ns = expire(alarm, now_ns).1.map_or(1, |next| next.deadline_ns - now_ns);
        [alarm.interval_ns, left_ns]
    }

    pub fn set(self: &Rc<Self>, alarm: Option<Alarm>) {
        let old = self.alarm.replace(alarm);
        if !self.counts_cpu() {
            reschedule(self, old, alarm);
        }
    }

    /// A timer has one signal pending at most, which counts the expirations since.
    fn notify(&self, process: &Process, expirations: u64) -> Result<()> {
        let Some(signal) = self.notice.signal else { return Ok(()) };
        if self.id < 0 {
            return process.send(signal, signal.info(linux::SI_KERNEL as i32, 0));
        }
        let with_overrun = |it: u64| self.id as u64 | it.min(i32::MAX as u64) << 32;
        let thread = self.notice.thread.map(|id| process.thread(id)).transpose()?;
        let pending = thread.as_ref().map_or(&process.signals.pending, |it| &it.signals.pending);
        if let Some(info) = pending.borrow_mut().of_timer(self.id) {
            info.fields[0] = with_overrun((info.fields[0] >> 32).saturating_add(expirations));
            return Ok(());
        }
        let mut info = signal.info(linux::SI_TIMER, with_overrun(expirations.saturating_sub(1)));
        info.fields[1] = self.notice.value.unwrap_or(self.id as u64);
        thread.map_or_else(|| process.send(signal, info), |thread| thread.send(signal, info))
    }
}

impl Ring for SignalTimer {
    fn ring(self: Rc<Self>, now_ns: u64) {
        let due = self.alarm.get().filter(|alarm| alarm.deadline_ns <= now_ns);
        let (Some(alarm), Some(process)) = (due, self.process.upgrade()) else { return };
        let next = alarm.after_ringing(now_ns);
        self.set(next);
        let expirations =
            next.map_or(1, |it| (it.deadline_ns - alarm.deadline_ns) / it.interval_ns);
        // The thread has gone or the queue is full, and there is nobody to tell.
        let _ = self.notify(&process, expirations);
    }
}

impl SignalTimers {
    /// One from [`Process::create_timer`].
    pub fn get(&self, id: i32) -> Result<Rc<SignalTimer>> {
        self.by_id.borrow().get(&id).filter(|_| id >= 0).cloned().ok_or(EINVAL)
    }

    pub fn delete(&self, id: i32) -> Result<()> {
        self.get(id)?.set(None);
        self.by_id.borrow_mut().remove(&id);
        Ok(())
    }

    /// For a new program, which keeps only the timers of `setitimer`.
    pub fn delete_created(&self) {
        self.by_id.borrow_mut().split_off(&0).values().for_each(|timer| timer.set(None));
    }

    pub fn clear(&self) {
        self.by_id.take().values().for_each(|timer| timer.set(None));
    }

    pub(super) fn note_taken(&self, info: &SignalInfo) {
        if let Ok(timer) = self.get(info.fields[0] as i32) {
            timer.overrun.set((info.fields[0] >> 32) as i32);
        }
    }
}

impl Process {
    fn add_timer(self: &Rc<Self>, id: i32, base: Base, notice: Notice) -> Result<Rc<SignalTimer>> {
        require_headroom()?;
        let (process, alarm, overrun) = (Rc::downgrade(self), Cell::new(None), Cell::new(0));
        let timer = Rc::new(SignalTimer { id, process, base, notice, alarm, overrun });
        self.timers.counts_cpu.update(|counts| counts || timer.counts_cpu());
        self.timers.by_id.borrow_mut().insert(id, timer.clone());
        Ok(timer)
    }

    /// timer_create(2).
    pub fn create_timer(self: &Rc<Self>, base: Base, notice: Notice) -> Result<i32> {
        let timers = &self.timers;
        require(timers.by_id.borrow().len() < MAX_QUEUED, EAGAIN)?;
        loop {
            let id = timers.next_id.replace(timers.next_id.get().checked_add(1).unwrap_or(0));
            if timers.get(id).is_err() {
                return self.add_timer(id, base, notice).map(|_| id);
            }
        }
    }

    /// One of the three timers of setitimer(2).
    pub fn interval_timer(self: &Rc<Self>, which: u32) -> Result<Rc<SignalTimer>> {
        let (base, signal) = match which {
            linux::ITIMER_REAL => (Base::Monotonic, Signal::ALARM),
            linux::ITIMER_VIRTUAL => (Base::Process, Signal::VIRTUAL_ALARM),
            linux::ITIMER_PROF => (Base::Process, Signal::PROFILING),
            _ => return Err(EINVAL),
        };
        let id = -1 - which as i32;
        let known = self.timers.by_id.borrow().get(&id).cloned();
        let notice = Notice { signal: Some(signal), thread: None, value: None };
        known.map_or_else(|| self.add_timer(id, base, notice), Ok)
    }

    /// Rings the timers that count CPU time, and applies the limit on it. Each turn starts with this.
    pub fn check_cpu_time(&self) {
        if self.timers.counts_cpu.get() {
            for timer in self.timers.by_id.borrow().values().filter(|it| it.counts_cpu()) {
                timer.clone().ring(timer.now_ns());
            }
        }
        let Ok(limit) = self.limit(linux::RLIMIT_CPU) else { return };
        let Some(soft_ns) = limit.soft.checked_mul(NS_PER_SECOND) else { return };
        if self.cpu_ns() >= soft_ns {
            let signal = if limit.soft < limit.hard { Signal::CPU_LIMIT } else { Signal::KILL };
            // As on Linux, the warning comes again each second until the hard limit.
            let soft = (limit.soft + 1).min(limit.hard);
            let _ = self.set_limit(linux::RLIMIT_CPU, Limit { soft, ..limit });
            let _ = self.send(signal, signal.info(linux::SI_KERNEL as i32, 0));
        }
    }
}

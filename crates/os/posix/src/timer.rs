//! The schedule of all timers, and the one behind a `timerfd`, which counts its expirations only
//! when it is read.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use core::cell::Cell;

use sched::FOREVER;

use crate::errno::{EAGAIN, EINVAL, Result};
use crate::file::Object;
use crate::global::Global;
use crate::housekeeper::{self, Alarm};
use crate::watch::{Events, Watchers};

/// Something that the housekeeper tells when its time has come.
pub trait Ring {
    fn ring(self: Rc<Self>, now_ns: u64);
}

impl Ring for Watchers {
    fn ring(self: Rc<Self>, _: u64) {
        self.notify(Events::READABLE);
    }
}

/// By deadline and then by address.
type Schedule = BTreeMap<(u64, usize), Rc<dyn Ring>>;

static SCHEDULE: Global<Schedule> = Global::new(BTreeMap::new());

/// Moves `target` in the schedule from the `old` setting to the `new`.
pub fn reschedule<T: Ring + 'static>(target: &Rc<T>, old: Option<Alarm>, new: Option<Alarm>) {
    let key = |alarm: Alarm| (alarm.deadline_ns, Rc::as_ptr(target).addr());
    if let Some(old) = old {
        SCHEDULE.with(|schedule| schedule.remove(&key(old)));
    }
    if let Some(new) = new {
        SCHEDULE.with(|schedule| schedule.insert(key(new), target.clone()));
        housekeeper::wake_by(new.deadline_ns);
    }
}

pub fn first_deadline_ns() -> u64 {
    SCHEDULE.with(|schedule| schedule.first_key_value().map_or(FOREVER, |(key, _)| key.0))
}

pub fn ring_due(now_ns: u64) {
    let take_due = |schedule: &mut Schedule| {
        schedule.first_entry().filter(|entry| entry.key().0 <= now_ns).map(|entry| entry.remove())
    };
    while let Some(target) = SCHEDULE.with(take_due) {
        target.ring(now_ns);
    }
}

pub struct Timer {
    pub follows_wall_clock: bool,
    /// Its first expiration that has not been read, on the monotonic clock.
    alarm: Cell<Option<Alarm>>,
    watchers: Rc<Watchers>,
}

/// How often `alarm` has expired by `now_ns`, and what is left of it.
pub fn expire(alarm: Alarm, now_ns: u64) -> (u64, Option<Alarm>) {
    let Some(late_ns) = now_ns.checked_sub(alarm.deadline_ns) else { return (0, Some(alarm)) };
    let Some(missed) = late_ns.checked_div(alarm.interval_ns) else { return (1, None) };
    let deadline_ns = (now_ns - late_ns % alarm.interval_ns).saturating_add(alarm.interval_ns);
    (missed + 1, Some(Alarm { deadline_ns, ..alarm }))
}

impl Timer {
    pub fn new(follows_wall_clock: bool) -> Self {
        Self { follows_wall_clock, alarm: Cell::new(None), watchers: Rc::default() }
    }

    /// The next expiration after `now_ns`.
    pub fn next(&self, now_ns: u64) -> Option<Alarm> {
        expire(self.alarm.get()?, now_ns).1
    }

    /// Forgets the expirations that have not been read.
    pub fn set(&self, alarm: Option<Alarm>) {
        reschedule(&self.watchers, self.alarm.replace(alarm), alarm);
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.set(None);
    }
}

impl Object for Timer {
    fn read(&self, room: &mut [u8]) -> Result<usize> {
        let word: &mut [u8; 8] = room.first_chunk_mut().ok_or(EINVAL)?;
        let expired = self.alarm.get().map(|alarm| expire(alarm, monitor::now_ns()));
        let (count, left) = expired.filter(|&(count, _)| count > 0).ok_or(EAGAIN)?;
        self.set(left);
        *word = count.to_ne_bytes();
        Ok(word.len())
    }

    fn readiness(&self) -> Events {
        Events::READABLE
            .when(self.alarm.get().is_some_and(|it| it.deadline_ns <= monitor::now_ns()))
    }

    fn watchers(&self) -> Option<&Watchers> {
        Some(&self.watchers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missed_expirations_are_counted_and_the_phase_is_kept() {
        let alarm = Alarm { deadline_ns: 100, interval_ns: 10 };
        assert_eq!(expire(alarm, 99), (0, Some(alarm)));
        assert_eq!(expire(alarm, 100), (1, Some(Alarm { deadline_ns: 110, ..alarm })));
        assert_eq!(expire(alarm, 134), (4, Some(Alarm { deadline_ns: 140, ..alarm })));
        assert_eq!(expire(Alarm { interval_ns: 0, ..alarm }, 134), (1, None));
    }
}

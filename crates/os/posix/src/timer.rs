//! The timer behind a `timerfd`. It counts its expirations only when it is read.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use core::cell::{Cell, RefCell};

use sched::FOREVER;

use crate::errno::{EAGAIN, EINVAL, Result};
use crate::file::Object;
use crate::housekeeper::{self, Alarm};
use crate::watch::{Events, Watchers};

/// Whom the housekeeper has to tell, by deadline and then by address.
#[derive(Default)]
pub struct Schedule(RefCell<BTreeMap<(u64, *const Watchers), Rc<Watchers>>>);

impl Schedule {
    pub fn deadline_ns(&self) -> u64 {
        self.0.borrow().first_key_value().map_or(FOREVER, |(key, _)| key.0)
    }

    pub fn ring(&self, now_ns: u64) {
        let mut entries = self.0.borrow_mut();
        while let Some(entry) = entries.first_entry().filter(|entry| entry.key().0 <= now_ns) {
            entry.remove().notify(Events::READABLE);
        }
    }
}

pub struct Timer {
    pub follows_wall_clock: bool,
    /// Its first expiration that has not been read, on the monotonic clock.
    alarm: Cell<Option<Alarm>>,
    watchers: Rc<Watchers>,
    schedule: Rc<Schedule>,
}

/// How often `alarm` has expired by `now_ns`, and what is left of it.
fn expire(alarm: Alarm, now_ns: u64) -> (u64, Option<Alarm>) {
    let Some(late_ns) = now_ns.checked_sub(alarm.deadline_ns) else { return (0, Some(alarm)) };
    let Some(missed) = late_ns.checked_div(alarm.interval_ns) else { return (1, None) };
    let deadline_ns = (now_ns - late_ns % alarm.interval_ns).saturating_add(alarm.interval_ns);
    (missed + 1, Some(Alarm { deadline_ns, ..alarm }))
}

impl Timer {
    pub fn new(schedule: Rc<Schedule>, follows_wall_clock: bool) -> Self {
        Self { follows_wall_clock, alarm: Cell::new(None), watchers: Rc::default(), schedule }
    }

    /// The next expiration after `now_ns`.
    pub fn next(&self, now_ns: u64) -> Option<Alarm> {
        expire(self.alarm.get()?, now_ns).1
    }

    /// Forgets the expirations that have not been read.
    pub fn set(&self, alarm: Option<Alarm>) {
        let key = |alarm: Alarm| (alarm.deadline_ns, Rc::as_ptr(&self.watchers));
        if let Some(old) = self.alarm.replace(alarm) {
            self.schedule.0.borrow_mut().remove(&key(old));
        }
        if let Some(new) = alarm {
            let is_first = new.deadline_ns < self.schedule.deadline_ns();
            self.schedule.0.borrow_mut().insert(key(new), self.watchers.clone());
            if is_first {
                housekeeper::wake();
            }
        }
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

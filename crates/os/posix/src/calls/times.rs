//! Clocks, sleeps and the alarm.

use linux_raw_sys::general as linux;

use crate::clock;
use crate::errno::{EINVAL, EOPNOTSUPP, ETIMEDOUT, Result, require};
use crate::housekeeper::{self, Alarm};
use crate::layouts::{IntervalTimer, NS_PER_SECOND, Timespec, Timeval, Usage};
use crate::memory::Pointer;
use crate::sleep::{deadline_after, never_restarted};
use crate::thread::Thread;

/// The unit of `times`.
pub const TICKS_PER_SECOND: u64 = 100;

#[derive(PartialEq, Eq)]
enum Clock {
    Wall,
    Monotonic,
    Process,
    Thread,
}

impl Clock {
    #[inline]
    fn new(id: u32) -> Result<Self> {
        match id {
            linux::CLOCK_REALTIME | linux::CLOCK_REALTIME_COARSE | linux::CLOCK_TAI => {
                Ok(Self::Wall)
            }
            linux::CLOCK_MONOTONIC
            | linux::CLOCK_MONOTONIC_RAW
            | linux::CLOCK_MONOTONIC_COARSE
            | linux::CLOCK_BOOTTIME => Ok(Self::Monotonic),
            linux::CLOCK_PROCESS_CPUTIME_ID => Ok(Self::Process),
            linux::CLOCK_THREAD_CPUTIME_ID => Ok(Self::Thread),
            _ => Err(EINVAL),
        }
    }
}

pub fn clock_gettime(thread: &Thread, id: u32, out: Pointer<Timespec>) -> Result<()> {
    let ns = match Clock::new(id)? {
        Clock::Wall => clock::wall_ns(),
        Clock::Monotonic => monitor::now_ns(),
        Clock::Process => clock::busy_ns(),
        Clock::Thread => thread.cpu_ns(),
    };
    thread.write(out, &Timespec::from_ns(ns))
}

pub fn clock_getres(thread: &Thread, id: u32, out: Option<Pointer<Timespec>>) -> Result<()> {
    Clock::new(id)?;
    thread.write_optional(out, &Timespec::from_ns(1))
}

pub fn gettimeofday(
    thread: &Thread,
    out: Option<Pointer<Timeval>>,
    zone: Option<Pointer<[i32; 2]>>,
) -> Result<()> {
    thread.write_optional(out, &Timeval::from_ns(clock::wall_ns()))?;
    thread.write_optional(zone, &[0; 2])
}

pub fn time(thread: &Thread, out: Option<Pointer<u64>>) -> Result<u64> {
    let seconds = clock::wall_ns() / NS_PER_SECOND;
    thread.write_optional(out, &seconds).map(|()| seconds)
}

pub fn nanosleep(
    thread: &Thread,
    time: Pointer<Timespec>,
    left: Option<Pointer<Timespec>>,
) -> Result<()> {
    clock_nanosleep(thread, linux::CLOCK_MONOTONIC, 0, time, left)
}

pub fn clock_nanosleep(
    thread: &Thread,
    id: u32,
    flags: u32,
    time: Pointer<Timespec>,
    left: Option<Pointer<Timespec>>,
) -> Result<()> {
    let (clock, ns) = (Clock::new(id)?, thread.read(time)?.to_ns()?);
    let is_absolute = flags & linux::TIMER_ABSTIME != 0;
    let deadline_ns = match clock {
        Clock::Process | Clock::Thread => return Err(EOPNOTSUPP),
        _ if !is_absolute => deadline_after(Some(ns)),
        Clock::Wall => clock::monotonic_at(ns),
        Clock::Monotonic => ns,
    };
    loop {
        match thread.sleep(deadline_ns, false) {
            Ok(()) => {}
            Err(ETIMEDOUT) => return Ok(()),
            Err(error) => {
                let left_ns = deadline_ns.saturating_sub(monitor::now_ns());
                thread
                    .write_optional(left.filter(|_| !is_absolute), &Timespec::from_ns(left_ns))?;
                return Err(never_restarted(error));
            }
        }
    }
}

fn describe_alarm(thread: &Thread) -> IntervalTimer {
    /// What is reported of an alarm that is about to ring, as zero would say that there is none.
    const MIN_LEFT_NS: u64 = 1000;
    thread.process.alarm.get().map_or_else(IntervalTimer::default, |alarm| IntervalTimer {
        interval: Timeval::from_ns(alarm.interval_ns),
        value: Timeval::from_ns(
            alarm.deadline_ns.saturating_sub(monitor::now_ns()).max(MIN_LEFT_NS),
        ),
    })
}

fn replace_alarm(thread: &Thread, delay_ns: u64, interval_ns: u64) -> IntervalTimer {
    let previous = describe_alarm(thread);
    let deadline_ns = deadline_after(Some(delay_ns));
    thread.process.alarm.set((delay_ns > 0).then_some(Alarm { deadline_ns, interval_ns }));
    if delay_ns > 0 {
        housekeeper::wake();
    }
    previous
}

pub fn alarm(thread: &Thread, seconds: u32) -> Result<i64> {
    let left = replace_alarm(thread, u64::from(seconds) * NS_PER_SECOND, 0).value;
    let rounds_up = left.microseconds >= 500_000 || left.seconds == 0 && left.microseconds > 0;
    Ok(left.seconds + i64::from(rounds_up))
}

pub fn getitimer(thread: &Thread, which: u32, out: Pointer<IntervalTimer>) -> Result<()> {
    require(which == linux::ITIMER_REAL, EINVAL)?;
    thread.write(out, &describe_alarm(thread))
}

pub fn setitimer(
    thread: &Thread,
    which: u32,
    new: Option<Pointer<IntervalTimer>>,
    old: Option<Pointer<IntervalTimer>>,
) -> Result<()> {
    require(which == linux::ITIMER_REAL, EINVAL)?;
    let new = thread.read_optional(new)?.unwrap_or_default();
    thread.write_optional(old, &replace_alarm(thread, new.value.to_ns()?, new.interval.to_ns()?))
}

pub fn getrusage(thread: &Thread, who: i32, out: Pointer<Usage>) -> Result<()> {
    let ns = match who {
        linux::RUSAGE_CHILDREN => 0,
        _ if who as u32 == linux::RUSAGE_SELF => clock::busy_ns(),
        _ if who as u32 == linux::RUSAGE_THREAD => thread.cpu_ns(),
        _ => return Err(EINVAL),
    };
    thread.write(out, &Usage { user: Timeval::from_ns(ns), ..Usage::default() })
}

pub fn times(thread: &Thread, out: Option<Pointer<[u64; 4]>>) -> Result<u64> {
    const NS_PER_TICK: u64 = NS_PER_SECOND / TICKS_PER_SECOND;
    thread.write_optional(out, &[clock::busy_ns() / NS_PER_TICK, 0, 0, 0])?;
    Ok(monitor::now_ns() / NS_PER_TICK)
}

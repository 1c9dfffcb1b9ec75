//! Clocks, sleeps and the alarm.

use alloc::rc::Rc;

use linux_raw_sys::general as linux;

use super::{identity, scheduling};
use crate::clock;
use crate::errno::{EINVAL, EOPNOTSUPP, ETIMEDOUT, Result};
use crate::housekeeper::Alarm;
use crate::layouts::{IntervalTimer, NS_PER_SECOND, Timespec, Timeval, Usage};
use crate::memory::Pointer;
use crate::process::Process;
use crate::signal::SignalTimer;
use crate::sleep::{deadline_after, never_restarted};
use crate::thread::Thread;

/// The unit of `times`.
pub const TICKS_PER_SECOND: u64 = 100;
pub const NS_PER_TICK: u64 = NS_PER_SECOND / TICKS_PER_SECOND;

pub enum Clock {
    Wall,
    Monotonic,
    Process(Rc<Process>),
    Thread(Rc<Thread>),
}

impl Clock {
    #[inline]
    pub fn new(thread: &Thread, id: u32) -> Result<Self> {
        match id {
            linux::CLOCK_REALTIME | linux::CLOCK_REALTIME_COARSE | linux::CLOCK_TAI => {
                Ok(Self::Wall)
            }
            linux::CLOCK_MONOTONIC
            | linux::CLOCK_MONOTONIC_RAW
            | linux::CLOCK_MONOTONIC_COARSE
            | linux::CLOCK_BOOTTIME => Ok(Self::Monotonic),
            linux::CLOCK_PROCESS_CPUTIME_ID => Ok(Self::Process(thread.process.clone())),
            linux::CLOCK_THREAD_CPUTIME_ID => thread.process.thread(thread.id).map(Self::Thread),
            _ => Self::of_another(thread, id.cast_signed()).ok_or(EINVAL),
        }
    }

    /// What `clock_getcpuclockid` makes: an inverted id, a bit for threads, and two for the kind.
    fn of_another(thread: &Thread, clock: i32) -> Option<Self> {
        const PER_THREAD: i32 = 4;
        const DEVICE: i32 = 3;
        let id = Some(!(clock >> 3)).filter(|_| clock < 0 && clock & DEVICE != DEVICE)?;
        if clock & PER_THREAD == 0 {
            return identity::named(thread, id).ok().map(Self::Process);
        }
        let target = scheduling::named(thread, id).ok();
        target.filter(|it| it.process.id == thread.process.id).map(Self::Thread)
    }
}

pub fn clock_gettime(thread: &Thread, id: u32, out: Pointer<Timespec>) -> Result<()> {
    let ns = match Clock::new(thread, id)? {
        Clock::Wall => clock::wall_ns(),
        Clock::Monotonic => monitor::now_ns(),
        Clock::Process(process) => process.cpu_ns(),
        Clock::Thread(thread) => thread.cpu_ns(),
    };
    thread.write(out, &Timespec::from_ns(ns))
}

pub fn clock_getres(thread: &Thread, id: u32, out: Option<Pointer<Timespec>>) -> Result<()> {
    Clock::new(thread, id)?;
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
    let (clock, ns) = (Clock::new(thread, id)?, thread.read(time)?.to_ns()?);
    let is_absolute = flags & linux::TIMER_ABSTIME != 0;
    let deadline_ns = match clock {
        Clock::Process(_) | Clock::Thread(_) => return Err(EOPNOTSUPP),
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

fn describe(timer: &SignalTimer) -> IntervalTimer {
    /// What is reported of an alarm that is about to ring, as zero would say that there is none.
    const MIN_LEFT_NS: u64 = 1000;
    let [interval_ns, left_ns] = timer.remaining_ns();
    let left_ns = if left_ns == 0 { 0 } else { left_ns.max(MIN_LEFT_NS) };
    IntervalTimer { interval: Timeval::from_ns(interval_ns), value: Timeval::from_ns(left_ns) }
}

fn replace(thread: &Thread, which: u32, delay_ns: u64, interval_ns: u64) -> Result<IntervalTimer> {
    let timer = thread.process.interval_timer(which)?;
    let (previous, deadline_ns) = (describe(&timer), timer.now_ns().saturating_add(delay_ns));
    timer.set((delay_ns > 0).then_some(Alarm { deadline_ns, interval_ns }));
    Ok(previous)
}

pub fn alarm(thread: &Thread, seconds: u32) -> Result<i64> {
    let left = replace(thread, linux::ITIMER_REAL, u64::from(seconds) * NS_PER_SECOND, 0)?.value;
    let rounds_up = left.microseconds >= 500_000 || left.seconds == 0 && left.microseconds > 0;
    Ok(left.seconds + i64::from(rounds_up))
}

pub fn getitimer(thread: &Thread, which: u32, out: Pointer<IntervalTimer>) -> Result<()> {
    thread.write(out, &describe(&*thread.process.interval_timer(which)?))
}

pub fn setitimer(
    thread: &Thread,
    which: u32,
    new: Option<Pointer<IntervalTimer>>,
    old: Option<Pointer<IntervalTimer>>,
) -> Result<()> {
    let new = thread.read_optional(new)?.unwrap_or_default();
    thread.write_optional(old, &replace(thread, which, new.value.to_ns()?, new.interval.to_ns()?)?)
}

pub fn getrusage(thread: &Thread, who: i32, out: Pointer<Usage>) -> Result<()> {
    let ns = match who {
        linux::RUSAGE_CHILDREN => thread.process.children_cpu_ns(),
        _ if who as u32 == linux::RUSAGE_SELF => thread.process.cpu_ns(),
        _ if who as u32 == linux::RUSAGE_THREAD => thread.cpu_ns(),
        _ => return Err(EINVAL),
    };
    thread.write(out, &usage_of(ns))
}

pub fn usage_of(cpu_ns: u64) -> Usage {
    Usage { user: Timeval::from_ns(cpu_ns), ..Usage::default() }
}

pub fn times(thread: &Thread, out: Option<Pointer<[u64; 4]>>) -> Result<u64> {
    let times_ns = [thread.process.cpu_ns(), 0, thread.process.children_cpu_ns(), 0];
    thread.write_optional(out, &times_ns.map(|ns| ns / NS_PER_TICK))?;
    Ok(monitor::now_ns() / NS_PER_TICK)
}

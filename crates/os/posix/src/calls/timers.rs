//! Timers that are read as files, and POSIX timers.

use linux_raw_sys::general as linux;
use zerocopy::FromBytes;

use super::descriptors::CREATION_FLAGS;
use super::times::Clock;
use crate::clock;
use crate::errno::{EINVAL, Result, require, require_headroom};
use crate::housekeeper::Alarm;
use crate::layouts::Timespec;
use crate::memory::Pointer;
use crate::signal::{Base, Notice, Signal};
use crate::sleep::deadline_after;
use crate::thread::Thread;
use crate::timer::Timer;

/// `struct itimerspec`: the interval, and then the time until the next expiration.
type Setting = [Timespec; 2];

pub fn timerfd_create(thread: &Thread, clock: u32, flags: u32) -> Result<i32> {
    const CLOCKS: [u32; 3] = [linux::CLOCK_REALTIME, linux::CLOCK_MONOTONIC, linux::CLOCK_BOOTTIME];
    require(CLOCKS.contains(&clock) && flags & !CREATION_FLAGS == 0, EINVAL)?;
    let timer = Timer::new(clock == linux::CLOCK_REALTIME);
    thread.process.install(timer, linux::O_RDWR | flags)
}

fn describe(timer: &Timer) -> Setting {
    let now_ns = monitor::now_ns();
    let left = timer.next(now_ns).map(|it| [it.interval_ns, it.deadline_ns - now_ns]);
    left.unwrap_or_default().map(Timespec::from_ns)
}

pub fn timerfd_gettime(thread: &Thread, descriptor: i32, out: Pointer<Setting>) -> Result<()> {
    thread.write(out, &describe(thread.file(descriptor)?.downcast().ok_or(EINVAL)?))
}

pub fn timerfd_settime(
    thread: &Thread,
    descriptor: i32,
    flags: u32,
    new: Pointer<Setting>,
    old: Option<Pointer<Setting>>,
) -> Result<()> {
    // The wall clock is never set, so there is nothing to be cancelled by.
    require(flags & !(linux::TFD_TIMER_ABSTIME | linux::TFD_TIMER_CANCEL_ON_SET) == 0, EINVAL)?;
    let [interval, value] = thread.read(new)?;
    let (interval_ns, value_ns) = (interval.to_ns()?, value.to_ns()?);
    let file = thread.file(descriptor)?;
    let timer: &Timer = file.downcast().ok_or(EINVAL)?;
    let deadline_ns = match flags & linux::TFD_TIMER_ABSTIME {
        0 => deadline_after(Some(value_ns)),
        _ if timer.follows_wall_clock => clock::monotonic_at(value_ns),
        _ => value_ns,
    };
    require_headroom()?;
    let previous = describe(timer);
    timer.set((value_ns > 0).then_some(Alarm { deadline_ns, interval_ns }));
    thread.write_optional(old, &previous)
}

/// The start of `struct sigevent`.
#[derive(FromBytes)]
#[repr(C)]
pub struct Event {
    value: u64,
    signal: i32,
    kind: u32,
    thread: i32,
}

fn notice_of(thread: &Thread, event: &Event) -> Result<Notice> {
    let target = match event.kind {
        linux::SIGEV_NONE => return Ok(Notice { signal: None, thread: None, value: None }),
        linux::SIGEV_SIGNAL | linux::SIGEV_THREAD => None,
        linux::SIGEV_THREAD_ID => Some(thread.process.thread(event.thread).map_err(|_| EINVAL)?.id),
        _ => return Err(EINVAL),
    };
    Ok(Notice {
        signal: Some(Signal::new(event.signal)?),
        thread: target,
        value: Some(event.value),
    })
}

pub fn timer_create(
    thread: &Thread,
    clock: u32,
    event: Option<Pointer<Event>>,
    out: Pointer<i32>,
) -> Result<()> {
    let process = &thread.process;
    let base = match Clock::new(thread, clock)? {
        Clock::Wall => Base::Wall,
        Clock::Monotonic => Base::Monotonic,
        Clock::Process(it) => require(it.id == process.id, EINVAL).map(|()| Base::Process)?,
        Clock::Thread(it) => Base::Thread(it.id),
    };
    let notice = match thread.read_optional(event)? {
        Some(event) => notice_of(thread, &event)?,
        None => Notice { signal: Some(Signal::ALARM), thread: None, value: None },
    };
    let id = process.create_timer(base, notice)?;
    thread.write(out, &id).inspect_err(|_| _ = process.timers.delete(id))
}

pub fn timer_settime(
    thread: &Thread,
    id: i32,
    flags: u32,
    new: Option<Pointer<Setting>>,
    old: Option<Pointer<Setting>>,
) -> Result<()> {
    let [interval, value] = thread.read(new.ok_or(EINVAL)?)?;
    let (interval_ns, value_ns) = (interval.to_ns()?, value.to_ns()?);
    let timer = thread.process.timers.get(id)?;
    let deadline_ns = match flags & linux::TIMER_ABSTIME {
        0 => timer.now_ns().saturating_add(value_ns),
        _ if timer.base == Base::Wall => clock::monotonic_at(value_ns),
        _ => value_ns,
    };
    require_headroom()?;
    let previous = timer.remaining_ns().map(Timespec::from_ns);
    timer.set((value_ns > 0).then_some(Alarm { deadline_ns, interval_ns }));
    timer.overrun.set(0);
    thread.write_optional(old, &previous)
}

pub fn timer_gettime(thread: &Thread, id: i32, out: Pointer<Setting>) -> Result<()> {
    thread.write(out, &thread.process.timers.get(id)?.remaining_ns().map(Timespec::from_ns))
}

pub fn timer_getoverrun(thread: &Thread, id: i32) -> Result<i32> {
    Ok(thread.process.timers.get(id)?.overrun.get())
}

pub fn timer_delete(thread: &Thread, id: i32) -> Result<()> {
    thread.process.timers.delete(id)
}

//! Timers that are read as files.

use linux_raw_sys::general as linux;

use super::descriptors::CREATION_FLAGS;
use crate::clock;
use crate::errno::{EINVAL, Result, require, require_headroom};
use crate::housekeeper::Alarm;
use crate::layouts::Timespec;
use crate::memory::Pointer;
use crate::sleep::deadline_after;
use crate::thread::Thread;
use crate::timer::Timer;

/// `struct itimerspec`: the interval, and then the time until the next expiration.
type Setting = [Timespec; 2];

pub fn timerfd_create(thread: &Thread, clock: u32, flags: u32) -> Result<i32> {
    const CLOCKS: [u32; 3] = [linux::CLOCK_REALTIME, linux::CLOCK_MONOTONIC, linux::CLOCK_BOOTTIME];
    require(CLOCKS.contains(&clock) && flags & !CREATION_FLAGS == 0, EINVAL)?;
    let timer = Timer::new(thread.process.timers.clone(), clock == linux::CLOCK_REALTIME);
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

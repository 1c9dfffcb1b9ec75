//! The clocks that a program can read from the public page, as it would from Linux's vDSO.

use core::ffi::{c_int, c_long, c_void};
use core::mem::MaybeUninit;

use linux_raw_sys::general::{self as linux, __NR_clock_gettime, timespec, timeval};

const NS_PER_SECOND: u64 = 1_000_000_000;
const NS_PER_MICROSECOND: u64 = 1000;

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
}

#[inline]
fn wall_ns() -> u64 {
    monitor::now_ns().saturating_add(monitor::boot_time_ns())
}

unsafe extern "C" fn clock_gettime(clock: u32, out: *mut timespec) -> c_int {
    let ns = match clock {
        linux::CLOCK_REALTIME | linux::CLOCK_REALTIME_COARSE => wall_ns(),
        linux::CLOCK_MONOTONIC | linux::CLOCK_MONOTONIC_COARSE => monitor::now_ns(),
        // SAFETY: the program lends `out`.
        _ => return unsafe { syscall(__NR_clock_gettime.into(), u64::from(clock), out) } as c_int,
    };
    let (tv_sec, tv_nsec) = ((ns / NS_PER_SECOND) as _, (ns % NS_PER_SECOND) as _);
    // SAFETY: as above.
    unsafe { out.write(timespec { tv_sec, tv_nsec }) };
    0
}

/// Like musl's, it ignores the time zone.
extern "C" fn gettimeofday(out: Option<&mut MaybeUninit<timeval>>, _zone: *mut c_void) -> c_int {
    if let Some(out) = out {
        let ns = wall_ns();
        let tv_usec = (ns % NS_PER_SECOND / NS_PER_MICROSECOND) as _;
        out.write(timeval { tv_sec: (ns / NS_PER_SECOND) as _, tv_usec });
    }
    0
}

// These come before musl's in the link. Its `time` and its timed waits use the name with a prefix.
core::arch::global_asm!(
    ".weak clock_gettime, __clock_gettime, gettimeofday",
    ".set clock_gettime, {clock_gettime}",
    ".set __clock_gettime, {clock_gettime}",
    ".set gettimeofday, {gettimeofday}",
    clock_gettime = sym clock_gettime,
    gettimeofday = sym gettimeofday,
);

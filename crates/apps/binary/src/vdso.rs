//! The vDSO: clocks that a program reads from the public page, with no system call (vdso(7)).

use core::arch::{asm, global_asm};

use linux_raw_sys::general::{self as linux, __kernel_old_timeval, __kernel_timespec};

const NS_PER_SECOND: u64 = 1_000_000_000;
const NS_PER_MICROSECOND: u64 = 1000;

unsafe extern "C" {
    #[link_name = "caisson_vdso"]
    pub safe static HEADER: u8;
}

global_asm!(
    include_str!("vdso.s"),
    clock_gettime = sym clock_gettime,
    clock_getres = sym clock_getres,
    gettimeofday = sym gettimeofday,
    time = sym time,
    getcpu = sym getcpu,
);

fn wall_ns() -> u64 {
    monitor::now_ns() + monitor::boot_time_ns()
}

/// `None` for a clock that only `posix` knows.
fn read(clock: u32) -> Option<u64> {
    match clock {
        linux::CLOCK_REALTIME | linux::CLOCK_REALTIME_COARSE | linux::CLOCK_TAI => Some(wall_ns()),
        linux::CLOCK_MONOTONIC
        | linux::CLOCK_MONOTONIC_RAW
        | linux::CLOCK_MONOTONIC_COARSE
        | linux::CLOCK_BOOTTIME => Some(monitor::now_ns()),
        _ => None,
    }
}

/// # Safety
/// The call may write to `out`.
unsafe fn ask_posix(number: u32, clock: u32, out: *mut __kernel_timespec) -> i64 {
    let mut result = i64::from(number);
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "syscall",
            inout("rax") result,
            in("rdi") i64::from(clock as i32),
            in("rsi") out,
            out("rcx") _,
            out("r11") _,
            options(nostack),
        );
    }
    result
}

/// # Safety
/// `out` is null or writable. As on Linux, a program that passes any other pointer gets SIGSEGV.
unsafe fn store<T>(out: *mut T, value: T) {
    if !out.is_null() {
        // SAFETY: the caller's promise.
        unsafe { out.write_unaligned(value) };
    }
}

unsafe extern "C" fn clock_gettime(clock: u32, out: *mut __kernel_timespec) -> i64 {
    let Some(ns) = read(clock).filter(|_| !out.is_null()) else {
        // SAFETY: the program vouches for its pointer.
        return unsafe { ask_posix(linux::__NR_clock_gettime, clock, out) };
    };
    let (tv_sec, tv_nsec) = ((ns / NS_PER_SECOND) as i64, (ns % NS_PER_SECOND) as i64);
    // SAFETY: as above.
    unsafe { store(out, __kernel_timespec { tv_sec, tv_nsec }) };
    0
}

unsafe extern "C" fn clock_getres(clock: u32, out: *mut __kernel_timespec) -> i64 {
    if read(clock).is_none() {
        // SAFETY: the program vouches for its pointer.
        return unsafe { ask_posix(linux::__NR_clock_getres, clock, out) };
    }
    // SAFETY: as above.
    unsafe { store(out, __kernel_timespec { tv_sec: 0, tv_nsec: 1 }) };
    0
}

unsafe extern "C" fn gettimeofday(out: *mut __kernel_old_timeval, zone: *mut [i32; 2]) -> i64 {
    let ns = wall_ns();
    let (tv_sec, tv_usec) = ((ns / NS_PER_SECOND) as i64, ns % NS_PER_SECOND / NS_PER_MICROSECOND);
    // SAFETY: the program vouches for its pointers.
    unsafe {
        store(out, __kernel_old_timeval { tv_sec, tv_usec: tv_usec as i64 });
        store(zone, [0; 2]);
    }
    0
}

unsafe extern "C" fn time(out: *mut u64) -> u64 {
    let seconds = wall_ns() / NS_PER_SECOND;
    // SAFETY: the program vouches for its pointer.
    unsafe { store(out, seconds) };
    seconds
}

unsafe extern "C" fn getcpu(cpu: *mut u32, node: *mut u32) -> i64 {
    // SAFETY: the program vouches for its pointers.
    unsafe {
        store(cpu, 0);
        store(node, 0);
    }
    0
}

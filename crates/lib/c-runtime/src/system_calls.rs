//! The few system calls of a C library: writing to the log, and exiting.

use core::ffi::c_int;
use core::slice;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::errno::{EBADF, ENOSYS};
use linux_raw_sys::general::{
    __NR_exit, __NR_exit_group, __NR_ioctl, __NR_write, __NR_writev, iovec, winsize,
};
use spin::Mutex;

use crate::ending;
use crate::lines::{Lines, Lossy};

const TIOCGWINSZ: u64 = 0x5413;

/// Standard output and standard error.
static STREAMS: [Mutex<Lines>; 2] = [const { Mutex::new(Lines::new()) }; 2];

/// A bit for each call that has been reported. Linux's numbers are below 512.
static REPORTED: [AtomicU64; 8] = [const { AtomicU64::new(0) }; 8];

fn log(line: Lossy) {
    monitor::log(format_args!("{line}"));
}

/// Logs the lines that have no end yet.
pub fn flush() {
    STREAMS.iter().for_each(|stream| stream.lock().flush(log));
}

/// What musl's stubs call: see `crates/lib/libc/musl`.
#[unsafe(no_mangle)]
unsafe extern "C" fn __caisson_syscall(number: u64, arguments: &[u64; 6]) -> i64 {
    let [first, second, third, ..] = *arguments;
    let stream = STREAMS.get((first as u32).wrapping_sub(1) as usize);
    #[allow(non_upper_case_globals)]
    match (u32::try_from(number), stream) {
        (Ok(__NR_write), Some(stream)) => {
            // SAFETY: the compartment's own C vouches for its pointers.
            unsafe { write(stream, &iovec { iov_base: second as _, iov_len: third }) }
        }
        (Ok(__NR_writev), Some(stream)) => (0..third as c_int)
            // SAFETY: as above.
            .map(|index| unsafe { write(stream, &*(second as *const iovec).offset(index as _)) })
            .sum(),
        (Ok(__NR_write | __NR_writev), None) => -i64::from(EBADF),
        // musl buffers standard output by line only if this succeeds.
        (Ok(__NR_ioctl), Some(_)) if second == TIOCGWINSZ => {
            // SAFETY: as above.
            unsafe { (third as *mut winsize).write_bytes(0, 1) };
            0
        }
        (Ok(__NR_exit | __NR_exit_group), _) => ending::exited(first as c_int),
        _ => {
            report(number);
            -i64::from(ENOSYS)
        }
    }
}

/// # Safety
/// `part` describes readable memory, or is empty.
unsafe fn write(stream: &Mutex<Lines>, part: &iovec) -> i64 {
    if part.iov_len > 0 {
        // SAFETY: the caller's promise.
        let bytes = unsafe { slice::from_raw_parts(part.iov_base.cast(), part.iov_len as usize) };
        stream.lock().write(bytes, log);
    }
    part.iov_len as i64
}

fn report(number: u64) {
    let bit = 1 << (number % 64);
    let word = &REPORTED[((number / 64) as usize).min(REPORTED.len() - 1)];
    if word.fetch_or(bit, Relaxed) & bit == 0 {
        monitor::log(format_args!("system call {number} is not available to a C library: ENOSYS"));
    }
}

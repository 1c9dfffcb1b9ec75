//! The standard streams, and waiting for the host's events.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use abi::boot::TAP_FD;
use abi::call::{Error, bell};
use abi::layout::MAX_VMS;
use linux_raw_sys::errno::{EAGAIN, EFAULT, EINTR};
use linux_raw_sys::general::{
    __NR_epoll_create1, __NR_epoll_ctl, __NR_epoll_pwait2, __NR_eventfd2, __NR_poll, __NR_read,
    __NR_signalfd4, __NR_write, __kernel_timespec, EPOLL_CTL_ADD, EPOLLET, EPOLLIN, O_NONBLOCK,
    POLLIN, POLLOUT, SIGINT, SIGTERM, epoll_event, pollfd,
};

use super::{host, signals, tap};
use crate::{events, spaces};

const INPUT_FD: i32 = 0;
const SIGNALFD_RECORD_BYTES: usize = 128;

/// The signals that ask the application to stop. They stay blocked, and are read from a descriptor.
pub const STOP_SIGNALS: u64 = signals::mask(SIGTERM) | signals::mask(SIGINT);

static EPOLL_FD: AtomicU64 = AtomicU64::new(0);
static SIGNAL_FD: AtomicU64 = AtomicU64::new(0);
/// An eventfd by which the first process tells whichever is running that it has been sent one.
static RELAY_FD: AtomicU64 = AtomicU64::new(0);

/// Has `fd` end a wait whenever it gets more to read, and ring `bell` then.
pub fn watch(fd: u64, bell: u64) -> Result<u64, u32> {
    let event = epoll_event { events: EPOLLIN | EPOLLET, data: bell };
    // SAFETY: the call reads one event.
    unsafe {
        host::call(
            __NR_epoll_ctl,
            [EPOLL_FD.load(Relaxed), EPOLL_CTL_ADD.into(), fd, &raw const event as u64],
        )
    }
}

pub fn start() {
    let stop_signals = STOP_SIGNALS;
    // SAFETY: the first call takes no memory, and the second reads one signal set.
    unsafe {
        EPOLL_FD.store(host::require("epoll", host::call(__NR_epoll_create1, [0])), Relaxed);
        let opened = host::call(
            __NR_signalfd4,
            [u64::MAX, &raw const stop_signals as u64, 8, O_NONBLOCK.into()],
        );
        SIGNAL_FD.store(host::require("signalfd", opened), Relaxed);
    }
    host::require("epoll", watch(SIGNAL_FD.load(Relaxed), bell::TERMINATE));
    if spaces::can_fork() {
        // SAFETY: the call takes no memory.
        let relay = host::require("eventfd", unsafe { host::call(__NR_eventfd2, [0, 0]) });
        RELAY_FD.store(relay, Relaxed);
        host::require("epoll", watch(relay, bell::TERMINATE));
    }
    if tap::attached() {
        host::require("the TAP device", watch(TAP_FD as u64, bell::NET_DEVICE));
    }
    // A file or a closed descriptor cannot be watched, but reading one never waits either.
    let _ = watch(INPUT_FD as u64, bell::CONSOLE_INPUT);
}

pub fn wait(timeout_ns: Option<u64>) {
    let timeout = timeout_ns.map(|ns| __kernel_timespec {
        tv_sec: (ns / 1_000_000_000) as i64,
        tv_nsec: (ns % 1_000_000_000) as i64,
    });
    let timeout = timeout.as_ref().map_or(0, |timeout| &raw const *timeout as u64);
    let mut ready = [epoll_event { events: 0, data: 0 }; 5 + MAX_VMS];
    let arguments =
        [EPOLL_FD.load(Relaxed), ready.as_mut_ptr() as u64, ready.len() as u64, timeout];
    // SAFETY: the call reads the timeout and writes at most the array. A tick may cut it short.
    let count = unsafe { host::call(__NR_epoll_pwait2, arguments) }.unwrap_or(0);
    let bells = ready[..count as usize].iter().fold(0, |bells, event| bells | event.data);
    events::ring(bells & !bell::TERMINATE);
    if bells & bell::CHECKPOINT != 0 {
        super::checkpoint::hear();
    }
    if bells & bell::TERMINATE != 0 {
        take_signals();
        events::terminate();
    }
}

fn take_signals() {
    while read(SIGNAL_FD.load(Relaxed) as i32, &mut [0; SIGNALFD_RECORD_BYTES]).is_ok() {}
}

/// For the first process while another runs: waits up to `timeout_ms` for `fd`, and says if it is ready.
pub fn relay_signals_until(fd: i32, timeout_ms: i32) -> bool {
    let mut requests = [fd, SIGNAL_FD.load(Relaxed) as i32].map(|fd| pollfd {
        fd,
        events: POLLIN as i16,
        revents: 0,
    });
    // SAFETY: the call reads and writes the two requests.
    let _ = unsafe { host::call(__NR_poll, [requests.as_mut_ptr() as u64, 2, timeout_ms as u64]) };
    if requests[1].revents != 0 {
        take_signals();
        // The counter is never read: each write is an edge.
        let _ = write(RELAY_FD.load(Relaxed) as i32, &1u64.to_ne_bytes());
    }
    requests[0].revents != 0
}

/// Whether `fd` is ready within `timeout_ms`. The standard streams are shared with other processes,
/// so their blocking mode is not ours to set.
fn ready(fd: i32, events: u32, timeout_ms: i32) -> bool {
    let mut request = pollfd { fd, events: events as i16, revents: 0 };
    loop {
        // SAFETY: the call reads and writes one request.
        match unsafe { host::call(__NR_poll, [&raw mut request as u64, 1, timeout_ms as u64]) } {
            Err(EINTR) => {}
            result => return result == Ok(1),
        }
    }
}

pub fn read(fd: i32, buffer: &mut [u8]) -> Result<u64, u32> {
    // SAFETY: the call writes at most the slice.
    unsafe { host::call(__NR_read, [fd as u64, buffer.as_mut_ptr() as u64, buffer.len() as u64]) }
}

pub fn read_input(buffer: &mut [u8]) -> Result<usize, Error> {
    if !ready(INPUT_FD, POLLIN, 0) {
        return Err(Error::WouldBlock);
    }
    match read(INPUT_FD, buffer) {
        Ok(bytes) => Ok(bytes as usize),
        Err(EAGAIN) => Err(Error::WouldBlock),
        Err(EFAULT) => Err(Error::Denied),
        // An input that is closed, or a terminal that has hung up, has ended.
        Err(_) => Ok(0),
    }
}

pub fn write(fd: i32, bytes: &[u8]) -> Result<usize, Error> {
    loop {
        // SAFETY: the call reads at most the slice.
        match unsafe {
            host::call(__NR_write, [fd as u64, bytes.as_ptr() as u64, bytes.len() as u64])
        } {
            Ok(written) => return Ok(written as usize),
            Err(EAGAIN) if ready(fd, POLLOUT, -1) => {}
            Err(EFAULT) => return Err(Error::Denied),
            Err(_) => return Err(Error::Closed),
        }
    }
}

//! The machine, its limits and its randomness.

use linux_raw_sys::general as linux;
use monitor::thread::MAX_THREADS;

use super::identity::leader;
use crate::errno::{EINVAL, EPERM, Result, require};
use crate::file::fill_random;
use crate::layouts::{Limit, NS_PER_SECOND, SystemInfo};
use crate::memory::{Buffers, Pointer};
use crate::signal::MAX_QUEUED;
use crate::thread::Thread;

/// The fields of `struct utsname`. The release is that of the Linux whose behaviour is followed.
const NAMES: [&str; 6] = [
    "Linux",
    "caisson",
    "6.1.0-caisson",
    concat!("Caisson ", env!("CARGO_PKG_VERSION")),
    "x86_64",
    "(none)",
];

const UNLIMITED: u64 = u64::MAX;

pub fn uname(thread: &Thread, out: Pointer<[[u8; 65]; 6]>) -> Result<()> {
    thread.write(
        out,
        &NAMES.map(|name| core::array::from_fn(|at| name.as_bytes().get(at).copied().unwrap_or(0))),
    )
}

pub fn sysinfo(thread: &Thread, out: Pointer<SystemInfo>) -> Result<()> {
    let memory = monitor::memory()?;
    let info = SystemInfo {
        uptime_seconds: monitor::now_ns().div_ceil(NS_PER_SECOND),
        total_bytes: memory.total_bytes,
        free_bytes: memory.free_bytes,
        threads: thread.process.thread_count() as u16,
        unit_bytes: 1,
        ..SystemInfo::default()
    };
    thread.write(out, &info)
}

pub fn getrandom(thread: &Thread, room: Pointer<u8>, bytes: usize, flags: u32) -> Result<usize> {
    require(
        flags & !(linux::GRND_NONBLOCK | linux::GRND_RANDOM | linux::GRND_INSECURE) == 0,
        EINVAL,
    )?;
    let mut buffers = Buffers::single(room, bytes);
    let wanted = buffers.remaining_bytes();
    while buffers.fill(&mut thread.memory(), fill_random)? > 0 {}
    Ok(wanted - buffers.remaining_bytes())
}

fn limit_of(thread: &Thread, resource: u32) -> Result<Limit> {
    let fixed = match resource {
        linux::RLIMIT_NOFILE => return Ok(thread.process.descriptors.borrow().limit),
        linux::RLIMIT_STACK => {
            let stack = thread.memory().main_stack();
            stack.end - stack.start
        }
        linux::RLIMIT_CORE => 0,
        linux::RLIMIT_NPROC => MAX_THREADS as u64,
        linux::RLIMIT_SIGPENDING => MAX_QUEUED as u64,
        0..linux::RLIM_NLIMITS => UNLIMITED,
        _ => return Err(EINVAL),
    };
    Ok(Limit { soft: fixed, hard: fixed })
}

pub fn getrlimit(thread: &Thread, resource: u32, out: Pointer<Limit>) -> Result<()> {
    thread.write(out, &limit_of(thread, resource)?)
}

pub fn setrlimit(thread: &Thread, resource: u32, new: Pointer<Limit>) -> Result<()> {
    prlimit64(thread, 0, resource, Some(new), None)
}

pub fn prlimit64(
    thread: &Thread,
    process: i32,
    resource: u32,
    new: Option<Pointer<Limit>>,
    old: Option<Pointer<Limit>>,
) -> Result<()> {
    leader(thread, process)?;
    let previous = limit_of(thread, resource)?;
    if let Some(new) = thread.read_optional(new)? {
        require(new.soft <= new.hard, EINVAL)?;
        if resource == linux::RLIMIT_NOFILE {
            thread.process.descriptors.borrow_mut().set_limit(new)?;
        } else {
            require(new == previous, EPERM)?;
        }
    }
    thread.write_optional(old, &previous)
}

//! The machine, its limits and its randomness.

use linux_raw_sys::general as linux;

use super::identity::named;
use crate::credentials::Capability;
use crate::errno::{EINVAL, EPERM, Result, require};
use crate::file::fill_random;
use crate::global::Global;
use crate::layouts::{Limit, NS_PER_SECOND, SystemInfo};
use crate::memory::{Buffers, Pointer};
use crate::process;
use crate::sandbox::SandboxId;
use crate::thread::Thread;

/// A field of `struct utsname`, padded with NULs.
type Name = [u8; 65];

const HOST: usize = 1;
const DOMAIN: usize = 5;

/// The release is that of the Linux whose behaviour is followed.
static NAMES: Global<[Name; 6]> = Global::new([
    name(b"Linux"),
    name(b"caisson"),
    name(b"6.1.0-caisson"),
    name(concat!("Caisson ", env!("CARGO_PKG_VERSION")).as_bytes()),
    name(b"x86_64"),
    name(b"(none)"),
]);

const fn name(text: &[u8]) -> Name {
    let mut name = [0; _];
    name.split_at_mut(text.len()).0.copy_from_slice(text);
    name
}

pub fn names() -> [Name; 6] {
    NAMES.with(|names| *names)
}

pub fn uname(thread: &Thread, out: Pointer<[Name; 6]>) -> Result<()> {
    thread.write(out, &names())
}

/// All sandboxes read these names, so only the one that the run began in may write them.
fn set_name(thread: &Thread, field: usize, text: Pointer<u8>, bytes: u32) -> Result<()> {
    let is_outermost = thread.process.sandbox.borrow().id == SandboxId::default();
    require(is_outermost && thread.credentials.borrow().has(Capability::ADMINISTER), EPERM)?;
    require((bytes as usize) < size_of::<Name>(), EINVAL)?;
    let new = name(thread.memory().bytes(text, bytes as usize)?);
    NAMES.with(|names| names[field] = new);
    Ok(())
}

pub fn sethostname(thread: &Thread, text: Pointer<u8>, bytes: u32) -> Result<()> {
    set_name(thread, HOST, text, bytes)
}

pub fn setdomainname(thread: &Thread, text: Pointer<u8>, bytes: u32) -> Result<()> {
    set_name(thread, DOMAIN, text, bytes)
}

pub fn sysinfo(thread: &Thread, out: Pointer<SystemInfo>) -> Result<()> {
    let memory = monitor::memory()?;
    let info = SystemInfo {
        uptime_seconds: monitor::now_ns().div_ceil(NS_PER_SECOND),
        total_bytes: memory.total_bytes,
        free_bytes: memory.free_bytes,
        threads: process::visible(&thread.process).map(|it| it.thread_count() as u16).sum(),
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
    while buffers.fill(&mut thread.memory(), fill_random)? > 0
        && buffers.remaining_bytes() > 0
        && thread.may_go_on()
    {}
    Ok(wanted - buffers.remaining_bytes())
}

pub fn getrlimit(thread: &Thread, resource: u32, out: Pointer<Limit>) -> Result<()> {
    thread.write(out, &thread.process.limit(resource)?)
}

pub fn setrlimit(thread: &Thread, resource: u32, new: Pointer<Limit>) -> Result<()> {
    prlimit64(thread, 0, resource, Some(new), None)
}

pub fn prlimit64(
    thread: &Thread,
    id: i32,
    resource: u32,
    new: Option<Pointer<Limit>>,
    old: Option<Pointer<Limit>>,
) -> Result<()> {
    let (target, own) = (named(thread, id)?, thread.credentials.borrow());
    let is_privileged = own.has(Capability::RESOURCES);
    require(
        target.id == thread.process.id || is_privileged || own.owns(&target.credentials()),
        EPERM,
    )?;
    let previous = target.limit(resource)?;
    if let Some(new) = thread.read_optional(new)? {
        require(new.soft <= new.hard, EINVAL)?;
        require(new.hard <= previous.hard || is_privileged, EPERM)?;
        target.set_limit(resource, new)?;
    }
    thread.write_optional(old, &previous)
}

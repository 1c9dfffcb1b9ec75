//! Making, copying, controlling and closing descriptors.

use linux_raw_sys::{general as linux, ioctl};

use super::locks::record_lock;
use crate::errno::{EBADF, EINVAL, ENOTTY, EPERM, Result, require};
use crate::file::{EventCounter, Node, Object, OpenFile, PipeEnd, Slot};
use crate::memory::Pointer;
use crate::thread::Thread;

/// The flags that any call that makes a descriptor takes.
pub const CREATION_FLAGS: u32 = linux::O_CLOEXEC | linux::O_NONBLOCK;

const MAX_ID: u32 = i32::MAX as u32;

pub fn close(thread: &Thread, descriptor: i32) -> Result<()> {
    thread.process.descriptors.borrow_mut().remove(descriptor).map(drop)
}

pub fn close_range(thread: &Thread, first: u32, last: u32, flags: u32) -> Result<()> {
    const CLOSE_RANGE_UNSHARE: u32 = 1 << 1;
    const CLOSE_RANGE_CLOEXEC: u32 = 1 << 2;
    require(first <= last && flags & !(CLOSE_RANGE_UNSHARE | CLOSE_RANGE_CLOEXEC) == 0, EINVAL)?;
    if flags & CLOSE_RANGE_UNSHARE != 0 {
        thread.process.unshare_descriptors()?;
    }
    let mut table = thread.process.descriptors.borrow_mut();
    for descriptor in first as usize..table.end().min(last as usize + 1) {
        match table.slot(descriptor as i32) {
            Ok(slot) if flags & CLOSE_RANGE_CLOEXEC != 0 => slot.close_on_exec = true,
            Ok(_) => drop(table.remove(descriptor as i32)),
            Err(_) => {}
        }
    }
    Ok(())
}

pub fn dup(thread: &Thread, descriptor: i32) -> Result<i32> {
    thread.process.install_shared(thread.file(descriptor)?, 0, 0)
}

pub fn dup2(thread: &Thread, old: i32, new: i32) -> Result<i32> {
    if old == new { thread.file(old).map(|_| new) } else { dup3(thread, old, new, 0) }
}

pub fn dup3(thread: &Thread, old: i32, new: i32, flags: u32) -> Result<i32> {
    require(old != new && flags & !linux::O_CLOEXEC == 0, EINVAL)?;
    let slot = Slot::new(thread.file(old)?, flags);
    thread.process.descriptors.borrow_mut().replace(new, slot).map(|_| new)
}

/// Gives descriptors to both objects, each with its flags, or to neither.
pub fn install_pair(
    thread: &Thread,
    pair: [(impl Object, u32); 2],
    out: Pointer<[i32; 2]>,
) -> Result<()> {
    thread.memory().bytes_mut(out.cast(), size_of::<[i32; 2]>())?;
    let [first, second] = pair;
    let first = thread.process.install(first.0, first.1)?;
    match thread.process.install(second.0, second.1) {
        Ok(second) => thread.write(out, &[first, second]),
        Err(error) => close(thread, first).and(Err(error)),
    }
}

pub fn pipe(thread: &Thread, out: Pointer<[i32; 2]>) -> Result<()> {
    pipe2(thread, out, 0)
}

pub fn pipe2(thread: &Thread, out: Pointer<[i32; 2]>, flags: u32) -> Result<()> {
    require(flags & !CREATION_FLAGS == 0, EINVAL)?;
    let [reader, writer] = PipeEnd::pair();
    install_pair(
        thread,
        [(reader, linux::O_RDONLY | flags), (writer, linux::O_WRONLY | flags)],
        out,
    )
}

pub fn eventfd(thread: &Thread, count: u32) -> Result<i32> {
    eventfd2(thread, count, 0)
}

pub fn eventfd2(thread: &Thread, count: u32, flags: u32) -> Result<i32> {
    require(flags & !(CREATION_FLAGS | linux::EFD_SEMAPHORE) == 0, EINVAL)?;
    let counter = EventCounter::new(count, flags & linux::EFD_SEMAPHORE != 0);
    thread.process.install(counter, linux::O_RDWR | flags & CREATION_FLAGS)
}

fn set_close_on_exec(thread: &Thread, descriptor: i32, close_on_exec: bool) -> Result<i32> {
    thread.process.descriptors.borrow_mut().slot(descriptor)?.close_on_exec = close_on_exec;
    Ok(0)
}

fn set_flags(file: &OpenFile, which: u32, values: u32) -> Result<i32> {
    file.flags.update(|flags| flags & !which | values & which);
    Ok(0)
}

pub fn fcntl(thread: &Thread, descriptor: i32, command: u32, argument: u64) -> Result<i32> {
    let file = thread.file(descriptor)?;
    let (table, value) = (&thread.process.descriptors, argument as u32);
    let pipe = || file.downcast::<PipeEnd>().ok_or(EBADF);
    let seals =
        || file.downcast::<Node>().and_then(|it| Some(&it.memfd.as_ref()?.seals)).ok_or(EINVAL);
    match command {
        linux::F_DUPFD | linux::F_DUPFD_CLOEXEC => {
            require(u64::from(value) < table.borrow().limit.soft, EINVAL)?;
            let flags = if command == linux::F_DUPFD { 0 } else { linux::O_CLOEXEC };
            thread.process.install_shared(file, value as usize, flags)
        }
        linux::F_GETFD => Ok(table.borrow_mut().slot(descriptor)?.close_on_exec.into()),
        linux::F_SETFD => set_close_on_exec(thread, descriptor, value & linux::FD_CLOEXEC != 0),
        linux::F_GETFL => Ok(file.flags.get() as i32),
        linux::F_SETFL => {
            file.set_async(value & linux::FASYNC != 0)?;
            set_flags(&file, linux::O_APPEND | linux::O_NONBLOCK, value)
        }
        linux::F_GETLK
        | linux::F_SETLK
        | linux::F_SETLKW
        | linux::F_OFD_GETLK
        | linux::F_OFD_SETLK
        | linux::F_OFD_SETLKW => {
            record_lock(thread, (descriptor, &file), command, Pointer::new(argument)).map(|()| 0)
        }
        linux::F_GETOWN => Ok(file.owner_id()),
        linux::F_SETOWN => file.set_owner(&thread.process, value as i32).and(Ok(0)),
        linux::F_GETOWN_EX => {
            let id = file.owner_id();
            let kind = if id < 0 { linux::F_OWNER_PGRP } else { linux::F_OWNER_PID };
            thread.write(Pointer::new(argument), &[kind, id.unsigned_abs()]).and(Ok(0))
        }
        linux::F_SETOWN_EX => match thread.read(Pointer::<[u32; 2]>::new(argument))? {
            [linux::F_OWNER_PID, id @ ..=MAX_ID] => file.set_owner(&thread.process, id as i32),
            [linux::F_OWNER_PGRP, id @ ..=MAX_ID] => file.set_owner(&thread.process, -(id as i32)),
            _ => Err(EINVAL),
        }
        .and(Ok(0)),
        linux::F_GET_SEALS => Ok(seals()?.get() as i32),
        linux::F_ADD_SEALS => {
            const KNOWN: u32 = linux::F_SEAL_SEAL | linux::F_SEAL_SHRINK | linux::F_SEAL_GROW;
            let seals = seals()?;
            require(value & !KNOWN == 0, EINVAL)?;
            require(
                file.require_writable().is_ok() && seals.get() & linux::F_SEAL_SEAL == 0,
                EPERM,
            )?;
            seals.set(seals.get() | value);
            Ok(0)
        }
        linux::F_GETPIPE_SZ => Ok(pipe()?.capacity_bytes() as i32),
        linux::F_SETPIPE_SZ => Ok(pipe()?.resize(value as usize)? as i32),
        _ => Err(EINVAL),
    }
}

pub fn ioctl(
    thread: &Thread,
    descriptor: i32,
    request: u32,
    argument: Pointer<i32>,
) -> Result<i32> {
    let file = thread.file(descriptor)?;
    let answer =
        |bytes: usize| thread.write(argument, &(bytes.min(i32::MAX as usize) as i32)).map(|()| 0);
    match request {
        ioctl::FIOCLEX => set_close_on_exec(thread, descriptor, true),
        ioctl::FIONCLEX => set_close_on_exec(thread, descriptor, false),
        ioctl::FIONBIO => set_flags(
            &file,
            linux::O_NONBLOCK,
            if thread.read(argument)? == 0 { 0 } else { u32::MAX },
        ),
        ioctl::FIONREAD => answer(file.object.readable_bytes()?),
        ioctl::FIOASYNC => file.set_async(thread.read(argument)? != 0).and(Ok(0)),
        _ if file.object.socket().is_some() => {
            super::interfaces::ioctl(thread, &file, request, argument.cast())
        }
        _ => {
            let terminal = file.object.terminal().ok_or(ENOTTY)?;
            super::terminals::ioctl(thread, (&file, &terminal), request, argument)
        }
    }
}

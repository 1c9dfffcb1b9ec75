//! Advisory locks: `fcntl`'s record locks and `flock`.

use alloc::rc::Rc;

use linux_raw_sys::general as linux;
use vfs::{Conflict, LOCK_END, Lock, LockKind, LockOwner};

use crate::errno::{EAGAIN, EBADF, EINVAL, ENOLCK, EOVERFLOW, ETIMEDOUT, Result, require};
use crate::file::{Node, Object, OpenFile, lock_waiters};
use crate::layouts::FileLock;
use crate::memory::Pointer;
use crate::process;
use crate::sleep::deadline_after;
use crate::thread::Thread;
use crate::watch::Events;

/// How often a waiter tries again unprompted, since the host does not say when its locks end.
const RETRY_NS: u64 = 20_000_000;

/// Only what a file system holds can be locked.
fn node_of(file: &OpenFile) -> Result<&Node> {
    require(!file.has(linux::O_PATH), EBADF)?;
    file.downcast().ok_or(ENOLCK)
}

fn set(thread: &Thread, node: &Node, owner: LockOwner, lock: Lock, waits: bool) -> Result<()> {
    match node.lock(owner, lock) {
        Err(EAGAIN) if waits => {}
        result => return result,
    }
    lock_waiters(|waiters| waiters.add(thread.waker.clone(), Events::WRITABLE))?;
    let result = loop {
        match thread.sleep(deadline_after(Some(RETRY_NS)), false) {
            Ok(()) | Err(ETIMEDOUT) => {}
            Err(error) => break Err(error),
        }
        match node.lock(owner, lock) {
            Err(EAGAIN) => {}
            result => break result,
        }
    };
    lock_waiters(|waiters| waiters.remove(&*thread.waker));
    result
}

pub fn flock(thread: &Thread, descriptor: i32, operation: u32) -> Result<()> {
    let kind = match operation & !linux::LOCK_NB {
        linux::LOCK_SH => LockKind::Shared,
        linux::LOCK_EX => LockKind::Exclusive,
        linux::LOCK_UN => LockKind::Unlocked,
        _ => return Err(EINVAL),
    };
    let (file, waits) = (thread.file(descriptor)?, operation & linux::LOCK_NB == 0);
    set(thread, node_of(&file)?, LockOwner::WholeFile, Lock::whole(kind), waits)
}

fn lock_of(node: &Node, request: &FileLock) -> Result<Lock> {
    let base = match request.whence.into() {
        linux::SEEK_SET => 0,
        linux::SEEK_CUR => node.offset.get(),
        linux::SEEK_END => node.status()?.bytes,
        _ => return Err(EINVAL),
    };
    let (from, limit) = (i128::from(base) + i128::from(request.start), i128::from(LOCK_END));
    let to = if request.bytes == 0 { limit } else { from + i128::from(request.bytes) };
    require(from < limit && to <= limit, EOVERFLOW)?;
    // A negative length covers the bytes before the start.
    require(from >= 0 && to >= 0, EINVAL)?;
    let kind = match request.kind.into() {
        linux::F_RDLCK => LockKind::Shared,
        linux::F_WRLCK => LockKind::Exclusive,
        linux::F_UNLCK => LockKind::Unlocked,
        _ => return Err(EINVAL),
    };
    Ok(Lock { kind, start: from.min(to) as u64, end: from.max(to) as u64 })
}

fn describe(request: FileLock, conflict: Option<Conflict>) -> FileLock {
    let Some(Conflict { lock, process }) = conflict else {
        return FileLock { kind: linux::F_UNLCK as u16, ..request };
    };
    let kind = if lock.kind == LockKind::Shared { linux::F_RDLCK } else { linux::F_WRLCK };
    FileLock {
        kind: kind as u16,
        whence: linux::SEEK_SET as u16,
        start: lock.start as i64,
        bytes: if lock.end == LOCK_END { 0 } else { lock.end.wrapping_sub(lock.start) as i64 },
        process: process.map_or(-1, u32::cast_signed),
        ..request
    }
}

/// Carries out one of `fcntl`'s six commands on record locks.
pub fn record_lock(
    thread: &Thread,
    (descriptor, file): (i32, &Rc<OpenFile>),
    command: u32,
    pointer: Pointer<FileLock>,
) -> Result<()> {
    let (node, request) = (node_of(file)?, thread.read(pointer)?);
    let lock = lock_of(node, &request)?;
    let owner = match command {
        linux::F_GETLK | linux::F_SETLK | linux::F_SETLKW => {
            LockOwner::Process(thread.process.id.cast_unsigned())
        }
        _ => require(request.process == 0, EINVAL).map(|()| LockOwner::Handle)?,
    };
    if matches!(command, linux::F_GETLK | linux::F_OFD_GETLK) {
        let conflict = vfs::find_lock(node.file, owner, lock)?;
        // As across Linux's namespaces, a holder in another sandbox is process 0.
        let shown = |id: u32| process::find(&thread.process, id.cast_signed()).map_or(0, |_| id);
        let conflict = conflict.map(|it| Conflict { process: it.process.map(shown), ..it });
        return thread.write(pointer, &describe(request, conflict));
    }
    set(thread, node, owner, lock, matches!(command, linux::F_SETLKW | linux::F_OFD_SETLKW))?;
    if owner == LockOwner::Handle || lock.kind == LockKind::Unlocked {
        return Ok(());
    }
    // Another thread may have closed the descriptor during the wait, and then nothing would end it.
    let mut table = thread.process.descriptors.borrow_mut();
    let is_open = table.get(descriptor).is_ok_and(|found| Rc::ptr_eq(found, file));
    require(is_open, EBADF).and_then(|()| table.note_record_lock(node, owner)).inspect_err(|_| {
        let _ = node.lock(owner, Lock { kind: LockKind::Unlocked, ..lock });
    })
}

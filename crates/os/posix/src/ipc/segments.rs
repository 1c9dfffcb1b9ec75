//! Shared memory: shmget(2), shmop(2) and shmctl(2).

use alloc::format;
use alloc::rc::{Rc, Weak};
use core::cell::Cell;

use abi::layout::PAGE_BYTES;
use monitor::app::Protection;
use monitor::object::MAX_OBJECT_BYTES;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::table::*;
use super::{now_seconds, sandbox_of};
use crate::errno::*;
use crate::memory::{Pointer, SharedMemory};
use crate::sandbox::Sandbox;
use crate::thread::Thread;

const SHM_HUGETLB: u32 = 0o4000;
const SHM_RDONLY: u32 = 0o10000;
const SHM_RND: u32 = 0o20000;
const SHM_REMAP: u32 = 0o40000;
const SHM_EXEC: u32 = 0o100000;

/// Bits of the mode.
const SHM_DEST: u32 = 0o1000;
const SHM_LOCKED: u32 = 0o2000;

const SHM_LOCK: u32 = 11;
const SHM_UNLOCK: u32 = 12;
const SHM_STAT: u32 = 13;
const SHM_INFO: u32 = 14;
const SHM_STAT_ANY: u32 = 15;

/// A `struct shmid64_ds`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Status {
    permissions: Permissions,
    bytes: u64,
    attached_seconds: u64,
    detached_seconds: u64,
    changed_seconds: u64,
    creator: i32,
    last_process: i32,
    attachments: usize,
    unused: [u64; 2],
}

pub(super) struct Segment {
    /// Each area that maps it holds it too.
    memory: Weak<SharedMemory>,
    /// `IPC_RMID` lets go, and the segment then ends with its last area.
    hold: Cell<Option<Rc<SharedMemory>>>,
    bytes: u64,
    creator: i32,
    last_process: Cell<i32>,
    attached_seconds: Cell<u64>,
    detached_seconds: Cell<u64>,
}

/// A sandbox's segments, without those that have ended.
fn table_of(sandbox: &Sandbox) -> &Table<Segment> {
    sandbox.ipc.segments.retain(|segment| segment.memory.strong_count() > 0);
    &sandbox.ipc.segments
}

pub fn shmget(thread: &Thread, key: i32, bytes: u64, flags: u32) -> Result<i32> {
    let create = || {
        require((1..=MAX_OBJECT_BYTES).contains(&bytes), EINVAL)?;
        // As on a Linux with no huge pages set aside.
        require(flags & SHM_HUGETLB == 0, ENOMEM)?;
        require_headroom()?;
        let label = format!("/SYSV{key:08x} (deleted)");
        let memory = SharedMemory::new(bytes.next_multiple_of(PAGE_BYTES), label.as_bytes())?;
        Ok(Segment {
            memory: Rc::downgrade(&memory),
            hold: Cell::new(Some(memory)),
            bytes,
            creator: thread.process.id,
            last_process: Cell::new(0),
            attached_seconds: Cell::new(0),
            detached_seconds: Cell::new(0),
        })
    };
    table_of(&sandbox_of(thread)).open(thread, (key, flags), |it| bytes <= it.bytes, create)
}

pub fn shmat(thread: &Thread, id: i32, address: u64, flags: u32) -> Result<u64> {
    let has = |flag: u32| flags & flag != 0;
    require(address.is_multiple_of(PAGE_BYTES) || has(SHM_RND), EINVAL)?;
    let address = Some(address - address % PAGE_BYTES).filter(|&it| it != 0);
    require(address.is_some() || !has(SHM_REMAP), EINVAL)?;
    let entry = table_of(&sandbox_of(thread)).find(id)?;
    let (wanted, protection) = match has(SHM_RDONLY) {
        true => (READ, Protection::READ),
        false => (READ | WRITE, Protection::READ | Protection::WRITE),
    };
    entry.require(thread, wanted)?;
    // Code is scanned before it runs, so no other process may be able to change it.
    require(!has(SHM_EXEC), EACCES)?;
    let segment = &entry.body;
    let memory = segment.memory.upgrade().ok_or(EIDRM)?;
    let start = thread.memory().map_shared(&memory, address, protection, has(SHM_REMAP))?;
    segment.last_process.set(thread.process.id);
    segment.attached_seconds.set(now_seconds());
    Ok(start)
}

pub fn shmdt(thread: &Thread, address: u64) -> Result<()> {
    let sandbox = sandbox_of(thread);
    let find = |memory: &Rc<SharedMemory>| {
        sandbox.ipc.segments.search(|it| it.body.memory.as_ptr() == Rc::as_ptr(memory))
    };
    let memory = thread.memory().detach(address, |memory| find(memory).is_some())?;
    if let Some(entry) = find(&memory) {
        entry.body.last_process.set(thread.process.id);
        entry.body.detached_seconds.set(now_seconds());
    }
    Ok(())
}

fn report(thread: &Thread, name: i32, naming: Naming, out: Pointer<Status>) -> Result<i32> {
    let (entry, result) = table_of(&sandbox_of(thread)).inspect(thread, name, naming)?;
    let (segment, permissions) = (&entry.body, entry.permissions.get());
    let status = Status {
        permissions,
        bytes: segment.bytes,
        attached_seconds: segment.attached_seconds.get(),
        detached_seconds: segment.detached_seconds.get(),
        changed_seconds: entry.changed_seconds.get(),
        creator: segment.creator,
        last_process: segment.last_process.get(),
        attachments: segment.memory.strong_count() - usize::from(permissions.mode & SHM_DEST == 0),
        unused: [0; 2],
    };
    thread.write(out, &status).map(|()| result)
}

pub fn shmctl(thread: &Thread, id: i32, command: u32, argument: Pointer<Status>) -> Result<i32> {
    let sandbox = sandbox_of(thread);
    let table = table_of(&sandbox);
    match command {
        IPC_STAT => report(thread, id, Naming::Id, argument),
        SHM_STAT => report(thread, id, Naming::Index, argument),
        SHM_STAT_ANY => report(thread, id, Naming::AnyIndex, argument),
        IPC_SET => table.find(id)?.set(thread, thread.read(argument)?.permissions).map(|()| 0),
        IPC_RMID | SHM_LOCK | SHM_UNLOCK => {
            let entry = table.find(id)?;
            entry.require_owner(thread)?;
            let mut permissions = entry.permissions.get();
            match command {
                // Nothing is ever swapped out, so the mark is all that there is to do.
                SHM_LOCK => permissions.mode |= SHM_LOCKED,
                SHM_UNLOCK => permissions.mode &= !SHM_LOCKED,
                _ => {
                    permissions.key = IPC_PRIVATE;
                    permissions.mode |= SHM_DEST;
                    entry.body.hold.take();
                }
            }
            entry.permissions.set(permissions);
            Ok(0)
        }
        IPC_INFO => {
            // A `struct shminfo64`.
            let (bytes, count) = (MAX_OBJECT_BYTES, MAX_OBJECTS as u64);
            let limits = [bytes, 1, count, count, bytes / PAGE_BYTES * count, 0, 0, 0, 0];
            thread.write(argument.cast(), &limits).map(|()| table.highest_index())
        }
        SHM_INFO => {
            // A `struct shm_info`. Every page counts as resident.
            let pages = table.sum(|it| it.bytes.div_ceil(PAGE_BYTES) as usize);
            let usage = [table.sum(|_| 1), pages, pages, 0, 0, 0];
            thread.write(argument.cast(), &usage).map(|()| table.highest_index())
        }
        _ => Err(EINVAL),
    }
}

//! Semaphores: semget(2), semop(2) and semctl(2).

use alloc::vec::Vec;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::sets::{MAX_VALUE, Operation, Set};
use super::table::*;
use super::{now_seconds, sandbox_of};
use crate::errno::*;
use crate::layouts::Timespec;
use crate::memory::Pointer;
use crate::sleep::deadline_after;
use crate::thread::Thread;

/// Linux's defaults for `SEMMSL` and `SEMOPM`.
const MAX_PER_SET: usize = 32000;
const MAX_OPERATIONS: usize = 500;

const GETPID: u32 = 11;
const GETVAL: u32 = 12;
const GETALL: u32 = 13;
const GETNCNT: u32 = 14;
const GETZCNT: u32 = 15;
const SETVAL: u32 = 16;
const SETALL: u32 = 17;
const SEM_STAT: u32 = 18;
const SEM_INFO: u32 = 19;
const SEM_STAT_ANY: u32 = 20;

/// A `struct semid64_ds`.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Status {
    permissions: Permissions,
    operated_seconds: u64,
    padding: u64,
    changed_seconds: u64,
    more_padding: u64,
    count: usize,
    unused: [u64; 2],
}

pub fn semget(thread: &Thread, key: i32, count: u32, flags: u32) -> Result<i32> {
    let count = count as usize;
    require(count <= MAX_PER_SET, EINVAL)?;
    let create = || require(count > 0, EINVAL).and_then(|()| Set::new(count));
    let fits = |set: &Set| count <= set.semaphores.len();
    sandbox_of(thread).ipc.sets.open(thread, (key, flags), fits, create)
}

pub fn semop(thread: &Thread, id: i32, array: Pointer<Operation>, count: u32) -> Result<()> {
    semtimedop(thread, id, array, count, None)
}

pub fn semtimedop(
    thread: &Thread,
    id: i32,
    array: Pointer<Operation>,
    count: u32,
    timeout: Option<Pointer<Timespec>>,
) -> Result<()> {
    let count = count as usize;
    require(count <= MAX_OPERATIONS, E2BIG)?;
    require(count > 0, EINVAL)?;
    let mut operations = Vec::new();
    operations.try_reserve_exact(count)?;
    for index in 0..count {
        operations.push(thread.read(array.at(index))?);
    }
    let timeout_ns = thread.read_ns(timeout)?;
    let entry = sandbox_of(thread).ipc.sets.find(id)?;
    let set = &entry.body;
    require(operations.iter().all(|it| usize::from(it.index) < set.semaphores.len()), EFBIG)?;
    entry.require(thread, if operations.iter().all(|it| it.change == 0) { READ } else { WRITE })?;
    let result = set.operate(thread, operations, deadline_after(timeout_ns));
    result.map_err(|error| if error == ETIMEDOUT { EAGAIN } else { error })
}

fn report(thread: &Thread, name: i32, naming: Naming, out: Pointer<Status>) -> Result<i32> {
    let (entry, result) = sandbox_of(thread).ipc.sets.inspect(thread, name, naming)?;
    let status = Status {
        permissions: entry.permissions.get(),
        operated_seconds: entry.body.operated_seconds.get(),
        changed_seconds: entry.changed_seconds.get(),
        count: entry.body.semaphores.len(),
        ..Status::default()
    };
    thread.write(out, &status).map(|()| result)
}

/// A `struct seminfo`. The last but two and the last count what is in use, or else give limits.
fn information(table: &Table<Set>, counts_use: bool) -> [i32; 10] {
    let (most, value) = (MAX_OBJECTS * MAX_PER_SET, usize::from(MAX_VALUE));
    let (sets, semaphores) = match counts_use {
        true => (table.sum(|_| 1), table.sum(|it| it.semaphores.len())),
        false => (0, value),
    };
    [
        most,
        MAX_OBJECTS,
        most,
        most,
        MAX_PER_SET,
        MAX_OPERATIONS,
        MAX_OPERATIONS,
        sets,
        value,
        semaphores,
    ]
    .map(|it| it as i32)
}

/// The commands that read or write values.
fn access(
    thread: &Thread,
    entry: &Entry<Set>,
    index: usize,
    command: u32,
    argument: u64,
) -> Result<i32> {
    let is_writing = matches!(command, SETVAL | SETALL);
    entry.require(thread, if is_writing { WRITE } else { READ })?;
    let (set, array) = (&entry.body, Pointer::<u16>::new(argument));
    let (count, one) = (set.semaphores.len(), set.semaphores.get(index).ok_or(EINVAL));
    match command {
        GETVAL => return Ok(one?.value.get().into()),
        GETPID => return Ok(one?.last_process.get()),
        GETNCNT | GETZCNT => return one.map(|_| set.waiting(index, command == GETZCNT) as i32),
        GETALL => {
            for (index, semaphore) in set.semaphores.iter().enumerate() {
                thread.write(array.at(index), &semaphore.value.get())?;
            }
            return Ok(0);
        }
        SETVAL => {
            require(argument as u32 <= MAX_VALUE.into(), ERANGE)?;
            one?;
            set.assign(thread.process.id, index..index + 1, [argument as u16].into_iter());
        }
        _ => {
            let memory = thread.memory();
            let (pairs, _) = memory.bytes(array.cast(), count * size_of::<u16>())?.as_chunks();
            let values = pairs.iter().copied().map(u16::from_ne_bytes);
            require(values.clone().all(|value| value <= MAX_VALUE), ERANGE)?;
            set.assign(thread.process.id, 0..count, values);
        }
    }
    entry.changed_seconds.set(now_seconds());
    Ok(0)
}

pub fn semctl(thread: &Thread, id: i32, index: u32, command: u32, argument: u64) -> Result<i32> {
    let (table, status) = (&sandbox_of(thread).ipc.sets, Pointer::<Status>::new(argument));
    match command {
        IPC_STAT => report(thread, id, Naming::Id, status),
        SEM_STAT => report(thread, id, Naming::Index, status),
        SEM_STAT_ANY => report(thread, id, Naming::AnyIndex, status),
        IPC_SET => table.find(id)?.set(thread, thread.read(status)?.permissions).map(|()| 0),
        IPC_RMID => table.remove(thread, id).map(|it| it.body.dismiss_waiters()).map(|()| 0),
        IPC_INFO | SEM_INFO => {
            thread.write(status.cast(), &information(table, command == SEM_INFO))?;
            Ok(table.highest_index())
        }
        GETPID..=SETALL => access(thread, &*table.find(id)?, index as usize, command, argument),
        _ => Err(EINVAL),
    }
}

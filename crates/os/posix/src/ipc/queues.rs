//! Message queues: msgget(2), msgop(2) and msgctl(2).

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::table::*;
use super::{Line, now_seconds, sandbox_of};
use crate::errno::*;
use crate::memory::Pointer;
use crate::sleep::FOREVER;
use crate::thread::Thread;

/// Linux's defaults for `kernel.msgmax` and `kernel.msgmnb`.
const MAX_MESSAGE_BYTES: usize = 8192;
const DEFAULT_QUEUE_BYTES: usize = 16384;

const MSG_NOERROR: u32 = 0o10000;
const MSG_EXCEPT: u32 = 0o20000;
const MSG_COPY: u32 = 0o40000;

const MSG_STAT: u32 = 11;
const MSG_INFO: u32 = 12;
const MSG_STAT_ANY: u32 = 13;

/// A `struct msqid64_ds`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Status {
    permissions: Permissions,
    sent_seconds: u64,
    received_seconds: u64,
    changed_seconds: u64,
    bytes: usize,
    messages: usize,
    capacity_bytes: usize,
    last_sender: i32,
    last_receiver: i32,
    unused: [u64; 2],
}

struct Message {
    kind: i64,
    text: Vec<u8>,
}

/// What a receiver asks for.
struct Wish {
    process: i32,
    kind: i64,
    room_bytes: usize,
    flags: u32,
}

#[derive(Default)]
pub(super) struct Queue {
    messages: RefCell<VecDeque<Message>>,
    bytes: Cell<usize>,
    capacity_bytes: Cell<usize>,
    /// The last process to send and to receive, and when.
    last_sent: Cell<(i32, u64)>,
    last_received: Cell<(i32, u64)>,
    /// Each is only told to try again, once there is room for its bytes.
    senders: Line<usize, ()>,
    receivers: Line<Wish, Message>,
}

impl Queue {
    /// The capacity also bounds the number of messages, since they may be empty.
    fn has_room(&self, bytes: usize) -> bool {
        let capacity = self.capacity_bytes.get();
        self.bytes.get() + bytes <= capacity && self.messages.borrow().len() < capacity
    }

    fn call_senders(&self) {
        self.senders.serve(|&bytes| self.has_room(bytes).then_some(Ok(())));
    }

    /// `None` if no message is of the wanted kind.
    fn take(&self, wish: &Wish) -> Option<Result<Message>> {
        let mut messages = self.messages.borrow_mut();
        let mut kinds = messages.iter().map(|it| it.kind).enumerate();
        let (position, _) = match wish.kind {
            0 => kinds.next(),
            1.. => kinds.find(|it| (it.1 == wish.kind) == (wish.flags & MSG_EXCEPT == 0)),
            _ => kinds.filter(|it| it.1 <= wish.kind.saturating_neg()).min_by_key(|it| it.1),
        }?;
        if messages[position].text.len() > wish.room_bytes && wish.flags & MSG_NOERROR == 0 {
            return Some(Err(E2BIG));
        }
        let message = messages.remove(position)?;
        self.bytes.update(|bytes| bytes - message.text.len());
        self.last_received.set((wish.process, now_seconds()));
        Some(Ok(message))
    }
}

pub fn msgget(thread: &Thread, key: i32, flags: u32) -> Result<i32> {
    let create = || Ok(Queue { capacity_bytes: DEFAULT_QUEUE_BYTES.into(), ..Queue::default() });
    sandbox_of(thread).ipc.queues.open(thread, (key, flags), |_| true, create)
}

pub fn msgsnd(
    thread: &Thread,
    id: i32,
    buffer: Pointer<i64>,
    bytes: usize,
    flags: u32,
) -> Result<()> {
    let kind = thread.read(buffer)?;
    require(bytes <= MAX_MESSAGE_BYTES && kind > 0, EINVAL)?;
    let mut text = Vec::new();
    text.try_reserve_exact(bytes)?;
    text.extend(thread.memory().bytes(buffer.at(1).cast(), bytes)?);
    let table = &sandbox_of(thread).ipc.queues;
    let entry = table.find(id)?;
    let queue = &entry.body;
    entry.require(thread, WRITE)?;
    while !queue.has_room(bytes) {
        require(flags & IPC_NOWAIT == 0, EAGAIN)?;
        queue.senders.wait(thread, bytes, FOREVER)?;
        table.find(id).or(Err(EIDRM))?.require(thread, WRITE)?;
    }
    queue.messages.borrow_mut().try_reserve(1)?;
    require_headroom()?;
    queue.messages.borrow_mut().push_back(Message { kind, text });
    queue.bytes.update(|queued| queued + bytes);
    queue.last_sent.set((thread.process.id, now_seconds()));
    queue.receivers.serve(|wish| queue.take(wish));
    Ok(())
}

pub fn msgrcv(
    thread: &Thread,
    id: i32,
    buffer: Pointer<i64>,
    room_bytes: usize,
    kind: i64,
    flags: u32,
) -> Result<usize> {
    require(room_bytes.cast_signed() >= 0, EINVAL)?;
    // As on a Linux without `CONFIG_CHECKPOINT_RESTORE`.
    require(flags & MSG_COPY == 0, ENOSYS)?;
    let entry = sandbox_of(thread).ipc.queues.find(id)?;
    entry.require(thread, READ)?;
    let (queue, wish) = (&entry.body, Wish { process: thread.process.id, kind, room_bytes, flags });
    let message = match queue.take(&wish) {
        Some(taken) => taken?,
        None if flags & IPC_NOWAIT != 0 => return Err(ENOMSG),
        None => queue.receivers.wait(thread, wish, FOREVER)?,
    };
    queue.call_senders();
    let text = &message.text[..message.text.len().min(room_bytes)];
    thread.write(buffer, &message.kind)?;
    thread.memory().write_bytes(buffer.at(1).cast(), text).map(|()| text.len())
}

fn report(thread: &Thread, name: i32, naming: Naming, out: Pointer<Status>) -> Result<i32> {
    let (entry, result) = sandbox_of(thread).ipc.queues.inspect(thread, name, naming)?;
    let queue = &entry.body;
    let (last_sender, sent_seconds) = queue.last_sent.get();
    let (last_receiver, received_seconds) = queue.last_received.get();
    let status = Status {
        permissions: entry.permissions.get(),
        sent_seconds,
        received_seconds,
        changed_seconds: entry.changed_seconds.get(),
        bytes: queue.bytes.get(),
        messages: queue.messages.borrow().len(),
        capacity_bytes: queue.capacity_bytes.get(),
        last_sender,
        last_receiver,
        unused: [0; 2],
    };
    thread.write(out, &status).map(|()| result)
}

pub fn msgctl(thread: &Thread, id: i32, command: u32, argument: Pointer<Status>) -> Result<i32> {
    let table = &sandbox_of(thread).ipc.queues;
    match command {
        IPC_STAT => report(thread, id, Naming::Id, argument),
        MSG_STAT => report(thread, id, Naming::Index, argument),
        MSG_STAT_ANY => report(thread, id, Naming::AnyIndex, argument),
        IPC_SET => {
            let (wanted, entry) = (thread.read(argument)?, table.find(id)?);
            let is_privileged = thread.credentials.borrow().is_privileged();
            require(wanted.capacity_bytes <= DEFAULT_QUEUE_BYTES || is_privileged, EPERM)?;
            entry.set(thread, wanted.permissions)?;
            entry.body.capacity_bytes.set(wanted.capacity_bytes);
            entry.body.call_senders();
            Ok(0)
        }
        IPC_RMID => {
            let queue = &table.remove(thread, id)?.body;
            queue.senders.serve(|_| Some(Err(EIDRM)));
            queue.receivers.serve(|_| Some(Err(EIDRM)));
            Ok(0)
        }
        IPC_INFO | MSG_INFO => {
            let used = |amount: fn(&Queue) -> usize| {
                if command == MSG_INFO { table.sum(amount) } else { 0 }
            };
            // A `struct msginfo`.
            let information = [
                used(|_| 1),
                used(|it| it.messages.borrow().len()),
                MAX_MESSAGE_BYTES,
                DEFAULT_QUEUE_BYTES,
                MAX_OBJECTS,
                0,
                used(|it| it.bytes.get()),
                0,
            ];
            thread.write(argument.cast(), &information.map(|it| it as i32))?;
            Ok(table.highest_index())
        }
        _ => Err(EINVAL),
    }
}

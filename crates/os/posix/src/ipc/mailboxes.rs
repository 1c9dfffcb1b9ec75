//! POSIX message queues (mq_overview(7)), which are called mailboxes here to tell them from System V's.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::RefCell;

use linux_raw_sys::general as linux;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Line, sandbox_of};
use crate::errno::*;
use crate::file::{Object, OpenFile};
use crate::layouts::{Stat, Timespec};
use crate::memory::Pointer;
use crate::process::{Process, State};
use crate::signal::{Signal, sender};
use crate::sleep::FOREVER;
use crate::thread::Thread;
use crate::watch::{Events, Watchers};

/// Linux's defaults for `fs.mqueue`, and the bounds that it puts on root.
const MAX_MAILBOXES: usize = 256;
const DEFAULT_MESSAGES: usize = 10;
const DEFAULT_MESSAGE_BYTES: usize = 8192;
const MAX_MESSAGES: usize = 65536;
const MAX_MESSAGE_BYTES: usize = 16 << 20;
const PRIORITY_LIMIT: u32 = 32768;

pub(super) type Names = RefCell<BTreeMap<Vec<u8>, Rc<Mailbox>>>;

/// A `struct mq_attr`.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Attributes {
    flags: u64,
    capacity: usize,
    message_bytes: usize,
    messages: usize,
    unused: [u64; 4],
}

/// The start of a `struct sigevent`.
#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
pub struct Notice {
    value: u64,
    signal: i32,
    manner: u32,
}

/// The priority and the text.
type Message = (u32, Vec<u8>);

pub(super) struct Mailbox {
    capacity: usize,
    message_bytes: usize,
    user: u32,
    group: u32,
    mode: u32,
    /// The most urgent first.
    messages: RefCell<VecDeque<Message>>,
    /// Each is only told to try again.
    senders: Line<(), ()>,
    receivers: Line<(), Message>,
    subscriber: RefCell<Option<Subscriber>>,
    watchers: Watchers,
}

struct Subscriber {
    process: Weak<Process>,
    file: Weak<OpenFile>,
    notice: Notice,
}

impl Subscriber {
    /// Its process, unless that has ended, closed the mailbox or left the sandbox of `viewer`.
    fn process(&self, viewer: &Process) -> Option<Rc<Process>> {
        let process =
            self.process.upgrade().filter(|it| it.state() != State::Zombie && viewer.sees(it));
        process.filter(|_| self.file.strong_count() > 0)
    }
}

struct OpenMailbox(Rc<Mailbox>);

impl Object for OpenMailbox {
    fn readiness(&self) -> Events {
        let count = self.0.messages.borrow().len();
        Events::READABLE.when(count > 0) | Events::WRITABLE.when(count < self.0.capacity)
    }

    fn watchers(&self) -> Option<&Watchers> {
        Some(&self.0.watchers)
    }

    fn status(&self) -> Result<Stat> {
        let it = &*self.0;
        Ok(Stat { user: it.user, group: it.group, ..Stat::anonymous(linux::S_IFREG | it.mode, it) })
    }
}

fn as_mailbox(file: &OpenFile) -> Result<&Mailbox> {
    file.downcast::<OpenMailbox>().map(|it| &*it.0).ok_or(EBADF)
}

/// The C library has taken off the leading slash.
fn read_name(thread: &Thread, pointer: Pointer<u8>) -> Result<Vec<u8>> {
    require_headroom()?;
    let name = thread.memory().string(pointer, linux::NAME_MAX as usize + 1)?.to_vec();
    require(!name.is_empty(), ENOENT)?;
    require(!name.contains(&b'/') && name != b"." && name != b"..", EACCES).map(|()| name)
}

impl Mailbox {
    fn new(thread: &Thread, mode: u32, wanted: Option<Attributes>) -> Result<Self> {
        let caller = thread.credentials.borrow();
        let defaults = (DEFAULT_MESSAGES, DEFAULT_MESSAGE_BYTES);
        let most =
            if caller.is_privileged() { (MAX_MESSAGES, MAX_MESSAGE_BYTES) } else { defaults };
        let (capacity, message_bytes) =
            wanted.map_or(defaults, |it| (it.capacity, it.message_bytes));
        require((1..=most.0).contains(&capacity) && (1..=most.1).contains(&message_bytes), EINVAL)?;
        Ok(Self {
            capacity,
            message_bytes,
            user: caller.user.effective,
            group: caller.group.effective,
            mode: mode & 0o777 & !thread.process.umask.get(),
            messages: RefCell::default(),
            senders: Line::default(),
            receivers: Line::default(),
            subscriber: RefCell::default(),
            watchers: Watchers::default(),
        })
    }

    fn require_access(&self, thread: &Thread, flags: u32) -> Result<()> {
        let wanted = *[0o4, 0o2, 0o6].get((flags & linux::O_ACCMODE) as usize).ok_or(EINVAL)?;
        let caller = thread.credentials.borrow();
        let is_member = caller.group.effective == self.group || caller.groups.contains(&self.group);
        let class = if caller.user.effective == self.user { 6 } else { 3 * u32::from(is_member) };
        require(self.mode >> class & wanted == wanted || caller.is_privileged(), EACCES)
    }

    /// Tells the subscriber, once, that `thread` has put a message in the empty mailbox.
    fn announce(&self, thread: &Thread) {
        if let Some(subscriber) = self.subscriber.take()
            && let Some(process) = subscriber.process(&thread.process)
            && subscriber.notice.manner == linux::SIGEV_SIGNAL
            && let Ok(signal) = Signal::new(subscriber.notice.signal)
        {
            let user = thread.credentials.borrow().user.real;
            let mut info = signal.info(linux::SI_MESGQ, sender(thread.process.id, user));
            info.fields[1] = subscriber.notice.value;
            // The message has been sent, whether or not the signal can be.
            let _ = process.send(signal, info);
        }
    }
}

pub fn mq_open(
    thread: &Thread,
    name: Pointer<u8>,
    flags: u32,
    mode: u32,
    attributes: Option<Pointer<Attributes>>,
) -> Result<i32> {
    let (wanted, name) = (thread.read_optional(attributes)?, read_name(thread, name)?);
    thread.process.require_free_descriptor()?;
    let sandbox = sandbox_of(thread);
    let mut names = sandbox.ipc.mailboxes.borrow_mut();
    let has = |wanted: u32| flags & wanted == wanted;
    let mailbox = match names.get(&name) {
        Some(_) if has(linux::O_CREAT | linux::O_EXCL) => return Err(EEXIST),
        Some(found) => found.require_access(thread, flags).map(|()| found.clone())?,
        None => {
            require(has(linux::O_CREAT), ENOENT)?;
            require(names.len() < MAX_MAILBOXES, ENOSPC)?;
            names.entry(name).or_insert(Rc::new(Mailbox::new(thread, mode, wanted)?)).clone()
        }
    };
    let flags = flags & (linux::O_ACCMODE | linux::O_NONBLOCK) | linux::O_CLOEXEC;
    thread.process.install(OpenMailbox(mailbox), flags)
}

pub fn mq_unlink(thread: &Thread, name: Pointer<u8>) -> Result<()> {
    let (name, sandbox) = (read_name(thread, name)?, sandbox_of(thread));
    let (mut names, caller) = (sandbox.ipc.mailboxes.borrow_mut(), thread.credentials.borrow());
    let owner = names.get(&name).ok_or(ENOENT)?.user;
    require(owner == caller.user.effective || caller.is_privileged(), EACCES)?;
    names.remove(&name);
    Ok(())
}

fn read_deadline_ns(thread: &Thread, deadline: Option<Pointer<Timespec>>) -> Result<u64> {
    let wall_ns = thread.read_ns(deadline)?;
    Ok(wall_ns.map_or(FOREVER, crate::clock::monotonic_at))
}

/// Unlike System V's, these calls start again under `SA_RESTART`.
fn restartable(error: Errno) -> Errno {
    if error == INTERRUPTED { RESTARTABLE } else { error }
}

pub fn mq_timedsend(
    thread: &Thread,
    descriptor: i32,
    data: Pointer<u8>,
    bytes: usize,
    priority: u32,
    deadline: Option<Pointer<Timespec>>,
) -> Result<()> {
    let deadline_ns = read_deadline_ns(thread, deadline)?;
    require(priority < PRIORITY_LIMIT, EINVAL)?;
    let file = thread.file(descriptor)?;
    let mailbox = as_mailbox(&file)?;
    file.require_writable()?;
    require(bytes <= mailbox.message_bytes, EMSGSIZE)?;
    require_room(bytes)?;
    let text = thread.memory().bytes(data, bytes)?.to_vec();
    while mailbox.messages.borrow().len() == mailbox.capacity {
        require(file.may_block(), EAGAIN)?;
        mailbox.senders.wait(thread, (), deadline_ns).map_err(restartable)?;
    }
    let mut messages = mailbox.messages.borrow_mut();
    messages.try_reserve(1)?;
    let position = messages.partition_point(|it| it.0 >= priority);
    messages.insert(position, (priority, text));
    mailbox.receivers.serve(|()| messages.pop_front().map(Ok));
    let count = messages.len();
    drop(messages);
    if count == 1 {
        mailbox.announce(thread);
    }
    mailbox.watchers.notify(Events::READABLE.when(count > 0));
    Ok(())
}

pub fn mq_timedreceive(
    thread: &Thread,
    descriptor: i32,
    room: Pointer<u8>,
    room_bytes: usize,
    priority_out: Option<Pointer<u32>>,
    deadline: Option<Pointer<Timespec>>,
) -> Result<usize> {
    let deadline_ns = read_deadline_ns(thread, deadline)?;
    let file = thread.file(descriptor)?;
    let mailbox = as_mailbox(&file)?;
    file.require_readable()?;
    require(room_bytes >= mailbox.message_bytes, EMSGSIZE)?;
    let first = mailbox.messages.borrow_mut().pop_front();
    let (priority, text) = match first {
        Some(message) => message,
        None if file.may_block() => {
            mailbox.receivers.wait(thread, (), deadline_ns).map_err(restartable)?
        }
        None => return Err(EAGAIN),
    };
    mailbox.senders.serve(|()| Some(Ok(())));
    mailbox.watchers.notify(Events::WRITABLE);
    thread.write_optional(priority_out, &priority)?;
    thread.memory().write_bytes(room, &text).map(|()| text.len())
}

pub fn mq_notify(thread: &Thread, descriptor: i32, notice: Option<Pointer<Notice>>) -> Result<()> {
    let (notice, file) = (thread.read_optional(notice)?, thread.file(descriptor)?);
    let mut subscriber = as_mailbox(&file)?.subscriber.borrow_mut();
    let present = subscriber.as_ref().and_then(|it| it.process(&thread.process));
    let Some(notice) = notice else {
        subscriber.take_if(|_| present.is_none_or(|it| it.id == thread.process.id));
        return Ok(());
    };
    let is_signal = notice.manner == linux::SIGEV_SIGNAL
        && (notice.signal == 0 || Signal::new(notice.signal).is_ok());
    require(is_signal || notice.manner == linux::SIGEV_NONE, EINVAL)?;
    require(present.is_none(), EBUSY)?;
    let (process, file) = (Rc::downgrade(&thread.process), Rc::downgrade(&file));
    *subscriber = Some(Subscriber { process, file, notice });
    Ok(())
}

pub fn mq_getsetattr(
    thread: &Thread,
    descriptor: i32,
    new: Option<Pointer<Attributes>>,
    old: Option<Pointer<Attributes>>,
) -> Result<()> {
    let new_flags = thread.read_optional(new)?.map(|it| it.flags);
    require(new_flags.is_none_or(|flags| flags & !u64::from(linux::O_NONBLOCK) == 0), EINVAL)?;
    let file = thread.file(descriptor)?;
    let mailbox = as_mailbox(&file)?;
    let present = Attributes {
        flags: (file.flags.get() & linux::O_NONBLOCK).into(),
        capacity: mailbox.capacity,
        message_bytes: mailbox.message_bytes,
        messages: mailbox.messages.borrow().len(),
        ..Attributes::default()
    };
    if let Some(new_flags) = new_flags {
        file.flags.update(|flags| flags & !linux::O_NONBLOCK | new_flags as u32);
    }
    thread.write_optional(old, &present)
}

//! Pipes and FIFOs.

use alloc::collections::BTreeMap;
use alloc::rc::{Rc, Weak};
use core::cell::Cell;

use linux_raw_sys::general::{O_ACCMODE, O_RDONLY, O_WRONLY, S_IFIFO};
use vfs::Identity;

use super::{Channel, Node, Object, OpenFile};
use crate::errno::{EAGAIN, EBUSY, ENXIO, EPERM, EPIPE, Result, require, require_headroom};
use crate::global::Global;
use crate::layouts::Stat;
use crate::sandbox::SandboxId;
use crate::thread::Thread;
use crate::watch::{Events, Watchers};

/// Linux's default, and its limits for `F_SETPIPE_SZ`.
const DEFAULT_BYTES: usize = 64 << 10;
const MIN_BYTES: usize = 4 << 10;
const MAX_BYTES: usize = 1 << 20;

/// The FIFOs that are open. Two sandboxes that open the same one do not meet.
static FIFOS: Global<BTreeMap<(SandboxId, Identity), Weak<Pipe>>> = Global::new(BTreeMap::new());

/// The readers of a pipe, or its writers.
#[derive(Default)]
struct Side {
    open: Cell<usize>,
    ever_opened: Cell<u64>,
}

struct Pipe {
    channel: Channel,
    readers: Side,
    writers: Side,
    fifo: Option<(SandboxId, Node)>,
}

impl Pipe {
    fn new(fifo: Option<(SandboxId, Node)>) -> Rc<Self> {
        let channel = Channel::default();
        channel.capacity_bytes.set(DEFAULT_BYTES);
        Rc::new(Self { channel, readers: Side::default(), writers: Side::default(), fifo })
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        if let Some((sandbox, node)) = &self.fifo {
            FIFOS.with(|fifos| fifos.remove(&(*sandbox, node.identity)));
        }
    }
}

pub struct PipeEnd {
    pipe: Rc<Pipe>,
    reads: bool,
    writes: bool,
    /// How many writers had come and gone before it. A reader sees no hang-up until another has.
    former_writers: u64,
}

impl PipeEnd {
    fn new(pipe: &Rc<Pipe>, flags: u32) -> Self {
        let (reads, writes) = (flags & O_ACCMODE != O_WRONLY, flags & O_ACCMODE != O_RDONLY);
        let former_writers = pipe.writers.ever_opened.get() - pipe.writers.open.get() as u64;
        let end = Self { pipe: pipe.clone(), reads, writes, former_writers };
        for side in end.sides() {
            side.open.update(|open| open + 1);
            side.ever_opened.update(|opened| opened + 1);
        }
        end
    }

    fn sides(&self) -> impl Iterator<Item = &Side> {
        let Pipe { readers, writers, .. } = &*self.pipe;
        self.reads.then_some(readers).into_iter().chain(self.writes.then_some(writers))
    }

    /// The reading end and the writing end of a new pipe.
    pub fn pair() -> [Self; 2] {
        let pipe = Pipe::new(None);
        [O_RDONLY, O_WRONLY].map(|flags| Self::new(&pipe, flags))
    }

    /// Opens a FIFO, and waits for its other end as fifo(7) says.
    pub fn open_fifo(thread: &Thread, node: Node, flags: u32) -> Result<Rc<OpenFile>> {
        require_headroom()?;
        let key = (thread.process.sandbox.borrow().id, node.identity);
        let pipe = FIFOS.with(|fifos| fifos.get(&key).and_then(Weak::upgrade));
        let pipe = pipe.unwrap_or_else(|| Pipe::new(Some((key.0, node))));
        FIFOS.with(|fifos| fifos.insert(key, Rc::downgrade(&pipe)));
        let file = OpenFile::new(Self::new(&pipe, flags), flags)?;
        pipe.channel.watchers.notify(Events::OPENED);
        let is_reader = flags & O_ACCMODE == O_RDONLY;
        let peers = if is_reader { &pipe.writers } else { &pipe.readers };
        if peers.open.get() == 0 {
            if !file.may_block() {
                return require(is_reader, ENXIO).and(Ok(file));
            }
            // The peer may have closed its end again by the time that this thread runs.
            let before = peers.ever_opened.get();
            let has_come = || require(peers.ever_opened.get() != before, EAGAIN);
            thread.retry(&file, Events::OPENED, true, has_come)?;
        }
        Ok(file)
    }

    pub fn capacity_bytes(&self) -> usize {
        self.pipe.channel.capacity_bytes.get()
    }

    pub fn resize(&self, bytes: usize) -> Result<usize> {
        require(bytes <= MAX_BYTES, EPERM)?;
        let (bytes, channel) = (bytes.max(MIN_BYTES).next_power_of_two(), &self.pipe.channel);
        require(bytes >= channel.buffered_bytes(), EBUSY)?;
        channel.capacity_bytes.set(bytes);
        channel.watchers.notify(Events::WRITABLE);
        Ok(bytes)
    }

    pub fn shares_pipe_with(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.pipe, &other.pipe)
    }

    /// How much a write would take now, or why it would take nothing.
    pub fn room_bytes(&self) -> Result<usize> {
        require(self.pipe.readers.open.get() > 0, EPIPE)?;
        Some(self.pipe.channel.room_bytes()).filter(|&bytes| bytes > 0).ok_or(EAGAIN)
    }

    /// Like a read, but the bytes stay until [`Self::consume`].
    pub fn peek(&self, room: &mut [u8]) -> Result<usize> {
        let copied = self.pipe.channel.peek(room);
        require(copied > 0 || room.is_empty() || self.pipe.writers.open.get() == 0, EAGAIN)?;
        Ok(copied)
    }

    pub fn consume(&self, bytes: usize) {
        self.pipe.channel.consume(bytes);
    }
}

impl Drop for PipeEnd {
    fn drop(&mut self) {
        for side in self.sides() {
            side.open.update(|open| open - 1);
            self.pipe.channel.watchers.notify(Events::all().when(side.open.get() == 0));
        }
    }
}

impl Object for PipeEnd {
    fn read(&self, room: &mut [u8]) -> Result<usize> {
        self.peek(room).inspect(|&bytes| self.consume(bytes))
    }

    fn write(&self, data: &[u8]) -> Result<usize> {
        if data.is_empty() {
            Ok(0)
        } else {
            self.room_bytes().and_then(|_| self.pipe.channel.write(data))
        }
    }

    fn readiness(&self) -> Events {
        let Pipe { channel, readers, writers, .. } = &*self.pipe;
        let has_had_writer =
            self.pipe.fifo.is_none() || writers.ever_opened.get() > self.former_writers;
        let reading = Events::READABLE.when(channel.buffered_bytes() > 0)
            | Events::HANG_UP.when(writers.open.get() == 0 && has_had_writer);
        let writing =
            Events::WRITABLE.when(channel.has_room()) | Events::ERROR.when(readers.open.get() == 0);
        reading.when(self.reads) | writing.when(self.writes)
    }

    fn watchers(&self) -> Option<&Watchers> {
        Some(&self.pipe.channel.watchers)
    }

    fn readable_bytes(&self) -> Result<usize> {
        Ok(self.pipe.channel.buffered_bytes())
    }

    fn status(&self) -> Result<Stat> {
        self.node().map_or(Ok(Stat::anonymous(S_IFIFO | 0o600, &*self.pipe)), Node::status)
    }

    fn node(&self) -> Option<&Node> {
        self.pipe.fifo.as_ref().map(|(_, node)| node)
    }

    fn reopen(&self, flags: u32) -> Result<Rc<OpenFile>> {
        OpenFile::new(Self::new(&self.pipe, flags), flags)
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec;

    use super::*;
    use crate::watch::Waker;

    #[test]
    fn bytes_arrive_in_order_and_then_the_end() {
        let [reader, writer] = PipeEnd::pair();
        let mut room = [0; 4];
        assert_eq!(reader.read(&mut room), Err(EAGAIN));
        assert_eq!(writer.write(b"abcdef"), Ok(6));
        drop(writer);
        assert_eq!(reader.readiness(), Events::READABLE | Events::HANG_UP);
        assert_eq!((reader.read(&mut room), &room), (Ok(4), b"abcd"));
        assert_eq!((reader.read(&mut room), &room), (Ok(2), b"efcd"));
        assert_eq!(reader.read(&mut room), Ok(0));
    }

    #[test]
    fn a_small_write_is_whole_or_waits_and_a_large_one_is_cut() {
        let [reader, writer] = PipeEnd::pair();
        assert_eq!(writer.write(&vec![0; DEFAULT_BYTES - 10]), Ok(DEFAULT_BYTES - 10));
        assert_eq!(writer.write(&[0; 11]), Err(EAGAIN));
        assert_eq!(writer.write(&[0; 5000]), Ok(10));
        assert_eq!(writer.readiness(), Events::empty());

        let waker = Rc::new(Waker::new(0));
        waker.set_asleep(true);
        writer.watchers().unwrap().add(waker.clone(), Events::WRITABLE).unwrap();
        reader.read(&mut [0; 4096]).unwrap();
        assert!(!waker.is_asleep());
        drop(reader);
        assert_eq!(writer.write(b"x"), Err(EPIPE));
    }
}

//! A bounded, one-way stream of bytes: a pipe, or half of a socket pair.

use alloc::collections::VecDeque;
use alloc::rc::Rc;
use core::cell::{Cell, RefCell};

use linux_raw_sys::general::PIPE_BUF;

use crate::errno::{EAGAIN, EPIPE, Result, require};
use crate::watch::{Events, Watchers};

/// A write of up to this much is never split.
const ATOMIC_BYTES: usize = PIPE_BUF as usize;

pub struct Channel {
    bytes: RefCell<VecDeque<u8>>,
    pub capacity_bytes: Cell<usize>,
    /// Set once either end has gone. What is buffered can still be read.
    closed: Cell<bool>,
    pub readers: Rc<Watchers>,
    pub writers: Rc<Watchers>,
}

impl Channel {
    pub fn new(capacity_bytes: usize, readers: Rc<Watchers>, writers: Rc<Watchers>) -> Rc<Self> {
        let (bytes, closed) = Default::default();
        Rc::new(Self { bytes, capacity_bytes: Cell::new(capacity_bytes), closed, readers, writers })
    }

    pub fn buffered_bytes(&self) -> usize {
        self.bytes.borrow().len()
    }

    fn room_bytes(&self) -> usize {
        self.capacity_bytes.get().saturating_sub(self.buffered_bytes())
    }

    pub fn has_room(&self) -> bool {
        self.room_bytes() >= ATOMIC_BYTES
    }

    pub fn is_closed(&self) -> bool {
        self.closed.get()
    }

    pub fn close(&self) {
        self.closed.set(true);
        self.readers.notify(Events::all());
        self.writers.notify(Events::all());
    }

    /// Copies bytes out and leaves them there.
    pub fn peek(&self, room: &mut [u8]) -> Result<usize> {
        let bytes = self.bytes.borrow();
        require(!bytes.is_empty() || self.is_closed() || room.is_empty(), EAGAIN)?;
        let mut copied = 0;
        for part in <[&[u8]; 2]>::from(bytes.as_slices()) {
            let length = part.len().min(room.len() - copied);
            room[copied..][..length].copy_from_slice(&part[..length]);
            copied += length;
        }
        Ok(copied)
    }

    pub fn read(&self, room: &mut [u8]) -> Result<usize> {
        let had_room = self.has_room();
        let copied = self.peek(room)?;
        self.bytes.borrow_mut().drain(..copied);
        // A small write can block only when `has_room` is false, and fit before it is true again.
        if copied > 0 && !had_room {
            self.writers.notify(Events::WRITABLE);
        }
        Ok(copied)
    }

    pub fn write(&self, data: &[u8]) -> Result<usize> {
        require(!self.is_closed(), EPIPE)?;
        let least = if data.len() <= ATOMIC_BYTES { data.len() } else { 1 };
        require(self.room_bytes() >= least, EAGAIN)?;
        let data = &data[..data.len().min(self.room_bytes())];
        self.bytes.borrow_mut().try_reserve(data.len())?;
        self.bytes.borrow_mut().extend(data);
        self.readers.notify(Events::READABLE.when(!data.is_empty()));
        Ok(data.len())
    }
}

//! The bounded stream of bytes in a pipe.

use alloc::collections::VecDeque;
use core::cell::{Cell, RefCell};

use linux_raw_sys::general::PIPE_BUF;

use crate::errno::{EAGAIN, Result, require};
use crate::watch::{Events, Watchers};

/// A write of up to this much is never split.
const ATOMIC_BYTES: usize = PIPE_BUF as usize;

#[derive(Default)]
pub struct Channel {
    bytes: RefCell<VecDeque<u8>>,
    pub capacity_bytes: Cell<usize>,
    /// Of both ends.
    pub watchers: Watchers,
}

impl Channel {
    pub fn buffered_bytes(&self) -> usize {
        self.bytes.borrow().len()
    }

    pub fn room_bytes(&self) -> usize {
        self.capacity_bytes.get().saturating_sub(self.buffered_bytes())
    }

    pub fn has_room(&self) -> bool {
        self.room_bytes() >= ATOMIC_BYTES
    }

    /// Copies bytes out and leaves them there.
    pub fn peek(&self, room: &mut [u8]) -> usize {
        let mut copied = 0;
        for part in <[&[u8]; 2]>::from(self.bytes.borrow().as_slices()) {
            let length = part.len().min(room.len() - copied);
            room[copied..][..length].copy_from_slice(&part[..length]);
            copied += length;
        }
        copied
    }

    pub fn consume(&self, bytes: usize) {
        let (had_room, bytes) = (self.has_room(), bytes.min(self.buffered_bytes()));
        self.bytes.borrow_mut().drain(..bytes);
        // A small write can block only when `has_room` is false, and fit before it is true again.
        if bytes > 0 && !had_room {
            self.watchers.notify(Events::WRITABLE);
        }
    }

    pub fn write(&self, data: &[u8]) -> Result<usize> {
        let least = if data.len() <= ATOMIC_BYTES { data.len() } else { 1 };
        require(self.room_bytes() >= least, EAGAIN)?;
        let data = &data[..data.len().min(self.room_bytes())];
        self.bytes.borrow_mut().try_reserve(data.len())?;
        self.bytes.borrow_mut().extend(data);
        self.watchers.notify(Events::READABLE);
        Ok(data.len())
    }
}

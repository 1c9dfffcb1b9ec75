//! The counter behind an `eventfd`.

use core::cell::Cell;

use super::Object;
use crate::errno::{EAGAIN, EINVAL, Result, require};
use crate::watch::{Events, Watchers};

const MAX_COUNT: u64 = u64::MAX - 1;

pub struct EventCounter {
    count: Cell<u64>,
    is_semaphore: bool,
    watchers: Watchers,
}

impl EventCounter {
    pub fn new(count: u32, is_semaphore: bool) -> Self {
        Self { count: Cell::new(count.into()), is_semaphore, watchers: Watchers::default() }
    }
}

impl Object for EventCounter {
    fn read(&self, room: &mut [u8]) -> Result<usize> {
        let word: &mut [u8; 8] = room.first_chunk_mut().ok_or(EINVAL)?;
        require(self.count.get() > 0, EAGAIN)?;
        let taken = if self.is_semaphore { 1 } else { self.count.get() };
        self.count.update(|count| count - taken);
        *word = taken.to_ne_bytes();
        self.watchers.notify(Events::WRITABLE);
        Ok(word.len())
    }

    fn write(&self, data: &[u8]) -> Result<usize> {
        let added = u64::from_ne_bytes(data.try_into().map_err(|_| EINVAL)?);
        require(added <= MAX_COUNT, EINVAL)?;
        require(added <= MAX_COUNT - self.count.get(), EAGAIN)?;
        self.count.update(|count| count + added);
        self.watchers.notify(Events::READABLE);
        Ok(data.len())
    }

    fn readiness(&self) -> Events {
        let count = self.count.get();
        Events::READABLE.when(count > 0) | Events::WRITABLE.when(count < MAX_COUNT)
    }

    fn watchers(&self) -> Option<&Watchers> {
        Some(&self.watchers)
    }
}

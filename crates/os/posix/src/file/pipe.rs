//! Pipes.

use alloc::rc::Rc;

use linux_raw_sys::general::S_IFIFO;

use super::{Channel, Object};
use crate::errno::{EBUSY, EPERM, Result, require};
use crate::layouts::Stat;
use crate::watch::{Events, Watchers};

/// Linux's default, and its limits for `F_SETPIPE_SZ`.
const DEFAULT_BYTES: usize = 64 << 10;
const MIN_BYTES: usize = 4 << 10;
const MAX_BYTES: usize = 1 << 20;

pub struct PipeEnd {
    channel: Rc<Channel>,
    is_reader: bool,
}

impl PipeEnd {
    /// The reading end and the writing end of a new pipe.
    pub fn pair() -> [Self; 2] {
        let channel = Channel::new(DEFAULT_BYTES, Rc::default(), Rc::default());
        [true, false].map(|is_reader| Self { channel: channel.clone(), is_reader })
    }

    pub fn capacity_bytes(&self) -> usize {
        self.channel.capacity_bytes.get()
    }

    pub fn resize(&self, bytes: usize) -> Result<usize> {
        require(bytes <= MAX_BYTES, EPERM)?;
        let bytes = bytes.max(MIN_BYTES).next_power_of_two();
        require(bytes >= self.channel.buffered_bytes(), EBUSY)?;
        self.channel.capacity_bytes.set(bytes);
        self.channel.writers.notify(Events::WRITABLE);
        Ok(bytes)
    }
}

impl Drop for PipeEnd {
    fn drop(&mut self) {
        self.channel.close();
    }
}

impl Object for PipeEnd {
    fn read(&self, room: &mut [u8]) -> Result<usize> {
        self.channel.read(room)
    }

    fn write(&self, data: &[u8]) -> Result<usize> {
        if data.is_empty() { Ok(0) } else { self.channel.write(data) }
    }

    fn readiness(&self) -> Events {
        let channel = &self.channel;
        if self.is_reader {
            Events::READABLE.when(channel.buffered_bytes() > 0)
                | Events::HANG_UP.when(channel.is_closed())
        } else {
            Events::WRITABLE.when(channel.has_room()) | Events::ERROR.when(channel.is_closed())
        }
    }

    fn watchers(&self) -> Option<&Watchers> {
        Some(if self.is_reader { &self.channel.readers } else { &self.channel.writers })
    }

    fn readable_bytes(&self) -> Result<usize> {
        Ok(self.channel.buffered_bytes())
    }

    fn status(&self) -> Result<Stat> {
        Ok(Stat::anonymous(S_IFIFO | 0o600, &*self.channel))
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec;

    use super::*;
    use crate::errno::{EAGAIN, EPIPE};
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

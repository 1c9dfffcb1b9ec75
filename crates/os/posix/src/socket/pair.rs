//! The Unix stream sockets of `socketpair`.

use alloc::rc::Rc;
use core::cell::Cell;

use linux_raw_sys::general::S_IFSOCK;
use net::{Endpoint, Receive, Shutdown, SocketOption};

use super::{Address, Name, Socket, Timeouts};
use crate::errno::{EISCONN, ENOPROTOOPT, Result, require};
use crate::file::{Channel, Object};
use crate::layouts::Stat;
use crate::watch::{Events, Watchers};

/// Linux's default for `SO_SNDBUF`, and the bounds on what it can be set to.
const DEFAULT_BYTES: usize = 208 << 10;
const MIN_BYTES: usize = 4608;
const MAX_BYTES: usize = 2 * DEFAULT_BYTES;

pub struct PairedSocket {
    incoming: Rc<Channel>,
    outgoing: Rc<Channel>,
    timeouts: Timeouts,
    /// `SO_REUSEADDR` and `SO_KEEPALIVE`, which Linux too only remembers for a Unix socket.
    switches: [Cell<u32>; 2],
}

impl PairedSocket {
    pub fn pair() -> [Self; 2] {
        let [first, second]: [Rc<Watchers>; 2] = Default::default();
        let to_first = Channel::new(DEFAULT_BYTES, first.clone(), second.clone());
        let to_second = Channel::new(DEFAULT_BYTES, second, first);
        [(to_first.clone(), to_second.clone()), (to_second, to_first)].map(
            |(incoming, outgoing)| Self {
                incoming,
                outgoing,
                timeouts: Timeouts::default(),
                switches: Default::default(),
            },
        )
    }

    pub(super) fn shared_watchers(&self) -> Rc<Watchers> {
        self.incoming.readers.clone()
    }

    fn switch(&self, option: SocketOption) -> Option<&Cell<u32>> {
        match option {
            SocketOption::ReuseAddress => Some(&self.switches[0]),
            SocketOption::KeepAlive => Some(&self.switches[1]),
            _ => None,
        }
    }

    fn buffer(&self, option: SocketOption) -> Result<&Channel> {
        match option {
            SocketOption::ReceiveBufferBytes => Ok(&self.incoming),
            SocketOption::SendBufferBytes => Ok(&self.outgoing),
            _ => Err(ENOPROTOOPT),
        }
    }
}

impl Drop for PairedSocket {
    fn drop(&mut self) {
        self.incoming.close();
        self.outgoing.close();
    }
}

impl Socket for PairedSocket {
    fn is_stream(&self) -> bool {
        true
    }

    fn timeouts(&self) -> &Timeouts {
        &self.timeouts
    }

    fn receive(&self, room: &mut [u8], mode: Receive) -> Result<(usize, Option<Endpoint>)> {
        let bytes = match mode {
            Receive::Consume => self.incoming.read(room)?,
            Receive::Peek => self.incoming.peek(room)?,
        };
        Ok((bytes, None))
    }

    fn send(&self, data: &[u8], peer: Option<Endpoint>) -> Result<usize> {
        require(peer.is_none(), EISCONN)?;
        self.outgoing.write(data)
    }

    fn shutdown(&self, how: Shutdown) -> Result<()> {
        if how != Shutdown::Write {
            self.incoming.close();
        }
        if how != Shutdown::Read {
            self.outgoing.close();
        }
        Ok(())
    }

    fn local_address(&self) -> Result<Address> {
        Ok(Address::Unix(Name::default()))
    }

    fn peer_address(&self) -> Result<Address> {
        Ok(Address::Unix(Name::default()))
    }

    fn option(&self, option: SocketOption) -> Result<u32> {
        if option == SocketOption::Listening {
            return Ok(0);
        }
        if let Some(switch) = self.switch(option) {
            return Ok(switch.get());
        }
        Ok(self.buffer(option)?.capacity_bytes.get() as u32)
    }

    fn set_option(&self, option: SocketOption, value: u32) -> Result<()> {
        if let Some(switch) = self.switch(option) {
            switch.set(value);
            return Ok(());
        }
        let channel = self.buffer(option)?;
        channel.capacity_bytes.set((2 * value as usize).clamp(MIN_BYTES, MAX_BYTES));
        channel.writers.notify(Events::WRITABLE);
        Ok(())
    }
}

impl Object for PairedSocket {
    fn read(&self, room: &mut [u8]) -> Result<usize> {
        self.incoming.read(room)
    }

    fn write(&self, data: &[u8]) -> Result<usize> {
        self.outgoing.write(data)
    }

    fn readiness(&self) -> Events {
        let (incoming, outgoing) = (&self.incoming, &self.outgoing);
        Events::READABLE.when(incoming.buffered_bytes() > 0)
            | (Events::READABLE | Events::READ_CLOSED).when(incoming.is_closed())
            | Events::WRITABLE.when(outgoing.has_room() || outgoing.is_closed())
            | Events::HANG_UP.when(incoming.is_closed() && outgoing.is_closed())
    }

    fn watchers(&self) -> Option<&Watchers> {
        Some(&self.incoming.readers)
    }

    fn readable_bytes(&self) -> Result<usize> {
        Ok(self.incoming.buffered_bytes())
    }

    fn status(&self) -> Result<Stat> {
        Ok(Stat::anonymous(S_IFSOCK | 0o777, self))
    }

    fn socket(&self) -> Option<&dyn Socket> {
        Some(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::errno::EPIPE;

    #[test]
    fn shutting_one_direction_leaves_the_other() {
        let [left, right] = PairedSocket::pair();
        let mut room = [0; 2];
        left.write(b"hi").unwrap();
        left.shutdown(Shutdown::Write).unwrap();
        assert_eq!(left.write(b"x"), Err(EPIPE));
        assert_eq!(right.receive(&mut room, Receive::Peek), Ok((2, None)));
        assert_eq!([right.read(&mut room), right.read(&mut room)], [Ok(2), Ok(0)]);
        assert_eq!(right.write(b"ok"), Ok(2));
        assert!(!left.readiness().contains(Events::HANG_UP));
        drop(right);
        assert!(left.readiness().contains(Events::HANG_UP));
        assert_eq!((left.read(&mut room), &room), (Ok(2), b"ok"));
    }
}

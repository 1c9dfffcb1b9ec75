//! TCP and UDP sockets.

use alloc::rc::Rc;
use core::cell::Cell;

use gates::{Sink, Source};
use linux_raw_sys::general::S_IFSOCK;
use net::{Endpoint, NetError, Protocol, Readiness, Receive, Shutdown, SocketOption, Transfer};

use super::network::Link;
use super::{Address, Socket, Timeouts};
use crate::errno::{
    EAGAIN, ECONNABORTED, EINPROGRESS, ENOPROTOOPT, Errno, Result, require, require_headroom,
};
use crate::file::Object;
use crate::layouts::Stat;
use crate::watch::{Events, Watchers};

pub struct InetSocket {
    link: Rc<Link>,
    protocol: Protocol,
    timeouts: Timeouts,
    /// Whether a handshake has started whose end `connect` has not reported.
    is_connecting: Cell<bool>,
}

impl InetSocket {
    fn new(
        socket: net::Socket,
        protocol: Protocol,
        readiness: Readiness,
        timeouts: Timeouts,
    ) -> Result<Self> {
        Ok(Self {
            link: Link::open(socket, readiness)?,
            protocol,
            timeouts,
            is_connecting: Cell::new(false),
        })
    }

    pub fn open(protocol: Protocol) -> Result<Self> {
        require_headroom()?;
        Self::new(net::open(protocol)?, protocol, Readiness::initial(protocol), Timeouts::default())
    }

    pub fn bind(&self, local: Endpoint) -> Result<()> {
        Ok(net::bind(self.link.socket, local)?)
    }

    pub fn listen(&self, backlog: u32) -> Result<()> {
        self.link.update(net::listen(self.link.socket, backlog)?);
        Ok(())
    }

    pub fn accept(&self) -> Result<(Self, Endpoint)> {
        require_headroom()?;
        let accepted =
            net::accept(self.link.socket).map_err(|it| self.link.failed(it, Events::READABLE))?;
        self.link.update(accepted.listener_readiness);
        let socket =
            Self::new(accepted.socket, Protocol::Tcp, accepted.readiness, self.timeouts.clone())?;
        Ok((socket, accepted.peer))
    }

    pub fn is_connecting(&self) -> bool {
        self.is_connecting.get()
    }

    /// Sets the peer. For TCP this gives `EINPROGRESS`, and [`Self::finish_connecting`] follows.
    pub fn connect(&self, peer: Endpoint) -> Result<()> {
        let started = net::connect(self.link.socket, peer);
        self.link.update(started.map_err(|it| self.link.failed(it, Events::empty()))?);
        self.is_connecting.set(self.is_stream());
        require(!self.is_stream(), EINPROGRESS)
    }

    /// The outcome of the handshake, or `EAGAIN` while it goes on.
    pub fn finish_connecting(&self) -> Result<()> {
        self.link.ask();
        require(self.readiness().intersects(Events::WRITABLE.or_failure()), EAGAIN)?;
        self.is_connecting.set(false);
        match self.take_error() {
            Some(error) => Err(error),
            None => self.peer_address().map(drop).map_err(|_| ECONNABORTED),
        }
    }

    /// Returns and clears `SO_ERROR`.
    pub fn take_error(&self) -> Option<Errno> {
        let error = net::take_error(self.link.socket).unwrap_or_else(Some)?;
        Some(self.link.failed(error, Events::empty()))
    }

    pub fn unsent_bytes(&self) -> Result<usize> {
        Ok(net::queued(self.link.socket)?.unsent_bytes)
    }

    #[inline]
    fn transferred(
        &self,
        result: core::result::Result<Transfer, NetError>,
        wanted: Events,
    ) -> Result<usize> {
        let transfer = result.map_err(|error| self.link.failed(error, wanted))?;
        self.link.update(transfer.readiness());
        Ok(transfer.bytes())
    }
}

impl Drop for InetSocket {
    fn drop(&mut self) {
        self.link.close();
    }
}

fn option_error(error: NetError) -> Errno {
    if error == NetError::Unsupported { ENOPROTOOPT } else { error.into() }
}

impl Socket for InetSocket {
    fn is_stream(&self) -> bool {
        self.protocol == Protocol::Tcp
    }

    fn timeouts(&self) -> &Timeouts {
        &self.timeouts
    }

    fn receive(&self, room: &mut [u8], mode: Receive) -> Result<(usize, Option<Address>)> {
        let mut sink = Sink::new(room);
        if self.is_stream() {
            self.transferred(net::receive(self.link.socket, &mut sink, mode), Events::READABLE)?;
            return Ok((sink.len(), None));
        }
        let received = net::receive_from(self.link.socket, &mut sink, mode);
        let bytes = self.transferred(received.map(|it| it.0), Events::READABLE)?;
        Ok((bytes, received.ok().map(|it| Address::Inet(it.1))))
    }

    fn send(&self, data: &[u8], peer: Option<Endpoint>) -> Result<usize> {
        let sent = match peer {
            None => net::send(self.link.socket, Source::new(data)),
            Some(peer) => net::send_to(self.link.socket, Source::new(data), peer),
        };
        self.transferred(sent, Events::WRITABLE)
    }

    fn shutdown(&self, how: Shutdown) -> Result<()> {
        self.link.update(net::shutdown(self.link.socket, how)?);
        Ok(())
    }

    fn local_address(&self) -> Result<Address> {
        Ok(Address::Inet(net::local_address(self.link.socket)?))
    }

    fn peer_address(&self) -> Result<Address> {
        Ok(Address::Inet(net::peer_address(self.link.socket)?))
    }

    fn option(&self, option: SocketOption) -> Result<u32> {
        net::option(self.link.socket, option).map_err(option_error)
    }

    fn set_option(&self, option: SocketOption, value: u32) -> Result<()> {
        net::set_option(self.link.socket, option, value).map_err(option_error)
    }
}

impl Object for InetSocket {
    fn read(&self, room: &mut [u8]) -> Result<usize> {
        if room.is_empty() { Ok(0) } else { Ok(self.receive(room, Receive::Consume)?.0) }
    }

    fn write(&self, data: &[u8]) -> Result<usize> {
        self.send(data, None)
    }

    fn readiness(&self) -> Events {
        self.link.readiness.get()
    }

    fn watchers(&self) -> Option<&Watchers> {
        Some(&self.link.watchers)
    }

    fn needs_network(&self) -> bool {
        true
    }

    fn readable_bytes(&self) -> Result<usize> {
        Ok(net::queued(self.link.socket)?.readable_bytes)
    }

    fn status(&self) -> Result<Stat> {
        Ok(Stat::anonymous(S_IFSOCK | 0o777, self))
    }

    fn socket(&self) -> Option<&dyn Socket> {
        Some(self)
    }
}

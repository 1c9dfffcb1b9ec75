//! TCP and UDP sockets.

use alloc::rc::Rc;
use core::cell::Cell;
use core::net::Ipv4Addr;

use gates::{Handle, Sink, Source};
use linux_raw_sys::general::S_IFSOCK;
use net::{
    Blueprint, Endpoint, NetError, Protocol, Readiness, Receive, Role, Shutdown, SocketOption,
    Transfer,
};

use super::link::Link;
use super::{Address, Socket, Timeouts, network, recovery};
use crate::errno::{
    EAGAIN, ECONNABORTED, EINPROGRESS, ENOPROTOOPT, Errno, Result, require, require_headroom,
};
use crate::file::Object;
use crate::layouts::Stat;
use crate::watch::{Events, Watchers};

pub struct InetSocket {
    link: Rc<Link>,
    handle: Handle,
    protocol: Protocol,
    timeouts: Timeouts,
    /// Whether a handshake has started whose end `connect` has not reported.
    is_connecting: Cell<bool>,
}

impl InetSocket {
    fn new(
        socket: net::Socket,
        readiness: Readiness,
        blueprint: Blueprint,
        timeouts: Timeouts,
    ) -> Result<Self> {
        let (link, handle) = network::follow(socket, readiness, blueprint)?;
        let protocol = blueprint.protocol;
        Ok(Self { link, handle, protocol, timeouts, is_connecting: Cell::new(false) })
    }

    pub fn open(protocol: Protocol) -> Result<Self> {
        let socket = recovery::patiently(|| net::open(protocol))?;
        require_headroom().inspect_err(|_| _ = net::close(socket))?;
        let blueprint = Blueprint::new(protocol);
        Self::new(socket, Readiness::initial(protocol), blueprint, Timeouts::default())
    }

    pub fn bind(&self, local: Endpoint) -> Result<()> {
        let bound = self.link.insist(|socket| {
            net::bind(socket, local)?;
            net::local_address(socket)
        })?;
        self.link.note(|blueprint| blueprint.bound = Endpoint::new(local.address(), bound.port()));
        Ok(())
    }

    /// Records the port that `net` has picked for a socket which needed one and had none.
    fn note_port(&self, socket: net::Socket) -> core::result::Result<(), NetError> {
        if self.link.blueprint.get().bound.port() == 0 {
            let port = net::local_address(socket)?.port();
            self.link
                .note(|blueprint| blueprint.bound = Endpoint::new(Ipv4Addr::UNSPECIFIED, port));
        }
        Ok(())
    }

    pub fn listen(&self, backlog: u32) -> Result<()> {
        self.link.update(self.link.insist(|socket| {
            let readiness = net::listen(socket, backlog)?;
            self.note_port(socket).map(|()| readiness)
        })?);
        self.link.note(|blueprint| blueprint.role = Role::Listening { backlog });
        Ok(())
    }

    pub fn accept(&self) -> Result<(Self, Endpoint)> {
        require_headroom()?;
        let accepted =
            self.link.attempt(net::accept).map_err(|it| self.link.failed(it, Events::READABLE))?;
        self.link.update(accepted.listener_readiness);
        let blueprint = self.link.blueprint.get().accepted(accepted.local, accepted.peer);
        let socket =
            Self::new(accepted.socket, accepted.readiness, blueprint, self.timeouts.clone())?;
        Ok((socket, accepted.peer))
    }

    pub fn is_connecting(&self) -> bool {
        self.is_connecting.get()
    }

    /// Sets the peer. For TCP this gives `EINPROGRESS`, and [`Self::finish_connecting`] follows.
    pub fn connect(&self, peer: Endpoint) -> Result<()> {
        let started = self.link.insist(|socket| {
            let readiness = net::connect(socket, peer)?;
            let local = net::local_address(socket)?;
            if self.is_stream() {
                return Ok((readiness, Role::Connected { local, peer }));
            }
            self.note_port(socket)?;
            if peer == Endpoint::default() {
                return Ok((readiness, Role::Idle));
            }
            // `net` has its own name for a peer of `0.0.0.0`.
            Ok((readiness, Role::Connected { local, peer: net::peer_address(socket)? }))
        });
        let (readiness, role) = started.map_err(|it| self.link.failed(it, Events::empty()))?;
        self.link.update(readiness);
        self.link.note(|blueprint| (blueprint.role, blueprint.knows_of_reset) = (role, false));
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
        let error = self.link.insist(net::take_error).unwrap_or_else(Some)?;
        Some(self.link.failed(error, Events::empty()))
    }

    pub fn unsent_bytes(&self) -> Result<usize> {
        Ok(self.link.insist(net::queued)?.unsent_bytes)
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
        network::close(self.handle);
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
        if self.is_stream() {
            let mut bytes = 0;
            let received = self.link.attempt(|socket| {
                let mut sink = Sink::new(room);
                net::receive(socket, &mut sink, mode).inspect(|_| bytes = sink.len())
            });
            return self.transferred(received, Events::READABLE).map(|_| (bytes, None));
        }
        let received =
            self.link.attempt(|socket| net::receive_from(socket, &mut Sink::new(room), mode));
        let bytes = self.transferred(received.map(|it| it.0), Events::READABLE)?;
        Ok((bytes, received.ok().map(|it| Address::Inet(it.1))))
    }

    fn send(&self, data: &[u8], peer: Option<Endpoint>) -> Result<usize> {
        let sent = self.link.attempt(|socket| {
            let Some(peer) = peer else { return net::send(socket, Source::new(data)) };
            let sent = net::send_to(socket, Source::new(data), peer);
            if self.is_stream() { sent } else { self.note_port(socket).and(sent) }
        });
        self.transferred(sent, Events::WRITABLE)
    }

    fn shutdown(&self, how: Shutdown) -> Result<()> {
        self.link.update(self.link.insist(|socket| net::shutdown(socket, how))?);
        self.link.note(|blueprint| blueprint.note_shutdown(how));
        Ok(())
    }

    fn local_address(&self) -> Result<Address> {
        Ok(Address::Inet(self.link.insist(net::local_address)?))
    }

    fn peer_address(&self) -> Result<Address> {
        Ok(Address::Inet(self.link.insist(net::peer_address)?))
    }

    fn option(&self, option: SocketOption) -> Result<u32> {
        self.link.insist(|socket| net::option(socket, option)).map_err(option_error)
    }

    fn set_option(&self, option: SocketOption, value: u32) -> Result<()> {
        self.link.insist(|socket| net::set_option(socket, option, value)).map_err(option_error)?;
        self.link.note(|blueprint| blueprint.note_option(option, value));
        Ok(())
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
        Ok(self.link.insist(net::queued)?.readable_bytes)
    }

    fn status(&self) -> Result<Stat> {
        Ok(Stat::anonymous(S_IFSOCK | 0o777, self))
    }

    fn socket(&self) -> Option<&dyn Socket> {
        Some(self)
    }
}

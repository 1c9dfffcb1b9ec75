//! TCP and UDP sockets.

mod confinement;

use alloc::rc::Rc;
use core::cell::{Cell, OnceCell};
use core::net::Ipv4Addr;

use gates::{Handle, Sink, Source};
use linux_raw_sys::general::S_IFSOCK;
use net::{
    Blueprint, Endpoint, NetError, Protocol, Readiness, Receive, Role, Shutdown, SocketOption,
    Transfer,
};

use super::link::Link;
use super::shared::SharedPort;
use super::{Address, Hints, Kind, Socket, Timeouts, network, recovery};
use crate::errno::{
    EACCES, EADDRINUSE, EAGAIN, ECONNABORTED, EINPROGRESS, ENOPROTOOPT, Errno, Result, require,
    require_headroom,
};
use crate::file::Object;
use crate::layouts::Stat;
use crate::sandbox::Sandbox;
use crate::watch::{Events, Watchers};

pub struct InetSocket {
    own_link: Rc<Link>,
    /// `None` once a shared port has taken the socket over.
    handle: Cell<Option<Handle>>,
    /// `SO_REUSEPORT`.
    pub shares_port: Cell<bool>,
    shared: OnceCell<Rc<SharedPort>>,
    /// While `TCP_CORK` is on, the value of `TCP_NODELAY`, which it overrides.
    corked_no_delay: Cell<Option<u32>>,
    protocol: Protocol,
    timeouts: Timeouts,
    pub hints: Hints,
    /// Whether a handshake has started whose end `connect` has not reported.
    is_connecting: Cell<bool>,
    /// Whether a listener gave it.
    is_accepted: bool,
    sandbox: Rc<Sandbox>,
}

impl InetSocket {
    fn new(
        socket: net::Socket,
        readiness: Readiness,
        blueprint: Blueprint,
        sandbox: Rc<Sandbox>,
    ) -> Result<Self> {
        let (link, handle) = network::follow(socket, readiness, blueprint)?;
        Ok(Self::around(link, handle, sandbox))
    }

    fn around(link: Rc<Link>, handle: Handle, sandbox: Rc<Sandbox>) -> Self {
        Self {
            protocol: link.blueprint.get().protocol,
            own_link: link,
            handle: Cell::new(Some(handle)),
            shares_port: Cell::new(false),
            shared: OnceCell::new(),
            corked_no_delay: Cell::new(None),
            timeouts: Timeouts::default(),
            hints: Hints::default(),
            is_connecting: Cell::new(false),
            is_accepted: false,
            sandbox,
        }
    }

    #[inline]
    fn link(&self) -> &Link {
        self.shared.get().map_or(&self.own_link, |port| &port.link)
    }

    pub fn open(protocol: Protocol, sandbox: Rc<Sandbox>) -> Result<Self> {
        let socket = recovery::patiently(|| net::open(protocol))?;
        require_headroom().inspect_err(|_| _ = net::close(socket))?;
        let blueprint = Blueprint::new(protocol);
        let socket = Self::new(socket, Readiness::initial(protocol), blueprint, sandbox)?;
        if socket.sandbox.zone() != 0 {
            socket.set_zone(socket.sandbox.zone())?;
        }
        Ok(socket)
    }

    pub fn bind(&self, local: Endpoint) -> Result<()> {
        let may_listen = self.sandbox.network.may_listen(self.protocol, local.port());
        require(local.port() == 0 || may_listen, EACCES)?;
        if self.shares_port.get()
            && self.link().blueprint.get().bound.port() == 0
            && let Some(port) = SharedPort::find(self.sandbox.id, self.protocol, local)
        {
            port.link.watchers.add(self.own_link.clone(), Events::all())?;
            self.shared.get_or_init(|| port);
            return Ok(());
        }
        let bound = self.link().insist(|socket| {
            net::bind(socket, local)?;
            net::local_address(socket)
        })?;
        self.link()
            .note(|blueprint| blueprint.bound = Endpoint::new(local.address(), bound.port()));
        if self.shares_port.get()
            && let Some(handle) = self.handle.take()
        {
            self.shared
                .get_or_init(|| SharedPort::new(self.sandbox.id, self.own_link.clone(), handle));
        }
        Ok(())
    }

    /// Records the port that `net` has picked for a socket which needed one and had none.
    fn note_port(&self, socket: net::Socket) -> core::result::Result<(), NetError> {
        if self.link().blueprint.get().bound.port() == 0 {
            let port = net::local_address(socket)?.port();
            self.link()
                .note(|blueprint| blueprint.bound = Endpoint::new(Ipv4Addr::UNSPECIFIED, port));
        }
        Ok(())
    }

    pub fn listen(&self, backlog: u32) -> Result<()> {
        require(!self.is_stream() || self.may_listen(), EACCES)?;
        self.link().update(self.link().insist(|socket| {
            let readiness = net::listen(socket, backlog)?;
            self.note_port(socket).map(|()| readiness)
        })?);
        self.link().note(|blueprint| blueprint.role = Role::Listening { backlog });
        Ok(())
    }

    pub fn accept(&self) -> Result<(Self, Endpoint)> {
        require_headroom()?;
        let accepted = self
            .link()
            .attempt(net::accept)
            .map_err(|it| self.link().failed(it, Events::READABLE))?;
        self.link().update(accepted.listener_readiness);
        let blueprint = self.link().blueprint.get().accepted(accepted.local, accepted.peer);
        let mut socket =
            Self::new(accepted.socket, accepted.readiness, blueprint, self.sandbox.clone())?;
        (socket.timeouts, socket.hints) = (self.timeouts.clone(), self.hints.clone());
        socket.is_accepted = true;
        Ok((socket, accepted.peer))
    }

    pub fn role(&self) -> Role {
        self.link().blueprint.get().role
    }

    pub fn is_connecting(&self) -> bool {
        self.is_connecting.get()
    }

    /// Sets the peer. For TCP this gives `EINPROGRESS`, and [`Self::finish_connecting`] follows.
    pub fn connect(&self, peer: Endpoint) -> Result<()> {
        let is_parting = !self.is_stream() && peer == Endpoint::default();
        require(is_parting || self.may_reach(peer), EACCES)?;
        require(self.shared.get().is_none_or(|port| Rc::strong_count(port) == 1), EADDRINUSE)?;
        let started = self.link().insist(|socket| {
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
        let (readiness, role) = started.map_err(|it| self.link().failed(it, Events::empty()))?;
        self.link().update(readiness);
        self.link().note(|blueprint| (blueprint.role, blueprint.knows_of_reset) = (role, false));
        self.is_connecting.set(self.is_stream());
        require(!self.is_stream(), EINPROGRESS)
    }

    /// The outcome of the handshake, or `EAGAIN` while it goes on.
    pub fn finish_connecting(&self) -> Result<()> {
        self.link().ask();
        require(self.readiness().intersects(Events::WRITABLE.or_failure()), EAGAIN)?;
        self.is_connecting.set(false);
        match self.take_error() {
            Some(error) => Err(error),
            None => self.peer_address().map(drop).map_err(|_| ECONNABORTED),
        }
    }

    /// Returns the length of what arrived, which for a datagram may be more than `room` took, and
    /// the sender of a datagram.
    pub fn receive(&self, room: &mut [u8], mode: Receive) -> Result<(usize, Option<Endpoint>)> {
        if self.is_stream() {
            let mut bytes = 0;
            let received = self.link().attempt(|socket| {
                let mut sink = Sink::new(room);
                net::receive(socket, &mut sink, mode).inspect(|_| bytes = sink.len())
            });
            return self.transferred(received, Events::READABLE).map(|_| (bytes, None));
        }
        // On a port that it may not listen on, a sandbox hears only those that it may send to.
        while !self.may_listen()
            && let (_, Some(sender)) = self.receive_datagram(&mut [], Receive::Peek)?
            && sender != Endpoint::default()
            && !self.may_reach(sender)
        {
            self.receive_datagram(&mut [], Receive::Consume)?;
        }
        self.receive_datagram(room, mode)
    }

    fn receive_datagram(
        &self,
        room: &mut [u8],
        mode: Receive,
    ) -> Result<(usize, Option<Endpoint>)> {
        let received =
            self.link().attempt(|socket| net::receive_from(socket, &mut Sink::new(room), mode));
        let bytes = self.transferred(received.map(|it| it.0), Events::READABLE)?;
        Ok((bytes, received.ok().map(|it| it.1)))
    }

    pub fn send(&self, data: &[u8], peer: Option<Endpoint>) -> Result<usize> {
        require(self.is_stream() || peer.is_none_or(|peer| self.may_reach(peer)), EACCES)?;
        let sent = self.link().attempt(|socket| {
            let Some(peer) = peer else { return net::send(socket, Source::new(data)) };
            let sent = net::send_to(socket, Source::new(data), peer);
            if self.is_stream() { sent } else { self.note_port(socket).and(sent) }
        });
        self.transferred(sent, Events::WRITABLE)
    }

    /// About how much a write would take now.
    pub fn room_bytes(&self) -> Result<usize> {
        let capacity_bytes =
            self.link().attempt(|it| net::option(it, SocketOption::SendBufferBytes))?;
        Ok((capacity_bytes as usize).saturating_sub(self.link().attempt(net::queued)?.unsent_bytes))
    }

    pub fn is_corked(&self) -> bool {
        self.corked_no_delay.get().is_some()
    }

    /// A cork is Nagle's algorithm, whatever `TCP_NODELAY` says.
    pub fn set_corked(&self, is_corked: bool) -> Result<()> {
        let no_delay = self.option(SocketOption::NoDelay)?;
        self.corked_no_delay.set(None);
        if no_delay != 0 {
            self.set_option(SocketOption::NoDelay, (!is_corked).into())?;
        }
        self.corked_no_delay.set(is_corked.then_some(no_delay));
        Ok(())
    }

    #[inline]
    fn transferred(
        &self,
        result: core::result::Result<Transfer, NetError>,
        wanted: Events,
    ) -> Result<usize> {
        let transfer = result.map_err(|error| self.link().failed(error, wanted))?;
        self.link().update(transfer.readiness());
        Ok(transfer.bytes())
    }
}

impl Drop for InetSocket {
    fn drop(&mut self) {
        if let Some(port) = self.shared.get() {
            port.link.watchers.remove(&*self.own_link);
        }
        if let Some(handle) = self.handle.get() {
            network::close(handle);
        }
    }
}

fn option_error(error: NetError) -> Errno {
    if error == NetError::Unsupported { ENOPROTOOPT } else { error.into() }
}

impl Socket for InetSocket {
    fn kind(&self) -> Kind {
        if self.protocol == Protocol::Tcp { Kind::Stream } else { Kind::Datagram }
    }

    fn timeouts(&self) -> &Timeouts {
        &self.timeouts
    }

    fn take_error(&self) -> Option<Errno> {
        let error = self.link().insist(net::take_error).unwrap_or_else(Some)?;
        Some(self.link().failed(error, Events::empty()))
    }

    fn unsent_bytes(&self) -> Result<usize> {
        Ok(self.link().insist(net::queued)?.unsent_bytes)
    }

    fn shutdown(&self, how: Shutdown) -> Result<()> {
        self.link().update(self.link().insist(|socket| net::shutdown(socket, how))?);
        self.link().note(|blueprint| blueprint.note_shutdown(how));
        Ok(())
    }

    fn local_address(&self) -> Result<Address> {
        Ok(Address::Inet(self.link().insist(net::local_address)?))
    }

    fn peer_address(&self) -> Result<Address> {
        Ok(Address::Inet(self.link().insist(net::peer_address)?))
    }

    fn option(&self, option: SocketOption) -> Result<u32> {
        if let (SocketOption::NoDelay, Some(value)) = (option, self.corked_no_delay.get()) {
            return Ok(value);
        }
        self.link().insist(|socket| net::option(socket, option)).map_err(option_error)
    }

    fn set_option(&self, option: SocketOption, value: u32) -> Result<()> {
        if option == SocketOption::NoDelay && self.is_corked() {
            self.corked_no_delay.set(Some(value));
            return Ok(());
        }
        self.link()
            .insist(|socket| net::set_option(socket, option, value))
            .map_err(option_error)?;
        self.link().note(|blueprint| blueprint.note_option(option, value));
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
        self.link().readiness.get()
    }

    fn watchers(&self) -> Option<&Watchers> {
        Some(&self.own_link.watchers)
    }

    fn needs_network(&self) -> bool {
        true
    }

    fn readable_bytes(&self) -> Result<usize> {
        Ok(self.link().insist(net::queued)?.readable_bytes)
    }

    fn status(&self) -> Result<Stat> {
        Ok(Stat::anonymous(S_IFSOCK | 0o777, self))
    }

    fn socket(&self) -> Option<&dyn Socket> {
        Some(self)
    }
}

//! What each gate does, as far as it is the same for every protocol.

use core::net::Ipv4Addr;

use gates::{Caller, Sink, Source};

use crate::device::Device;
use crate::options::{Options, check_protocol};
use crate::stack::Stack;
use crate::table::{Entry, Holder, Kind};
use crate::types::{
    Endpoint, Event, NetError, Protocol, Queued, Readiness, Receive, Shutdown, Socket,
    SocketOption, Transfer,
};
use crate::udp::{self, Datagrams};

impl<D: Device> Stack<D> {
    pub fn open(&mut self, caller: Caller, protocol: Protocol) -> Result<Socket, NetError> {
        let kind = match protocol {
            Protocol::Tcp => Kind::Fresh,
            Protocol::Udp => Kind::Datagrams(Datagrams::default()),
        };
        self.table.insert(caller, Entry::new(kind, Holder::Owner, Options::DEFAULT)).map(Socket)
    }

    pub fn bind(
        &mut self,
        caller: Caller,
        socket: Socket,
        local: Endpoint,
    ) -> Result<(), NetError> {
        let entry = self.table.held(caller, socket)?;
        if entry.bound.port() != 0 || matches!(entry.kind, Kind::Stream(_)) {
            return Err(NetError::Invalid);
        }
        let address = local.address();
        let broadcast = entry.protocol() == Protocol::Udp && self.link.is_broadcast(address);
        if !(address.is_unspecified() || self.link.is_local(address) || broadcast) {
            return Err(NetError::AddressNotAvailable);
        }
        self.claim_port(socket.0, local).map(drop)
    }

    pub fn connect(
        &mut self,
        caller: Caller,
        socket: Socket,
        peer: Endpoint,
    ) -> Result<Readiness, NetError> {
        match self.table.held(caller, socket)?.protocol() {
            Protocol::Tcp => self.connect_stream(caller, socket, destination(peer))?,
            Protocol::Udp => {
                let peer = (peer != Endpoint::default()).then(|| destination(peer));
                self.connect_datagrams(caller, socket, peer)?;
            }
        }
        self.readiness(caller, socket)
    }

    pub fn send(
        &mut self,
        caller: Caller,
        socket: Socket,
        data: Source<'_>,
        peer: Option<Endpoint>,
    ) -> Result<Transfer, NetError> {
        let entry = self.table.held(caller, socket)?;
        let result = match (entry.error.take(), &mut entry.kind) {
            (Some(error), _) => Err(error),
            (None, Kind::Stream(stream)) => {
                let engines = (&mut self.engines, self.link.now_ns);
                stream.write(data, &entry.options, &mut self.budget, engines)
            }
            (None, Kind::Datagrams(_)) => {
                let result = self.send_datagram(caller, socket, data, peer.map(destination));
                let readiness = self.readiness(caller, socket)?;
                return result.map(|()| Transfer::new(data.len(), readiness));
            }
            (None, Kind::Fresh | Kind::Listener(_)) => Err(NetError::BrokenPipe),
        };
        let readiness = entry.observe();
        if result.is_ok_and(|bytes| bytes > 0) {
            self.table.dirty.push(socket.0);
        }
        result.map(|bytes| Transfer::new(bytes, readiness))
    }

    pub fn receive(
        &mut self,
        caller: Caller,
        socket: Socket,
        sink: &mut Sink<'_>,
        mode: Receive,
    ) -> Result<(Transfer, Endpoint), NetError> {
        let entry = self.table.held(caller, socket)?;
        let mut window_opened = false;
        let result = match &mut entry.kind {
            Kind::Stream(stream) => {
                let result =
                    stream.read(sink, mode, (&entry.options, &mut entry.error), &mut self.budget);
                window_opened = stream.owes_window_update();
                result.map(|bytes| (bytes, stream.flow.peer))
            }
            Kind::Datagrams(datagrams) => match entry.error.take() {
                Some(error) => Err(error),
                None => datagrams.read(sink, mode, &mut self.budget),
            },
            Kind::Fresh | Kind::Listener(_) => Err(NetError::NotConnected),
        };
        let readiness = entry.observe();
        if window_opened {
            self.table.dirty.push(socket.0);
        }
        result.map(|(bytes, sender)| (Transfer::new(bytes, readiness), sender))
    }

    pub fn shutdown(
        &mut self,
        caller: Caller,
        socket: Socket,
        how: Shutdown,
    ) -> Result<Readiness, NetError> {
        match &mut self.table.held(caller, socket)?.kind {
            Kind::Fresh => return Err(NetError::NotConnected),
            Kind::Listener(_) if how == Shutdown::Write => {}
            Kind::Listener(_) => self.stop_listening(socket.0),
            Kind::Datagrams(datagrams) => datagrams.shut(how)?,
            Kind::Stream(stream) if stream.is_connecting() => {
                self.end_stream(socket.0, Some(NetError::ConnectionReset))
            }
            Kind::Stream(stream) => {
                stream.shut(how)?;
                self.table.dirty.push(socket.0);
            }
        }
        self.readiness(caller, socket)
    }

    pub fn close(&mut self, caller: Caller, socket: Socket) -> Result<(), NetError> {
        let entry = self.table.held(caller, socket)?;
        let reset = entry.options.linger_seconds == 0;
        match &mut entry.kind {
            Kind::Fresh => {}
            Kind::Listener(_) => self.stop_listening(socket.0),
            Kind::Datagrams(datagrams) => self.budget.refund(datagrams.charged_bytes()),
            Kind::Stream(_) => {
                self.abandon_stream(socket.0, reset);
                return Ok(());
            }
        }
        self.release_port(socket.0);
        self.table.remove(socket.0);
        Ok(())
    }

    pub fn local_address(&mut self, caller: Caller, socket: Socket) -> Result<Endpoint, NetError> {
        let entry = self.table.held(caller, socket)?;
        Ok(match &entry.kind {
            Kind::Stream(stream) => stream.flow.local,
            Kind::Datagrams(Datagrams { flow: Some(flow), .. }) => flow.local,
            _ => entry.bound,
        })
    }

    pub fn peer_address(&mut self, caller: Caller, socket: Socket) -> Result<Endpoint, NetError> {
        match &self.table.held(caller, socket)?.kind {
            Kind::Stream(stream) if stream.has_connected() && !stream.has_ended() => {
                Ok(stream.flow.peer)
            }
            Kind::Datagrams(Datagrams { flow: Some(flow), .. }) => Ok(flow.peer),
            _ => Err(NetError::NotConnected),
        }
    }

    pub fn take_error(
        &mut self,
        caller: Caller,
        socket: Socket,
    ) -> Result<Option<NetError>, NetError> {
        let entry = self.table.held(caller, socket)?;
        let error = entry.error.take();
        entry.observe();
        Ok(error)
    }

    pub fn readiness(&mut self, caller: Caller, socket: Socket) -> Result<Readiness, NetError> {
        Ok(self.table.held(caller, socket)?.observe())
    }

    pub fn queued(&mut self, caller: Caller, socket: Socket) -> Result<Queued, NetError> {
        match &self.table.held(caller, socket)?.kind {
            Kind::Fresh => Ok(Queued::default()),
            Kind::Listener(_) => Err(NetError::Invalid),
            Kind::Stream(stream) => Ok(stream.queued()),
            Kind::Datagrams(datagrams) => Ok(datagrams.queued()),
        }
    }

    pub fn set_option(
        &mut self,
        caller: Caller,
        socket: Socket,
        option: SocketOption,
        value: u32,
    ) -> Result<(), NetError> {
        let entry = self.table.held(caller, socket)?;
        check_protocol(option, entry.protocol())?;
        entry.options.set(option, value)?;
        if let Kind::Stream(stream) = &mut entry.kind {
            stream.configure(&entry.options);
            // Its timer, its readiness and what Nagle's algorithm holds back may all have changed.
            self.table.notify(socket.0, Readiness::NONE);
            self.table.dirty.push(socket.0);
        }
        Ok(())
    }

    pub fn set_zone(&mut self, caller: Caller, socket: Socket, zone: u32) -> Result<(), NetError> {
        self.table.held(caller, socket)?.options.zone = zone;
        Ok(())
    }

    pub fn option(
        &mut self,
        caller: Caller,
        socket: Socket,
        option: SocketOption,
    ) -> Result<u32, NetError> {
        let entry = self.table.held(caller, socket)?;
        check_protocol(option, entry.protocol())?;
        let options = &entry.options;
        let next_connection = options.buffer_bytes((
            self.budget.first_window_bytes(self.flows.len()),
            self.budget.usual_send_bytes(),
        ));
        let buffer_bytes = match &entry.kind {
            Kind::Stream(stream) => {
                stream.buffer_bytes(options).map_or(next_connection, |(receive, send)| {
                    // A write has a small buffer grow to this.
                    (receive, send.max(next_connection.1))
                })
            }
            Kind::Datagrams(_) => {
                options.buffer_bytes((udp::DEFAULT_BUFFER_BYTES, udp::DEFAULT_BUFFER_BYTES))
            }
            Kind::Fresh | Kind::Listener(_) => next_connection,
        };
        Ok(options.get(option, buffer_bytes, entry.is_listening()))
    }

    pub fn take_events(&mut self, caller: Caller, events: &mut Sink<'_, Event>) {
        self.table.take_events(caller, events);
    }
}

/// As on Linux, `0.0.0.0` as a destination means this machine.
fn destination(peer: Endpoint) -> Endpoint {
    let address = Some(peer.address()).filter(|address| !address.is_unspecified());
    Endpoint::new(address.unwrap_or(Ipv4Addr::LOCALHOST), peer.port())
}

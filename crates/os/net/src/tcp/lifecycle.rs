//! How a connection begins, gets its turns and ends.

use core::net::SocketAddrV4;

use gates::{Caller, Handle};
use smoltcp::socket::tcp::State;
use smoltcp::wire::TcpSeqNumber;

use super::connection::{Connection, Silent};
use super::{Rehearsal, Stream};
use crate::clock::{NEVER, SECOND_NS};
use crate::device::Device;
use crate::ip::Flow;
use crate::options::Options;
use crate::ports::ephemeral_ports;
use crate::stack::{Progress, Stack};
use crate::table::{Entry, Holder, Kind};
use crate::types::{Endpoint, NetError, Protocol, Readiness, Socket};

/// As on Linux.
const CONNECT_TIMEOUT_NS: u64 = 127 * SECOND_NS;
/// How long a connection may take to end after its owner has closed it. It is then reset.
const LINGER_NS: u64 = 120 * SECOND_NS;

/// How much of what is queued on a connection is sent at once when its owner gives it up.
const PARTING_SEGMENTS: usize = 16;

impl<D: Device> Stack<D> {
    pub(super) fn stream(&mut self, handle: Handle) -> Option<&mut Stream> {
        match &mut self.table.entries.at_mut(handle)?.kind {
            Kind::Stream(stream) => Some(stream),
            _ => None,
        }
    }

    /// Buffers for a new connection, and an engine ready to give it a sequence number.
    pub(super) fn new_connection(&mut self, options: &Options) -> Result<Connection, NetError> {
        if !self.budget.allows(Connection::LEAST_BYTES) {
            return Err(NetError::OutOfMemory);
        }
        self.engines.reseed(self.numbers.draw());
        let window_bytes = self.budget.first_window_bytes(self.flows.len());
        Connection::new(
            options.receive_buffer_bytes.unwrap_or(window_bytes),
            options,
            self.link.now_ns,
        )
    }

    /// Makes a fresh socket the end of a connection, which has `timeout_ns` for its handshake.
    pub(super) fn start_stream(
        &mut self,
        handle: Handle,
        flow: Flow,
        connection: Connection,
        timeout_ns: u64,
    ) -> Result<(), NetError> {
        let entry = self.table.entries.at_mut(handle).ok_or(NetError::BadSocket)?;
        self.flows.try_reserve(1).map_err(|_| NetError::OutOfMemory)?;
        self.ports.add_connection(flow.local.port())?;
        self.flows.insert(flow, handle);
        self.time_wait.remove(flow);
        self.budget.charge(connection.memory_bytes());
        entry.kind = Kind::Stream(Stream::new(flow, connection, self.link.now_ns + timeout_ns));
        self.table.dirty.push(handle);
        Ok(())
    }

    pub fn connect_stream(
        &mut self,
        caller: Caller,
        socket: Socket,
        peer: Endpoint,
    ) -> Result<(), NetError> {
        let entry = self.table.held(caller, socket)?;
        match &entry.kind {
            Kind::Fresh => {}
            Kind::Stream(stream) if stream.is_connecting() => {
                return Err(NetError::AlreadyConnecting);
            }
            // The last attempt failed. Once that has been reported, there may be another.
            Kind::Stream(stream) if !stream.connected => {
                if let Some(error) = entry.error.take() {
                    entry.observe();
                    return Err(error);
                }
            }
            _ => return Err(NetError::AlreadyConnected),
        }
        let (bound, options) = (entry.bound, entry.options);
        if self.link.is_broadcast(peer.address()) {
            return Err(NetError::NetworkUnreachable);
        }
        let flow = self.choose_flow(bound, peer)?;
        let mut connection = self.new_connection(&options)?;
        connection
            .socket_mut()
            .connect(
                self.engines.context(),
                SocketAddrV4::from(peer),
                SocketAddrV4::from(flow.local),
            )
            .map_err(|_| NetError::ConnectionRefused)?;
        self.start_stream(socket.0, flow, connection, CONNECT_TIMEOUT_NS)
    }

    fn choose_flow(&mut self, bound: Endpoint, peer: Endpoint) -> Result<Flow, NetError> {
        let source = self.link.source_for(bound.address(), peer.address())?;
        let from = |port| Flow { local: Endpoint::new(source, port), peer };
        let flow = match bound.port() {
            0 => ephemeral_ports(self.numbers.draw()).map(from).find(|&flow| {
                flow.local != peer
                    && !self.flows.contains_key(&flow)
                    && self.ports.bound(Protocol::Tcp, flow.local.port()).is_empty()
                    && self.time_wait.get(flow, self.link.now_ns).is_none()
            }),
            port => Some(from(port)).filter(|flow| !self.flows.contains_key(flow)),
        };
        flow.ok_or(NetError::AddressNotAvailable)
    }

    /// Ends a handshake whose SYN, numbered `sequence`, was not delivered. Later on, such news is
    /// only a hint (RFC 1122, section 4.2.3.9).
    pub fn fail_handshake(&mut self, flow: Flow, sequence: TcpSeqNumber, error: NetError) {
        if let Some(&handle) = self.flows.get(&flow)
            && let Some(stream) = self.stream(handle)
            && stream.is_connecting()
            && stream.live().is_some_and(|connection| connection.sent.initial == Some(sequence))
        {
            self.end_stream(handle, Some(error));
        }
    }

    /// Lets a connection send and look at its timers.
    pub fn serve_stream(&mut self, handle: Handle, segments: &mut usize) -> Progress {
        let Some(Entry { kind: Kind::Stream(stream), options, error, .. }) =
            self.table.entries.at_mut(handle)
        else {
            return Progress::Done;
        };
        let (flow, connected, mut deadline_ns) =
            (stream.flow, stream.connected, stream.give_up_at_ns);
        let Some(connection) = stream.live() else { return Progress::Done };
        self.link.zone = options.zone;
        let watched = match self.link.now_ns >= deadline_ns {
            true => Err(Silent),
            false if connected => connection.watch_peer(&mut self.link, flow, options),
            false => Ok(NEVER),
        };
        match watched {
            Ok(probe_at_ns) => deadline_ns = deadline_ns.min(probe_at_ns),
            Err(Silent) if connected => {
                connection.socket_mut().abort();
                *error = Some(NetError::TimedOut);
            }
            Err(Silent) => {
                self.end_stream(handle, Some(NetError::TimedOut));
                return Progress::Done;
            }
        }
        match connection.send(&mut self.engines, &mut self.link, flow, options, segments) {
            Err(progress) => return progress,
            Ok(_) if !connection.socket().is_active() => self.end_stream(handle, None),
            Ok(send_at_ns) => {
                let rehearsal =
                    &mut Rehearsal { engines: &mut self.engines, flow, now_ns: self.link.now_ns };
                let shrink_at_ns = connection.shrink(&mut self.budget, rehearsal);
                self.table.timers.arm(handle, deadline_ns.min(send_at_ns).min(shrink_at_ns));
            }
        }
        Progress::Done
    }

    /// Takes a connection off the network, without a word to its peer.
    pub fn end_stream(&mut self, handle: Handle, error: Option<NetError>) {
        let Some(entry) = self.table.entries.at_mut(handle) else { return };
        let Kind::Stream(stream) = &mut entry.kind else { return };
        let flow = stream.flow;
        if let Some(connection) = stream.live() {
            if let (State::TimeWait, Some(acknowledged)) =
                (connection.socket().state(), connection.sent.acknowledged)
            {
                self.time_wait.insert(flow, (connection.sent.next, acknowledged), self.link.now_ns);
            }
            self.flows.remove(&flow);
            self.ports.remove_connection(flow.local.port());
        }
        stream.ended = true;
        entry.error = entry.error.or(error);
        match entry.holder {
            Holder::Owner | Holder::Backlog => {
                stream.free_if_spent(&mut self.budget);
                self.table.timers.cancel(handle);
                self.table.notify(handle, Readiness::NONE);
            }
            holder => {
                stream.free(&mut self.budget);
                self.table.remove(handle);
                if let Holder::Handshake(listener) = holder {
                    self.leave_handshake(listener, handle);
                }
            }
        }
    }

    /// Leaves a connection to end by itself: with a FIN after what was written, or with a `reset`.
    pub fn abandon_stream(&mut self, handle: Handle, reset: bool) {
        // A reset, now or when more arrives, drops what is queued. Linux has sent it by this point,
        // and servers rely on that to say why they hang up.
        let live = self.stream(handle).and_then(|stream| stream.live());
        if live.is_some_and(|connection| connection.socket().send_queue() > 0) {
            let mut segments = PARTING_SEGMENTS;
            self.serve_stream(handle, &mut segments);
        }
        self.release_port(handle);
        self.table.forget_events(handle);
        let Some(Entry { kind: Kind::Stream(stream), holder, .. }) =
            self.table.entries.at_mut(handle)
        else {
            return;
        };
        *holder = Holder::Nobody;
        stream.give_up_at_ns = self.link.now_ns + LINGER_NS;
        let connected = stream.connected;
        let Some(connection) = stream.live().filter(|_| connected) else {
            return self.end_stream(handle, None);
        };
        let has_unread = connection.inbox.readable_bytes > 0;
        let socket = connection.socket_mut();
        // RFC 2525, section 2.17: the peer must learn that its bytes were not read.
        if socket.is_active() && (reset || has_unread) {
            socket.abort();
        } else {
            socket.close();
        }
        self.table.dirty.push(handle);
    }
}

//! UDP sockets (RFC 768). A datagram goes straight to the link, so only arrivals are queued.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::net::Ipv4Addr;

use gates::{Caller, Handle, Sink, Source};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    IPV4_HEADER_LEN, IpProtocol, Ipv4Packet, Ipv4Repr, UDP_HEADER_LEN, UdpPacket, UdpRepr,
};

use crate::budget::{Budget, filled};
use crate::device::Device;
use crate::ip::{Flow, MAX_PACKET_BYTES, MTU_BYTES};
use crate::ports::covers;
use crate::stack::{Progress, Stack};
use crate::table::{Entry, Kind};
use crate::types::{Endpoint, NetError, Protocol, Queued, Readiness, Receive, Shutdown, Socket};

/// Linux's default.
pub(crate) const DEFAULT_BUFFER_BYTES: usize = 208 << 10;
/// What a queued datagram costs beside its payload.
const OVERHEAD_BYTES: usize = 64;

#[derive(Default)]
pub(crate) struct Datagrams {
    /// Present when the socket is connected.
    pub flow: Option<Flow>,
    arrivals: VecDeque<(Endpoint, Vec<u8>)>,
    charged_bytes: usize,
    /// The destination for which the link last had no room.
    blocked_on: Option<Ipv4Addr>,
    pub read_shut: bool,
    pub write_shut: bool,
}

impl Datagrams {
    pub fn readiness(&self) -> Readiness {
        Readiness::READABLE.when(self.read_shut || !self.arrivals.is_empty())
            | Readiness::WRITABLE.when(self.blocked_on.is_none())
            | Readiness::READ_CLOSED.when(self.read_shut)
            | Readiness::HANG_UP.when(self.read_shut && self.write_shut)
    }

    pub fn charged_bytes(&self) -> usize {
        self.charged_bytes
    }

    pub fn queued(&self) -> Queued {
        Queued {
            readable_bytes: self.arrivals.front().map_or(0, |(_, payload)| payload.len()),
            unsent_bytes: 0,
        }
    }

    pub fn shut(&mut self, how: Shutdown) -> Result<(), NetError> {
        self.flow.ok_or(NetError::NotConnected)?;
        self.read_shut |= how != Shutdown::Write;
        self.write_shut |= how != Shutdown::Read;
        Ok(())
    }

    /// Returns the next datagram's whole length, and its sender.
    pub fn read(
        &mut self,
        sink: &mut Sink<'_>,
        mode: Receive,
        budget: &mut Budget,
    ) -> Result<(usize, Endpoint), NetError> {
        let Some((sender, payload)) = self.arrivals.front() else {
            return if self.read_shut {
                Ok((0, Endpoint::default()))
            } else {
                Err(NetError::WouldBlock)
            };
        };
        sink.extend(payload);
        let (bytes, sender) = (payload.len(), *sender);
        if mode == Receive::Consume {
            self.arrivals.pop_front();
            self.charged_bytes -= bytes + OVERHEAD_BYTES;
            budget.refund(bytes + OVERHEAD_BYTES);
        }
        Ok((bytes, sender))
    }

    /// `None` if the datagram is dropped.
    fn enqueue(
        &mut self,
        sender: Endpoint,
        payload: &[u8],
        limit_bytes: usize,
        budget: &mut Budget,
    ) -> Option<()> {
        let cost = payload.len() + OVERHEAD_BYTES;
        (self.charged_bytes < limit_bytes && budget.allows(cost)).then_some(())?;
        self.arrivals.try_reserve(1).ok()?;
        let mut copy = filled(0, payload.len()).ok()?;
        copy.copy_from_slice(payload);
        self.arrivals.push_back((sender, copy));
        self.charged_bytes += cost;
        budget.charge(cost);
        Some(())
    }
}

/// How closely a socket matches what arrives on `flow`, if at all.
fn closeness(entry: &Entry, flow: Flow) -> Option<u8> {
    match &entry.kind {
        Kind::Datagrams(Datagrams { flow: Some(own), .. }) => (*own == flow).then_some(2),
        _ => covers(entry.bound, flow.local.address())
            .then_some(u8::from(!entry.bound.address().is_unspecified())),
    }
}

impl<D: Device> Stack<D> {
    fn datagrams(&mut self, handle: Handle) -> Result<&mut Datagrams, NetError> {
        match self.table.entries.at_mut(handle) {
            Some(Entry { kind: Kind::Datagrams(datagrams), .. }) => Ok(datagrams),
            _ => Err(NetError::BadSocket),
        }
    }

    /// The addresses on a datagram from this socket to `peer`. Binds the socket if need be.
    fn flow_to(
        &mut self,
        caller: Caller,
        socket: Socket,
        peer: Endpoint,
    ) -> Result<Flow, NetError> {
        let entry = self.table.held(caller, socket)?;
        if self.link.is_broadcast(peer.address()) && !entry.options.broadcast {
            return Err(NetError::Denied);
        }
        let source = self.link.source_for(entry.bound.address(), peer.address())?;
        Ok(Flow { local: Endpoint::new(source, self.ensure_bound(socket.0)?.port()), peer })
    }

    pub fn connect_datagrams(
        &mut self,
        caller: Caller,
        socket: Socket,
        peer: Option<Endpoint>,
    ) -> Result<(), NetError> {
        let flow = peer.map(|peer| self.flow_to(caller, socket, peer)).transpose()?;
        self.datagrams(socket.0)?.flow = flow;
        Ok(())
    }

    pub fn send_datagram(
        &mut self,
        caller: Caller,
        socket: Socket,
        data: Source<'_>,
        peer: Option<Endpoint>,
    ) -> Result<(), NetError> {
        let options = &self.table.held(caller, socket)?.options;
        let hop_limit = options.time_to_live;
        self.link.zone = options.zone;
        let datagrams = self.datagrams(socket.0)?;
        if datagrams.write_shut {
            return Err(NetError::BrokenPipe);
        }
        let peer =
            peer.or(datagrams.flow.map(|flow| flow.peer)).ok_or(NetError::DestinationRequired)?;
        if peer.port() == 0 {
            return Err(NetError::Invalid);
        }
        let local = self.flow_to(caller, socket, peer)?.local;
        let (src_addr, dst_addr) = (local.address(), peer.address());
        let mtu_bytes = if self.link.is_local(dst_addr) { MAX_PACKET_BYTES } else { MTU_BYTES };
        if data.len() > mtu_bytes - IPV4_HEADER_LEN - UDP_HEADER_LEN {
            return Err(NetError::MessageTooLong);
        }
        if !self.link.has_room(dst_addr) {
            self.datagrams(socket.0)?.blocked_on = Some(dst_addr);
            self.table.dirty.push(socket.0);
            return Err(NetError::WouldBlock);
        }
        let payload_len = UDP_HEADER_LEN + data.len();
        let header =
            Ipv4Repr { src_addr, dst_addr, next_header: IpProtocol::Udp, payload_len, hop_limit };
        if let Some(room) = self.link.payload(header) {
            UdpRepr { src_port: local.port(), dst_port: peer.port() }.emit(
                &mut UdpPacket::new_unchecked(room),
                &src_addr.into(),
                &dst_addr.into(),
                data.len(),
                |payload| {
                    data.copy_to(payload);
                },
                &ChecksumCapabilities::default(),
            );
        }
        self.link_is_dirty = true;
        Ok(())
    }

    /// Makes a socket writable again once the link has room.
    pub fn serve_datagrams(&mut self, handle: Handle) -> Progress {
        let blocked_on = self.datagrams(handle).ok().and_then(|datagrams| datagrams.blocked_on);
        if blocked_on.is_some_and(|destination| !self.link.has_room(destination)) {
            return Progress::Blocked;
        }
        if let Ok(datagrams) = self.datagrams(handle) {
            datagrams.blocked_on = None;
        }
        self.table.notify(handle, Readiness::NONE);
        Progress::Done
    }

    /// The socket that gets what arrives on `flow`. Among equals, the last bound wins.
    fn receiver(&self, flow: Flow) -> Option<Handle> {
        let bound = self.ports.bound(Protocol::Udp, flow.local.port()).iter();
        let matches = bound.filter_map(|&handle| {
            let entry = self.table.entries.at(handle)?;
            self.link.reaches(flow.peer.address(), entry.options.zone).then_some(())?;
            Some((closeness(entry, flow)?, handle))
        });
        matches.max_by_key(|&(closeness, _)| closeness).map(|(_, handle)| handle)
    }

    pub fn receive_datagram(&mut self, header: Ipv4Repr, packet: Ipv4Packet<&[u8]>) {
        let Ok(udp) = UdpPacket::new_checked(packet.payload()) else { return };
        if !udp.verify_checksum(&header.src_addr.into(), &header.dst_addr.into()) {
            return;
        }
        let flow = Flow {
            local: Endpoint::new(header.dst_addr, udp.dst_port()),
            peer: Endpoint::new(header.src_addr, udp.src_port()),
        };
        if self.link.is_broadcast(header.dst_addr) {
            for position in 0..self.ports.bound(Protocol::Udp, udp.dst_port()).len() {
                self.deliver(
                    self.ports.bound(Protocol::Udp, udp.dst_port())[position],
                    flow,
                    udp.payload(),
                );
            }
        } else if let Some(handle) = self.receiver(flow) {
            self.deliver(handle, flow, udp.payload());
        } else {
            self.send_port_unreachable(header, packet);
        }
    }

    fn deliver(&mut self, handle: Handle, flow: Flow, payload: &[u8]) {
        if let Some(entry) = self.table.entries.at_mut(handle)
            && closeness(entry, flow).is_some()
            && let Kind::Datagrams(datagrams) = &mut entry.kind
            && let limit_bytes = entry.options.receive_buffer_bytes.unwrap_or(DEFAULT_BUFFER_BYTES)
            && datagrams.enqueue(flow.peer, payload, limit_bytes, &mut self.budget).is_some()
        {
            self.table.notify(handle, Readiness::READABLE);
        }
    }

    /// As on Linux, only a connected socket hears that its datagram was not delivered.
    pub fn fail_datagram(&mut self, flow: Flow, error: NetError) {
        if let Some(handle) = self.receiver(flow)
            && let Some(entry) = self.table.entries.at_mut(handle)
            && matches!(entry.kind, Kind::Datagrams(Datagrams { flow: Some(_), .. }))
        {
            entry.error = Some(error);
            self.table.notify(handle, Readiness::ERROR);
        }
    }
}

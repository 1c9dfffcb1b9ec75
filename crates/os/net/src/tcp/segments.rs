//! Finds what an arriving segment belongs to, and acts on what it does there.

use gates::Handle;
use smoltcp::iface::SocketSet;
use smoltcp::socket::tcp::State;
use smoltcp::wire::{Ipv4Packet, Ipv4Repr, TcpPacket, TcpSeqNumber};

use super::arrival::Arrival;
use super::checksum;
use super::engine::Path;
use super::sent::acknowledge;
use crate::clock::NEVER;
use crate::device::{Check, Device};
use crate::ip::Flow;
use crate::stack::Stack;
use crate::table::{Entry, Holder, Kind};
use crate::types::{Endpoint, NetError, Readiness};

/// The header of a segment whose checksum is right.
pub(super) struct Segment {
    pub flow: Flow,
    pub sequence: TcpSeqNumber,
    pub acknowledged: TcpSeqNumber,
    pub window_field: u16,
    /// Where the TCP header and the payload start in the IP packet.
    pub header_offset: usize,
    pub payload_offset: usize,
    pub payload_bytes: usize,
    pub syn: bool,
    pub ack: bool,
    pub fin: bool,
    pub rst: bool,
}

impl Segment {
    fn parse(header: Ipv4Repr, packet: &[u8], check: Check) -> Option<Self> {
        let packet = Ipv4Packet::new_checked(packet).ok()?;
        let tcp = TcpPacket::new_checked(packet.payload()).ok()?;
        let (syn, fin, rst) = (tcp.syn(), tcp.fin(), tcp.rst());
        let header_offset = usize::from(packet.header_len());
        let coherent = u8::from(syn) + u8::from(fin) + u8::from(rst) <= 1;
        (coherent && (check == Check::Needless || checksum::is_right(&packet))).then(|| Self {
            flow: Flow {
                local: Endpoint::new(header.dst_addr, tcp.dst_port()),
                peer: Endpoint::new(header.src_addr, tcp.src_port()),
            },
            sequence: tcp.seq_number(),
            acknowledged: tcp.ack_number(),
            window_field: tcp.window_len(),
            header_offset,
            payload_offset: header_offset + usize::from(tcp.header_len()),
            payload_bytes: tcp.payload().len(),
            syn,
            ack: tcp.ack(),
            fin,
            rst,
        })
    }

    /// Whether it asks for a new connection.
    pub fn is_opening(&self) -> bool {
        self.syn && !self.ack
    }
}

impl<D: Device> Stack<D> {
    pub fn receive_segment(&mut self, header: Ipv4Repr, packet: &mut [u8], check: Check) {
        let Some(segment) = Segment::parse(header, packet, check) else { return };
        let flow = segment.flow;
        // Only a SYN can join two sockets, so no other segment needs to be kept to its zone.
        if let Some(&handle) = self.flows.get(&flow)
            && (!segment.is_opening() || self.is_in_reach(handle, flow))
        {
            let superseded = segment.is_opening()
                && self
                    .stream(handle)
                    .and_then(|stream| stream.live())
                    .is_some_and(|old| !old.socket().is_active());
            if !superseded {
                return self.deliver_segment(handle, &segment, packet);
            }
            self.end_stream(handle, None);
        }
        if segment.is_opening() {
            if let Some(listener) = self.listener_at(flow.local)
                && self.is_in_reach(listener, flow)
                && !self.flows.contains_key(&flow)
            {
                // Without room the SYN is dropped, and the peer sends it again. A reset is final.
                if let Some(handle) = self.begin_handshake(listener, flow) {
                    self.deliver_segment(handle, &segment, packet);
                }
                return;
            }
        } else if let Some(numbers) = self.time_wait.get(flow, self.link.now_ns) {
            if segment.rst && segment.sequence == numbers.1 {
                self.time_wait.remove(flow);
            } else if !segment.rst && (segment.fin || segment.payload_bytes > 0) {
                acknowledge(&mut self.link, flow, numbers);
            }
            return;
        }
        self.disowned.hear(flow, segment.rst);
        let path = Path::new(&mut self.link, header.src_addr, None);
        self.engines.receive(path, &mut SocketSet::new(&mut [][..]), packet);
    }

    fn is_in_reach(&self, handle: Handle, flow: Flow) -> bool {
        let entry = self.table.entries.at(handle);
        entry.is_some_and(|entry| self.link.reaches(flow.peer.address(), entry.options.zone))
    }

    fn deliver_segment(&mut self, handle: Handle, segment: &Segment, packet: &mut [u8]) {
        let Some(Entry { kind: Kind::Stream(stream), holder, .. }) =
            self.table.entries.at_mut(handle)
        else {
            return;
        };
        let Some(connection) = stream.live() else { return };
        let (before, queued_before) =
            (connection.socket().state(), connection.inbox.readable_bytes);
        if before == State::Closed {
            // It is about to send its reset.
            return;
        }
        let (engines, link) = (&mut self.engines, &mut self.link);
        connection.receive(Arrival { engines, link, segment, packet }, &mut self.budget);
        let arrived = connection.inbox.readable_bytes > queued_before;
        let socket = connection.socket_mut();
        let state = socket.state();
        if arrived && *holder == Holder::Nobody {
            // RFC 1122, section 4.2.2.13: nobody will read these bytes.
            socket.abort();
        }
        match state {
            // smoltcp listens again after a reset in mid-handshake, or a SYN that it cannot parse.
            State::Closed | State::Listen => {
                let error = match before {
                    State::SynSent | State::SynReceived => NetError::ConnectionRefused,
                    State::CloseWait => NetError::BrokenPipe,
                    _ => NetError::ConnectionReset,
                };
                return self.end_stream(handle, segment.rst.then_some(error));
            }
            State::SynSent | State::SynReceived => return self.table.dirty.push(handle),
            State::CloseWait | State::LastAck | State::Closing | State::TimeWait => {
                stream.fin_received = true
            }
            State::Established | State::FinWait1 | State::FinWait2 => {}
        }
        if !stream.connected {
            (stream.connected, stream.give_up_at_ns) = (true, NEVER);
            if let Holder::Handshake(listener) = *holder {
                *holder = Holder::Backlog;
                self.finish_handshake(listener, handle);
            }
            self.table.timers.cancel(handle);
        }
        self.table.dirty.push(handle);
        self.table.notify(handle, Readiness::READABLE.when(arrived));
    }
}

//! One smoltcp socket and its buffers: what is let in to it, and when it may send.

use alloc::vec::Vec;

use gates::{Sink, Source};
use smoltcp::iface::{SocketHandle, SocketSet, SocketStorage};
use smoltcp::socket::tcp::{CongestionControl, Socket, SocketBuffer, State};
use smoltcp::wire::{Ipv4Packet, TcpPacket, TcpSeqNumber};

use super::engine::{Engine, Path};
use super::segments::Segment;
use super::sent::{SEGMENT_BYTES, Sent, window_shift};
use crate::budget::filled;
use crate::clock::{MILLISECOND_NS, NEVER, SECOND_NS};
use crate::device::Device;
use crate::ip::Flow;
use crate::link::Link;
use crate::options::Options;
use crate::stack::Progress;
use crate::types::NetError;

/// How long an acknowledgement waits for a reply to carry it.
const ACK_DELAY_NS: u64 = 25 * MILLISECOND_NS;
/// After an acknowledgement has waited in vain, this many go at once: the peer may be holding back
/// its next write until it has one.
const QUICK_ACKS: u8 = 32;
/// The most segments that one connection sends before others have their chance.
const SEGMENTS_PER_VISIT: usize = 64;
/// A peer that owes an acknowledgement is probed after a second of silence, and then ever less
/// often. It is given up after this many probes in a row, which take about ten minutes.
const MAX_SILENT_PROBES: u32 = 15;
const MAX_PROBE_INTERVAL_SECONDS: u64 = 60;
/// No window is larger (RFC 7323, section 2.3). Sequence numbers further apart have no order.
const MAX_DISTANCE: u32 = 1 << 30;
/// As on Linux. Without it, two ends that disagree would answer each other for ever.
const CHALLENGE_INTERVAL_NS: u64 = 500 * MILLISECOND_NS;

pub(super) struct Connection {
    sockets: SocketSet<'static>,
    handle: SocketHandle,
    pub sent: Sent,
    /// Bytes ever written, modulo 2^32.
    written_bytes: u32,
    /// When the pending acknowledgement must go. [`NEVER`] if there is none.
    ack_at_ns: u64,
    quick_acks: u8,
    /// When the peer was last heard or probed, or came to owe an answer.
    quiet_since_ns: u64,
    unanswered_probes: u32,
    may_challenge_at_ns: u64,
    was_owed_answer: bool,
}

/// The peer has stopped answering.
pub(super) struct Silent;

impl Connection {
    pub fn new(
        (receive_bytes, send_bytes): (usize, usize),
        options: &Options,
        now_ns: u64,
    ) -> Result<Self, NetError> {
        let mut socket = Socket::new(
            SocketBuffer::new(filled(0, receive_bytes)?),
            SocketBuffer::new(filled(0, send_bytes)?),
        );
        socket.set_congestion_control(CongestionControl::Reno);
        // smoltcp then acknowledges whenever it is let send, and `ack_at_ns` decides when that is.
        socket.set_ack_delay(None);
        socket.set_hop_limit(Some(options.time_to_live));
        let mut storage = Vec::new();
        storage.try_reserve_exact(1).map_err(|_| NetError::OutOfMemory)?;
        storage.push(SocketStorage::EMPTY);
        let mut sockets = SocketSet::new(storage);
        Ok(Self {
            handle: sockets.add(socket),
            sockets,
            sent: Sent::default(),
            written_bytes: 0,
            ack_at_ns: NEVER,
            quick_acks: 0,
            quiet_since_ns: now_ns,
            unanswered_probes: 0,
            may_challenge_at_ns: 0,
            was_owed_answer: false,
        })
    }

    pub fn socket(&self) -> &Socket<'static> {
        self.sockets.get(self.handle)
    }

    pub fn socket_mut(&mut self) -> &mut Socket<'static> {
        self.sockets.get_mut(self.handle)
    }

    pub fn memory_bytes(&self) -> usize {
        self.socket().recv_capacity() + self.socket().send_capacity()
    }

    /// Queues as much of `data` as fits.
    pub fn write(&mut self, data: Source<'_>) -> usize {
        let mut bytes = 0;
        while bytes < data.len() {
            let rest = data.slice(bytes..data.len());
            let copy = |room: &mut [u8]| {
                let copied = rest.copy_to(room);
                (copied, copied)
            };
            let Ok(copied @ 1..) = self.socket_mut().send(copy) else { break };
            bytes += copied;
        }
        self.written_bytes = self.written_bytes.wrapping_add(bytes as u32);
        bytes
    }

    pub fn read(&mut self, sink: &mut Sink<'_>) -> usize {
        let socket = self.socket_mut();
        let mut bytes = 0;
        while socket.can_recv() && sink.room() > 0 {
            let copy = |received: &mut [u8]| {
                let copied = sink.extend(received);
                (copied, copied)
            };
            let Ok(copied @ 1..) = socket.recv(copy) else { break };
            bytes += copied;
        }
        bytes
    }

    pub fn peek(&mut self, sink: &mut Sink<'_>) -> Result<usize, NetError> {
        let socket = self.socket_mut();
        let bytes = socket.recv_queue().min(sink.room());
        if let Ok(front) = socket.peek(bytes)
            && front.len() == bytes
        {
            return Ok(sink.extend(front));
        }
        // The bytes wrap round the end of the ring, and smoltcp shows the rest only by copying.
        let mut copy = filled(0, bytes)?;
        let copied = socket.peek_slice(&mut copy).unwrap_or(0);
        Ok(sink.extend(&copy[..copied]))
    }

    /// Whether reading has doubled the window that the peer knows, and by a useful amount
    /// (RFC 9293, section 3.8.6.2.2).
    pub fn owes_window_update(&self) -> bool {
        let socket = self.socket();
        let largest = usize::from(u16::MAX) << self.sent.window_shift;
        let free = largest.min(socket.recv_capacity() - socket.recv_queue());
        let known = self.sent.window_bytes.saturating_sub(self.sent.owed_bytes);
        free >= 2 * known && free >= known + SEGMENT_BYTES
    }

    /// Whether a segment's sequence number is near enough to belong to this connection.
    fn is_plausible(&self, segment: &Segment) -> bool {
        match self.sent.acknowledged {
            Some(expected) => {
                segment.sequence.0.wrapping_sub(expected.0).unsigned_abs() < MAX_DISTANCE
            }
            // No window has been offered, so only a SYN or a reset can have been sent.
            None => segment.syn || segment.rst || self.socket().state() == State::SynSent,
        }
    }

    pub fn receive<D: Device>(
        &mut self,
        engine: &mut Engine,
        link: &mut Link<D>,
        segment: &Segment,
        packet: &mut [u8],
    ) {
        if !self.is_plausible(segment) {
            // RFC 9293, section 3.10.7.4. This is how a peer that has lost the connection finds
            // the number for its reset.
            if !segment.rst && link.now_ns >= self.may_challenge_at_ns {
                self.may_challenge_at_ns = link.now_ns + CHALLENGE_INTERVAL_NS;
                self.repeat_ack(link, segment.flow, self.sent.next);
            }
            return;
        }
        let (state, queued) = (self.socket().state(), self.socket().recv_queue());
        // After a SYN, smoltcp scales a window that was sent unscaled, and would take bytes past
        // the end of its buffer. So nothing beyond the window that was really offered gets in.
        let mut bytes = if segment.syn || segment.rst { 0 } else { segment.payload_bytes };
        if let Some(acknowledged) = self.sent.acknowledged {
            let edge = acknowledged + self.sent.window_bytes;
            let restarted = segment.is_opening() && state != State::SynReceived;
            if restarted || (bytes > 0 && segment.sequence >= edge) {
                // RFC 5961, section 4.2, and RFC 9293, section 3.8.6.1.
                return self.repeat_ack(link, segment.flow, self.sent.next);
            } else if bytes > 0 {
                bytes = bytes.min(edge - segment.sequence);
            }
        }
        if bytes == segment.payload_bytes && !(segment.fin && bytes > 0) {
            self.feed(engine, link, segment.flow, packet);
        } else {
            // smoltcp honours a FIN even when it drops the bytes before it, so the FIN goes apart.
            rewrite(packet, segment, segment.sequence, bytes, false);
            self.feed(engine, link, segment.flow, packet);
            if segment.fin {
                rewrite(packet, segment, segment.sequence + segment.payload_bytes, 0, true);
                self.feed(engine, link, segment.flow, packet);
            }
        }
        if state == State::SynSent
            && self.socket().state() != state
            && window_shift(packet).is_none()
        {
            self.sent.window_shift = 0;
        }
        (self.quiet_since_ns, self.unanswered_probes) = (link.now_ns, 0);
        self.owe_ack(self.socket().recv_queue().saturating_sub(queued), link.now_ns);
    }

    fn feed<D: Device>(
        &mut self,
        engine: &mut Engine,
        link: &mut Link<D>,
        flow: Flow,
        packet: &[u8],
    ) {
        engine.receive(
            Path { link, peer: flow.peer.address(), sent: &mut self.sent },
            &mut self.sockets,
            packet,
        );
    }

    fn repeat_ack<D: Device>(&self, link: &mut Link<D>, flow: Flow, sequence: TcpSeqNumber) {
        self.sent.repeat(link, flow, sequence, self.socket().hop_limit().unwrap_or(u8::MAX));
    }

    fn owe_ack(&mut self, bytes: usize, now_ns: u64) {
        if bytes == 0 {
            return;
        }
        self.sent.owed_bytes += bytes;
        // RFC 5681, section 4.2: at least every second full segment is acknowledged.
        let at_once = self.sent.owed_bytes > SEGMENT_BYTES || self.quick_acks > 0;
        self.quick_acks = self.quick_acks.saturating_sub(1);
        self.ack_at_ns = self.ack_at_ns.min(if at_once { 0 } else { now_ns + ACK_DELAY_NS });
    }

    /// The sequence number after the last byte written.
    fn written_end(&self) -> TcpSeqNumber {
        TcpSeqNumber(
            self.sent.initial.unwrap_or_default().0.wrapping_add(self.written_bytes as i32),
        ) + 1
    }

    /// The sequence number of the first byte that the peer has not acknowledged.
    fn unacknowledged(&self) -> TcpSeqNumber {
        self.written_end() - self.socket().send_queue()
    }

    /// Whether a short segment must wait for what is in flight. With Minshall's change to Nagle's
    /// algorithm it waits only for another short one, so a reply's tail meets no delayed ACK.
    /// One that only a window keeps short waits too (RFC 9293, section 3.8.6.2.1), provided that
    /// enough is in flight for the peer to acknowledge it at once.
    fn holds_short_segments(&self, options: &Options) -> bool {
        let (unacknowledged, short_end) = (self.unacknowledged(), self.sent.short_end);
        let short_in_flight = unacknowledged < short_end && short_end <= self.sent.next;
        let more_follows = self.written_end() >= self.sent.next + SEGMENT_BYTES;
        let ack_is_coming = self.sent.next > unacknowledged + SEGMENT_BYTES;
        (more_follows && ack_is_coming) || (short_in_flight && !options.no_delay)
    }

    /// Sends what is due, and adds to `segments`. Returns when to be called again, if all has gone.
    pub fn send<D: Device>(
        &mut self,
        engine: &mut Engine,
        link: &mut Link<D>,
        flow: Flow,
        options: &Options,
        segments: &mut usize,
    ) -> Result<u64, Progress> {
        let (now_ns, peer) = (link.now_ns, flow.peer.address());
        if self.socket().state() == State::Established && self.socket().send_queue() == 0 {
            if (now_ns + 1..NEVER).contains(&self.ack_at_ns) && !self.owes_window_update() {
                return Ok(self.ack_at_ns);
            }
            if (1..=now_ns).contains(&self.ack_at_ns) {
                self.quick_acks = QUICK_ACKS;
            }
        }
        for _ in 0..SEGMENTS_PER_VISIT {
            let hold = self.holds_short_segments(options);
            self.socket_mut().set_nagle_enabled(hold);
            let deadline_ns = engine.deadline_ns(now_ns, &self.sockets);
            if deadline_ns > now_ns {
                self.ack_at_ns = NEVER;
                return Ok(deadline_ns);
            }
            if !link.has_room(peer) {
                return Err(Progress::Blocked);
            }
            if !engine.send(Path { link, peer, sent: &mut self.sent }, &mut self.sockets) {
                // Only a timer was due. The floor keeps one that stays due from spinning the thread.
                self.ack_at_ns = NEVER;
                return Ok(engine.deadline_ns(now_ns, &self.sockets).max(now_ns + ACK_DELAY_NS));
            }
            *segments += 1;
        }
        Err(Progress::More)
    }

    /// Probes a quiet peer, if it owes an answer or keep-alive is on. Returns when to look again.
    ///
    /// The answers also restart smoltcp's timers, which stop if a window closes on bytes in flight.
    pub fn watch_peer<D: Device>(
        &mut self,
        link: &mut Link<D>,
        flow: Flow,
        options: &Options,
    ) -> Result<u64, Silent> {
        let now_ns = link.now_ns;
        let owed_answer = self.socket().send_queue() > 0
            || matches!(self.socket().state(), State::FinWait1 | State::Closing | State::LastAck);
        if owed_answer && !self.was_owed_answer {
            (self.quiet_since_ns, self.unanswered_probes) = (now_ns, 0);
        }
        self.was_owed_answer = owed_answer;
        if !owed_answer && !options.keep_alive {
            return Ok(NEVER);
        }
        let wait_ns = |probes: u32| {
            SECOND_NS
                * match probes {
                    _ if owed_answer => {
                        MAX_PROBE_INTERVAL_SECONDS.min(1 << probes.min(MAX_SILENT_PROBES))
                    }
                    0 => options.keep_alive_idle_seconds.into(),
                    _ => options.keep_alive_interval_seconds.into(),
                }
        };
        if now_ns >= self.quiet_since_ns + wait_ns(self.unanswered_probes) {
            let limit = if owed_answer { MAX_SILENT_PROBES } else { options.keep_alive_count };
            if self.unanswered_probes >= limit {
                return Err(Silent);
            }
            // RFC 9293, section 3.8.4: an old sequence number draws an acknowledgement.
            self.repeat_ack(link, flow, self.unacknowledged() - 1);
            self.unanswered_probes += 1;
            self.quiet_since_ns = now_ns;
        }
        Ok(self.quiet_since_ns + wait_ns(self.unanswered_probes))
    }
}

/// Shortens and renumbers a segment in place. Its checksums are not looked at again.
fn rewrite(
    packet: &mut [u8],
    segment: &Segment,
    sequence: TcpSeqNumber,
    payload_bytes: usize,
    fin: bool,
) {
    let total_bytes = segment.payload_offset + payload_bytes;
    Ipv4Packet::new_unchecked(&mut *packet).set_total_len(total_bytes as u16);
    let mut header = TcpPacket::new_unchecked(&mut packet[segment.header_offset..]);
    header.set_seq_number(sequence);
    header.set_fin(fin);
    header.set_psh(false);
}

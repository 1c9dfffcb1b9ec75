//! One connection: the size of its send buffer, and when it may send.

use gates::Source;
use smoltcp::socket::tcp::{Socket, State};
use smoltcp::wire::{TcpControl, TcpRepr, TcpSeqNumber};

use super::engine::{Engines, Path, Rehearsal};
use super::inbox::Inbox;
use super::outbox::Outbox;
use super::peer::Peer;
use super::sent::{SEGMENT_BYTES, Sent, empty_segment, send_segment};
use crate::budget::{Budget, MIN_BUFFER_BYTES};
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
/// A send buffer goes back to the least size when nothing has been written for this long.
const SHRINK_AFTER_NS: u64 = SECOND_NS;
/// As on Linux, a socket is writable when this fraction of its send buffer is free.
pub(super) const WRITABLE_DIVISOR: usize = 3;
/// A send buffer grows by at least this factor, until it has its usual size.
const GROWTH_FACTOR: usize = 4;

pub(super) struct Connection {
    pub outbox: Outbox,
    pub sent: Sent,
    pub inbox: Inbox,
    pub peer: Peer,
    /// Bytes ever written, modulo 2^32.
    written_bytes: u32,
    written_at_ns: u64,
    /// When the bytes that are owed an acknowledgement must have it.
    ack_at_ns: u64,
    quick_acks: u8,
    /// When the peer was last heard or probed, or came to owe an answer.
    quiet_since_ns: u64,
    unanswered_probes: u32,
    was_owed_answer: bool,
}

/// The peer has stopped answering.
pub(super) struct Silent;

impl Connection {
    /// What the budget is charged for a new connection. It covers a little that may always arrive.
    pub const LEAST_BYTES: usize = 2 * MIN_BUFFER_BYTES;

    pub fn new(receive_bytes: usize, options: &Options, now_ns: u64) -> Result<Self, NetError> {
        Ok(Self {
            outbox: Outbox::new(MIN_BUFFER_BYTES, Some(options.time_to_live))?,
            sent: Sent::default(),
            inbox: Inbox::new(receive_bytes),
            peer: Peer::default(),
            written_bytes: 0,
            written_at_ns: now_ns,
            ack_at_ns: NEVER,
            quick_acks: 0,
            quiet_since_ns: now_ns,
            unanswered_probes: 0,
            was_owed_answer: false,
        })
    }

    pub fn socket(&self) -> &Socket<'static> {
        self.outbox.socket()
    }

    pub fn socket_mut(&mut self) -> &mut Socket<'static> {
        self.outbox.socket_mut()
    }

    pub fn memory_bytes(&self) -> usize {
        self.socket().send_capacity() + MIN_BUFFER_BYTES + self.inbox.charged_bytes
    }

    /// Queues as much of `data` as fits, in a larger buffer if that is called for.
    pub fn write(
        &mut self,
        data: Source<'_>,
        options: &Options,
        budget: &mut Budget,
        rehearsal: &mut Rehearsal<'_>,
    ) -> usize {
        let queued_bytes = self.socket().send_queue();
        // With this much the socket would still be writable afterwards.
        let needed_bytes = (queued_bytes + data.len()) * WRITABLE_DIVISOR / (WRITABLE_DIVISOR - 1);
        if needed_bytes > self.socket().send_capacity() {
            self.grow(needed_bytes, options, budget, rehearsal);
        }
        let room_bytes =
            options.send_buffer_bytes.unwrap_or(usize::MAX).saturating_sub(queued_bytes);
        let bytes = self.outbox.write(data.slice(0..room_bytes.min(data.len())));
        self.written_bytes = self.written_bytes.wrapping_add(bytes as u32);
        self.written_at_ns = rehearsal.now_ns;
        bytes
    }

    fn grow(
        &mut self,
        needed_bytes: usize,
        options: &Options,
        budget: &mut Budget,
        rehearsal: &mut Rehearsal<'_>,
    ) {
        let capacity_bytes = self.socket().send_capacity();
        let usual_bytes = options.send_buffer_bytes.unwrap_or(budget.usual_send_bytes());
        // Beyond that it grows only where the buffer is all that holds a stream back.
        let is_the_limit = options.send_buffer_bytes.is_none()
            && self.sent.next == self.written_end()
            && 2 * self.socket().send_queue() >= capacity_bytes
            && self.peer.window_bytes > capacity_bytes;
        let bytes = match capacity_bytes < usual_bytes {
            true => needed_bytes
                .next_power_of_two()
                .max(GROWTH_FACTOR * capacity_bytes)
                .min(usual_bytes),
            false if is_the_limit => (2 * capacity_bytes).min(budget.widest_bytes()),
            false => return,
        };
        if bytes > capacity_bytes && budget.can_spare(bytes) && self.peer.recovering_until.is_none()
        {
            self.resize(bytes, budget, rehearsal);
        }
    }

    /// Gives back a large send buffer that has gone unused. Returns when to look again.
    pub fn shrink(&mut self, budget: &mut Budget, rehearsal: &mut Rehearsal<'_>) -> u64 {
        let socket = self.socket();
        if socket.send_capacity() == MIN_BUFFER_BYTES
            || socket.send_queue() > 0
            || !socket.may_send()
        {
            return NEVER;
        } else if rehearsal.now_ns < self.written_at_ns + SHRINK_AFTER_NS {
            return self.written_at_ns + SHRINK_AFTER_NS;
        }
        self.resize(MIN_BUFFER_BYTES, budget, rehearsal);
        NEVER
    }

    #[cold]
    fn resize(&mut self, bytes: usize, budget: &mut Budget, rehearsal: &mut Rehearsal<'_>) {
        // A probe of a closed window has used a number, and is not in flight.
        let flight_bytes = self.sent.next.min(self.peer.edge()) - self.peer.acknowledged;
        budget.refund(self.socket().send_capacity());
        // A FIN of the peer's is yet to be acknowledged by the old socket, and the new one would not.
        if !self.peer.has_finished || self.sent.acknowledged == self.inbox.next {
            self.outbox.resize(bytes, flight_bytes, &self.peer, rehearsal);
        }
        budget.charge(self.socket().send_capacity());
    }

    /// Lets smoltcp see a packet.
    pub fn feed<D: Device>(
        &mut self,
        engines: &mut Engines,
        link: &mut Link<D>,
        flow: Flow,
        packet: &[u8],
    ) {
        let path = Path::new(
            link,
            flow.peer.address(),
            Some((&mut self.sent, &mut self.inbox, self.outbox.offset)),
        );
        engines.receive(path, &mut self.outbox.sockets, packet);
    }

    /// Sends an empty segment. If `latest` lies beyond a gap, the peer is told what has come there.
    pub fn acknowledge<D: Device>(
        &mut self,
        link: &mut Link<D>,
        flow: Flow,
        latest: Option<TcpSeqNumber>,
    ) {
        // A probe of a closed window has used a number that the peer does not take.
        let sequence = self.sent.next.min(self.peer.edge());
        let early =
            latest.filter(|_| self.peer.takes_sack).and_then(|it| self.inbox.run_around(it));
        self.send_empty(link, flow, (sequence, TcpControl::None), early);
    }

    fn send_empty<D: Device>(
        &mut self,
        link: &mut Link<D>,
        flow: Flow,
        (sequence, control): (TcpSeqNumber, TcpControl),
        early: Option<(u32, u32)>,
    ) {
        if let Some(next) = self.inbox.next.filter(|_| self.sent.initial.is_some()) {
            let hop_limit = self.socket().hop_limit().unwrap_or(u8::MAX);
            let bare = empty_segment(flow, (sequence, next), self.inbox.offer(false));
            let segment = TcpRepr { control, sack_ranges: [early, None, None], ..bare };
            send_segment(link, flow, &segment, hop_limit);
            (self.sent.acknowledged, self.sent.owed_bytes) = (Some(next), 0);
        }
    }

    /// Notes a segment that has brought `bytes` in order.
    pub fn hear(&mut self, bytes: usize, now_ns: u64) {
        (self.quiet_since_ns, self.unanswered_probes) = (now_ns, 0);
        if bytes == 0 {
            return;
        }
        if self.sent.owed_bytes == 0 {
            self.ack_at_ns = NEVER;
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
        engines: &mut Engines,
        link: &mut Link<D>,
        flow: Flow,
        options: &Options,
        segments: &mut usize,
    ) -> Result<u64, Progress> {
        let is_idle = self.socket().state() == State::Established
            && self.socket().send_queue() == 0
            && self.sent.acknowledged.is_some();
        let deadline_ns =
            if is_idle { NEVER } else { self.send_queued(engines, link, flow, options, segments)? };
        let ack_at_ns = if self.sent.owed_bytes == 0 { NEVER } else { self.ack_at_ns };
        let is_due = ack_at_ns <= link.now_ns || self.inbox.owes_window_update();
        if !self.socket().is_active() {
            return Ok(deadline_ns);
        } else if !is_due || self.peer.has_finished {
            return Ok(deadline_ns.min(ack_at_ns));
        } else if !link.has_room(flow.peer.address()) {
            return Err(Progress::Blocked);
        }
        if (1..=link.now_ns).contains(&ack_at_ns) {
            self.quick_acks = QUICK_ACKS;
        }
        self.acknowledge(link, flow, None);
        *segments += 1;
        Ok(deadline_ns)
    }

    fn send_queued<D: Device>(
        &mut self,
        engines: &mut Engines,
        link: &mut Link<D>,
        flow: Flow,
        options: &Options,
        segments: &mut usize,
    ) -> Result<u64, Progress> {
        let (now_ns, peer) = (link.now_ns, flow.peer.address());
        for _ in 0..SEGMENTS_PER_VISIT {
            let hold = self.holds_short_segments(options);
            self.socket_mut().set_nagle_enabled(hold);
            let deadline_ns = engines.deadline_ns(now_ns, &self.outbox.sockets);
            if deadline_ns > now_ns {
                return Ok(deadline_ns);
            }
            if !link.has_room(peer) {
                return Err(Progress::Blocked);
            }
            let may_be_large = self.socket().send_queue() > SEGMENT_BYTES;
            let path =
                Path::new(link, peer, Some((&mut self.sent, &mut self.inbox, self.outbox.offset)));
            if !engines.send(path, &mut self.outbox.sockets, may_be_large) {
                // Only a timer was due. The floor keeps one that stays due from spinning the thread.
                return Ok(engines
                    .deadline_ns(now_ns, &self.outbox.sockets)
                    .max(now_ns + ACK_DELAY_NS));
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
            let probe = match self.sent.fin && self.peer.acknowledged + 1 == self.sent.next {
                // smoltcp has no timer for it if the peer has taken back its window.
                true => (self.peer.acknowledged, TcpControl::Fin),
                // RFC 9293, section 3.8.4: an old sequence number draws an acknowledgement.
                false => (self.unacknowledged() - 1, TcpControl::None),
            };
            self.send_empty(link, flow, probe, None);
            self.unanswered_probes += 1;
            self.quiet_since_ns = now_ns;
        }
        Ok(self.quiet_since_ns + wait_ns(self.unanswered_probes))
    }
}

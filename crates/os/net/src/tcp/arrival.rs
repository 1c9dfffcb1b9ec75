//! What a segment does to its connection. The payload goes to the inbox, and smoltcp gets the header.

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::socket::tcp::State;
use smoltcp::wire::{Ipv4Packet, TCP_HEADER_LEN, TcpPacket, TcpRepr, TcpSeqNumber};

use super::connection::Connection;
use super::engine::Engines;
use super::outbox::inner;
use super::peer::Peer;
use super::segments::Segment;
use super::sent::SEGMENT_BYTES;
use crate::budget::{Budget, MAX_BUFFER_BYTES};
use crate::clock::MILLISECOND_NS;
use crate::device::Device;
use crate::link::Link;

/// No window is larger (RFC 7323, section 2.3). Sequence numbers further apart have no order.
const MAX_DISTANCE: u32 = 1 << 30;
/// As on Linux. Without it, two ends that disagree would answer each other for ever.
const CHALLENGE_INTERVAL_NS: u64 = 500 * MILLISECOND_NS;
/// smoltcp opens its congestion window by the acknowledgement, not by the byte (RFC 3465), so it is
/// shown one for each step of this size, as from a peer that joins no segments.
const ACK_STEP_BYTES: usize = 2 * SEGMENT_BYTES;
/// The repeated acknowledgements that mean a loss (RFC 5681, section 3.2).
const LOSS_REPEATS: u8 = 3;

pub(super) struct Arrival<'a, D> {
    pub engines: &'a mut Engines,
    pub link: &'a mut Link<D>,
    pub segment: &'a Segment,
    pub packet: &'a mut [u8],
}

impl<D> Arrival<'_, D> {
    fn options(&self) -> Option<TcpRepr<'_>> {
        let Segment { flow, header_offset, payload_offset, .. } = *self.segment;
        let header = TcpPacket::new_checked(&self.packet[header_offset..payload_offset]).ok()?;
        let (source, destination) = (flow.peer.address().into(), flow.local.address().into());
        TcpRepr::parse(&header, &source, &destination, &ChecksumCapabilities::ignored()).ok()
    }

    /// How many bytes beyond a gap the peer says it has.
    fn sacked_bytes(&self) -> usize {
        let ranges = self.options().map_or([None; 3], |options| options.sack_ranges);
        let gap = self.segment.acknowledged;
        let beyond = ranges.into_iter().flatten().filter(|it| TcpSeqNumber(it.0 as i32) > gap);
        beyond.map(|(start, end)| end.wrapping_sub(start) as usize).sum()
    }
}

fn is_near(first: TcpSeqNumber, second: TcpSeqNumber) -> bool {
    first.0.wrapping_sub(second.0).unsigned_abs() < MAX_DISTANCE
}

impl Connection {
    pub fn receive<D: Device>(&mut self, mut arrival: Arrival<'_, D>, budget: &mut Budget) {
        let Some(next) = self.inbox.next else { return self.receive_first(&mut arrival) };
        let segment = arrival.segment;
        let (start, end) = (segment.sequence, segment.sequence + segment.payload_bytes);
        let is_shaking_hands = self.socket().state() == State::SynReceived;
        if !is_near(start, next) {
            // RFC 9293, section 3.10.7.4. This is how a peer that has lost the connection finds
            // the number for its reset.
            if !segment.rst {
                self.challenge(&mut arrival);
            }
        } else if segment.rst {
            self.receive_reset(&mut arrival, next);
        } else if segment.syn {
            // RFC 5961, section 4.2. A SYN that comes again in the handshake is answered by a timer.
            if segment.ack || !is_shaking_hands {
                self.acknowledge(arrival.link, segment.flow, None);
            }
        } else if !segment.ack {
        } else if start > self.inbox.edge.max(next)
            || end < next
            || (end == next && start < end && !segment.fin)
        {
            // What takes a number has been sent again or probes the window, and is always answered.
            self.hear(0, arrival.link.now_ns);
            // Two ends whose probes have crossed have only such segments to tell each other by.
            if (end == next || end == next - 1)
                && !is_shaking_hands
                && self.is_possible(segment.acknowledged)
                && segment.acknowledged > self.peer.acknowledged
            {
                self.take_acknowledgement(&mut arrival);
            }
            match segment.payload_bytes > 0 || segment.fin || end == next - 1 {
                true => self.acknowledge(arrival.link, segment.flow, None),
                false => self.challenge(&mut arrival),
            }
        } else if is_shaking_hands && segment.acknowledged != self.sent.next {
            // smoltcp resets it.
            self.show(&mut arrival, segment.acknowledged, false);
        } else if !self.is_possible(segment.acknowledged) {
            self.challenge(&mut arrival);
        } else {
            self.receive_in_window(&mut arrival, budget);
        }
    }

    /// Before the peer's SYN there is nothing to translate.
    fn receive_first<D: Device>(&mut self, arrival: &mut Arrival<'_, D>) {
        let (segment, before) = (arrival.segment, self.socket().state());
        let Some(options) = arrival.options() else { return };
        let TcpRepr { window_scale: scale, sack_permitted, max_seg_size, .. } = options;
        Ipv4Packet::new_unchecked(&mut *arrival.packet)
            .set_total_len(segment.payload_offset as u16);
        self.feed(arrival.engines, arrival.link, segment.flow, arrival.packet);
        if segment.syn && self.socket().state() != before {
            let first = segment.sequence + 1;
            self.inbox.start(first, scale.is_some());
            self.peer = Peer {
                first,
                takes_sack: sack_permitted,
                max_segment_bytes: max_seg_size,
                window_shift: scale.unwrap_or(0),
                acknowledged: self.sent.next,
                window_bytes: segment.window_field.into(),
                ..Peer::default()
            };
            self.hear(0, arrival.link.now_ns);
        }
    }

    /// RFC 5961, section 3.2: a guess that only hits the window is not enough.
    fn receive_reset<D: Device>(&mut self, arrival: &mut Arrival<'_, D>, next: TcpSeqNumber) {
        let sequence = arrival.segment.sequence;
        // A peer answers with the number that it was last sent, which may be from before its FIN.
        let oldest =
            self.sent.acknowledged.unwrap_or(next).min(next - usize::from(self.peer.has_finished));
        if sequence == next || sequence == oldest {
            self.show(arrival, arrival.segment.acknowledged, false);
        } else if oldest < sequence && sequence <= self.inbox.edge {
            self.challenge(arrival);
        }
    }

    /// RFC 5961, section 5.2.
    fn is_possible(&self, acknowledged: TcpSeqNumber) -> bool {
        let age = self.sent.next.0.wrapping_sub(acknowledged.0) as u32 as usize;
        self.sent.initial.is_some() && age <= 2 * MAX_BUFFER_BYTES
    }

    fn challenge<D: Device>(&mut self, arrival: &mut Arrival<'_, D>) {
        if arrival.link.now_ns >= self.peer.may_be_challenged_at_ns {
            self.peer.may_be_challenged_at_ns = arrival.link.now_ns + CHALLENGE_INTERVAL_NS;
            self.acknowledge(arrival.link, arrival.segment.flow, None);
        }
    }

    fn receive_in_window<D: Device>(&mut self, arrival: &mut Arrival<'_, D>, budget: &mut Budget) {
        let segment = arrival.segment;
        self.take_acknowledgement(arrival);
        if self.peer.has_finished || !self.socket().may_recv() {
            return self.hear(0, arrival.link.now_ns);
        }
        let (had_gap, end) = (self.inbox.has_gap(), segment.sequence + segment.payload_bytes);
        let payload = &arrival.packet[segment.payload_offset..][..segment.payload_bytes];
        let bytes = self.inbox.take(segment.sequence, payload, budget);
        self.hear(bytes, arrival.link.now_ns);
        if segment.fin && end <= self.inbox.edge {
            self.peer.fin = Some(end);
        }
        if let Some(fin) = self.peer.fin.filter(|&fin| self.inbox.next == Some(fin)) {
            self.inbox.next = Some(fin + 1);
            self.show(arrival, self.peer.acknowledged, true);
            self.peer.has_finished = true;
        } else if (segment.payload_bytes > 0 || segment.fin)
            && (had_gap || self.inbox.next < Some(end))
        {
            // RFC 5681, section 4.2: the peer hears at once of a gap, and of its filling.
            self.acknowledge(arrival.link, segment.flow, Some(segment.sequence));
        }
    }

    /// Shows smoltcp what the segment acknowledges and offers, unless that is old or no news.
    fn take_acknowledgement<D: Device>(&mut self, arrival: &mut Arrival<'_, D>) {
        let Segment { acknowledged, window_field, payload_bytes, fin, .. } = *arrival.segment;
        let window_bytes = usize::from(window_field) << self.peer.window_shift;
        let is_first = self.socket().state() == State::SynReceived;
        if is_first || acknowledged > self.peer.acknowledged {
            self.advance(arrival, if is_first { acknowledged } else { self.peer.acknowledged });
            (self.peer.acknowledged, self.peer.repeats) = (acknowledged, 0);
            self.peer.recovering_until.take_if(|until| *until <= acknowledged);
            if self.peer.recovering_until.is_some() {
                // RFC 6582, section 3.2: the next segment was lost too. smoltcp would wait for its timer.
                self.repeat(arrival, LOSS_REPEATS);
            }
        } else if acknowledged < self.peer.acknowledged {
            return;
        } else if payload_bytes == 0 && !fin && acknowledged < self.sent.next {
            // One that answers a large segment stands for several (RFC 6675, section 4).
            let sacked =
                arrival.sacked_bytes().div_ceil(SEGMENT_BYTES).min(LOSS_REPEATS.into()) as u8;
            if window_bytes != self.peer.window_bytes {
                self.show(arrival, acknowledged, false);
            }
            let least = u8::from(window_bytes == self.peer.window_bytes && window_bytes > 0);
            self.repeat(arrival, sacked.saturating_sub(self.peer.repeats).max(least));
        } else if window_bytes != self.peer.window_bytes {
            self.show(arrival, acknowledged, false);
        }
        self.peer.window_bytes = window_bytes;
    }

    /// Takes smoltcp from `step` to what the segment acknowledges.
    fn advance<D: Device>(&mut self, arrival: &mut Arrival<'_, D>, mut step: TcpSeqNumber) {
        let Segment { acknowledged, window_field, header_offset, .. } = *arrival.segment;
        let set_window = |packet: &mut [u8], field| {
            TcpPacket::new_unchecked(&mut packet[header_offset..]).set_window_len(field);
        };
        // Only an open window stops smoltcp's probing. It would go on with nothing left to send,
        // and after its FIN is acknowledged, without a pause.
        set_window(arrival.packet, window_field.max(1));
        while step + ACK_STEP_BYTES < acknowledged && self.peer.recovering_until.is_none() {
            step += ACK_STEP_BYTES;
            self.show(arrival, step, false);
        }
        self.show(arrival, acknowledged, false);
        if window_field == 0 && self.socket().is_active() {
            set_window(arrival.packet, 0);
            self.show(arrival, acknowledged, false);
        }
    }

    fn repeat<D: Device>(&mut self, arrival: &mut Arrival<'_, D>, times: u8) {
        // With only a FIN in flight, smoltcp would stop its timer and send nothing.
        for _ in 0..if self.socket().send_queue() > 0 { times } else { 0 } {
            self.show(arrival, self.peer.acknowledged, false);
            self.peer.repeats = self.peer.repeats.saturating_add(1);
            if self.peer.repeats == LOSS_REPEATS {
                self.peer.recovering_until.get_or_insert(self.sent.next);
            }
        }
    }

    /// Feeds smoltcp the segment's header, with these in it. The options go, since it would drop a
    /// segment with a bad one that has counted here. Its checksums are not looked at again.
    fn show<D: Device>(
        &mut self,
        arrival: &mut Arrival<'_, D>,
        acknowledged: TcpSeqNumber,
        fin: bool,
    ) {
        let Segment { flow, header_offset, .. } = *arrival.segment;
        let packet = &mut arrival.packet[..header_offset + TCP_HEADER_LEN];
        Ipv4Packet::new_unchecked(&mut *packet)
            .set_total_len((header_offset + TCP_HEADER_LEN) as u16);
        let mut header = TcpPacket::new_unchecked(&mut packet[header_offset..]);
        header.set_header_len(TCP_HEADER_LEN as u8);
        header.set_seq_number(self.peer.inner_sequence());
        header.set_ack_number(inner(acknowledged, self.outbox.offset));
        header.set_fin(fin);
        header.set_psh(false);
        self.feed(arrival.engines, arrival.link, flow, packet);
    }
}

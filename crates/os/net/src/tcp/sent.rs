//! What a connection has told its peer, read off its segments, as smoltcp keeps it private.

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    IPV4_HEADER_LEN, IpProtocol, Ipv4Packet, Ipv4Repr, TCP_HEADER_LEN, TcpControl, TcpPacket,
    TcpRepr, TcpSeqNumber,
};

use crate::device::Device;
use crate::ip::{Flow, MTU_BYTES};
use crate::link::Link;

/// The payload of a full segment.
pub(super) const SEGMENT_BYTES: usize = MTU_BYTES - IPV4_HEADER_LEN - TCP_HEADER_LEN;

#[derive(Clone, Copy, Default)]
pub(super) struct Sent {
    /// The sequence number of the SYN, once that has gone.
    pub initial: Option<TcpSeqNumber>,
    /// One past the highest sequence number used.
    pub next: TcpSeqNumber,
    /// One past the last segment that was not full.
    pub short_end: TcpSeqNumber,
    pub acknowledged: Option<TcpSeqNumber>,
    /// The last window as it was written, the scale of those after the SYN, and the window in bytes.
    pub window_field: u16,
    pub window_shift: u8,
    pub window_bytes: usize,
    /// Bytes taken in order since the last acknowledgement.
    pub owed_bytes: usize,
    pub fin: bool,
}

impl Sent {
    pub fn record(&mut self, packet: &[u8]) {
        let Some(Ok(segment)) = packet.get(IPV4_HEADER_LEN..).map(TcpPacket::new_checked) else {
            return;
        };
        if segment.rst() {
            return;
        }
        let end = segment.seq_number() + segment.segment_len();
        if segment.syn() {
            (self.initial, self.next, self.short_end) = (Some(segment.seq_number()), end, end);
            self.window_shift = window_shift(packet).unwrap_or(0);
            // RFC 7323, section 2.2: the window in a SYN is not scaled.
            self.window_field = segment.window_len() >> self.window_shift;
            self.window_bytes = segment.window_len().into();
        } else {
            self.window_field = segment.window_len();
            self.window_bytes = usize::from(self.window_field) << self.window_shift;
        }
        if end > self.next {
            self.next = end;
            if segment.payload().len() < SEGMENT_BYTES {
                self.short_end = end;
            }
        }
        self.acknowledged = segment.ack().then(|| segment.ack_number());
        self.owed_bytes = 0;
        self.fin |= segment.fin();
    }

    /// Repeats the last acknowledgement, in an empty segment numbered `sequence`.
    pub fn repeat<D: Device>(
        &self,
        link: &mut Link<D>,
        flow: Flow,
        sequence: TcpSeqNumber,
        hop_limit: u8,
    ) {
        if let Some(acknowledged) = self.acknowledged {
            acknowledge(link, flow, (sequence, acknowledged), self.window_field, hop_limit);
        }
    }
}

/// The window scale that a SYN offers.
pub(super) fn window_shift(packet: &[u8]) -> Option<u8> {
    let packet = Ipv4Packet::new_checked(packet).ok()?;
    let segment = TcpPacket::new_checked(packet.payload()).ok()?;
    let (source, destination) = (packet.src_addr().into(), packet.dst_addr().into());
    TcpRepr::parse(&segment, &source, &destination, &ChecksumCapabilities::ignored())
        .ok()?
        .window_scale
}

/// Sends an empty segment.
pub(super) fn acknowledge<D: Device>(
    link: &mut Link<D>,
    flow: Flow,
    (sequence, acknowledged): (TcpSeqNumber, TcpSeqNumber),
    window_field: u16,
    hop_limit: u8,
) {
    let segment = TcpRepr {
        src_port: flow.local.port(),
        dst_port: flow.peer.port(),
        control: TcpControl::None,
        seq_number: sequence,
        ack_number: Some(acknowledged),
        window_len: window_field,
        window_scale: None,
        max_seg_size: None,
        sack_permitted: false,
        sack_ranges: [None; 3],
        timestamp: None,
        payload: &[],
    };
    let (src_addr, dst_addr) = (flow.local.address(), flow.peer.address());
    let header = Ipv4Repr {
        src_addr,
        dst_addr,
        next_header: IpProtocol::Tcp,
        payload_len: segment.buffer_len(),
        hop_limit,
    };
    if let Some(room) = link.payload(header) {
        segment.emit(
            &mut TcpPacket::new_unchecked(room),
            &src_addr.into(),
            &dst_addr.into(),
            &ChecksumCapabilities::default(),
        );
    }
}

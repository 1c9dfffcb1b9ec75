//! What a connection tells its peer. smoltcp keeps its side private, so that is read off its segments.

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    IPV4_HEADER_LEN, IpProtocol, Ipv4Repr, TCP_HEADER_LEN, TcpControl, TcpOption, TcpPacket,
    TcpRepr, TcpSeqNumber,
};

use super::inbox::{Inbox, WINDOW_SHIFT};
use crate::device::Device;
use crate::ip::{DEFAULT_TIME_TO_LIVE, Flow, MTU_BYTES};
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
    /// Bytes taken in order since the last acknowledgement.
    pub owed_bytes: usize,
    pub fin: bool,
}

impl Sent {
    /// Writes the wire's numbers into a segment from smoltcp, and notes what it says.
    pub fn complete(
        &mut self,
        packet: &mut [u8],
        inbox: &mut Inbox,
        offset: i32,
        piece_bytes: Option<u16>,
    ) {
        let Some(Ok(mut segment)) = packet.get_mut(IPV4_HEADER_LEN..).map(TcpPacket::new_checked)
        else {
            return;
        };
        segment.set_seq_number(TcpSeqNumber(segment.seq_number().0.wrapping_add(offset)));
        let acknowledged = inbox.next.filter(|_| segment.ack());
        acknowledged.inspect(|&next| segment.set_ack_number(next));
        if segment.rst() {
            return;
        }
        segment.set_window_len(inbox.offer(segment.syn()));
        let end = segment.seq_number() + segment.segment_len();
        if segment.syn() {
            (self.initial, self.next, self.short_end) = (Some(segment.seq_number()), end, end);
            set_window_scale(segment.options_mut());
        }
        if end > self.next {
            self.next = end;
            let payload_bytes = segment.payload_mut().len();
            let piece_bytes = piece_bytes.map_or(SEGMENT_BYTES, usize::from);
            if payload_bytes == 0 || payload_bytes % piece_bytes != 0 {
                self.short_end = end;
            }
        }
        (self.acknowledged, self.owed_bytes) = (acknowledged, 0);
        self.fin |= segment.fin();
    }
}

fn set_window_scale(mut options: &mut [u8]) {
    while let Ok((rest, option)) = TcpOption::parse(options) {
        if let TcpOption::WindowScale(_) = option {
            TcpOption::WindowScale(WINDOW_SHIFT).emit(options);
            return;
        }
        let length = options.len() - rest.len();
        options = &mut options[length..];
    }
}

pub(super) fn empty_segment(
    flow: Flow,
    (sequence, acknowledged): (TcpSeqNumber, TcpSeqNumber),
    window_field: u16,
) -> TcpRepr<'static> {
    TcpRepr {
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
    }
}

pub(super) fn ip_header(flow: Flow, segment: &TcpRepr<'_>, hop_limit: u8) -> Ipv4Repr {
    Ipv4Repr {
        src_addr: flow.local.address(),
        dst_addr: flow.peer.address(),
        next_header: IpProtocol::Tcp,
        payload_len: segment.buffer_len(),
        hop_limit,
    }
}

pub(super) fn emit(segment: &TcpRepr<'_>, header: Ipv4Repr, room: &mut [u8]) {
    let (source, destination) = (header.src_addr.into(), header.dst_addr.into());
    let room = &mut TcpPacket::new_unchecked(room);
    segment.emit(room, &source, &destination, &ChecksumCapabilities::default());
}

pub(super) fn send_segment<D: Device>(
    link: &mut Link<D>,
    flow: Flow,
    segment: &TcpRepr<'_>,
    hop_limit: u8,
) {
    let header = ip_header(flow, segment, hop_limit);
    if let Some(room) = link.payload(header) {
        emit(segment, header, room);
    }
}

/// Sends an empty segment that belongs to no connection.
pub(super) fn acknowledge<D: Device>(
    link: &mut Link<D>,
    flow: Flow,
    numbers: (TcpSeqNumber, TcpSeqNumber),
) {
    send_segment(link, flow, &empty_segment(flow, numbers, 0), DEFAULT_TIME_TO_LIVE);
}

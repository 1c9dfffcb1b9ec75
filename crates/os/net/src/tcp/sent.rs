//! What a connection tells its peer. smoltcp keeps its side private, so that is read off its segments.

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    IPV4_HEADER_LEN, IpProtocol, Ipv4Repr, TCP_HEADER_LEN, TcpControl, TcpOption, TcpPacket,
    TcpRepr, TcpSeqNumber,
};

use super::inbox::{Inbox, WINDOW_SHIFT};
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
    /// Bytes taken in order since the last acknowledgement.
    pub owed_bytes: usize,
    pub fin: bool,
}

impl Sent {
    /// Writes the inbox's numbers into a segment from smoltcp, and notes what it says.
    pub fn complete(&mut self, packet: &mut [u8], inbox: &mut Inbox, piece_bytes: Option<u16>) {
        let Some(Ok(mut segment)) = packet.get_mut(IPV4_HEADER_LEN..).map(TcpPacket::new_checked)
        else {
            return;
        };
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

/// Sends an empty segment, which may tell of a run of bytes beyond a gap.
pub(super) fn acknowledge<D: Device>(
    link: &mut Link<D>,
    flow: Flow,
    (sequence, acknowledged): (TcpSeqNumber, TcpSeqNumber),
    (window_field, early): (u16, Option<(u32, u32)>),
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
        sack_ranges: [early, None, None],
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

//! Reads the guest's IP packets, and writes the few that the launcher sends.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    Icmpv4Message, Icmpv4Packet, IpProtocol, Ipv4Packet, Ipv4Repr, TcpPacket, TcpSeqNumber,
    UDP_HEADER_LEN, UdpPacket, UdpRepr,
};

use crate::network::Intercept;

/// What fits in one frame. The guest does not reassemble fragments.
pub(super) const MAX_DATAGRAM_BYTES: usize = 1472;
/// The longest IP header and the longest TCP header.
pub(super) const MAX_HEADER_BYTES: usize = 120;
const ICMP_HEADER_BYTES: usize = 8;
const TIME_TO_LIVE: u8 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Flow {
    pub guest: SocketAddrV4,
    /// The other end, as the guest sees it.
    pub remote: SocketAddrV4,
}

pub(super) struct Packet<'a> {
    pub flow: Flow,
    pub content: Content<'a>,
    /// From the IP header on. A TCP segment's data is left out.
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy)]
pub(super) enum Content<'a> {
    Opening(TcpSeqNumber),
    Reset(TcpSeqNumber),
    Datagram(&'a [u8]),
}

impl<'a> Packet<'a> {
    /// Checksums are not checked: a guest may leave them to its device.
    pub(super) fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let ip = Ipv4Packet::new_checked(bytes).ok()?;
        let (from, to, content) = match ip.next_header() {
            IpProtocol::Udp => {
                let udp = UdpPacket::new_checked(ip.payload()).ok()?;
                (udp.src_port(), udp.dst_port(), Content::Datagram(udp.payload()))
            }
            IpProtocol::Tcp => {
                let tcp = TcpPacket::new_checked(ip.payload()).ok()?;
                bytes = bytes.get(..usize::from(ip.header_len() + tcp.header_len()))?;
                let content = match (tcp.rst(), tcp.syn() && !tcp.ack()) {
                    (true, _) => Content::Reset(tcp.seq_number()),
                    (_, true) => Content::Opening(tcp.seq_number()),
                    _ => return None,
                };
                (tcp.src_port(), tcp.dst_port(), content)
            }
            _ => return None,
        };
        let guest = SocketAddrV4::new(ip.src_addr(), from);
        let flow = Flow { guest, remote: SocketAddrV4::new(ip.dst_addr(), to) };
        (from != 0 && to != 0).then_some(Self { flow, content, bytes })
    }
}

/// The codes of ICMP's "destination unreachable" (RFC 792).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    /// `ENETUNREACH`.
    Network = 0,
    /// `EHOSTUNREACH`.
    Host = 1,
    /// `ECONNREFUSED`, for TCP too (RFC 1122, 4.2.3.9).
    Port = 3,
}

impl Refusal {
    pub(super) fn of(error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NetworkUnreachable => Self::Network,
            io::ErrorKind::HostUnreachable | io::ErrorKind::TimedOut => Self::Host,
            _ => Self::Port,
        }
    }
}

/// An IP packet whose payload `fill` writes.
pub(super) fn build(
    (from, to): (Ipv4Addr, Ipv4Addr),
    protocol: IpProtocol,
    payload_bytes: usize,
    fill: impl FnOnce(&mut [u8]),
) -> Vec<u8> {
    let header = Ipv4Repr {
        src_addr: from,
        dst_addr: to,
        next_header: protocol,
        payload_len: payload_bytes,
        hop_limit: TIME_TO_LIVE,
    };
    let mut packet = vec![0; header.buffer_len() + payload_bytes];
    header.emit(&mut Ipv4Packet::new_unchecked(&mut packet), &ChecksumCapabilities::default());
    fill(&mut packet[header.buffer_len()..]);
    packet
}

pub(super) fn datagram(from: SocketAddrV4, to: SocketAddrV4, payload: &[u8]) -> Vec<u8> {
    build((*from.ip(), *to.ip()), IpProtocol::Udp, UDP_HEADER_LEN + payload.len(), |room| {
        UdpRepr { src_port: from.port(), dst_port: to.port() }.emit(
            &mut UdpPacket::new_unchecked(room),
            &(*from.ip()).into(),
            &(*to.ip()).into(),
            payload.len(),
            |room| room.copy_from_slice(payload),
            &ChecksumCapabilities::default(),
        );
    })
}

/// Gives the guest a datagram from the flow's other end.
pub(super) fn deliver(intercept: &Intercept, flow: Flow, payload: &[u8]) {
    if payload.len() <= MAX_DATAGRAM_BYTES {
        intercept.send(&datagram(flow.remote, flow.guest, payload), *flow.guest.ip());
    }
}

/// Tells the guest that the packet which starts with `cause` did not arrive.
pub(super) fn refuse(intercept: &Intercept, flow: Flow, cause: &[u8], refusal: Refusal) {
    let quote = &cause[..cause.len().min(MAX_HEADER_BYTES)];
    let ends = (*flow.remote.ip(), *flow.guest.ip());
    let packet = build(ends, IpProtocol::Icmp, ICMP_HEADER_BYTES + quote.len(), |room| {
        room[ICMP_HEADER_BYTES..].copy_from_slice(quote);
        let mut message = Icmpv4Packet::new_unchecked(room);
        message.set_msg_type(Icmpv4Message::DstUnreachable);
        message.set_msg_code(refusal as u8);
        message.fill_checksum();
    });
    intercept.send(&packet, ends.1);
}

/// Gives the namespace's kernel a SYN that was held back: the `bytes` of an opening [`Packet`].
pub(super) fn repeat(intercept: &Intercept, flow: Flow, opening: &[u8]) {
    let segment = &opening[Ipv4Packet::new_unchecked(opening).header_len().into()..];
    let (from, to) = (*flow.guest.ip(), *flow.remote.ip());
    let packet = build((from, to), IpProtocol::Tcp, segment.len(), |room| {
        room.copy_from_slice(segment);
        TcpPacket::new_unchecked(room).fill_checksum(&from.into(), &to.into());
    });
    intercept.send(&packet, to);
}

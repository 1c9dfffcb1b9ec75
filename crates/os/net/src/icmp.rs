//! ICMP (RFC 792): echo replies, and news of packets that were not delivered.

use smoltcp::wire::{
    IPV4_HEADER_LEN, Icmpv4DstUnreachable, Icmpv4Message, Icmpv4Packet, IpProtocol, Ipv4Packet,
    Ipv4Repr, TcpSeqNumber,
};

use crate::device::Device;
use crate::ip::{DEFAULT_TIME_TO_LIVE, Flow};
use crate::stack::Stack;
use crate::types::{Endpoint, NetError};

const HEADER_BYTES: usize = 8;
/// An error quotes a packet's IP header and this much of its payload.
const QUOTED_BYTES: usize = 8;

impl<D: Device> Stack<D> {
    pub fn receive_icmp(&mut self, header: Ipv4Repr, payload: &[u8]) {
        let Ok(message) = Icmpv4Packet::new_checked(payload) else { return };
        if !message.verify_checksum() {
            return;
        }
        match message.msg_type() {
            // The identifier and the sequence number go back with the data.
            Icmpv4Message::EchoRequest => self.answer(
                header,
                Icmpv4Message::EchoReply,
                0,
                &payload[4..HEADER_BYTES],
                &payload[HEADER_BYTES..],
            ),
            Icmpv4Message::DstUnreachable => {
                let error = match Icmpv4DstUnreachable::from(message.msg_code()) {
                    Icmpv4DstUnreachable::FragRequired => return,
                    Icmpv4DstUnreachable::PortUnreachable => NetError::ConnectionRefused,
                    Icmpv4DstUnreachable::NetUnreachable => NetError::NetworkUnreachable,
                    _ => NetError::HostUnreachable,
                };
                self.report_undelivered(&payload[HEADER_BYTES..], error);
            }
            _ => {}
        }
    }

    pub fn send_port_unreachable(&mut self, header: Ipv4Repr, packet: Ipv4Packet<&[u8]>) {
        let quoted_bytes = usize::from(packet.header_len()) + QUOTED_BYTES;
        if let Some(quote) = packet.into_inner().get(..quoted_bytes) {
            let code = Icmpv4DstUnreachable::PortUnreachable.into();
            self.answer(header, Icmpv4Message::DstUnreachable, code, &[0; 4], quote);
        }
    }

    /// Sends a message to the sender of `cause`. `word` is the second half of its header.
    fn answer(&mut self, cause: Ipv4Repr, kind: Icmpv4Message, code: u8, word: &[u8], data: &[u8]) {
        let Some(room) = self.link.payload(Ipv4Repr {
            src_addr: cause.dst_addr,
            dst_addr: cause.src_addr,
            next_header: IpProtocol::Icmp,
            payload_len: HEADER_BYTES + data.len(),
            hop_limit: DEFAULT_TIME_TO_LIVE,
        }) else {
            return;
        };
        room[4..HEADER_BYTES].copy_from_slice(word);
        room[HEADER_BYTES..].copy_from_slice(data);
        let mut message = Icmpv4Packet::new_unchecked(room);
        message.set_msg_type(kind);
        message.set_msg_code(code);
        message.fill_checksum();
    }

    /// Tells the socket that sent `packet`, of which only the start is needed.
    pub fn report_undelivered(&mut self, packet: &[u8], error: NetError) {
        if packet.len() < IPV4_HEADER_LEN {
            return;
        }
        let header = Ipv4Packet::new_unchecked(packet);
        let payload = packet.get(header.header_len().into()..);
        // TCP and UDP both start with the two ports, and TCP goes on with its sequence number.
        let Some(&[a, b, c, d, ref sequence @ ..]) =
            payload.and_then(<[u8]>::first_chunk::<QUOTED_BYTES>)
        else {
            return;
        };
        let flow = Flow {
            local: Endpoint::new(header.src_addr(), u16::from_be_bytes([a, b])),
            peer: Endpoint::new(header.dst_addr(), u16::from_be_bytes([c, d])),
        };
        match header.next_header() {
            IpProtocol::Udp => self.fail_datagram(flow, error),
            IpProtocol::Tcp => {
                self.fail_handshake(flow, TcpSeqNumber(i32::from_be_bytes(*sequence)), error)
            }
            _ => {}
        }
    }
}

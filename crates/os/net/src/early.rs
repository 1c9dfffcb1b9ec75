//! Holds packets that reach a restarted stack before their socket, or the lease, is back.
//!
//! Refusing one would turn a client away from a service that is there, and dropping a SYN would
//! cost that client a second.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use gates::Packet;
use smoltcp::wire::{IpProtocol, Ipv4Packet, Ipv4Repr, TcpPacket, UdpPacket};

use crate::budget::filled;
use crate::clock::{NEVER, SECOND_NS};
use crate::device::{Check, Device};
use crate::stack::Stack;
use crate::types::{Endpoint, Protocol};

/// How long after a restart packets are held. By then a client has sent its SYN again.
pub(crate) const HOLD_NS: u64 = SECOND_NS;
/// More are dropped, and so are large ones.
pub(crate) const MAX_HELD_PACKETS: usize = 1024;

#[derive(Default)]
pub(crate) struct Early {
    until_ns: u64,
    packets: VecDeque<(Ipv4Repr, Vec<u8>, Check)>,
}

impl<D: Device> Stack<D> {
    /// Says that this stack takes the place of one that has crashed.
    pub fn expect_restoration(&mut self, now_ns: u64) {
        self.early.until_ns = now_ns + HOLD_NS;
    }

    /// Whether a packet from the wire is one to [`Self::hold`].
    #[inline]
    pub fn is_early(&self, header: &Ipv4Repr, packet: &[u8]) -> bool {
        self.link.now_ns < self.early.until_ns && self.lacks_taker(header, packet)
    }

    fn lacks_taker(&self, header: &Ipv4Repr, packet: &[u8]) -> bool {
        let Ok(packet) = Ipv4Packet::new_checked(packet) else { return false };
        match header.next_header {
            IpProtocol::Tcp | IpProtocol::Udp if self.link.addresses.is_none() => true,
            IpProtocol::Tcp => TcpPacket::new_checked(packet.payload()).is_ok_and(|tcp| {
                let local = Endpoint::new(header.dst_addr, tcp.dst_port());
                tcp.syn() && !tcp.ack() && self.listener_at(local).is_none()
            }),
            IpProtocol::Udp => UdpPacket::new_checked(packet.payload())
                .is_ok_and(|udp| self.ports.bound(Protocol::Udp, udp.dst_port()).is_empty()),
            _ => false,
        }
    }

    pub fn hold(&mut self, header: Ipv4Repr, packet: &[u8], check: Check) {
        let packets = &mut self.early.packets;
        if packets.len() < MAX_HELD_PACKETS
            && packet.len() <= Packet::MAX_FRAME_BYTES
            && packets.try_reserve(1).is_ok()
            && let Ok(mut copy) = filled(0, packet.len())
        {
            copy.copy_from_slice(packet);
            packets.push_back((header, copy, check));
        }
    }

    /// Asks for a turn if a held packet may have been waiting for a socket that is now there.
    pub fn note_taker(&mut self) {
        self.link_is_dirty |= !self.early.packets.is_empty();
    }

    /// Receives the packets that need wait no longer, and returns when the next turn is due.
    pub fn release_early(&mut self) -> u64 {
        let count = self.early.packets.len();
        if count == 0 {
            return NEVER;
        }
        for _ in 0..count {
            let Some((header, mut packet, check)) = self.early.packets.pop_front() else { break };
            if self.is_early(&header, &packet) {
                self.early.packets.push_back((header, packet, check));
            } else if self.link.is_remote_host(header.src_addr) {
                self.receive_packet(header, &mut packet, check);
            }
        }
        if self.early.packets.is_empty() {
            self.early.packets = VecDeque::new();
        }
        // What was released may have left its socket something to send.
        if self.early.packets.len() < count { self.link.now_ns } else { self.early.until_ns }
    }
}

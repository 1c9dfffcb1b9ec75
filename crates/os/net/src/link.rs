//! Routes IP packets to the loopback queue or, framed for Ethernet, to the device.
//!
//! smoltcp's own Ethernet layer is not used: it sends one ARP request a second for all neighbours
//! together, holds no packet meanwhile, and has no loopback beside a device.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::net::Ipv4Addr;

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, ETHERNET_HEADER_LEN, EthernetAddress, EthernetFrame,
    EthernetProtocol, EthernetRepr, Ipv4Packet, Ipv4Repr,
};

use crate::budget::filled;
use crate::device::Device;
use crate::neighbors::Neighbors;
use crate::settings::{Addresses, is_host};
use crate::types::NetError;

/// Senders wait while the loopback queue holds this many packets or bytes.
const LOOPBACK_PACKETS: usize = 256;
const LOOPBACK_BYTES: usize = 512 << 10;

enum Route {
    Loopback,
    Broadcast,
    Via(Ipv4Addr),
}

/// How much of a TCP segment's checksum its sender has to work out.
#[derive(Clone, Copy)]
pub(crate) enum Summing {
    Whole,
    /// The device adds the rest.
    PseudoHeader,
    Nothing,
}

pub(crate) struct Link<D> {
    pub device: D,
    pub addresses: Option<Addresses>,
    pub now_ns: u64,
    /// The zone of the socket that is sending, or of the looped-back packet that is being received.
    pub zone: u32,
    hardware: EthernetAddress,
    neighbors: Neighbors,
    loopback: VecDeque<(u32, Vec<u8>)>,
    loopback_bytes: usize,
}

impl<D: Device> Link<D> {
    pub fn new(device: D, hardware: EthernetAddress) -> Self {
        Self {
            device,
            addresses: None,
            now_ns: 0,
            zone: 0,
            hardware,
            neighbors: Neighbors::new(),
            loopback: VecDeque::new(),
            loopback_bytes: 0,
        }
    }

    pub fn forget_neighbors(&mut self) {
        self.neighbors = Neighbors::new();
    }

    pub fn hardware(&self) -> EthernetAddress {
        self.hardware
    }

    fn own_address(&self) -> Option<Ipv4Addr> {
        self.addresses.map(|addresses| addresses.own.address())
    }

    pub fn is_local(&self, address: Ipv4Addr) -> bool {
        address.is_loopback() || self.own_address() == Some(address)
    }

    pub fn is_broadcast(&self, address: Ipv4Addr) -> bool {
        address.is_broadcast()
            || self.addresses.is_some_and(|addresses| addresses.own.broadcast() == Some(address))
    }

    /// Whether a frame from the wire may claim to come from `address`.
    pub fn is_remote_host(&self, address: Ipv4Addr) -> bool {
        is_host(address) && !self.is_local(address) && !self.is_broadcast(address)
    }

    fn route(&self, destination: Ipv4Addr) -> Option<Route> {
        if self.is_local(destination) {
            return Some(Route::Loopback);
        }
        let addresses = self.addresses?;
        if self.is_broadcast(destination) {
            Some(Route::Broadcast)
        } else if !is_host(destination) {
            None
        } else if addresses.own.contains_addr(&destination) {
            Some(Route::Via(destination))
        } else {
            addresses.gateway.map(Route::Via)
        }
    }

    /// The address from which a socket bound to `bound` reaches `destination`.
    pub fn source_for(&self, bound: Ipv4Addr, destination: Ipv4Addr) -> Result<Ipv4Addr, NetError> {
        let route = self.route(destination).ok_or(NetError::NetworkUnreachable)?;
        if bound.is_loopback() && !matches!(route, Route::Loopback) {
            Err(NetError::Invalid)
        } else if self.is_local(bound) {
            Ok(bound)
        } else if destination.is_loopback() {
            Ok(Ipv4Addr::LOCALHOST)
        } else {
            self.own_address().ok_or(NetError::NetworkUnreachable)
        }
    }

    /// Whether a packet to `destination` can be taken now, rather than dropped for want of room.
    pub fn has_room(&mut self, destination: Ipv4Addr) -> bool {
        if self.is_local(destination) {
            self.loopback.len() < LOOPBACK_PACKETS && self.loopback_bytes < LOOPBACK_BYTES
        } else {
            self.addresses.is_none() || self.device.has_room()
        }
    }

    /// Whether a packet to another host would leave at once. If its way is not known, this asks.
    pub fn prepare_for(&mut self, destination: Ipv4Addr) -> bool {
        let Some(Route::Via(hop)) = self.route(destination) else { return false };
        self.neighbors.seek(hop, self.now_ns);
        self.neighbors.look_up(hop, self.now_ns).is_some() && self.device.has_room()
    }

    /// Whether a TCP segment to `destination` may be longer than a wire takes.
    pub fn takes_large(&mut self, destination: Ipv4Addr) -> bool {
        match self.route(destination) {
            Some(Route::Loopback) => true,
            Some(Route::Via(hop)) if self.device.offloads().segments => {
                self.neighbors.look_up(hop, self.now_ns).is_some()
            }
            _ => false,
        }
    }

    /// Queues an IP packet, which the caller must fill at once. `None` means that it is lost.
    pub fn packet(&mut self, destination: Ipv4Addr, bytes: usize) -> Option<&mut [u8]> {
        let hardware = match self.route(destination)? {
            Route::Loopback => return self.loopback_packet(destination, bytes),
            Route::Broadcast => EthernetAddress::BROADCAST,
            Route::Via(hop) => match self.neighbors.look_up(hop, self.now_ns) {
                Some(hardware) => hardware,
                None => return self.neighbors.wait_for(hop, bytes, self.now_ns),
            },
        };
        frame(&mut self.device, self.hardware, hardware, EthernetProtocol::Ipv4, bytes)
    }

    /// Like [`Self::packet`], for a TCP segment. One that is large comes with the size of its pieces.
    pub fn segment(
        &mut self,
        destination: Ipv4Addr,
        bytes: usize,
        piece_bytes: Option<u16>,
    ) -> Option<(&mut [u8], Summing)> {
        let summing = match self.route(destination)? {
            Route::Loopback => Summing::Nothing,
            Route::Via(hop)
                if self.device.offloads().checksums
                    && let Some(hardware) = self.neighbors.look_up(hop, self.now_ns) =>
            {
                let frame =
                    self.device.transmit_segment(ETHERNET_HEADER_LEN + bytes, piece_bytes)?;
                let packet = address(frame, self.hardware, hardware, EthernetProtocol::Ipv4);
                return Some((packet, Summing::PseudoHeader));
            }
            _ => Summing::Whole,
        };
        Some((self.packet(destination, bytes)?, summing))
    }

    /// Like [`Self::packet`], but writes the header and returns the payload.
    pub fn payload(&mut self, header: Ipv4Repr) -> Option<&mut [u8]> {
        let packet = self.packet(header.dst_addr, header.buffer_len() + header.payload_len)?;
        header.emit(&mut Ipv4Packet::new_unchecked(&mut *packet), &ChecksumCapabilities::default());
        Some(&mut packet[header.buffer_len()..])
    }

    fn loopback_packet(&mut self, destination: Ipv4Addr, bytes: usize) -> Option<&mut [u8]> {
        self.has_room(destination).then_some(())?;
        self.loopback.try_reserve(1).ok()?;
        self.loopback.push_back((self.zone, filled(0, bytes).ok()?));
        self.loopback_bytes += bytes;
        self.loopback.back_mut().map(|(_, packet)| packet.as_mut_slice())
    }

    pub fn looped_back_packets(&self) -> usize {
        self.loopback.len()
    }

    pub fn take_looped_back(&mut self) -> Option<Vec<u8>> {
        let packet;
        (self.zone, packet) = self.loopback.pop_front()?;
        self.loopback_bytes -= packet.len();
        Some(packet)
    }

    /// Whether the packet that is being received, from `source`, may reach a socket of `zone`.
    pub fn reaches(&self, source: Ipv4Addr, zone: u32) -> bool {
        self.zone == zone || !self.is_local(source)
    }

    /// Whether a frame to `destination` is meant for this machine.
    pub fn accepts(&self, destination: EthernetAddress) -> bool {
        destination == self.hardware || destination.is_broadcast()
    }

    pub fn receive_arp(&mut self, payload: &[u8]) {
        let parsed = ArpPacket::new_checked(payload).and_then(|packet| ArpRepr::parse(&packet));
        let Ok(ArpRepr::EthernetIpv4 {
            operation,
            source_hardware_addr: hardware,
            source_protocol_addr: sender,
            target_protocol_addr: target,
            ..
        }) = parsed
        else {
            return;
        };
        if !hardware.is_unicast() {
            return;
        }
        let for_us = self.own_address() == Some(target);
        if for_us && operation == ArpOperation::Request {
            send_arp(
                &mut self.device,
                ArpOperation::Reply,
                (self.hardware, target),
                (hardware, sender),
            );
        }
        if self.is_remote_host(sender) {
            for packet in self.neighbors.learn(sender, hardware, for_us, self.now_ns) {
                let room = frame(
                    &mut self.device,
                    self.hardware,
                    hardware,
                    EthernetProtocol::Ipv4,
                    packet.len(),
                );
                if let Some(room) = room {
                    room.copy_from_slice(&packet);
                }
            }
        }
    }

    /// Sends the ARP requests that are due, and returns the packets that cannot be delivered.
    pub fn resolve(&mut self) -> Vec<Vec<u8>> {
        let own = (self.hardware, self.own_address().unwrap_or(Ipv4Addr::UNSPECIFIED));
        self.neighbors.poll(self.now_ns, |address| {
            send_arp(
                &mut self.device,
                ArpOperation::Request,
                own,
                (EthernetAddress::BROADCAST, address),
            );
        })
    }

    pub fn deadline_ns(&self) -> u64 {
        if self.loopback.is_empty() { self.neighbors.deadline_ns() } else { self.now_ns }
    }

    pub fn has_unsent(&mut self) -> bool {
        !self.loopback.is_empty() || self.neighbors.has_waiting() || self.device.has_unsent()
    }
}

/// Queues a frame, and returns its payload.
fn frame(
    device: &mut impl Device,
    src_addr: EthernetAddress,
    dst_addr: EthernetAddress,
    ethertype: EthernetProtocol,
    payload_bytes: usize,
) -> Option<&mut [u8]> {
    let frame = device.transmit(ETHERNET_HEADER_LEN + payload_bytes)?;
    Some(address(frame, src_addr, dst_addr, ethertype))
}

/// Writes a frame's header, and returns its payload.
fn address(
    frame: &mut [u8],
    src_addr: EthernetAddress,
    dst_addr: EthernetAddress,
    ethertype: EthernetProtocol,
) -> &mut [u8] {
    EthernetRepr { src_addr, dst_addr, ethertype }
        .emit(&mut EthernetFrame::new_unchecked(&mut *frame));
    &mut frame[ETHERNET_HEADER_LEN..]
}

fn send_arp(
    device: &mut impl Device,
    operation: ArpOperation,
    source: (EthernetAddress, Ipv4Addr),
    target: (EthernetAddress, Ipv4Addr),
) {
    let message = ArpRepr::EthernetIpv4 {
        operation,
        source_hardware_addr: source.0,
        source_protocol_addr: source.1,
        target_hardware_addr: target.0,
        target_protocol_addr: target.1,
    };
    if let Some(room) =
        frame(device, source.0, target.0, EthernetProtocol::Arp, message.buffer_len())
    {
        message.emit(&mut ArpPacket::new_unchecked(room));
    }
}

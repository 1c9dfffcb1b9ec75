//! The stack's state, and one turn of its work.

use gates::Handle;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    ArpOperation, ArpPacket, DHCP_CLIENT_PORT, DHCP_SERVER_PORT, EthernetAddress, EthernetFrame,
    EthernetProtocol, IpProtocol, Ipv4Packet, Ipv4Repr, UdpPacket,
};

use crate::budget::Budget;
use crate::clock::{MILLISECOND_NS, NEVER};
use crate::device::{Check, Device};
use crate::dhcp::Dhcp;
use crate::early::Early;
use crate::ip::{Flow, MTU_BYTES};
use crate::link::Link;
use crate::ports::Ports;
use crate::secret::{self, KeyedMap, Numbers, Seed};
use crate::settings::Addressing;
use crate::table::{Holder, Kind, Table};
use crate::tcp::{Disowned, Engines, TimeWait};
use crate::types::{Configuration, NetError, Statistics};

/// The most frames that one turn takes from the device.
const FRAMES_PER_TURN: usize = 128;
/// The most timers that one turn fires, and the most sockets that it lets send.
const SOCKETS_PER_TURN: usize = 256;
/// A turn starts on no further socket once it has sent this many segments.
const SEGMENTS_PER_TURN: usize = 256;
/// How soon to look again at a device that is still sending, should it ring no bell.
const DEVICE_RETRY_NS: u64 = MILLISECOND_NS;

/// How a socket's chance to send ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    Done,
    /// It has used its share of the turn.
    More,
    /// The link has no room.
    Blocked,
}

/// What the service thread does after a turn.
pub(crate) struct Turn {
    pub deadline_ns: u64,
    /// Whether callers should be woken.
    pub news: bool,
}

pub(crate) struct Stack<D> {
    pub link: Link<D>,
    pub table: Table,
    pub ports: Ports,
    pub budget: Budget,
    pub numbers: Numbers,
    pub engines: Engines,
    /// The TCP connections that can still receive a segment.
    pub flows: KeyedMap<Flow, Handle>,
    pub time_wait: TimeWait,
    pub disowned: Disowned,
    pub early: Early,
    /// Whether a gate has left packets in the link, or other work that belongs to no socket.
    pub link_is_dirty: bool,
    pub dhcp: Option<Dhcp>,
    turn_requested: bool,
    /// Sockets that the last turn left for the next, which its deadline provides for.
    left_dirty: usize,
    unsent_is_watched: bool,
}

impl<D: Device> Stack<D> {
    /// `hardware` must be a unicast address.
    pub fn new(
        device: D,
        hardware: EthernetAddress,
        addressing: Addressing,
        seed: Seed,
        memory_bytes: usize,
    ) -> Result<Self, NetError> {
        let (keyed, mut numbers) = secret::split(seed);
        let mut link = Link::new(device, hardware);
        let dhcp = take_addresses(&mut link, addressing, &mut numbers);
        Ok(Self {
            link,
            table: Table::new(),
            ports: Ports::new(keyed),
            budget: Budget::new(memory_bytes),
            engines: Engines::new(numbers.draw()),
            numbers,
            flows: KeyedMap::with_hasher(keyed),
            time_wait: TimeWait::new(keyed)?,
            disowned: Disowned::new(keyed),
            early: Early::default(),
            link_is_dirty: false,
            dhcp,
            turn_requested: false,
            left_dirty: 0,
            unsent_is_watched: false,
        })
    }

    pub fn set_time(&mut self, now_ns: u64) {
        self.link.now_ns = now_ns;
    }

    /// Whether the service thread must be woken. True at most once between two turns.
    pub fn take_turn_request(&mut self) -> bool {
        let wanted = !self.turn_requested
            && (self.link_is_dirty || self.table.dirty.len() > self.left_dirty);
        self.turn_requested |= wanted;
        wanted
    }

    /// Does a bounded amount of receiving and sending.
    pub fn poll(&mut self, now_ns: u64) -> Turn {
        self.set_time(now_ns);
        (self.turn_requested, self.link_is_dirty) = (false, false);
        // Arrivals come first, so that no timer fires for want of an answer that is already here.
        let mut deadline_ns = self.receive_all();
        for _ in 0..SOCKETS_PER_TURN {
            let Some(handle) = self.table.timers.pop_due(now_ns) else { break };
            self.table.dirty.push(handle);
        }
        deadline_ns = deadline_ns.min(self.send_all());
        if let Some(dhcp) = &mut self.dhcp {
            dhcp.poll(&mut self.link);
            deadline_ns = deadline_ns.min(dhcp.deadline_ns());
        }
        deadline_ns = deadline_ns.min(self.release_early()).min(self.probe_disowned());
        for packet in self.link.resolve() {
            self.report_undelivered(&packet, NetError::HostUnreachable);
        }
        self.link.device.flush();
        if self.unsent_is_watched {
            if !self.has_unsent() {
                (self.unsent_is_watched, self.table.news) = (false, true);
            } else if self.link.device.has_unsent() {
                deadline_ns = deadline_ns.min(now_ns + DEVICE_RETRY_NS);
            }
        }
        Turn {
            deadline_ns: deadline_ns
                .min(self.table.timers.deadline_ns())
                .min(self.link.deadline_ns()),
            news: core::mem::take(&mut self.table.news),
        }
    }

    /// Returns when there may be more to receive without a bell.
    fn receive_all(&mut self) -> u64 {
        for _ in 0..self.link.looped_back_packets() {
            if let Some(mut packet) = self.link.take_looped_back()
                && let Some(header) = parse_header(&packet)
            {
                self.receive_packet(header, &mut packet, Check::Needless);
            }
        }
        for _ in 0..FRAMES_PER_TURN {
            let Some((mut frame, check)) = self.link.device.receive() else { return NEVER };
            self.receive_frame(frame.as_mut(), check);
            self.link.device.release(frame);
        }
        self.link.now_ns
    }

    /// Returns when to try the sockets that are left.
    fn send_all(&mut self) -> u64 {
        let now_ns = self.link.now_ns;
        let (mut segments, mut blocked) = (0, 0);
        for _ in 0..self.table.dirty.len().min(SOCKETS_PER_TURN) {
            let Some(handle) = self.table.dirty.pop() else { break };
            let progress = match self.table.entries.at(handle).map(|entry| &entry.kind) {
                Some(Kind::Stream(_)) => self.serve_stream(handle, &mut segments),
                Some(Kind::Datagrams(_)) => self.serve_datagrams(handle),
                _ => Progress::Done,
            };
            if progress != Progress::Done {
                self.table.dirty.push(handle);
            }
            blocked += usize::from(progress == Progress::Blocked);
            if segments >= SEGMENTS_PER_TURN {
                break;
            }
        }
        self.left_dirty = self.table.dirty.len();
        match self.left_dirty {
            0 => NEVER,
            left if blocked == left.min(SOCKETS_PER_TURN) => now_ns + DEVICE_RETRY_NS,
            _ => now_ns,
        }
    }

    fn receive_frame(&mut self, frame: &mut [u8], check: Check) {
        let Ok(mut ethernet) = EthernetFrame::new_checked(&mut *frame) else { return };
        if !self.link.accepts(ethernet.dst_addr()) {
            return;
        }
        let for_dhcp = match ethernet.ethertype() {
            EthernetProtocol::Arp => {
                let payload = &*ethernet.payload_mut();
                self.link.receive_arp(payload);
                ArpPacket::new_checked(payload)
                    .is_ok_and(|arp| arp.operation() == ArpOperation::Reply)
            }
            EthernetProtocol::Ipv4 => {
                let packet = ethernet.payload_mut();
                let Some(header) = parse_header(packet) else { return };
                // RFC 1122, section 3.2.1.3: loopback addresses never appear on a wire.
                if !self.link.is_remote_host(header.src_addr) || header.dst_addr.is_loopback() {
                    return;
                }
                if header.next_header != IpProtocol::Tcp {
                    if header.buffer_len() + header.payload_len > MTU_BYTES {
                        return;
                    } else if check == Check::Needless {
                        waive_udp_checksum(header, packet);
                    }
                }
                let for_dhcp = self.dhcp.is_some() && is_from_dhcp_server(header, packet);
                match for_dhcp {
                    true => {}
                    false if self.is_early(&header, packet) => self.hold(header, packet, check),
                    false => self.receive_packet(header, packet, check),
                }
                for_dhcp
            }
            _ => false,
        };
        if for_dhcp && let Some(dhcp) = &mut self.dhcp {
            dhcp.receive(&mut self.link, frame);
        }
    }

    pub fn receive_packet(&mut self, header: Ipv4Repr, packet: &mut [u8], check: Check) {
        let Ok(checked) = Ipv4Packet::new_checked(&*packet) else { return };
        let local = self.link.is_local(header.dst_addr);
        match header.next_header {
            IpProtocol::Tcp if local => self.receive_segment(header, packet, check),
            IpProtocol::Icmp if local => self.receive_icmp(header, checked.payload()),
            IpProtocol::Udp if local || self.link.is_broadcast(header.dst_addr) => {
                self.receive_datagram(header, checked)
            }
            _ => {}
        }
    }

    fn has_unsent(&mut self) -> bool {
        self.table.dirty.len() > 0
            || self.link.has_unsent()
            || self.disowned.has_unsent()
            || self.table.entries.iter().any(
                |(_, entry)| matches!(&entry.kind, Kind::Stream(stream) if stream.has_unsent()),
            )
    }

    /// Whether anything is unsent. If so, there will be news when nothing is.
    pub fn watch_unsent(&mut self) -> bool {
        let unsent = self.has_unsent();
        // A turn must see the watch, to set its deadline by it.
        self.link_is_dirty |= unsent && !self.unsent_is_watched;
        self.unsent_is_watched |= unsent;
        unsent
    }

    pub fn configuration(&self) -> Configuration {
        self.link.addresses.map_or_else(Configuration::default, |addresses| Configuration {
            address: addresses.own.address().to_bits(),
            prefix_bits: addresses.own.prefix_len(),
            gateway: addresses.gateway.map_or(0, u32::from),
            dns: addresses.dns.map_or(0, u32::from),
        })
    }

    pub fn statistics(&self) -> Statistics {
        let mut counts = Statistics {
            time_wait: self.time_wait.count(self.link.now_ns),
            buffer_bytes: self.budget.used_bytes(),
            ..Statistics::default()
        };
        for (_, entry) in self.table.entries.iter() {
            counts.open += usize::from(entry.holder == Holder::Owner);
            match &entry.kind {
                Kind::Fresh => {}
                Kind::Listener(_) => counts.listening += 1,
                Kind::Datagrams(_) => counts.udp += 1,
                Kind::Stream(_) if entry.holder == Holder::Nobody => counts.lingering += 1,
                Kind::Stream(stream) if stream.is_connecting() => counts.half_open += 1,
                Kind::Stream(stream) => counts.established += usize::from(stream.has_connected()),
            }
        }
        counts
    }
}

/// Gives the link its addresses, or returns the client that will.
pub(crate) fn take_addresses<D: Device>(
    link: &mut Link<D>,
    addressing: Addressing,
    numbers: &mut Numbers,
) -> Option<Dhcp> {
    let hardware = link.hardware();
    link.addresses = if let Addressing::Fixed(fixed) = addressing { Some(fixed) } else { None };
    let Addressing::Dhcp { gateway, dns } = addressing else { return None };
    Some(Dhcp::new(&mut link.device, hardware, numbers.draw(), gateway, dns))
}

/// The header of a whole, undamaged packet. Fragments are not reassembled.
fn parse_header(packet: &[u8]) -> Option<Ipv4Repr> {
    Ipv4Repr::parse(&Ipv4Packet::new_checked(packet).ok()?, &ChecksumCapabilities::default()).ok()
}

/// RFC 768: a checksum of zero is not checked.
fn waive_udp_checksum(header: Ipv4Repr, packet: &mut [u8]) {
    let mut packet = Ipv4Packet::new_unchecked(packet);
    if header.next_header == IpProtocol::Udp
        && let Ok(mut datagram) = UdpPacket::new_checked(packet.payload_mut())
    {
        datagram.set_checksum(0);
    }
}

fn is_from_dhcp_server(header: Ipv4Repr, packet: &[u8]) -> bool {
    header.next_header == IpProtocol::Udp
        && Ipv4Packet::new_checked(packet)
            .and_then(|packet| UdpPacket::new_checked(packet.payload()))
            .is_ok_and(|udp| {
                (udp.src_port(), udp.dst_port()) == (DHCP_SERVER_PORT, DHCP_CLIENT_PORT)
            })
}

//! Runs smoltcp on one connection's socket set.

use core::net::Ipv4Addr;

use smoltcp::iface::{Config, Context, Interface, PollResult, SocketSet};
use smoltcp::phy::{ChecksumCapabilities, Medium};
use smoltcp::time::Instant;
use smoltcp::wire::{
    HardwareAddress, IPV4_HEADER_LEN, Ipv4Packet, TcpPacket, TcpRepr, TcpSeqNumber,
};

use super::checksum;
use super::inbox::Inbox;
use super::sent::{Sent, emit, ip_header};
use crate::adapter::{Adapter, Nowhere, Outlet, discard};
use crate::clock::NEVER;
use crate::device::Device;
use crate::ip::{DEFAULT_TIME_TO_LIVE, Flow};
use crate::link::{Link, Summing};

/// smoltcp never retransmits in less than a second, which is ruinous on a fast link. Its clock runs
/// four times too fast, which makes that 250 ms, near Linux's 200, and the longest back-off 15 s.
const NS_PER_SMOLTCP_MICROSECOND: u64 = 250;

fn instant(now_ns: u64) -> Instant {
    Instant::from_micros((now_ns / NS_PER_SMOLTCP_MICROSECOND) as i64)
}

/// The way to one peer.
pub(super) struct Path<'a, D> {
    link: &'a mut Link<D>,
    peer: Ipv4Addr,
    /// With its outbox's offset. `None` for the answer to a segment of no connection.
    connection: Option<(&'a mut Sent, &'a mut Inbox, i32)>,
    piece_bytes: Option<u16>,
}

impl<'a, D> Path<'a, D> {
    pub fn new(
        link: &'a mut Link<D>,
        peer: Ipv4Addr,
        connection: Option<(&'a mut Sent, &'a mut Inbox, i32)>,
    ) -> Self {
        Self { link, peer, connection, piece_bytes: None }
    }
}

impl<D: Device> Outlet for Path<'_, D> {
    const MEDIUM: Medium = Medium::Ip;

    fn cut_into(&mut self, piece_bytes: Option<u16>) {
        self.piece_bytes = piece_bytes;
    }

    fn send<R>(&mut self, bytes: usize, write: impl FnOnce(&mut [u8]) -> R) -> R {
        let piece_bytes = self.piece_bytes.take();
        let write = |packet: &mut [u8], summing| {
            let result = write(packet);
            if let Some((sent, inbox, offset)) = &mut self.connection {
                sent.complete(packet, inbox, *offset, piece_bytes);
            }
            checksum::fill(packet, summing);
            result
        };
        match self.link.segment(self.peer, bytes, piece_bytes) {
            Some((packet, summing)) => write(packet, summing),
            None => discard(bytes, |packet| write(packet, Summing::Nothing)),
        }
    }
}

/// Interfaces with no address and no state but their random numbers.
pub(crate) struct Engines {
    plain: Interface,
    /// Only sends, in segments of up to 64 KiB.
    large: Interface,
}

fn interface(seed: u64, takes_large: bool) -> Interface {
    let mut config = Config::new(HardwareAddress::Ip);
    config.random_seed = seed;
    let device = &mut Adapter { incoming: None, outlet: Nowhere { takes_large } };
    let mut interface = Interface::new(config, device, Instant::ZERO);
    interface.set_any_ip(true);
    interface
}

impl Engines {
    pub fn new(seed: u64) -> Self {
        Self { plain: interface(seed, false), large: interface(seed, true) }
    }

    /// smoltcp draws initial sequence numbers from a generator that its outputs give away, so each
    /// connection starts with a new seed.
    pub(super) fn reseed(&mut self, seed: u64) {
        self.plain = interface(seed, false);
    }

    pub(super) fn context(&mut self) -> &mut Context {
        self.plain.context()
    }

    /// Processes a segment. If no socket in `sockets` takes it, it is answered with a reset.
    pub(super) fn receive<D: Device>(
        &mut self,
        path: Path<'_, D>,
        sockets: &mut SocketSet<'_>,
        packet: &[u8],
    ) {
        let now = instant(path.link.now_ns);
        self.plain.poll_ingress_single(
            now,
            &mut Adapter { incoming: Some(packet), outlet: path },
            sockets,
        );
    }

    /// Sends one segment, and returns whether there was one to send.
    pub(super) fn send<D: Device>(
        &mut self,
        path: Path<'_, D>,
        sockets: &mut SocketSet<'_>,
        may_be_large: bool,
    ) -> bool {
        let now = instant(path.link.now_ns);
        let is_large = may_be_large && path.link.takes_large(path.peer);
        let interface = if is_large { &mut self.large } else { &mut self.plain };
        interface.poll_egress(now, &mut Adapter { incoming: None, outlet: path }, sockets)
            != PollResult::None
    }

    /// When there will next be something to send.
    pub(super) fn deadline_ns(&mut self, now_ns: u64, sockets: &SocketSet<'_>) -> u64 {
        let at = self.plain.poll_at(instant(now_ns), sockets);
        at.map_or(NEVER, |at| (at.total_micros() as u64).saturating_mul(NS_PER_SMOLTCP_MICROSECOND))
    }
}

/// Takes a socket through an exchange that no wire sees.
pub(crate) struct Rehearsal<'a> {
    pub engines: &'a mut Engines,
    pub flow: Flow,
    pub now_ns: u64,
}

/// Keeps the sequence number of the last segment.
struct Overheard(Option<TcpSeqNumber>);

impl Outlet for Overheard {
    const MEDIUM: Medium = Medium::Ip;

    fn send<R>(&mut self, bytes: usize, write: impl FnOnce(&mut [u8]) -> R) -> R {
        discard(bytes, |packet| {
            let result = write(packet);
            self.0 = Some(TcpPacket::new_unchecked(&packet[IPV4_HEADER_LEN..]).seq_number());
            result
        })
    }
}

impl Rehearsal<'_> {
    /// Gives it an empty segment, as if from the peer.
    pub(super) fn receive(&mut self, sockets: &mut SocketSet<'_>, segment: TcpRepr<'_>) {
        const MAX_HEADERS_BYTES: usize = IPV4_HEADER_LEN + 60;
        let header = ip_header(self.flow.reversed(), &segment, DEFAULT_TIME_TO_LIVE);
        let packet = &mut [0; MAX_HEADERS_BYTES][..IPV4_HEADER_LEN + header.payload_len];
        header.emit(&mut Ipv4Packet::new_unchecked(&mut *packet), &ChecksumCapabilities::ignored());
        emit(&segment, header, &mut packet[IPV4_HEADER_LEN..]);
        let device = &mut Adapter { incoming: Some(packet), outlet: Overheard(None) };
        self.engines.plain.poll_ingress_single(instant(self.now_ns), device, sockets);
    }

    /// Lets it send one segment, if it has one, and gives that one's number.
    pub(super) fn send(&mut self, sockets: &mut SocketSet<'_>) -> Option<TcpSeqNumber> {
        let device = &mut Adapter { incoming: None, outlet: Overheard(None) };
        self.engines.large.poll_egress(instant(self.now_ns), device, sockets);
        device.outlet.0
    }
}

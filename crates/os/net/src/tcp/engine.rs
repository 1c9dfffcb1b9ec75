//! Runs smoltcp on one connection's socket set.

use core::net::Ipv4Addr;

use smoltcp::iface::{Config, Context, Interface, PollResult, SocketSet};
use smoltcp::phy::Medium;
use smoltcp::time::Instant;
use smoltcp::wire::HardwareAddress;

use super::checksum;
use super::sent::Sent;
use crate::adapter::{Adapter, Nowhere, Outlet, discard};
use crate::clock::NEVER;
use crate::device::Device;
use crate::link::Link;

/// smoltcp never retransmits in less than a second, which is ruinous on a fast link. Its clock runs
/// four times too fast, which makes that 250 ms, near Linux's 200, and the longest back-off 15 s.
const NS_PER_SMOLTCP_MICROSECOND: u64 = 250;

fn instant(now_ns: u64) -> Instant {
    Instant::from_micros((now_ns / NS_PER_SMOLTCP_MICROSECOND) as i64)
}

/// The way to one peer.
pub(super) struct Path<'a, D> {
    pub link: &'a mut Link<D>,
    pub peer: Ipv4Addr,
    pub sent: &'a mut Sent,
}

impl<D: Device> Outlet for Path<'_, D> {
    const MEDIUM: Medium = Medium::Ip;

    fn send<R>(&mut self, bytes: usize, write: impl FnOnce(&mut [u8]) -> R) -> R {
        let write = |packet: &mut [u8]| {
            let result = write(packet);
            checksum::fill(packet);
            self.sent.record(packet);
            result
        };
        match self.link.packet(self.peer, bytes) {
            Some(packet) => write(packet),
            None => discard(bytes, write),
        }
    }
}

/// An interface with no address and no state but its random numbers.
pub(crate) struct Engine(Interface);

impl Engine {
    /// smoltcp draws initial sequence numbers from a generator that its outputs give away, so each
    /// connection starts with a new engine and a new seed.
    pub fn new(seed: u64) -> Self {
        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = seed;
        let mut interface =
            Interface::new(config, &mut Adapter { incoming: None, outlet: Nowhere }, Instant::ZERO);
        interface.set_any_ip(true);
        Self(interface)
    }

    pub(super) fn context(&mut self) -> &mut Context {
        self.0.context()
    }

    /// Processes a segment. If no socket in `sockets` takes it, it is answered with a reset.
    pub(super) fn receive<D: Device>(
        &mut self,
        path: Path<'_, D>,
        sockets: &mut SocketSet<'_>,
        packet: &[u8],
    ) {
        let now = instant(path.link.now_ns);
        self.0.poll_ingress_single(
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
    ) -> bool {
        let now = instant(path.link.now_ns);
        self.0.poll_egress(now, &mut Adapter { incoming: None, outlet: path }, sockets)
            != PollResult::None
    }

    /// When there will next be something to send.
    pub(super) fn deadline_ns(&mut self, now_ns: u64, sockets: &SocketSet<'_>) -> u64 {
        let at = self.0.poll_at(instant(now_ns), sockets);
        at.map_or(NEVER, |at| (at.total_micros() as u64).saturating_mul(NS_PER_SMOLTCP_MICROSECOND))
    }
}

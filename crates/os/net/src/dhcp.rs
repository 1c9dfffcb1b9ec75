//! The DHCP client: smoltcp's, on an Ethernet interface that sees only its frames.

use alloc::vec::Vec;
use core::net::Ipv4Addr;

use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::phy::Medium;
use smoltcp::socket::dhcpv4::{Event, Socket};
use smoltcp::time::Instant;
use smoltcp::wire::EthernetAddress;

use crate::adapter::{Adapter, Outlet, discard};
use crate::clock::{MILLISECOND_NS, NEVER};
use crate::device::Device;
use crate::link::Link;
use crate::settings::{Addresses, is_host};

/// The shortest wait between two messages, unless the server has spoken.
const PAUSE_NS: u64 = 100 * MILLISECOND_NS;

pub(crate) struct Dhcp {
    interface: Interface,
    sockets: SocketSet<'static>,
    client: SocketHandle,
    gateway: Option<Ipv4Addr>,
    dns: Option<Ipv4Addr>,
    deadline_ns: u64,
}

struct Wire<'a, D>(&'a mut D);

impl<D: Device> Outlet for Wire<'_, D> {
    const MEDIUM: Medium = Medium::Ethernet;

    fn send<R>(&mut self, bytes: usize, write: impl FnOnce(&mut [u8]) -> R) -> R {
        match self.0.transmit(bytes) {
            Some(frame) => {
                // The buffer holds an earlier frame, which must not show through any padding.
                frame.fill(0);
                write(frame)
            }
            None => discard(bytes, write),
        }
    }
}

fn instant(now_ns: u64) -> Instant {
    Instant::from_micros((now_ns / 1000) as i64)
}

impl Dhcp {
    /// `gateway` and `dns`, if given, override the lease's.
    pub fn new(
        device: &mut impl Device,
        hardware: EthernetAddress,
        seed: u64,
        gateway: Option<Ipv4Addr>,
        dns: Option<Ipv4Addr>,
    ) -> Self {
        let mut config = Config::new(hardware.into());
        config.random_seed = seed;
        let mut adapter = Adapter { incoming: None, outlet: Wire(device) };
        let interface = Interface::new(config, &mut adapter, Instant::ZERO);
        let mut sockets = SocketSet::new(Vec::new());
        let client = sockets.add(Socket::new());
        Self { interface, sockets, client, gateway, dns, deadline_ns: 0 }
    }

    pub fn deadline_ns(&self) -> u64 {
        self.deadline_ns
    }

    /// Takes a server's message, or an ARP reply, which renewing a lease may be waiting for.
    pub fn receive<D: Device>(&mut self, link: &mut Link<D>, frame: &[u8]) {
        let mut adapter = Adapter { incoming: Some(frame), outlet: Wire(&mut link.device) };
        self.interface.poll_ingress_single(instant(link.now_ns), &mut adapter, &mut self.sockets);
        self.deadline_ns = link.now_ns;
    }

    pub fn poll<D: Device>(&mut self, link: &mut Link<D>) {
        if link.now_ns < self.deadline_ns {
            return;
        }
        let now = instant(link.now_ns);
        self.apply_lease(link);
        let mut adapter = Adapter { incoming: None, outlet: Wire(&mut link.device) };
        self.interface.poll_egress(now, &mut adapter, &mut self.sockets);
        self.apply_lease(link);
        self.deadline_ns = self.interface.poll_at(now, &self.sockets).map_or(NEVER, |at| {
            (at.total_micros() as u64).saturating_mul(1000).max(link.now_ns + PAUSE_NS)
        });
    }

    fn apply_lease<D: Device>(&mut self, link: &mut Link<D>) {
        let Some(event) = self.sockets.get_mut::<Socket>(self.client).poll() else { return };
        link.addresses = match event {
            Event::Configured(lease) if is_host(lease.address.address()) => Some(Addresses {
                own: lease.address,
                gateway: self.gateway.or(lease.router.filter(|&router| is_host(router))),
                dns: self.dns.or(lease.dns_servers.first().copied()),
            }),
            _ => None,
        };
        self.interface.update_ip_addrs(|list| {
            list.clear();
            list.extend(link.addresses.map(|addresses| addresses.own.into()));
        });
        let routes = self.interface.routes_mut();
        routes.remove_default_ipv4_route();
        if let Some(gateway) = link.addresses.and_then(|addresses| addresses.gateway) {
            // The table was just emptied, so it has room.
            let _ = routes.add_default_ipv4_route(gateway);
        }
    }
}

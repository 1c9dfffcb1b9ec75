//! Who uses each local port, and the rules of `bind`.

use alloc::vec::Vec;
use core::net::Ipv4Addr;
use core::ops::RangeInclusive;

use gates::{Caller, Handle};

use crate::device::Device;
use crate::secret::{Keyed, KeyedMap};
use crate::stack::Stack;
use crate::table::Entry;
use crate::types::{Endpoint, NetError, Protocol};

/// Linux's default range.
const EPHEMERAL_PORTS: RangeInclusive<u16> = 32768..=60999;
/// Sockets that may be bound to one port together.
const MAX_SHARERS: usize = 256;

#[derive(Default)]
struct Port {
    bound: Vec<Handle>,
    connections: usize,
}

pub(crate) struct Ports(KeyedMap<(Protocol, u16), Port>);

impl Ports {
    pub fn new(keyed: Keyed) -> Self {
        Self(KeyedMap::with_hasher(keyed))
    }

    /// The sockets bound to a port, oldest first.
    pub fn bound(&self, protocol: Protocol, port: u16) -> &[Handle] {
        self.0.get(&(protocol, port)).map_or(&[], |port| &port.bound)
    }

    fn is_used(&self, protocol: Protocol, port: u16) -> bool {
        self.0.contains_key(&(protocol, port))
    }

    fn has_connections(&self, port: u16) -> bool {
        self.0.get(&(Protocol::Tcp, port)).is_some_and(|port| port.connections > 0)
    }

    fn bind(&mut self, protocol: Protocol, port: u16, handle: Handle) -> Result<(), NetError> {
        self.change(protocol, port, |port| {
            port.bound.try_reserve(1).map_err(|_| NetError::OutOfMemory)?;
            port.bound.push(handle);
            Ok(())
        })?
    }

    pub fn unbind(&mut self, protocol: Protocol, port: u16, handle: Handle) {
        // Only adding a port can fail.
        let _ = self.change(protocol, port, |port| port.bound.retain(|&other| other != handle));
    }

    pub fn add_connection(&mut self, port: u16) -> Result<(), NetError> {
        self.change(Protocol::Tcp, port, |port| port.connections += 1)
    }

    pub fn remove_connection(&mut self, port: u16) {
        // Only adding a port can fail.
        let _ = self.change(Protocol::Tcp, port, |port| port.connections -= 1);
    }

    /// Edits a port's record, which exists only while something uses the port.
    fn change<R>(
        &mut self,
        protocol: Protocol,
        number: u16,
        edit: impl FnOnce(&mut Port) -> R,
    ) -> Result<R, NetError> {
        if !self.is_used(protocol, number) {
            self.0.try_reserve(1).map_err(|_| NetError::OutOfMemory)?;
        }
        let port = self.0.entry((protocol, number)).or_default();
        let result = edit(port);
        if port.bound.is_empty() && port.connections == 0 {
            self.0.remove(&(protocol, number));
        }
        Ok(result)
    }
}

/// Whether a socket bound to `bound` receives what is sent to `address`.
pub(crate) fn covers(bound: Endpoint, address: Ipv4Addr) -> bool {
    bound.address().is_unspecified() || bound.address() == address
}

/// Every ephemeral port, from a random one on (RFC 6056, section 3.3.1).
pub(crate) fn ephemeral_ports(random: u64) -> impl Iterator<Item = u16> {
    let (first, last) = EPHEMERAL_PORTS.into_inner();
    let start = first + (random % u64::from(last - first + 1)) as u16;
    (start..=last).chain(first..start)
}

impl<D: Device> Stack<D> {
    /// The sockets whose addresses overlap `local`.
    pub fn rivals(&self, protocol: Protocol, local: Endpoint) -> impl Iterator<Item = &Entry> {
        let bound = self.ports.bound(protocol, local.port()).iter();
        bound.filter_map(|&handle| self.table.entries.at(handle)).filter(move |other| {
            covers(other.bound, local.address()) || covers(local, other.bound.address())
        })
    }

    /// Binds a socket that has no port yet.
    pub fn claim_port(&mut self, handle: Handle, local: Endpoint) -> Result<Endpoint, NetError> {
        let entry = self.table.entries.at(handle).ok_or(NetError::BadSocket)?;
        let protocol = entry.protocol();
        let port = match local.port() {
            0 => ephemeral_ports(self.numbers.draw())
                .find(|&port| !self.ports.is_used(protocol, port)),
            port => self.is_free(protocol, local, entry.options.reuse_address).then_some(port),
        };
        let local = Endpoint::new(local.address(), port.ok_or(NetError::AddressInUse)?);
        self.take_port(protocol, handle, local).map(|()| local)
    }

    /// Binds a socket where it was before a restart. Its owner's sockets got on together then,
    /// under whatever options and in whatever order, so only those of others can be in the way.
    pub fn reclaim_port(
        &mut self,
        owner: Caller,
        handle: Handle,
        local: Endpoint,
    ) -> Result<(), NetError> {
        let entry = self.table.entries.at(handle).ok_or(NetError::BadSocket)?;
        let protocol = entry.protocol();
        let sharers = self.ports.bound(protocol, local.port());
        let is_all_its_own = sharers.len() < MAX_SHARERS
            && sharers.iter().all(|&other| self.table.entries.owner(other) == Some(owner));
        if !is_all_its_own && !self.is_free(protocol, local, entry.options.reuse_address) {
            return Err(NetError::AddressInUse);
        }
        self.take_port(protocol, handle, local)
    }

    fn take_port(
        &mut self,
        protocol: Protocol,
        handle: Handle,
        local: Endpoint,
    ) -> Result<(), NetError> {
        self.ports.bind(protocol, local.port(), handle)?;
        self.table.entries.at_mut(handle).ok_or(NetError::BadSocket)?.bound = local;
        self.note_taker();
        Ok(())
    }

    /// Gives a socket an ephemeral port, unless it has a port.
    pub fn ensure_bound(&mut self, handle: Handle) -> Result<Endpoint, NetError> {
        let bound = self.table.entries.at(handle).ok_or(NetError::BadSocket)?.bound;
        if bound.port() == 0 { self.claim_port(handle, bound) } else { Ok(bound) }
    }

    pub fn release_port(&mut self, handle: Handle) {
        if let Some(entry) = self.table.entries.at_mut(handle)
            && entry.bound.port() != 0
        {
            self.ports.unbind(entry.protocol(), core::mem::take(&mut entry.bound).port(), handle);
        }
    }

    fn is_free(&self, protocol: Protocol, local: Endpoint, reuse_address: bool) -> bool {
        let port = local.port();
        let shares =
            |other: &Entry| reuse_address && other.options.reuse_address && !other.is_listening();
        let has_connections =
            || self.ports.has_connections(port) || self.time_wait.uses_port(port, self.link.now_ns);
        self.ports.bound(protocol, port).len() < MAX_SHARERS
            && self.rivals(protocol, local).all(shares)
            && (protocol == Protocol::Udp || reuse_address || !has_connections())
    }
}

//! Decides what the guest may reach. It does no I/O.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddrV4};

use profile::{Destination, Hosts, Protocol};

use super::packets::Flow;
use crate::network::Subnet;

/// Addresses that lookups have opened. Past this, the first to be learned is forgotten.
pub(super) const MAX_LEARNED: usize = 16384;
/// The guest has a loopback of its own, so it sees the host's 127.0.X.Y as 198.19.X.Y, in a block
/// that the Internet does not route (RFC 2544). The host's 127.0.0.1 is the gateway.
const LOOPBACK: [u8; 2] = [127, 0];
const LOOPBACK_ALIAS: [u8; 2] = [198, 19];

/// How an address came to be in an answer.
#[derive(Default)]
struct Learned {
    /// The latest name.
    name: String,
    /// The entries that any of its names matched, by index.
    entries: BTreeSet<usize>,
}

pub(crate) struct Policy {
    allow: Vec<Destination>,
    subnet: Subnet,
    /// By the host's address. A program may keep an answer for good, so these do not expire.
    learned: HashMap<Ipv4Addr, Learned>,
    by_age: VecDeque<Ipv4Addr>,
}

impl Policy {
    pub(crate) fn new(allow: &[Destination], subnet: Subnet) -> Self {
        let mut policy =
            Self { allow: Vec::new(), subnet, learned: HashMap::new(), by_age: VecDeque::new() };
        // A single address may be listed as the guest sees it.
        let on_host = |entry: &Destination| match entry.hosts {
            Hosts::Block(address, 32) => {
                Destination { hosts: Hosts::Block(policy.on_host(address), 32), ..entry.clone() }
            }
            _ => entry.clone(),
        };
        policy.allow = allow.iter().map(on_host).collect();
        policy
    }

    pub(super) fn gateway(&self) -> Ipv4Addr {
        self.subnet.host
    }

    /// Whether a packet is from the guest to one other machine.
    pub(super) fn is_outbound(&self, flow: Flow) -> bool {
        *flow.guest.ip() == self.subnet.guest && self.is_remote(*flow.remote.ip())
    }

    fn is_remote(&self, address: Ipv4Addr) -> bool {
        let link_broadcast = self.subnet.base() | !self.subnet.mask();
        // Linux takes 0.0.0.0 to mean its own loopback.
        !(address.octets()[0] == 0
            || address.is_loopback()
            || address.is_multicast()
            || [Ipv4Addr::BROADCAST, link_broadcast, self.subnet.guest].contains(&address))
    }

    fn on_host(&self, in_guest: Ipv4Addr) -> Ipv4Addr {
        match in_guest.octets() {
            _ if in_guest == self.gateway() => Ipv4Addr::LOCALHOST,
            [a, b, c, d] if [a, b] == LOOPBACK_ALIAS => [LOOPBACK[0], LOOPBACK[1], c, d].into(),
            _ => in_guest,
        }
    }

    /// `None` if the guest has no way to address that machine.
    fn in_guest(&self, on_host: Ipv4Addr) -> Option<Ipv4Addr> {
        let address = match on_host.octets() {
            _ if on_host == Ipv4Addr::LOCALHOST => self.gateway(),
            [a, b, c, d] if [a, b] == LOOPBACK => {
                [LOOPBACK_ALIAS[0], LOOPBACK_ALIAS[1], c, d].into()
            }
            _ => on_host,
        };
        (self.is_remote(address) && self.on_host(address) == on_host).then_some(address)
    }

    /// An entry for one address, which the guest has no way to name.
    pub(crate) fn entry_out_of_reach(&self) -> Option<&Destination> {
        let is_hidden = |address| self.in_guest(address).is_none();
        self.allow.iter().find(|it| matches!(it.hosts, Hosts::Block(one, 32) if is_hidden(one)))
    }

    /// Where on the host's network the guest's `remote` leads, if the guest may go there.
    pub(crate) fn permits(&self, remote: SocketAddrV4, protocol: Protocol) -> Option<SocketAddrV4> {
        let address = self.on_host(*remote.ip());
        let learned = self.learned.get(&address);
        let permitted = self.allow.iter().enumerate().any(|(index, entry)| {
            entry.protocol == protocol
                && entry.ports.contains(&remote.port())
                && (covers_address(&entry.hosts, address)
                    || learned.is_some_and(|it| it.entries.contains(&index)))
        });
        (permitted && self.is_remote(*remote.ip()))
            .then(|| SocketAddrV4::new(address, remote.port()))
    }

    /// The entry that would permit `remote`.
    pub(super) fn entry_for(&self, remote: SocketAddrV4, protocol: Protocol) -> Destination {
        let address = self.on_host(*remote.ip());
        let hosts = match self.learned.get(&address) {
            Some(learned) if address != Ipv4Addr::LOCALHOST => Hosts::Name(learned.name.clone()),
            _ => Hosts::Block(address, 32),
        };
        Destination { hosts, ports: remote.port()..=remote.port(), protocol }
    }

    /// Whether the host's resolver may hear of `name`.
    pub(super) fn may_look_up(&self, name: &str) -> bool {
        self.allow.iter().any(|entry| covers_name(&entry.hosts, name))
    }

    /// Opens the addresses of `name` on its entries' ports, and gives them as the guest sees them.
    pub(super) fn learn(&mut self, name: &str, addresses: &[Ipv4Addr]) -> Vec<Ipv4Addr> {
        let mut answers = Vec::new();
        for &address in addresses {
            let opens = |hosts: &Hosts| match hosts {
                // Whoever can make a name under a wildcard must not gain a cloud's metadata service,
                Hosts::Below(_) => !address.is_link_local(),
                // and anyone at all can make one under this.
                Hosts::Any => covers_address(hosts, address),
                _ => true,
            };
            let entries = self.allow.iter().enumerate();
            let entries =
                entries.filter(|(_, it)| covers_name(&it.hosts, name) && opens(&it.hosts));
            let entries: Vec<_> = entries.map(|(index, _)| index).collect();
            let Some(answer) = self.in_guest(address).filter(|_| !entries.is_empty()) else {
                continue;
            };
            if !self.learned.contains_key(&address) {
                if self.by_age.len() == MAX_LEARNED {
                    self.by_age.pop_front().map(|oldest| self.learned.remove(&oldest));
                }
                self.by_age.push_back(address);
            }
            let learned = self.learned.entry(address).or_default();
            learned.name = name.into();
            learned.entries.extend(entries);
            answers.push(answer);
        }
        answers
    }
}

fn covers_name(hosts: &Hosts, name: &str) -> bool {
    match hosts {
        Hosts::Block(..) => false,
        Hosts::Name(listed) => listed == name,
        Hosts::Below(parent) => name.strip_suffix(parent).is_some_and(|rest| rest.ends_with('.')),
        Hosts::Any => true,
    }
}

/// Loopback and link-local services trust whoever reaches them, so a wider block leaves them out.
fn covers_address(hosts: &Hosts, address: Ipv4Addr) -> bool {
    let (base, prefix) = match *hosts {
        Hosts::Block(base, prefix) => (base, prefix),
        Hosts::Any => (Ipv4Addr::UNSPECIFIED, 0),
        Hosts::Name(_) | Hosts::Below(_) => return false,
    };
    (base.to_bits() ^ address.to_bits()).leading_zeros() >= prefix.into()
        && base.is_loopback() == address.is_loopback()
        && (base.is_link_local() && prefix >= 16) == address.is_link_local()
}

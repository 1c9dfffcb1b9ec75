//! The ports on which a sandbox may listen, and the destinations that it may reach.

use alloc::vec::Vec;
use core::net::Ipv4Addr;
use core::ops::RangeInclusive;

use net::{Endpoint, Protocol};

use crate::errno::{EPERM, Result, require};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Listen,
    Connect,
}

/// One rule, or one thing that a socket asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    direction: Direction,
    protocol: Protocol,
    addresses: RangeInclusive<u32>,
    ports: RangeInclusive<u16>,
}

const ALL_ADDRESSES: RangeInclusive<u32> = 0..=u32::MAX;
const ALL_PORTS: RangeInclusive<u16> = 0..=u16::MAX;

/// `*`, `PORT` or `FIRST-LAST`.
fn parse_ports(text: &str) -> Option<RangeInclusive<u16>> {
    if text == "*" {
        return Some(ALL_PORTS);
    }
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.parse().ok()?..=last.parse().ok()?).filter(|it| !it.is_empty() && *it.start() > 0)
}

/// `*`, `ADDRESS` or `ADDRESS/BITS`.
fn parse_addresses(text: &str) -> Option<RangeInclusive<u32>> {
    if text == "*" {
        return Some(ALL_ADDRESSES);
    }
    let (address, bits) = text.split_once('/').unwrap_or((text, "32"));
    let first = address.parse::<Ipv4Addr>().ok()?.to_bits();
    let host_mask = u32::MAX.unbounded_shr(bits.parse().ok().filter(|&bits| bits <= u32::BITS)?);
    (first & host_mask == 0).then_some(first..=first | host_mask)
}

fn spans<T: Ord>(outer: &RangeInclusive<T>, inner: &RangeInclusive<T>) -> bool {
    outer.contains(inner.start()) && outer.contains(inner.end())
}

impl Grant {
    pub fn parse(direction: Direction, text: &str) -> Option<Self> {
        let (text, protocol) = match text.strip_suffix("/udp") {
            Some(text) => (text, Protocol::Udp),
            None => (text.strip_suffix("/tcp").unwrap_or(text), Protocol::Tcp),
        };
        let (addresses, ports) = match direction {
            Direction::Listen => ("*", text),
            Direction::Connect => text.split_once(':')?,
        };
        let (addresses, ports) = (parse_addresses(addresses)?, parse_ports(ports)?);
        Some(Self { direction, protocol, addresses, ports })
    }

    fn covers(&self, other: &Self) -> bool {
        (self.direction, self.protocol) == (other.direction, other.protocol)
            && spans(&self.addresses, &other.addresses)
            && spans(&self.ports, &other.ports)
    }
}

/// The default allows everything.
#[derive(Default)]
pub struct Network(Option<Vec<Grant>>);

impl Network {
    #[inline]
    fn allows(&self, wanted: &Grant) -> bool {
        self.0.as_ref().is_none_or(|grants| grants.iter().any(|grant| grant.covers(wanted)))
    }

    /// Only `grants`, each of which has to lie within one of the present ones.
    pub(super) fn narrow(&self, grants: Vec<Grant>) -> Result<Self> {
        require(grants.iter().all(|grant| self.allows(grant)), EPERM).map(|()| Self(Some(grants)))
    }

    /// Port 0, which is any that the stack picks, needs `listen *`.
    pub fn may_listen(&self, protocol: Protocol, port: u16) -> bool {
        let direction = Direction::Listen;
        self.allows(&Grant { direction, protocol, addresses: ALL_ADDRESSES, ports: port..=port })
    }

    pub fn may_connect(&self, protocol: Protocol, peer: Endpoint) -> bool {
        let address = Some(peer.address()).filter(|it| !it.is_unspecified());
        let (address, port) = (address.unwrap_or(Ipv4Addr::LOCALHOST).to_bits(), peer.port());
        let direction = Direction::Connect;
        self.allows(&Grant {
            direction,
            protocol,
            addresses: address..=address,
            ports: port..=port,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::rules::Rules;
    use super::*;

    fn narrow(network: &Network, text: &str) -> Result<Network> {
        network.narrow(Rules::parse(text.as_bytes())?.network)
    }

    #[test]
    fn a_rule_allows_only_its_own_direction_protocol_addresses_and_ports() {
        let network =
            narrow(&Network::default(), "listen 53/udp; connect 10.1.0.0/16:80-81").unwrap();
        let may = |protocol, address: [u8; 4], port| {
            network.may_connect(protocol, Endpoint::new(address.into(), port))
        };
        assert!(may(Protocol::Tcp, [10, 1, 255, 255], 81) && network.may_listen(Protocol::Udp, 53));
        assert!(!may(Protocol::Tcp, [10, 2, 0, 0], 80) && !may(Protocol::Tcp, [10, 1, 0, 0], 82));
        assert!(!may(Protocol::Udp, [10, 1, 0, 0], 80) && !may(Protocol::Udp, [10, 1, 0, 0], 53));
        assert!(!network.may_listen(Protocol::Tcp, 53) && !network.may_listen(Protocol::Udp, 0));
    }

    #[test]
    fn rules_only_narrow() {
        let network = narrow(&Network::default(), "listen 80-90; connect 10.1.0.0/16:*").unwrap();
        assert!(narrow(&network, "listen 85; connect 10.1.2.0/24:22").is_ok());
        for wider in ["listen 80-91", "listen *", "listen 80/udp", "connect 10.0.0.0/15:22"] {
            assert_eq!(narrow(&network, wider).err(), Some(EPERM), "{wider}");
        }
    }

    #[test]
    fn a_malformed_rule_is_refused() {
        for bad in ["1.2.3.4", "1.2.3.4:0", "1.2.3.4:9-8", "1.2.3.4/8:1", "0.0.0.0/33:1", "a:1"] {
            assert_eq!(Grant::parse(Direction::Connect, bad), None, "{bad}");
        }
    }
}

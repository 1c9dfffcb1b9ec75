//! The addresses at the two ends of a guest's private link.

use std::net::Ipv4Addr;

use profile::{Address, Network};

use crate::error::Error;

/// The longest prefix that leaves room for two machines.
const MAX_PREFIX: u8 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subnet {
    pub guest: Ipv4Addr,
    pub host: Ipv4Addr,
    pub prefix: u8,
}

impl Subnet {
    pub const DEFAULT: Self =
        Self { guest: Ipv4Addr::new(10, 0, 2, 15), host: Ipv4Addr::new(10, 0, 2, 2), prefix: 24 };

    /// The host's end takes the gateway's address, if the profile gives one.
    pub(crate) fn of(network: &Network) -> Result<Self, Error> {
        let mut subnet = match network.address {
            Address::Default | Address::Dhcp => Self::DEFAULT,
            Address::Static(guest, prefix) => Self { guest, prefix, ..Self::DEFAULT },
        };
        let Self { guest, prefix, .. } = subnet;
        if prefix > MAX_PREFIX || !subnet.has_room_for(guest) {
            return Err(Error::Usage(format!(
                "{guest}/{prefix} is not a machine's address in a network with room for the host too"
            )));
        }
        let nth = |n| Ipv4Addr::from_bits(subnet.base().to_bits() + n);
        let host = network.gateway.unwrap_or(if guest == nth(2) { nth(1) } else { nth(2) });
        if host == guest || !subnet.has_room_for(host) {
            return Err(Error::Usage(format!(
                "the gateway {host} is not another machine in the guest's network, {guest}/{prefix}"
            )));
        }
        subnet.host = host;
        Ok(subnet)
    }

    pub fn mask(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(!u32::MAX.unbounded_shr(self.prefix.into()))
    }

    pub fn base(&self) -> Ipv4Addr {
        self.guest & self.mask()
    }

    fn has_room_for(&self, address: Ipv4Addr) -> bool {
        self.base() < address && address < (self.base() | !self.mask())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(address: &str, gateway: Option<&str>) -> Option<String> {
        let gateway = gateway.map(|text| text.parse().unwrap());
        let network = Network { address: address.parse().unwrap(), gateway, dns: None };
        Subnet::of(&network).ok().map(|subnet| subnet.host.to_string())
    }

    #[test]
    fn the_host_is_the_gateway_or_else_a_free_address() {
        assert_eq!(Subnet::of(&Network::default()).unwrap(), Subnet::DEFAULT);
        assert_eq!(host("192.168.7.9/24", Some("192.168.7.254")).unwrap(), "192.168.7.254");
        assert_eq!(host("192.168.7.9/24", None).unwrap(), "192.168.7.2");
        assert_eq!(host("192.168.7.6/30", None).unwrap(), "192.168.7.5");
    }

    #[test]
    fn a_network_with_no_place_for_the_host_is_refused() {
        assert_eq!(host("192.168.7.9/32", None), None);
        assert_eq!(host("192.168.7.255/24", None), None);
        assert_eq!(host("192.168.7.9/24", Some("192.168.8.1")), None);
        assert_eq!(host("192.168.7.9/24", Some("192.168.7.9")), None);
    }
}

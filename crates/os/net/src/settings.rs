//! How the device gets its addresses, read from the launch settings.

use core::fmt;
use core::net::Ipv4Addr;

use smoltcp::wire::Ipv4Cidr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Addresses {
    pub own: Ipv4Cidr,
    pub gateway: Option<Ipv4Addr>,
    pub dns: Option<Ipv4Addr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Addressing {
    /// Loopback only.
    None,
    Fixed(Addresses),
    /// A gateway or a name server given here overrides the lease's.
    Dhcp {
        gateway: Option<Ipv4Addr>,
        dns: Option<Ipv4Addr>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BadSetting {
    Address,
    Gateway,
    Dns,
}

impl fmt::Display for BadSetting {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Address => "`address` must be `dhcp` or a host's address, as in `10.0.2.15/24`",
            Self::Gateway => "`gateway` must be a host's IPv4 address",
            Self::Dns => "`dns` must be an IPv4 address",
        })
    }
}

impl Addressing {
    pub fn parse(
        address: Option<&str>,
        gateway: Option<&str>,
        dns: Option<&str>,
    ) -> Result<Self, BadSetting> {
        let host = |text: &str| text.parse().ok().filter(|&address| is_host(address));
        let gateway = gateway.map(|text| host(text).ok_or(BadSetting::Gateway)).transpose()?;
        let dns = dns.map(|text| text.parse().map_err(|_| BadSetting::Dns)).transpose()?;
        match address {
            None => Ok(Self::None),
            Some("dhcp") => Ok(Self::Dhcp { gateway, dns }),
            Some(text) => {
                let own = text.split_once('/').and_then(|(address, prefix)| {
                    let prefix = prefix.parse().ok().filter(|&bits| bits <= 32)?;
                    Some(Ipv4Cidr::new(host(address)?, prefix))
                });
                Ok(Self::Fixed(Addresses { own: own.ok_or(BadSetting::Address)?, gateway, dns }))
            }
        }
    }
}

/// Whether `address` can be one machine's on a wire (RFC 1122, section 3.2.1.3).
pub(crate) fn is_host(address: Ipv4Addr) -> bool {
    !(address.is_unspecified()
        || address.is_loopback()
        || address.is_multicast()
        || address.is_broadcast())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_address_is_read() {
        let gateway = Some(Ipv4Addr::new(10, 0, 2, 2));
        let own = Ipv4Cidr::new(Ipv4Addr::new(10, 0, 2, 15), 24);
        let parse = |address| Addressing::parse(address, Some("10.0.2.2"), None);
        assert_eq!(parse(None), Ok(Addressing::None));
        assert_eq!(parse(Some("dhcp")), Ok(Addressing::Dhcp { gateway, dns: None }));
        assert_eq!(
            parse(Some("10.0.2.15/24")),
            Ok(Addressing::Fixed(Addresses { own, gateway, dns: None }))
        );
    }

    #[test]
    fn a_bad_setting_is_named() {
        for text in ["", "10.0.2.15", "10.0.2.15/33", "224.0.0.1/8", "127.0.0.1/8", "a/8"] {
            assert_eq!(Addressing::parse(Some(text), None, None), Err(BadSetting::Address));
        }
        assert_eq!(Addressing::parse(None, Some("0.0.0.0"), None), Err(BadSetting::Gateway));
        assert_eq!(Addressing::parse(None, None, Some("name")), Err(BadSetting::Dns));
    }
}

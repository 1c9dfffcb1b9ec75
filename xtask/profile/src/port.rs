//! A host port that is forwarded to the guest.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

use serde::Serialize;

/// Written `[ADDR:]HOST:GUEST[/udp]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Port {
    /// The host address to listen on.
    pub address: IpAddr,
    pub host: u16,
    pub guest: u16,
    pub protocol: Protocol,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
}

impl Port {
    /// Whether the two would contend for one socket on the host.
    pub fn clashes_with(&self, other: &Self) -> bool {
        let everywhere = self.address.is_unspecified() || other.address.is_unspecified();
        (self.host, self.protocol) == (other.host, other.protocol)
            && (self.address == other.address || everywhere)
    }
}

impl FromStr for Port {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (ports, protocol) = text.trim().split_once('/').unwrap_or((text.trim(), "tcp"));
        let protocol = match protocol.to_ascii_lowercase().as_str() {
            "tcp" => Protocol::Tcp,
            "udp" => Protocol::Udp,
            _ => return Err("the protocol after `/` must be `tcp` or `udp`".into()),
        };
        let mut parts = ports.rsplitn(3, ':');
        let (Some(guest), Some(host)) = (parts.next(), parts.next()) else {
            return Err("expected [ADDR:]HOST:GUEST[/udp], such as `8080:80`".into());
        };
        let number = |text: &str, side: &str| {
            let number = text.parse().ok().filter(|&number| number != 0);
            number.ok_or_else(|| format!("the {side} port must be a number from 1 to 65535"))
        };
        let address = match parts.next() {
            None | Some("localhost") => Ipv4Addr::LOCALHOST.into(),
            Some(address) => {
                let bare = address.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
                bare.unwrap_or(address).parse().map_err(|_| "ADDR must be an IP address")?
            }
        };
        Ok(Self { address, host: number(host, "host")?, guest: number(guest, "guest")?, protocol })
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = if self.protocol == Protocol::Udp { "/udp" } else { "" };
        write!(f, "{}:{}{suffix}", SocketAddr::new(self.address, self.host), self.guest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn port(text: &str) -> Port {
        text.parse().unwrap()
    }

    #[test]
    fn each_form_reads_and_prints() {
        for (text, printed) in [
            ("8080:80", "127.0.0.1:8080:80"),
            ("localhost:1:2/tcp", "127.0.0.1:1:2"),
            ("0.0.0.0:53:5353/udp", "0.0.0.0:53:5353/udp"),
            ("[::1]:8080:80", "[::1]:8080:80"),
        ] {
            assert_eq!(port(text).to_string(), printed);
            assert_eq!(port(printed), port(text));
        }
    }

    #[test]
    fn malformed_ports_are_refused() {
        for text in ["", "80", "0:80", "80:0", "65536:80", "a:b", "host:1:2", "1:2/sctp", ":1:2"] {
            assert!(text.parse::<Port>().is_err(), "{text}");
        }
    }

    #[test]
    fn ports_clash_only_on_one_socket() {
        assert!(port("1:2").clashes_with(&port("1:3")));
        assert!(port("0.0.0.0:1:2").clashes_with(&port("1:2")));
        assert!(!port("1:2").clashes_with(&port("1:2/udp")));
        assert!(!port("127.0.0.2:1:2").clashes_with(&port("1:2")));
    }
}

//! An entry of `[network] allow`: where outside the guest may connect.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use crate::Protocol;

/// RFC 1035, section 2.3.4, as text with no final dot.
const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;
const ADDRESS_BITS: u8 = 32;
const ALL_PORTS: RangeInclusive<u16> = 1..=u16::MAX;

/// Written `HOST:PORT[/udp]`, where PORT may be `FIRST-LAST` or `*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub hosts: Hosts,
    pub ports: RangeInclusive<u16>,
    pub protocol: Protocol,
}

/// Names are in lower case, with no final dot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hosts {
    /// `A.B.C.D` or `A.B.C.D/N`. `localhost` is 127.0.0.1.
    Block(Ipv4Addr, u8),
    Name(String),
    /// `*.NAME`: every name below this one, at any depth.
    Below(String),
    /// `*`: every name and address.
    Any,
}

impl Hosts {
    /// The guest's name for the loopback of the machine that runs it.
    pub const HOST_NAME: &str = "host.internal";
    pub const LOCALHOST: Self = Self::Block(Ipv4Addr::LOCALHOST, ADDRESS_BITS);

    /// Whether `name` has the form of a host's name in an entry.
    pub fn is_name(name: &str) -> bool {
        check_name(name).is_ok()
    }
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        if text.contains("://") {
            return Err("expected HOST:PORT and not a URL, such as `example.org:443`".into());
        }
        if text.starts_with('[') || text.contains("::") || is_ipv6(&text) {
            return Err("the guest has no IPv6: give a name or an IPv4 address".into());
        }
        let Some((hosts, rest)) = text.split_once(':') else {
            return Err("the port is missing: expected HOST:PORT, such as `example.org:443`".into());
        };
        let (ports, protocol) = rest.split_once('/').unwrap_or((rest, "tcp"));
        let protocol = match protocol.trim() {
            "tcp" => Protocol::Tcp,
            "udp" => Protocol::Udp,
            _ => return Err("only `/tcp` or `/udp` may follow the port".into()),
        };
        Ok(Self { hosts: parse_hosts(hosts.trim())?, ports: parse_ports(ports.trim())?, protocol })
    }
}

/// With or without a port after it.
fn is_ipv6(text: &str) -> bool {
    let without_port = text.rsplit_once(':').map_or(text, |(address, _)| address);
    [text, without_port].iter().any(|text| text.parse::<Ipv6Addr>().is_ok())
}

fn parse_ports(text: &str) -> Result<RangeInclusive<u16>, String> {
    if text == "*" {
        return Ok(ALL_PORTS);
    }
    let number = |text: &str| {
        let number = text.trim().parse().ok().filter(|number| ALL_PORTS.contains(number));
        number.ok_or("the port must be a number from 1 to 65535, a range such as `80-89`, or `*`")
    };
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (number(first)?, number(last)?) {
        (first, last) if first > last => Err(format!("the lower port comes first: {last}-{first}")),
        (first, last) => Ok(first..=last),
    }
}

fn parse_hosts(text: &str) -> Result<Hosts, String> {
    let text = text.strip_suffix('.').unwrap_or(text);
    match text {
        "" => Err("the host is missing: `localhost` is this machine, and `*` is any other".into()),
        "*" => Ok(Hosts::Any),
        "localhost" | Hosts::HOST_NAME => Ok(Hosts::LOCALHOST),
        _ if text.contains('/') || ends_in_number(text) => parse_block(text),
        _ => match text.strip_prefix("*.") {
            Some(parent) => check_name(parent).map(|()| Hosts::Below(parent.into())),
            None => check_name(text).map(|()| Hosts::Name(text.into())),
        },
    }
}

fn parse_block(text: &str) -> Result<Hosts, String> {
    let (address, prefix) = text.split_once('/').unwrap_or((text, "32"));
    let (Ok(address), Ok(prefix @ 0..=ADDRESS_BITS)) =
        (address.trim().parse::<Ipv4Addr>(), prefix.trim().parse())
    else {
        return Err("expected an IPv4 address or block, such as `192.0.2.7` or `10.0.0.0/8`".into());
    };
    let base = Ipv4Addr::from_bits(address.to_bits() & !u32::MAX.unbounded_shr(prefix.into()));
    if base != address {
        Err(format!("write `{base}/{prefix}` for the whole block, or `{address}` for one address"))
    } else if address.is_unspecified() && prefix == ADDRESS_BITS {
        Err("0.0.0.0 is no machine: `localhost` is this one, and `*` is any other".into())
    } else if address.is_multicast() || address.is_broadcast() {
        Err("multicast and broadcast do not leave the guest's link".into())
    } else {
        Ok(Hosts::Block(address, prefix))
    }
}

/// The C library reads such text as an address, in octal or hexadecimal too (inet_aton(3)).
fn ends_in_number(text: &str) -> bool {
    let last = text.rsplit('.').next().unwrap_or(text);
    match last.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => !last.is_empty() && last.bytes().all(|byte| byte.is_ascii_digit()),
    }
}

fn check_name(name: &str) -> Result<(), String> {
    let is_valid = |it: char| matches!(it, 'a'..='z' | '0'..='9' | '-' | '_' | '.');
    let problem = match name.chars().find(|&it| !is_valid(it)) {
        Some('*') => "`*` stands only for a name's whole first part, as in `*.example.org`".into(),
        Some(other) if other.is_alphabetic() => {
            format!("a name cannot hold {other:?}: write its ASCII form, with `xn--`")
        }
        Some(other) => format!("a name cannot hold {other:?}"),
        None if name.len() > MAX_NAME_BYTES => {
            format!("a name has at most {MAX_NAME_BYTES} characters")
        }
        None if name.split('.').any(|label| !(1..=MAX_LABEL_BYTES).contains(&label.len())) => {
            format!("each part of a name has 1 to {MAX_LABEL_BYTES} characters")
        }
        None if ends_in_number(name) => "a name cannot end in a number".into(),
        None => return Ok(()),
    };
    Err(problem)
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            hosts if *hosts == Hosts::LOCALHOST => write!(f, "localhost"),
            Hosts::Block(address, ADDRESS_BITS) => write!(f, "{address}"),
            Hosts::Block(address, prefix) => write!(f, "{address}/{prefix}"),
            Hosts::Name(name) => write!(f, "{name}"),
            Hosts::Below(parent) => write!(f, "*.{parent}"),
            Hosts::Any => write!(f, "*"),
        }?;
        match self.ports.clone().into_inner() {
            _ if self.ports == ALL_PORTS => write!(f, ":*"),
            (first, last) if first == last => write!(f, ":{first}"),
            (first, last) => write!(f, ":{first}-{last}"),
        }?;
        f.write_str(if self.protocol == Protocol::Udp { "/udp" } else { "" })
    }
}

impl Serialize for Destination {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

//! An outside address that the guest may connect to.

use std::str::FromStr;

use serde::Serialize;

use crate::Protocol;

/// Written `HOST:PORT[/udp]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Destination {
    pub host: String,
    pub port: u16,
    pub protocol: Protocol,
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host, port) = text.trim().rsplit_once(':').ok_or("expected HOST:PORT")?;
        let port = port.parse().map_err(|_| "the port must be a number from 1 to 65535")?;
        Ok(Self { host: host.to_ascii_lowercase(), port, protocol: Protocol::Tcp })
    }
}

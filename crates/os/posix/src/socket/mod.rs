//! Sockets: IPv4 ones, which `net` holds, and Unix and netlink ones, which live here.

mod hints;
mod inet;
mod interfaces;
mod link;
mod netlink;
pub mod network;
pub mod recovery;
mod shared;
mod unix;

use core::cell::Cell;

pub use hints::Hints;
pub use inet::InetSocket;
pub use interfaces::Interface;
use net::{Endpoint, Shutdown, SocketOption};
pub use netlink::RouteSocket;
pub use unix::{Envelope, Name, Parcel, Place, Sender, UnixSocket, collect_cycles};

use crate::errno::{Errno, Result};
use crate::watch::Events;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Unix(Name),
    Inet(Endpoint),
    /// A port. That of `posix` itself is zero.
    Netlink(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Stream,
    Datagram,
    /// `SOCK_SEQPACKET`: messages, over a connection.
    Packets,
}

/// `SO_RCVTIMEO` and `SO_SNDTIMEO`. Zero is no timeout.
#[derive(Clone, Default)]
pub struct Timeouts {
    pub receive_ns: Cell<u64>,
    pub send_ns: Cell<u64>,
}

impl Timeouts {
    /// The timeout of a call that waits for `wanted`.
    pub fn of(&self, wanted: Events) -> Option<u64> {
        let timeout = if wanted == Events::READABLE { &self.receive_ns } else { &self.send_ns };
        Some(timeout.get()).filter(|&timeout_ns| timeout_ns > 0)
    }
}

/// What every kind of socket does. None of it blocks.
pub trait Socket {
    fn kind(&self) -> Kind;

    fn is_stream(&self) -> bool {
        self.kind() == Kind::Stream
    }

    fn timeouts(&self) -> &Timeouts;

    /// Returns and clears `SO_ERROR`.
    fn take_error(&self) -> Option<Errno>;

    /// `SIOCOUTQ`.
    fn unsent_bytes(&self) -> Result<usize>;

    fn shutdown(&self, how: Shutdown) -> Result<()>;

    fn local_address(&self) -> Result<Address>;

    fn peer_address(&self) -> Result<Address>;

    fn option(&self, option: SocketOption) -> Result<u32>;

    fn set_option(&self, option: SocketOption, value: u32) -> Result<()>;
}

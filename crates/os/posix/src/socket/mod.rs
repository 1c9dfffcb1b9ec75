//! Sockets: IPv4 ones, which `net` holds, and Unix ones, which live here.

mod inet;
mod link;
pub mod network;
mod pair;
pub mod recovery;
mod shared;
mod unix;

use core::cell::Cell;

pub use inet::InetSocket;
use net::{Endpoint, Receive, Shutdown, SocketOption};
pub use pair::PairedSocket;
pub use unix::{Name, Place, UnixSocket};

use crate::errno::Result;
use crate::watch::Events;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Unix(Name),
    Inet(Endpoint),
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
    fn is_stream(&self) -> bool;

    fn timeouts(&self) -> &Timeouts;

    /// Returns the length of what arrived, which for a datagram may be more than `room` took, and
    /// the sender of a datagram.
    fn receive(&self, room: &mut [u8], mode: Receive) -> Result<(usize, Option<Endpoint>)>;

    fn send(&self, data: &[u8], peer: Option<Endpoint>) -> Result<usize>;

    fn shutdown(&self, how: Shutdown) -> Result<()>;

    fn local_address(&self) -> Result<Address>;

    fn peer_address(&self) -> Result<Address>;

    fn option(&self, option: SocketOption) -> Result<u32>;

    fn set_option(&self, option: SocketOption, value: u32) -> Result<()>;
}

//! The values that cross the gates.

use core::fmt;
use core::net::{Ipv4Addr, SocketAddrV4};
use core::ops::{BitAnd, BitOr, BitOrAssign};

use gates::{Cross, Fault, Handle};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A socket, usable only by the compartment that opened or accepted it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Cross)]
pub struct Socket(pub(crate) Handle);

impl Socket {
    /// A small number that no other open socket has, for indexing tables.
    pub fn index(self) -> usize {
        self.0.index()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Cross)]
pub enum Protocol {
    Tcp,
    Udp,
}

/// An IPv4 address and a port. The default is `0.0.0.0:0`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Cross)]
pub struct Endpoint {
    address: u32,
    port: u16,
}

impl Endpoint {
    pub const fn new(address: Ipv4Addr, port: u16) -> Self {
        Self { address: address.to_bits(), port }
    }

    pub const fn address(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.address)
    }

    pub const fn port(self) -> u16 {
        self.port
    }
}

impl From<SocketAddrV4> for Endpoint {
    fn from(address: SocketAddrV4) -> Self {
        Self::new(*address.ip(), address.port())
    }
}

impl From<Endpoint> for SocketAddrV4 {
    fn from(endpoint: Endpoint) -> Self {
        Self::new(endpoint.address(), endpoint.port())
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        SocketAddrV4::from(*self).fmt(formatter)
    }
}

/// What a socket can do without blocking. The bits are those of `poll(2)`, set when Linux sets them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Cross)]
pub struct Readiness(u16);

impl Readiness {
    pub const NONE: Self = Self(0);
    /// There is data, an end of stream or a connection to accept.
    pub const READABLE: Self = Self(0x1);
    /// There is a useful amount of room to send, or sending fails at once.
    pub const WRITABLE: Self = Self(0x4);
    /// An error is pending.
    pub const ERROR: Self = Self(0x8);
    /// Both directions are shut, or a TCP socket neither listens nor has a peer.
    pub const HANG_UP: Self = Self(0x10);
    /// Nothing more will arrive.
    pub const READ_CLOSED: Self = Self(0x2000);
    const ALL: Self = Self(0x201d);

    /// The readiness of a socket fresh from [`crate::open`], for which there is no event.
    pub const fn initial(protocol: Protocol) -> Self {
        match protocol {
            Protocol::Tcp => Self(Self::WRITABLE.0 | Self::HANG_UP.0),
            Protocol::Udp => Self::WRITABLE,
        }
    }

    pub const fn bits(self) -> u16 {
        self.0 & Self::ALL.0
    }

    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub(crate) const fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::NONE }
    }
}

impl BitOr for Readiness {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Readiness {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for Readiness {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

/// How many bytes moved, and the socket's readiness afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub struct Transfer {
    bytes: u32,
    readiness: Readiness,
}

// The busiest gates' results fit in a register.
const _: () = assert!(<Result<Transfer, NetError>>::BYTES <= size_of::<u64>());

impl Transfer {
    pub(crate) fn new(bytes: usize, readiness: Readiness) -> Self {
        Self { bytes: bytes as u32, readiness }
    }

    pub fn bytes(self) -> usize {
        self.bytes as usize
    }

    pub fn readiness(self) -> Readiness {
        self.readiness
    }
}

/// The result of [`crate::accept`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub struct Accepted {
    pub socket: Socket,
    pub local: Endpoint,
    pub peer: Endpoint,
    /// The new socket's readiness. No event repeats it.
    pub readiness: Readiness,
    pub listener_readiness: Readiness,
}

/// News of one socket, from [`crate::take_events`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Event {
    socket: u64,
    readiness: u32,
    raised: u32,
}

impl Event {
    pub(crate) fn new(socket: Socket, readiness: Readiness, raised: Readiness) -> Self {
        Self { socket: socket.0.to_bits(), readiness: readiness.0.into(), raised: raised.0.into() }
    }

    pub fn socket(self) -> Socket {
        Socket(Handle::from_bits(self.socket))
    }

    /// The socket's whole readiness when the event was taken.
    pub fn readiness(self) -> Readiness {
        Readiness(self.readiness as u16)
    }

    /// The edges since its last event: bits that came on, and `READABLE` for every new arrival.
    pub fn raised(self) -> Readiness {
        Readiness(self.raised as u16)
    }
}

/// What [`crate::receive`] does with the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub enum Receive {
    Consume,
    /// Leaves them to be received again.
    Peek,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub enum Shutdown {
    Read,
    Write,
    Both,
}

/// A socket option. Values are numbers, and a switch is 0 or 1. Accepted sockets inherit them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub enum SocketOption {
    /// `SO_REUSEADDR`.
    ReuseAddress,
    /// `SO_BROADCAST`.
    Broadcast,
    /// `SO_KEEPALIVE`.
    KeepAlive,
    /// `SO_LINGER`, or [`LINGER_OFF`]. Zero makes closing reset the connection. Any other time is
    /// for the caller to wait, as closing never blocks.
    LingerSeconds,
    /// `SO_RCVBUF`, doubled and clamped as on Linux. A connection keeps the size that it was made
    /// with, and reading gives the size in force.
    ReceiveBufferBytes,
    /// `SO_SNDBUF`, likewise, but that a connection's can be lowered.
    SendBufferBytes,
    /// `IP_TTL`, from 1 to 255.
    TimeToLive,
    /// `TCP_NODELAY`.
    NoDelay,
    /// `TCP_KEEPIDLE`, from 1 to 32767.
    KeepAliveIdleSeconds,
    /// `TCP_KEEPINTVL`, from 1 to 32767.
    KeepAliveIntervalSeconds,
    /// `TCP_KEEPCNT`, from 1 to 127.
    KeepAliveCount,
    /// `SO_ACCEPTCONN`. It can only be read.
    Listening,
}

/// The value of [`SocketOption::LingerSeconds`] when the option is off.
pub const LINGER_OFF: u32 = u32::MAX;

/// The bytes in a socket's buffers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Cross)]
pub struct Queued {
    /// `FIONREAD`: all that can be read from a stream, or the next datagram's length.
    pub readable_bytes: usize,
    /// `SIOCOUTQ`: written, and not yet acknowledged.
    pub unsent_bytes: usize,
}

/// The device's addresses, each as [`Ipv4Addr::to_bits`] gives it, and zero if there is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Cross)]
pub struct Configuration {
    pub address: u32,
    pub prefix_bits: u8,
    pub gateway: u32,
    pub dns: u32,
}

/// What the stack holds, for all callers together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Cross)]
pub struct Statistics {
    /// Sockets of any kind that a caller holds.
    pub open: usize,
    pub listening: usize,
    pub udp: usize,
    /// Connections in mid-handshake, in either direction.
    pub half_open: usize,
    /// Connections past their handshake that a caller holds or has yet to accept.
    pub established: usize,
    /// Connections that their owner has closed, and that are still ending.
    pub lingering: usize,
    /// Ended connections of which only the addresses and sequence numbers are kept.
    pub time_wait: usize,
    /// The memory in all sockets' buffers.
    pub buffer_bytes: usize,
    /// The live bytes in the heap of the stack's compartment.
    pub heap_live_bytes: usize,
}

/// Why an operation failed. Each variant names the `errno` that Linux gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub enum NetError {
    /// `EAGAIN`. An event follows once the operation can make progress.
    WouldBlock,
    /// `EBADF`: closed, or another caller's.
    BadSocket,
    /// `EINVAL`.
    Invalid,
    /// `EOPNOTSUPP`, or `ENOPROTOOPT` for an option.
    Unsupported,
    /// `EACCES`: a broadcast without [`SocketOption::Broadcast`].
    Denied,
    /// `EADDRINUSE`.
    AddressInUse,
    /// `EADDRNOTAVAIL`.
    AddressNotAvailable,
    /// `ENETUNREACH`.
    NetworkUnreachable,
    /// `EHOSTUNREACH`.
    HostUnreachable,
    /// `EALREADY`.
    AlreadyConnecting,
    /// `EISCONN`.
    AlreadyConnected,
    /// `ENOTCONN`.
    NotConnected,
    /// `EDESTADDRREQ`.
    DestinationRequired,
    /// `ECONNREFUSED`.
    ConnectionRefused,
    /// `ECONNRESET`.
    ConnectionReset,
    /// `ETIMEDOUT`.
    TimedOut,
    /// `EPIPE`.
    BrokenPipe,
    /// `EMSGSIZE`.
    MessageTooLong,
    /// `ENFILE`.
    TooManySockets,
    /// `ENOBUFS`.
    OutOfMemory,
    Fault(Fault),
}

impl From<Fault> for NetError {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl fmt::Display for NetError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::WouldBlock => "the operation would block",
            Self::BadSocket => "no such socket",
            Self::Invalid => "invalid argument",
            Self::Unsupported => "the socket's protocol does not support that",
            Self::Denied => "the socket may not broadcast",
            Self::AddressInUse => "the address is in use",
            Self::AddressNotAvailable => "the address is not available",
            Self::NetworkUnreachable => "the network is unreachable",
            Self::HostUnreachable => "the host is unreachable",
            Self::AlreadyConnecting => "the socket is already connecting",
            Self::AlreadyConnected => "the socket is already connected",
            Self::NotConnected => "the socket is not connected",
            Self::DestinationRequired => "the datagram has no destination",
            Self::ConnectionRefused => "the connection was refused",
            Self::ConnectionReset => "the connection was reset",
            Self::TimedOut => "the connection timed out",
            Self::BrokenPipe => "the connection is shut for sending",
            Self::MessageTooLong => "the datagram is too long",
            Self::TooManySockets => "too many sockets are open",
            Self::OutOfMemory => "no memory for the socket's buffers",
            Self::Fault(fault) => return fault.fmt(formatter),
        })
    }
}

impl core::error::Error for NetError {}

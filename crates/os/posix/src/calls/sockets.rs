//! Making, naming and connecting sockets.

use alloc::vec::Vec;
use core::net::Ipv4Addr;

use linux_raw_sys::general::O_RDWR;
use linux_raw_sys::net as linux;
use net::{Endpoint, Protocol, Shutdown};
use zerocopy::IntoBytes;

use super::descriptors::{CREATION_FLAGS, install_pair};
use super::unix;
use crate::errno::*;
use crate::file::OpenFile;
use crate::layouts::InetAddress;
use crate::memory::Pointer;
use crate::socket::{Address, InetSocket, Kind, RouteSocket, Sender, Socket, UnixSocket};
use crate::thread::Thread;
use crate::watch::Events;

const MAX_ADDRESS_BYTES: u32 = 128;
const NETLINK_ROUTE: u32 = 0;

pub fn as_socket(file: &OpenFile) -> Result<&dyn Socket> {
    file.object.socket().ok_or(ENOTSOCK)
}

/// The internet socket behind `file`.
pub fn as_inet(file: &OpenFile) -> Result<&InetSocket> {
    as_socket(file)?;
    file.downcast().ok_or(EOPNOTSUPP)
}

pub fn read_endpoint(
    thread: &Thread,
    pointer: Pointer<InetAddress>,
    bytes: u32,
) -> Result<Endpoint> {
    require((size_of::<InetAddress>() as u32..=MAX_ADDRESS_BYTES).contains(&bytes), EINVAL)?;
    let given = thread.read(pointer)?;
    require(u32::from(given.family) == linux::AF_INET, EAFNOSUPPORT)?;
    Ok(Endpoint::new(Ipv4Addr::from(given.address), u16::from_be_bytes(given.port)))
}

pub fn inet_address(endpoint: Endpoint) -> InetAddress {
    InetAddress {
        family: linux::AF_INET as u16,
        port: endpoint.port().to_be_bytes(),
        address: endpoint.address().octets(),
        zero: [0; 8],
    }
}

/// Writes as much of an address as `length` has room for, and then its full size to `length`.
pub fn write_address(
    thread: &Thread,
    address: Option<Address>,
    room: Pointer<u8>,
    length: Pointer<i32>,
) -> Result<()> {
    let (inet, netlink, unix): (_, _, Vec<u8>);
    let bytes = match address {
        None => &[][..],
        Some(Address::Unix(name)) => {
            unix = [(linux::AF_UNIX as u16).as_bytes(), &name].concat();
            &unix[..]
        }
        Some(Address::Netlink(port)) => {
            netlink = [linux::AF_NETLINK, port, 0];
            netlink.as_bytes()
        }
        Some(Address::Inet(endpoint)) => {
            inet = inet_address(endpoint);
            inet.as_bytes()
        }
    };
    let room_bytes = usize::try_from(thread.read(length)?).map_err(|_| EINVAL)?;
    thread.memory().write_bytes(room, &bytes[..bytes.len().min(room_bytes)])?;
    thread.write(length, &(bytes.len() as i32))
}

fn unix_kind(kind: u32, protocol: u32) -> Result<Kind> {
    require(protocol == 0 || protocol == linux::AF_UNIX, EPROTONOSUPPORT)?;
    match kind & !CREATION_FLAGS {
        linux::SOCK_STREAM => Ok(Kind::Stream),
        linux::SOCK_DGRAM | linux::SOCK_RAW => Ok(Kind::Datagram),
        linux::SOCK_SEQPACKET => Ok(Kind::Packets),
        0 | linux::SOCK_RDM => Err(ESOCKTNOSUPPORT),
        _ => Err(EINVAL),
    }
}

pub fn socket(thread: &Thread, family: u32, kind: u32, protocol: u32) -> Result<i32> {
    if family == linux::AF_UNIX {
        require_headroom()?;
        let socket =
            UnixSocket::new(unix_kind(kind, protocol)?, thread.process.sandbox.borrow().id);
        return thread.process.install(socket, O_RDWR | kind & CREATION_FLAGS);
    }
    if family == linux::AF_NETLINK {
        let is_raw = matches!(kind & !CREATION_FLAGS, linux::SOCK_RAW | linux::SOCK_DGRAM);
        require(is_raw, ESOCKTNOSUPPORT)?;
        require(protocol == NETLINK_ROUTE, EPROTONOSUPPORT)?;
        let socket = RouteSocket::new(thread.process.id as u32);
        return thread.process.install(socket, O_RDWR | kind & CREATION_FLAGS);
    }
    require(family == linux::AF_INET, EAFNOSUPPORT)?;
    let (chosen, number) = match kind & !CREATION_FLAGS {
        linux::SOCK_STREAM => (Protocol::Tcp, linux::IPPROTO_TCP),
        linux::SOCK_DGRAM => (Protocol::Udp, linux::IPPROTO_UDP),
        linux::SOCK_RAW | linux::SOCK_RDM | linux::SOCK_SEQPACKET => return Err(ESOCKTNOSUPPORT),
        _ => return Err(EINVAL),
    };
    require(protocol == 0 || protocol == number as u32, EPROTONOSUPPORT)?;
    let sandbox = thread.process.sandbox.borrow().clone();
    thread.process.install(InetSocket::open(chosen, sandbox)?, O_RDWR | kind & CREATION_FLAGS)
}

pub fn socketpair(
    thread: &Thread,
    family: u32,
    kind: u32,
    protocol: u32,
    out: Pointer<[i32; 2]>,
) -> Result<()> {
    require(family != linux::AF_INET, EOPNOTSUPP)?;
    require(family == linux::AF_UNIX, EAFNOSUPPORT)?;
    require_headroom()?;
    let sandbox = thread.process.sandbox.borrow().id;
    let pair = UnixSocket::pair(unix_kind(kind, protocol)?, sandbox, Sender::effective(thread));
    install_pair(thread, pair.map(|end| (end, O_RDWR | kind & CREATION_FLAGS)), out)
}

pub fn bind(
    thread: &Thread,
    descriptor: i32,
    address: Pointer<InetAddress>,
    bytes: u32,
) -> Result<()> {
    let file = thread.file(descriptor)?;
    match file.downcast() {
        Some(socket) => unix::bind(thread, socket, address.cast(), bytes),
        // Its port is fixed, and no news is ever sent to a group.
        None if file.downcast::<RouteSocket>().is_some() => {
            require(u32::from(thread.read(address.cast::<u16>())?) == linux::AF_NETLINK, EINVAL)
        }
        None => as_inet(&file)?.bind(read_endpoint(thread, address, bytes)?),
    }
}

pub fn listen(thread: &Thread, descriptor: i32, backlog: u32) -> Result<()> {
    let file = thread.file(descriptor)?;
    match file.downcast::<UnixSocket>() {
        Some(socket) => socket.listen(backlog, Sender::effective(thread)),
        None => as_inet(&file)?.listen(backlog),
    }
}

pub fn accept(
    thread: &Thread,
    descriptor: i32,
    room: Option<Pointer<u8>>,
    length: Pointer<i32>,
) -> Result<i32> {
    accept4(thread, descriptor, room, length, 0)
}

pub fn accept4(
    thread: &Thread,
    descriptor: i32,
    room: Option<Pointer<u8>>,
    length: Pointer<i32>,
    flags: u32,
) -> Result<i32> {
    require(flags & !CREATION_FLAGS == 0, EINVAL)?;
    let file = thread.file(descriptor)?;
    let (accepted, peer) = thread.retry(&file, Events::READABLE, file.may_block(), || {
        thread.process.require_free_descriptor()?;
        if let Some(listener) = file.downcast::<UnixSocket>() {
            let socket = listener.accept()?;
            let peer = socket.peer_address()?;
            return Ok((OpenFile::new(socket, O_RDWR | flags)?, peer));
        }
        let (socket, peer) = as_inet(&file)?.accept()?;
        Ok((OpenFile::new(socket, O_RDWR | flags)?, Address::Inet(peer)))
    })?;
    if let Some(room) = room {
        write_address(thread, Some(peer), room, length)?;
    }
    thread.process.install_shared(accepted, 0, flags)
}

pub fn connect(
    thread: &Thread,
    descriptor: i32,
    address: Pointer<InetAddress>,
    bytes: u32,
) -> Result<()> {
    let file = thread.file(descriptor)?;
    if let Some(socket) = file.downcast() {
        return unix::connect(thread, (&file, socket), address.cast(), bytes);
    }
    let socket = as_inet(&file)?;
    if !socket.is_stream() && u32::from(thread.read(address.cast::<u16>())?) == linux::AF_UNSPEC {
        return socket.connect(Endpoint::default());
    }
    let peer = read_endpoint(thread, address, bytes)?;
    let unfinished = if socket.is_connecting() {
        EALREADY
    } else {
        match socket.connect(peer) {
            Err(EINPROGRESS) if file.may_block() => EINPROGRESS,
            result => return result,
        }
    };
    match thread.retry(&file, Events::WRITABLE, file.may_block(), || socket.finish_connecting()) {
        Err(EAGAIN) => Err(unfinished),
        result => result,
    }
}

pub fn shutdown(thread: &Thread, descriptor: i32, how: u32) -> Result<()> {
    let file = thread.file(descriptor)?;
    let socket = as_socket(&file)?;
    socket.shutdown(match how {
        linux::SHUT_RD => Shutdown::Read,
        linux::SHUT_WR => Shutdown::Write,
        linux::SHUT_RDWR => Shutdown::Both,
        _ => return Err(EINVAL),
    })
}

pub fn getsockname(
    thread: &Thread,
    descriptor: i32,
    room: Pointer<u8>,
    length: Pointer<i32>,
) -> Result<()> {
    write_address(
        thread,
        Some(as_socket(&*thread.file(descriptor)?)?.local_address()?),
        room,
        length,
    )
}

pub fn getpeername(
    thread: &Thread,
    descriptor: i32,
    room: Pointer<u8>,
    length: Pointer<i32>,
) -> Result<()> {
    write_address(
        thread,
        Some(as_socket(&*thread.file(descriptor)?)?.peer_address()?),
        room,
        length,
    )
}

//! Making, connecting and using sockets.

use alloc::vec::Vec;
use core::mem::offset_of;
use core::net::Ipv4Addr;

use linux_raw_sys::general::{O_RDWR, UIO_MAXIOV};
use linux_raw_sys::net as linux;
use net::{Endpoint, Protocol, Receive, Shutdown};
use zerocopy::IntoBytes;

use super::descriptors::{CREATION_FLAGS, install_pair};
use super::transfer::{Wait, read_with, signal_broken_pipe, vectors, write_with};
use super::unix;
use crate::errno::*;
use crate::file::OpenFile;
use crate::layouts::{InetAddress, Message};
use crate::memory::{Buffers, Pointer};
use crate::socket::{Address, InetSocket, PairedSocket, Socket, UnixSocket};
use crate::thread::Thread;
use crate::watch::Events;

const MAX_ADDRESS_BYTES: u32 = 128;

/// Flags that only advise.
const HINTS: u32 = linux::MSG_NOSIGNAL
    | linux::MSG_MORE
    | linux::MSG_CONFIRM
    | linux::MSG_EOR
    | linux::MSG_CMSG_CLOEXEC;

pub fn as_socket(file: &OpenFile) -> Result<&dyn Socket> {
    file.object.socket().ok_or(ENOTSOCK)
}

/// The IPv4 socket behind `file`. Either end of a pair gives `otherwise`.
fn as_inet(file: &OpenFile, otherwise: Errno) -> Result<&InetSocket> {
    as_socket(file)?;
    file.downcast().ok_or(otherwise)
}

fn read_endpoint(thread: &Thread, pointer: Pointer<InetAddress>, bytes: u32) -> Result<Endpoint> {
    require((size_of::<InetAddress>() as u32..=MAX_ADDRESS_BYTES).contains(&bytes), EINVAL)?;
    let given = thread.read(pointer)?;
    require(u32::from(given.family) == linux::AF_INET, EAFNOSUPPORT)?;
    Ok(Endpoint::new(Ipv4Addr::from(given.address), u16::from_be_bytes(given.port)))
}

/// Writes as much of an address as `length` has room for, and then its full size to `length`.
fn write_address(
    thread: &Thread,
    address: Option<Address>,
    room: Pointer<u8>,
    length: Pointer<i32>,
) -> Result<()> {
    let (inet, unix): (_, Vec<u8>);
    let bytes = match address {
        None => &[][..],
        Some(Address::Unix(name)) => {
            unix = [(linux::AF_UNIX as u16).as_bytes(), &name].concat();
            &unix[..]
        }
        Some(Address::Inet(endpoint)) => {
            inet = InetAddress {
                family: linux::AF_INET as u16,
                port: endpoint.port().to_be_bytes(),
                address: endpoint.address().octets(),
                zero: [0; 8],
            };
            inet.as_bytes()
        }
    };
    let room_bytes = usize::try_from(thread.read(length)?).map_err(|_| EINVAL)?;
    thread.memory().write_bytes(room, &bytes[..bytes.len().min(room_bytes)])?;
    thread.write(length, &(bytes.len() as i32))
}

fn require_unix_stream(kind: u32, protocol: u32) -> Result<()> {
    require(kind & !CREATION_FLAGS == linux::SOCK_STREAM, ESOCKTNOSUPPORT)?;
    require(protocol == 0, EPROTONOSUPPORT)
}

pub fn socket(thread: &Thread, family: u32, kind: u32, protocol: u32) -> Result<i32> {
    if family == linux::AF_UNIX {
        require_unix_stream(kind, protocol)?;
        return thread.process.install(UnixSocket::default(), O_RDWR | kind & CREATION_FLAGS);
    }
    require(family == linux::AF_INET, EAFNOSUPPORT)?;
    let (chosen, number) = match kind & !CREATION_FLAGS {
        linux::SOCK_STREAM => (Protocol::Tcp, linux::IPPROTO_TCP),
        linux::SOCK_DGRAM => (Protocol::Udp, linux::IPPROTO_UDP),
        linux::SOCK_RAW | linux::SOCK_RDM | linux::SOCK_SEQPACKET => return Err(ESOCKTNOSUPPORT),
        _ => return Err(EINVAL),
    };
    require(protocol == 0 || protocol == number as u32, EPROTONOSUPPORT)?;
    thread.process.install(InetSocket::open(chosen)?, O_RDWR | kind & CREATION_FLAGS)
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
    require_unix_stream(kind, protocol)?;
    install_pair(thread, PairedSocket::pair().map(|end| (end, O_RDWR | kind & CREATION_FLAGS)), out)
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
        None => as_inet(&file, EINVAL)?.bind(read_endpoint(thread, address, bytes)?),
    }
}

pub fn listen(thread: &Thread, descriptor: i32, backlog: u32) -> Result<()> {
    let file = thread.file(descriptor)?;
    match file.downcast::<UnixSocket>() {
        Some(socket) => socket.listen(backlog),
        None => as_inet(&file, EINVAL)?.listen(backlog),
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
        let (socket, peer) = as_inet(&file, EINVAL)?.accept()?;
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
    let socket = as_inet(&file, EISCONN)?;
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

/// `name` is the address of a `sockaddr`, or zero, and its size.
fn send(
    thread: &Thread,
    descriptor: i32,
    buffers: Buffers,
    flags: u32,
    name: (u64, u32),
) -> Result<usize> {
    let file = thread.file(descriptor)?;
    let socket = as_socket(&file)?;
    require(flags & !(HINTS | linux::MSG_DONTWAIT | linux::MSG_WAITALL) == 0, EOPNOTSUPP)?;
    let address = Pointer::optional(name.0).filter(|_| name.1 > 0);
    let peer = address.map(|address| read_endpoint(thread, address, name.1)).transpose()?;
    let wait =
        if flags & linux::MSG_DONTWAIT == 0 { Wait::EveryByte.on(&file) } else { Wait::Nothing };
    let result = write_with(thread, &file, buffers, wait, |data| socket.send(data, peer));
    if flags & linux::MSG_NOSIGNAL == 0 && socket.is_stream() {
        signal_broken_pipe(thread, result)
    } else {
        result
    }
}

pub fn sendto(
    thread: &Thread,
    descriptor: i32,
    data: Pointer<u8>,
    bytes: usize,
    flags: u32,
    address: u64,
    address_bytes: u32,
) -> Result<usize> {
    send(thread, descriptor, Buffers::single(data, bytes), flags, (address, address_bytes))
}

fn buffers_of(thread: &Thread, message: &Message) -> Result<Buffers> {
    require(message.vector_count <= UIO_MAXIOV.into(), EMSGSIZE)?;
    vectors(thread, Pointer::new(message.vectors), message.vector_count as usize)
}

pub fn sendmsg(
    thread: &Thread,
    descriptor: i32,
    message: Pointer<Message>,
    flags: u32,
) -> Result<usize> {
    let message = thread.read(message)?;
    require(message.control_bytes == 0, EOPNOTSUPP)?;
    send(
        thread,
        descriptor,
        buffers_of(thread, &message)?,
        flags,
        (message.name, message.name_bytes),
    )
}

struct Received {
    /// What the call returns.
    bytes: usize,
    is_cut: bool,
    sender: Option<Endpoint>,
}

fn receive(thread: &Thread, descriptor: i32, mut buffers: Buffers, flags: u32) -> Result<Received> {
    const KNOWN: u32 =
        HINTS | linux::MSG_DONTWAIT | linux::MSG_PEEK | linux::MSG_WAITALL | linux::MSG_TRUNC;
    let file = thread.file(descriptor)?;
    let socket = as_socket(&file)?;
    require(flags & !KNOWN == 0, EOPNOTSUPP)?;
    let has = |flag: u32| flags & flag != 0;
    let mode = if has(linux::MSG_PEEK) { Receive::Peek } else { Receive::Consume };
    if mode == Receive::Peek {
        buffers.keep_one_chunk();
    }
    let wait = if has(linux::MSG_DONTWAIT) {
        Wait::Nothing
    } else if has(linux::MSG_WAITALL) && socket.is_stream() && mode == Receive::Consume {
        Wait::EveryByte
    } else {
        Wait::FirstByte
    };
    let (mut whole_bytes, mut sender) = (0, None);
    let copied = read_with(thread, &file, buffers, wait.on(&file), |room| {
        (whole_bytes, sender) = socket.receive(room, mode)?;
        Ok(whole_bytes)
    })?;
    let is_cut = !socket.is_stream() && whole_bytes > copied;
    Ok(Received {
        bytes: if is_cut && has(linux::MSG_TRUNC) { whole_bytes } else { copied },
        is_cut,
        sender,
    })
}

pub fn recvfrom(
    thread: &Thread,
    descriptor: i32,
    room: Pointer<u8>,
    bytes: usize,
    flags: u32,
    address: Option<Pointer<u8>>,
    length: Pointer<i32>,
) -> Result<usize> {
    let received = receive(thread, descriptor, Buffers::single(room, bytes), flags)?;
    if let Some(address) = address {
        write_address(thread, received.sender.map(Address::Inet), address, length)?;
    }
    Ok(received.bytes)
}

pub fn recvmsg(
    thread: &Thread,
    descriptor: i32,
    pointer: Pointer<Message>,
    flags: u32,
) -> Result<usize> {
    let message = thread.read(pointer)?;
    let received = receive(thread, descriptor, buffers_of(thread, &message)?, flags)?;
    let flags = if received.is_cut { linux::MSG_TRUNC } else { 0 };
    thread.write(pointer, &Message { flags, control_bytes: 0, ..message })?;
    if let Some(address) = Pointer::optional(message.name) {
        let length = pointer.cast::<u8>().at(offset_of!(Message, name_bytes)).cast();
        write_address(thread, received.sender.map(Address::Inet), address, length)?;
    }
    Ok(received.bytes)
}

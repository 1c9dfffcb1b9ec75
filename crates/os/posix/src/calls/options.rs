//! Socket options.

use core::cell::Cell;

use linux_raw_sys::net as linux;
use net::{LINGER_OFF, Role, SocketOption};
use zerocopy::{FromBytes, IntoBytes};

use super::sockets::as_socket;
use crate::errno::{EDOM, EINVAL, ENOPROTOOPT, EOPNOTSUPP, Errno, Result, require};
use crate::file::{Object, OpenFile};
use crate::layouts::{Linger, Timeval};
use crate::memory::Pointer;
use crate::socket::{Address, InetSocket, Kind, Sender, Socket, UnixSocket};
use crate::thread::Thread;
use crate::watch::Events;

const SOCKET: u32 = linux::SOL_SOCKET;
const IP: u32 = linux::IPPROTO_IP as u32;
const TCP: u32 = linux::IPPROTO_TCP as u32;
const UDP: u32 = linux::IPPROTO_UDP as u32;

const NO_PEER: Sender = Sender { process: 0, user: u32::MAX, group: u32::MAX };
/// The size of glibc's `struct tcp_info`.
const TCP_INFO_BYTES: usize = 104;

/// How an option that the socket keeps is written.
enum Form<'a> {
    Switch(SocketOption),
    Number(SocketOption),
    Linger,
    Cork(&'a InetSocket),
    Flag(&'a Cell<bool>),
    Timeout(&'a Cell<u64>),
    PassCredentials(&'a UnixSocket),
    Hint(&'a Cell<u32>),
}

fn form_of(file: &OpenFile, level: u32, name: u32) -> Result<Form<'_>> {
    let (socket, inet) = (as_socket(file)?, file.downcast::<InetSocket>().ok_or(ENOPROTOOPT));
    require(level == SOCKET || inet.is_ok(), EOPNOTSUPP)?;
    Ok(match (level, name) {
        (SOCKET, linux::SO_PASSCRED) => Form::PassCredentials(file.downcast().ok_or(EOPNOTSUPP)?),
        (SOCKET, linux::SO_REUSEADDR) => Form::Switch(SocketOption::ReuseAddress),
        (SOCKET, linux::SO_REUSEPORT) => Form::Flag(&inet?.shares_port),
        (SOCKET, linux::SO_BROADCAST) => Form::Switch(SocketOption::Broadcast),
        (SOCKET, linux::SO_KEEPALIVE) => Form::Switch(SocketOption::KeepAlive),
        (SOCKET, linux::SO_RCVBUF | linux::SO_RCVBUFFORCE) => {
            Form::Number(SocketOption::ReceiveBufferBytes)
        }
        (SOCKET, linux::SO_SNDBUF | linux::SO_SNDBUFFORCE) => {
            Form::Number(SocketOption::SendBufferBytes)
        }
        (SOCKET, linux::SO_LINGER) => Form::Linger,
        (SOCKET, linux::SO_RCVTIMEO_OLD | linux::SO_RCVTIMEO_NEW) => {
            Form::Timeout(&socket.timeouts().receive_ns)
        }
        (SOCKET, linux::SO_SNDTIMEO_OLD | linux::SO_SNDTIMEO_NEW) => {
            Form::Timeout(&socket.timeouts().send_ns)
        }
        (IP, linux::IP_TTL) => Form::Number(SocketOption::TimeToLive),
        (TCP, linux::TCP_NODELAY) => Form::Switch(SocketOption::NoDelay),
        (TCP, linux::TCP_CORK) if socket.is_stream() => Form::Cork(inet?),
        (TCP, linux::TCP_KEEPIDLE) => Form::Number(SocketOption::KeepAliveIdleSeconds),
        (TCP, linux::TCP_KEEPINTVL) => Form::Number(SocketOption::KeepAliveIntervalSeconds),
        (TCP, linux::TCP_KEEPCNT) => Form::Number(SocketOption::KeepAliveCount),
        (TCP, _) if !socket.is_stream() => return Err(ENOPROTOOPT),
        _ => Form::Hint(inet?.hints.find(level, name).ok_or(ENOPROTOOPT)?),
    })
}

fn read_value<T: FromBytes>(thread: &Thread, value: Pointer<u8>, bytes: i32) -> Result<T> {
    require(bytes >= size_of::<T>() as i32, EINVAL)?;
    thread.read(value.cast())
}

pub fn setsockopt(
    thread: &Thread,
    descriptor: i32,
    level: u32,
    name: u32,
    value: Pointer<u8>,
    bytes: i32,
) -> Result<()> {
    let file = thread.file(descriptor)?;
    let socket = as_socket(&file)?;
    let is_on = || read_value::<u32>(thread, value, bytes).map(|value| value != 0);
    match form_of(&file, level, name)? {
        Form::Switch(option) => socket.set_option(option, is_on()?.into()),
        Form::Cork(socket) => socket.set_corked(is_on()?),
        Form::Flag(flag) => is_on().map(|is_on| flag.set(is_on)),
        Form::PassCredentials(socket) => is_on().map(|is_on| socket.set_passes_credentials(is_on)),
        Form::Hint(hint) => read_value(thread, value, bytes).map(|value| hint.set(value)),
        Form::Number(option) => socket.set_option(option, read_value(thread, value, bytes)?),
        Form::Linger => {
            let Linger { enabled, seconds } = read_value(thread, value, bytes)?;
            let seconds =
                if enabled == 0 { LINGER_OFF } else { (seconds as u32).min(i32::MAX as u32) };
            socket.set_option(SocketOption::LingerSeconds, seconds)
        }
        Form::Timeout(timeout_ns) => {
            timeout_ns.set(read_value::<Timeval>(thread, value, bytes)?.to_ns().map_err(|_| EDOM)?);
            Ok(())
        }
    }
}

/// `tcpi_state`, as far as readiness tells it.
fn tcp_state(socket: &InetSocket) -> u8 {
    const ESTABLISHED: u8 = 1;
    const SYN_SENT: u8 = 2;
    const CLOSE: u8 = 7;
    const CLOSE_WAIT: u8 = 8;
    const LISTEN: u8 = 10;
    let events = socket.readiness();
    match socket.role() {
        Role::Listening { .. } => LISTEN,
        Role::Idle => CLOSE,
        _ if events.contains(Events::HANG_UP) => CLOSE,
        _ if events.contains(Events::READ_CLOSED) => CLOSE_WAIT,
        _ if socket.peer_address().is_err() => SYN_SENT,
        _ => ESTABLISHED,
    }
}

pub fn getsockopt(
    thread: &Thread,
    descriptor: i32,
    level: u32,
    name: u32,
    room: Pointer<u8>,
    length: Pointer<i32>,
) -> Result<()> {
    let file = thread.file(descriptor)?;
    let (socket, inet) = (as_socket(&file)?, file.downcast::<InetSocket>());
    let room_bytes = usize::try_from(thread.read(length)?).map_err(|_| EINVAL)?;
    let answer = |value: &[u8]| {
        let value = &value[..value.len().min(room_bytes)];
        thread.memory().write_bytes(room, value)?;
        thread.write(length, &(value.len() as i32))
    };
    let number = match (level, name) {
        (SOCKET, linux::SO_ERROR) => socket.take_error().map_or(0, Errno::number) as u32,
        (SOCKET, linux::SO_PEERCRED) => {
            let peer = file.downcast().and_then(UnixSocket::peer_identity);
            return answer(peer.unwrap_or(NO_PEER).as_bytes());
        }
        (SOCKET, linux::SO_RCVLOWAT | linux::SO_SNDLOWAT) => 1,
        (TCP, linux::TCP_INFO) if let Some(inet) = inet.filter(|it| it.is_stream()) => {
            let mut information = [0; TCP_INFO_BYTES];
            information[0] = tcp_state(inet);
            return answer(&information);
        }
        (SOCKET, linux::SO_ACCEPTCONN) => socket.option(SocketOption::Listening)?,
        (SOCKET, linux::SO_TYPE) => match socket.kind() {
            Kind::Stream => linux::SOCK_STREAM,
            Kind::Datagram => linux::SOCK_DGRAM,
            Kind::Packets => linux::SOCK_SEQPACKET,
        },
        (SOCKET, linux::SO_DOMAIN) => match socket.local_address()? {
            Address::Unix(_) => linux::AF_UNIX,
            Address::Inet(_) => linux::AF_INET,
            Address::Netlink(_) => linux::AF_NETLINK,
        },
        (SOCKET, linux::SO_PROTOCOL) => inet.map_or(0, |it| if it.is_stream() { TCP } else { UDP }),
        _ => match form_of(&file, level, name)? {
            Form::Cork(socket) => socket.is_corked().into(),
            Form::Flag(flag) => flag.get().into(),
            Form::PassCredentials(socket) => socket.passes_credentials().into(),
            Form::Hint(hint) => hint.get(),
            Form::Switch(option) | Form::Number(option) => socket.option(option)?,
            Form::Linger => {
                let linger = match socket.option(SocketOption::LingerSeconds)? {
                    LINGER_OFF => Linger::default(),
                    seconds => Linger { enabled: 1, seconds: seconds as i32 },
                };
                return answer(linger.as_bytes());
            }
            Form::Timeout(timeout_ns) => {
                return answer(Timeval::from_ns(timeout_ns.get()).as_bytes());
            }
        },
    };
    answer(number.as_bytes())
}

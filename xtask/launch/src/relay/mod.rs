//! `--port`: listens in the caller's network, and speaks to the guest from inside its own.

pub(crate) mod pipe;
mod tcp;
#[cfg(test)]
mod tests;
mod udp;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream, UdpSocket};
use mio::{Events, Poll, Token, Waker};
use profile::{Port, Protocol};
use rustix::io::{Errno, ioctl_fionbio};
use rustix::process::{Resource, getrlimit, setrlimit};

use self::tcp::Tcp;
use self::udp::Udp;
use crate::error::Error;
use crate::network::{Forward, Namespace};

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65535;
/// Clients of UDP ports that are remembered at once.
const MAX_FLOWS: usize = 4096;
/// Descriptors that are left for the rest of the launcher.
const SPARE_DESCRIPTORS: usize = 64;
/// Holds the largest datagram.
const BUFFER_BYTES: usize = 64 << 10;
const EVENTS_PER_POLL: usize = 1024;
/// Once the guest has gone, what it sent is passed on until nothing has moved for this long,
const DRAIN_QUIET: Duration = Duration::from_millis(10);
/// and slow clients are waited for this long.
const DRAIN_LIMIT: Duration = Duration::from_secs(2);

/// A bound host port, and the guest's port that it leads to.
pub(crate) enum Listener {
    Tcp(TcpListener, u16),
    Udp(UdpSocket, u16),
}

impl Listener {
    pub(crate) fn bind(port: &Port) -> Result<Self, Error> {
        let address = SocketAddr::new(port.address, port.host);
        let bound = match port.protocol {
            Protocol::Udp => UdpSocket::bind(address).map(|socket| Self::Udp(socket, port.guest)),
            Protocol::Tcp => TcpListener::bind(address).and_then(|listener| {
                rustix::net::listen(&listener, BACKLOG)?;
                Ok(Self::Tcp(listener, port.guest))
            }),
        };
        bound.map_err(|cause| Error::Port { port: *port, cause })
    }
}

/// How the guest is reached.
pub(crate) enum Route {
    Namespace { namespace: Arc<Namespace>, guest: Ipv4Addr },
    UserMode(Vec<Forward>),
}

impl Route {
    /// Begins to connect.
    fn connect_tcp(&self, port: u16) -> io::Result<TcpStream> {
        match self {
            Self::Namespace { namespace, guest } => {
                let socket = namespace.tcp_socket()?;
                ioctl_fionbio(&socket, true)?;
                // Its port may be one on which the guest later connects to the host.
                rustix::net::sockopt::set_socket_reuseaddr(&socket, true)?;
                match rustix::net::connect(&socket, &SocketAddrV4::new(*guest, port)) {
                    Ok(()) | Err(Errno::INPROGRESS) => Ok(TcpStream::from_std(socket.into())),
                    Err(error) => Err(error.into()),
                }
            }
            Self::UserMode(forwards) => {
                let forward =
                    forwards.iter().find(|each| each.guest == port).ok_or(Errno::CONNREFUSED)?;
                TcpStream::connect((Ipv4Addr::LOCALHOST, forward.host).into())
            }
        }
    }

    fn connect_udp(&self, port: u16) -> io::Result<UdpSocket> {
        let Self::Namespace { namespace, guest } = self else { return Err(Errno::NOTSUP.into()) };
        let socket = std::net::UdpSocket::from(namespace.udp_socket()?);
        socket.set_nonblocking(true)?;
        socket.connect((*guest, port))?;
        Ok(UdpSocket::from_std(socket))
    }
}

/// What an event is about.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    TcpPort(usize),
    Client(usize),
    Guest(usize),
    UdpPort(usize),
    Flow(usize),
    Stop,
}

impl Source {
    const KINDS: usize = 6;

    fn token(self) -> Token {
        let (kind, number) = match self {
            Self::TcpPort(number) => (0, number),
            Self::Client(number) => (1, number),
            Self::Guest(number) => (2, number),
            Self::UdpPort(number) => (3, number),
            Self::Flow(number) => (4, number),
            Self::Stop => (5, 0),
        };
        Token(number * Self::KINDS + kind)
    }

    fn of(Token(token): Token) -> Self {
        let kinds = [Self::TcpPort, Self::Client, Self::Guest, Self::UdpPort, Self::Flow];
        kinds.get(token % Self::KINDS).map_or(Self::Stop, |kind| kind(token / Self::KINDS))
    }
}

/// Runs in a thread until it is dropped.
pub(crate) struct Relay {
    stop: Waker,
    thread: Option<JoinHandle<()>>,
}

impl Relay {
    pub(crate) fn start(listeners: Vec<Listener>, route: Route) -> io::Result<Self> {
        let poll = Poll::new()?;
        let stop = Waker::new(poll.registry(), Source::Stop.token())?;
        let thread = thread::Builder::new().name("relay".into()).spawn(move || {
            if let Err(error) = relay(poll, listeners, &route) {
                crate::notice(format_args!("ports are no longer forwarded: {error}"));
            }
        })?;
        Ok(Self { stop, thread: Some(thread) })
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        if self.stop.wake().is_ok() {
            self.thread.take().map(JoinHandle::join);
        }
    }
}

/// Raises this process's limit on open descriptors as far as it may, and returns it.
pub fn raise_descriptor_limit() -> usize {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}

fn relay(mut poll: Poll, listeners: Vec<Listener>, route: &Route) -> io::Result<()> {
    let registry = poll.registry().try_clone()?;
    let descriptors = raise_descriptor_limit().saturating_sub(SPARE_DESCRIPTORS + listeners.len());
    let has_udp = listeners.iter().any(|listener| matches!(listener, Listener::Udp(..)));
    let max_flows = if has_udp { MAX_FLOWS.min(descriptors / 4) } else { 0 };
    // Clients past this wait in the backlog until others leave.
    let mut tcp = Tcp::new(&registry, route, (descriptors - max_flows) / 2);
    let mut udp = Udp::new(&registry, route, max_flows);
    for listener in listeners {
        match listener {
            Listener::Tcp(listener, guest) => tcp.listen(listener, guest)?,
            Listener::Udp(socket, guest) => udp.listen(socket, guest)?,
        }
    }

    let mut events = Events::with_capacity(EVENTS_PER_POLL);
    let mut buffer = vec![0; BUFFER_BYTES];
    let mut stopped: Option<Instant> = None;
    loop {
        let now = Instant::now();
        let next = tcp.work(now, &mut buffer);
        let next = if udp.work(&mut buffer) { Some(now) } else { next };
        let busy = next == Some(now);
        let wait = match stopped {
            Some(_) if !busy => Some(DRAIN_QUIET),
            _ => next.map(|next| next - now),
        };
        match poll.poll(&mut events, wait) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            polled => polled?,
        }
        let quiet = || !busy && events.is_empty() && !tcp.has_backlog();
        if stopped.is_some_and(|at| at.elapsed() > DRAIN_LIMIT || quiet()) {
            return Ok(());
        }
        for event in &events {
            match Source::of(event.token()) {
                Source::Stop => {
                    stopped = Some(Instant::now());
                    tcp.stop_listening();
                }
                source @ (Source::UdpPort(_) | Source::Flow(_)) => udp.note(source),
                source => tcp.note(source, event),
            }
        }
    }
}

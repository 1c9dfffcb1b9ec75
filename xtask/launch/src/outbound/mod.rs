//! `[network] allow`: makes the guest's connections and lookups for it, from the caller's network.
//!
//! The guest's namespace has no way out, so all that leaves is what this module opens, and it opens
//! nothing without [`Policy`]'s leave. Every packet that it reads is untrusted.

mod dns;
mod packets;
mod policy;
mod refusals;
mod resolver;
mod tcp;
#[cfg(test)]
mod tests;
mod udp;

use std::io;
use std::net::SocketAddrV4;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use profile::Protocol;
use smoltcp::wire::DHCP_SERVER_PORT;

use self::dns::Dns;
use self::packets::{Content, Flow, Packet, Refusal};
pub(crate) use self::policy::Policy;
use self::refusals::Refusals;
pub(crate) use self::resolver::{Resolve, resolve_on_host};
use self::tcp::Tcp;
use self::udp::Udp;
use crate::network::Intercept;

/// Holds the largest IP packet.
const BUFFER_BYTES: usize = 64 << 10;
const EVENTS_PER_POLL: usize = 1024;
const PACKETS_PER_TURN: usize = 64;
/// Once the guest has gone, slow servers have this long to take what it sent.
const DRAIN_LIMIT: Duration = Duration::from_secs(10);

/// What an event is about.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Listener(usize),
    Guest(usize),
    Server(usize),
    Flow(usize),
    /// A packet, a lookup's result or the order to stop. Each turn looks for them all.
    News,
}

impl Source {
    const KINDS: usize = 5;

    fn token(self) -> Token {
        let (kind, number) = match self {
            Self::Listener(number) => (0, number),
            Self::Guest(number) => (1, number),
            Self::Server(number) => (2, number),
            Self::Flow(number) => (3, number),
            Self::News => (4, 0),
        };
        Token(number * Self::KINDS + kind)
    }

    fn of(Token(token): Token) -> Self {
        let kinds = [Self::Listener, Self::Guest, Self::Server, Self::Flow];
        kinds.get(token % Self::KINDS).map_or(Self::News, |kind| kind(token / Self::KINDS))
    }
}

/// What the guest's way out is made of.
pub(crate) struct Setup {
    pub intercept: Intercept,
    pub policy: Policy,
    /// Where the guest's queries are answered, unless they go to a server of the user's.
    pub name_server: Option<SocketAddrV4>,
    pub resolve: Resolve,
    /// The guest's UDP ports that `--port` leads to.
    pub forwarded: Vec<u16>,
    pub serves_dhcp: bool,
    pub tell: Box<dyn Fn(&str) + Send>,
}

/// Runs in a thread until it is dropped.
pub(crate) struct Outbound {
    /// Dropping this is the order to stop.
    running: Option<Arc<()>>,
    waker: Arc<Waker>,
    thread: Option<JoinHandle<()>>,
}

impl Outbound {
    pub(crate) fn start(setup: Setup) -> io::Result<Self> {
        let poll = Poll::new()?;
        let waker = Arc::new(Waker::new(poll.registry(), Source::News.token())?);
        for socket in [&setup.intercept.openings, &setup.intercept.datagrams] {
            let source = &mut SourceFd(&socket.as_raw_fd());
            poll.registry().register(source, Source::News.token(), Interest::READABLE)?;
        }
        let running = Arc::new(());
        let (watched, theirs) = (Arc::downgrade(&running), waker.clone());
        let thread = thread::Builder::new().name("outbound".into()).spawn(move || {
            if let Err(error) = serve(poll, theirs, setup, || watched.strong_count() == 0) {
                crate::notice(format_args!("the guest can no longer connect out: {error}"));
            }
        })?;
        Ok(Self { running: Some(running), waker, thread: Some(thread) })
    }
}

impl Drop for Outbound {
    fn drop(&mut self) {
        self.running = None;
        if self.waker.wake().is_ok() {
            self.thread.take().map(JoinHandle::join);
        }
    }
}

/// Decides what becomes of each packet from the guest.
struct Switch<'a> {
    intercept: &'a Intercept,
    policy: Policy,
    refusals: Refusals,
    name_server: Option<SocketAddrV4>,
    forwarded: Vec<u16>,
    serves_dhcp: bool,
    tcp: Tcp<'a>,
    udp: Udp<'a>,
    dns: Dns,
}

impl Switch<'_> {
    /// Takes some packets and the results of lookups, and says whether there may be more.
    fn take_news(&mut self, now: Instant, buffer: &mut [u8]) -> bool {
        for (flow, reply) in self.dns.finished(&mut self.policy) {
            packets::deliver(self.intercept, flow, &reply);
        }
        let mut more = false;
        for socket in [&self.intercept.openings, &self.intercept.datagrams] {
            more |= (0..PACKETS_PER_TURN).all(|_| {
                let Ok(length) = rustix::io::read(socket, &mut *buffer) else { return false };
                let packet = Packet::parse(&buffer[..length]);
                if let Some(packet) = packet.filter(|it| self.policy.is_outbound(it.flow)) {
                    self.take(&packet, now);
                }
                true
            });
        }
        more
    }

    fn take(&mut self, packet: &Packet<'_>, now: Instant) {
        let flow = packet.flow;
        let (protocol, opened) = match packet.content {
            Content::Reset(sequence) => return self.tcp.abandon(flow, sequence),
            Content::Opening(sequence) if self.tcp.knows(flow, sequence) => return,
            Content::Opening(sequence) => {
                let server = self.policy.permits(flow.remote, Protocol::Tcp);
                (Protocol::Tcp, server.map(|server| self.tcp.open(packet, sequence, server, now)))
            }
            Content::Datagram(query) if Some(flow.remote) == self.name_server => {
                let reply = self.dns.ask(flow, query, &self.policy, &mut self.refusals);
                return reply.map_or((), |reply| packets::deliver(self.intercept, flow, &reply));
            }
            Content::Datagram(_) if self.is_for_launcher(flow) => return,
            Content::Datagram(payload) => {
                let server = self.policy.permits(flow.remote, Protocol::Udp);
                (Protocol::Udp, server.map(|server| self.udp.send(packet, payload, server)))
            }
        };
        let refusal = match opened {
            Some(Ok(())) => return,
            Some(Err(error)) => {
                self.refusals.shortage(&error);
                Refusal::of(&error)
            }
            None => {
                self.refusals.destination(flow.remote, protocol, &self.policy);
                Refusal::Port
            }
        };
        packets::refuse(self.intercept, flow, packet.bytes, refusal);
    }

    /// Whether a datagram is for the DHCP server, or answers a client of a forwarded port.
    fn is_for_launcher(&self, Flow { guest, remote }: Flow) -> bool {
        *remote.ip() == self.policy.gateway()
            && (self.forwarded.contains(&guest.port())
                || self.serves_dhcp && remote.port() == DHCP_SERVER_PORT)
    }
}

fn serve(
    mut poll: Poll,
    waker: Arc<Waker>,
    setup: Setup,
    guest_has_gone: impl Fn() -> bool,
) -> io::Result<()> {
    let registry = poll.registry().try_clone()?;
    let Setup { intercept, policy, name_server, resolve, forwarded, serves_dhcp, tell } = setup;
    let mut switch = Switch {
        intercept: &intercept,
        policy,
        refusals: Refusals::new(tell),
        name_server,
        forwarded,
        serves_dhcp,
        tcp: Tcp::new(&registry, &intercept),
        udp: Udp::new(&registry, &intercept),
        dns: Dns::new(resolve, Arc::new(move || drop(waker.wake()))),
    };
    let mut events = Events::with_capacity(EVENTS_PER_POLL);
    let mut buffer = vec![0; BUFFER_BYTES];
    let (mut next, mut give_up) = (None::<Instant>, None);
    let mut has_news = false;
    loop {
        let wait = next.map(|next| next.saturating_duration_since(Instant::now()));
        match poll.poll(&mut events, wait) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            polled => polled?,
        }
        for event in &events {
            match Source::of(event.token()) {
                Source::News => has_news = true,
                Source::Flow(number) => switch.udp.note(number),
                source => switch.tcp.note(source, event),
            }
        }
        let now = Instant::now();
        has_news = has_news && switch.take_news(now, &mut buffer);
        next = switch.tcp.work(now, &mut buffer);
        if switch.udp.work(&mut buffer) || has_news {
            next = Some(now);
        }
        match give_up {
            None if guest_has_gone() => {
                (give_up, next, has_news) = (Some(now + DRAIN_LIMIT), Some(now), true);
            }
            None => {}
            Some(at) if now < at && (has_news || switch.tcp.has_undelivered()) => {
                next = next.into_iter().chain([at]).min();
            }
            Some(_) => return Ok(()),
        }
    }
}

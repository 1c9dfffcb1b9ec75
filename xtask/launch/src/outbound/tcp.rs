//! Holds the guest's SYN until its server has answered, then joins the two.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, SocketAddrV4};
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry};
use smoltcp::wire::TcpSeqNumber;

use super::Source;
use super::packets::{self, Flow, Packet, Refusal};
use crate::network::Intercept;
use crate::relay::pipe::{self, End, Progress};
use crate::relay::raise_descriptor_limit;

/// Those that are still being made count too.
const MAX_CONNECTIONS: usize = 8192;
/// For the server and then the guest to finish their handshakes.
const OPENING_PATIENCE: Duration = Duration::from_secs(60);
const BOTH: Interest = Interest::READABLE.add(Interest::WRITABLE);

struct Pair {
    flow: Flow,
    /// The guest's SYN, and its sequence number.
    opening: Vec<u8>,
    sequence: TcpSeqNumber,
    deadline: Instant,
    server: End,
    guest: Guest,
    /// One of the streams has failed.
    broken: bool,
}

enum Guest {
    /// Its SYN is held, as the server has not answered.
    Held,
    /// Its SYN has been repeated to a [`Listener`].
    Invited,
    Connected(End),
}

/// Stands in for a server while any guest's connection is invited to it.
struct Listener {
    socket: TcpListener,
    number: usize,
    invited: usize,
}

pub(super) struct Tcp<'a> {
    registry: &'a Registry,
    intercept: &'a Intercept,
    /// Numbers are never used again, so a late event finds nothing.
    pairs: HashMap<usize, Pair>,
    next_number: usize,
    /// The latest pair of each flow. An earlier one may still be passing on its last bytes.
    by_flow: HashMap<Flow, usize>,
    listeners: HashMap<SocketAddrV4, Listener>,
    listener_addresses: HashMap<usize, SocketAddrV4>,
    /// Of the pairs that are not yet connected.
    deadlines: BTreeSet<(Instant, usize)>,
    /// Listeners and pairs that have work to do.
    acceptable: HashSet<usize>,
    due: HashSet<usize>,
}

impl<'a> Tcp<'a> {
    pub(super) fn new(registry: &'a Registry, intercept: &'a Intercept) -> Self {
        Self {
            registry,
            intercept,
            pairs: HashMap::new(),
            next_number: 0,
            by_flow: HashMap::new(),
            listeners: HashMap::new(),
            listener_addresses: HashMap::new(),
            deadlines: BTreeSet::new(),
            acceptable: HashSet::new(),
            due: HashSet::new(),
        }
    }

    /// Whether a SYN is one that the guest has sent before. If so, this deals with it.
    pub(super) fn knows(&self, flow: Flow, sequence: TcpSeqNumber) -> bool {
        let pair = self.by_flow.get(&flow).and_then(|number| self.pairs.get(number));
        let Some(pair) = pair.filter(|pair| pair.sequence == sequence) else { return false };
        if matches!(pair.guest, Guest::Invited) {
            packets::repeat(self.intercept, flow, &pair.opening);
        }
        true
    }

    /// Begins to connect to `server`, which the policy has permitted.
    pub(super) fn open(
        &mut self,
        packet: &Packet<'_>,
        sequence: TcpSeqNumber,
        server: SocketAddrV4,
        now: Instant,
    ) -> io::Result<()> {
        self.drop_unconnected(packet.flow, |_| true);
        if self.pairs.len() >= MAX_CONNECTIONS {
            return Err(io::Error::other(format!(
                "{MAX_CONNECTIONS} are open, which is the limit"
            )));
        } else if self.next_number == 0 {
            raise_descriptor_limit();
            self.intercept.forgo_time_wait();
        }
        let number = self.next_number;
        self.next_number += 1;
        let mut stream = TcpStream::connect(server.into())?;
        self.registry.register(&mut stream, Source::Server(number).token(), BOTH)?;
        let pair = Pair {
            flow: packet.flow,
            opening: packet.bytes.into(),
            sequence,
            deadline: now + OPENING_PATIENCE,
            server: End::new(stream),
            guest: Guest::Held,
            broken: false,
        };
        self.deadlines.insert((pair.deadline, number));
        self.by_flow.insert(pair.flow, number);
        self.pairs.insert(number, pair);
        Ok(())
    }

    /// Takes a reset. A guest that has given up waiting answers the invitation with one.
    pub(super) fn abandon(&mut self, flow: Flow, sequence: TcpSeqNumber) {
        self.drop_unconnected(flow, |pair| sequence == pair.sequence + 1);
    }

    fn drop_unconnected(&mut self, flow: Flow, applies: impl FnOnce(&Pair) -> bool) {
        if let Some(&number) = self.by_flow.get(&flow)
            && let Entry::Occupied(pair) = self.pairs.entry(number)
            && !matches!(pair.get().guest, Guest::Connected(_))
            && applies(pair.get())
        {
            let pair = pair.remove();
            self.close(number, pair);
        }
    }

    fn close(&mut self, number: usize, pair: Pair) {
        if self.by_flow.get(&pair.flow) == Some(&number) {
            self.by_flow.remove(&pair.flow);
        }
        self.deadlines.remove(&(pair.deadline, number));
        match pair.guest {
            Guest::Connected(_) => return,
            Guest::Invited => self.release_listener(pair.flow.remote),
            Guest::Held => {}
        }
        pair.server.reset();
    }

    /// Whether a server has yet to take something that the guest sent.
    pub(super) fn has_undelivered(&self) -> bool {
        self.pairs.values().any(Pair::has_undelivered)
    }

    pub(super) fn note(&mut self, source: Source, event: &Event) {
        let (Source::Guest(number) | Source::Server(number)) = source else {
            if let Source::Listener(number) = source {
                self.acceptable.insert(number);
            }
            return;
        };
        let Some(pair) = self.pairs.get_mut(&number) else { return };
        match (source, &mut pair.guest) {
            (Source::Guest(_), Guest::Connected(guest)) => guest.note(event),
            _ => pair.server.note(event),
        }
        pair.broken |= event.is_error();
        self.due.insert(number);
    }

    /// Does what is due, and says when there will be more to do even with no event.
    pub(super) fn work(&mut self, now: Instant, buffer: &mut [u8]) -> Option<Instant> {
        for number in std::mem::take(&mut self.acceptable) {
            while self.accept(number).is_some() {}
        }
        while let Some(&(_, number)) = self.deadlines.first().filter(|(at, _)| *at <= now) {
            self.deadlines.pop_first();
            self.due.insert(number);
        }
        for number in std::mem::take(&mut self.due) {
            let Some(mut pair) = self.pairs.remove(&number) else { continue };
            let progress = self.advance(&mut pair, now, buffer).unwrap_or_else(|error| {
                packets::refuse(self.intercept, pair.flow, &pair.opening, Refusal::of(&error));
                Progress::Over
            });
            match progress {
                Progress::Over => {
                    self.close(number, pair);
                    continue;
                }
                Progress::Busy => drop(self.due.insert(number)),
                Progress::Waiting => {}
            }
            self.pairs.insert(number, pair);
        }
        if self.due.is_empty() { self.deadlines.first().map(|&(at, _)| at) } else { Some(now) }
    }

    /// An error fails the guest's `connect`.
    fn advance(
        &mut self,
        pair: &mut Pair,
        now: Instant,
        buffer: &mut [u8],
    ) -> io::Result<Progress> {
        match &mut pair.guest {
            Guest::Connected(guest) => {
                return Ok(pipe::exchange(guest, &mut pair.server, pair.broken, buffer));
            }
            _ if now >= pair.deadline => return Err(ErrorKind::TimedOut.into()),
            Guest::Held if pair.server.has_answered() => {
                match pair.server.stream.take_error()? {
                    // It was accepted and has since been reset. What it said first is passed on.
                    Some(error) if pipe::is_reset(&error) => pair.broken = true,
                    Some(error) => return Err(error),
                    None => {}
                }
                self.hold_listener(pair.flow.remote)?;
                pair.guest = Guest::Invited;
                packets::repeat(self.intercept, pair.flow, &pair.opening);
            }
            Guest::Held | Guest::Invited => {}
        }
        Ok(Progress::Waiting)
    }

    fn hold_listener(&mut self, address: SocketAddrV4) -> io::Result<()> {
        let listener = match self.listeners.entry(address) {
            Entry::Occupied(listener) => listener.into_mut(),
            Entry::Vacant(place) => {
                let (mut socket, number) = (self.intercept.listen_as(address)?, self.next_number);
                self.next_number += 1;
                let token = Source::Listener(number).token();
                self.registry.register(&mut socket, token, Interest::READABLE)?;
                self.listener_addresses.insert(number, address);
                place.insert(Listener { socket, number, invited: 0 })
            }
        };
        listener.invited += 1;
        Ok(())
    }

    fn release_listener(&mut self, address: SocketAddrV4) {
        if let Entry::Occupied(mut listener) = self.listeners.entry(address) {
            listener.get_mut().invited -= 1;
            if listener.get().invited == 0 {
                self.listener_addresses.remove(&listener.remove().number);
            }
        }
    }

    /// `None` once the listener has no more.
    fn accept(&mut self, listener: usize) -> Option<()> {
        let remote = *self.listener_addresses.get(&listener)?;
        let (mut stream, guest) = self.listeners.get(&remote)?.socket.accept().ok()?;
        if let SocketAddr::V4(guest) = guest
            && let Some(&number) = self.by_flow.get(&Flow { guest, remote })
            && let Some(pair) = self.pairs.get_mut(&number)
            && matches!(pair.guest, Guest::Invited)
            && self.registry.register(&mut stream, Source::Guest(number).token(), BOTH).is_ok()
        {
            pair.guest = Guest::Connected(End::new(stream));
            self.deadlines.remove(&(pair.deadline, number));
            self.release_listener(remote);
        } else {
            End::new(stream).reset();
        }
        Some(())
    }
}

impl Pair {
    fn has_undelivered(&self) -> bool {
        let has_unread = |guest: &End| matches!(guest.stream.peek(&mut [0]), Ok(1));
        matches!(&self.guest, Guest::Connected(guest) if self.server.has_backlog() || has_unread(guest))
    }
}

impl Drop for Tcp<'_> {
    /// A server must not take a stream that was cut short for a whole one.
    fn drop(&mut self) {
        let cut_short = self.pairs.values().filter(|pair| pair.has_undelivered());
        cut_short.for_each(|pair| pair.server.reset());
    }
}

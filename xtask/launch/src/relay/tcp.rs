//! Accepts clients, connects to the guest for each, and keeps the pairs moving.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::net::TcpListener;
use mio::{Interest, Registry};

use super::pipe::{self, End, Progress};
use super::{Route, Source};

/// How long a client is held for a port on which the guest has never yet listened.
const BOOT_PATIENCE: Duration = Duration::from_secs(15);
/// The pause before another try is this share of the time waited so far, within these bounds.
const RETRY_SHARE: u32 = 8;
const MIN_RETRY: Duration = Duration::from_millis(2);
const MAX_RETRY: Duration = Duration::from_millis(200);
/// QEMU's own stack listens with a backlog of 1. A loopback connection that is not made in this
/// time has been dropped, and the kernel would wait a whole second to try again.
const USER_MODE_CONNECT: Duration = Duration::from_millis(10);
/// QEMU's own stack accepts first and asks the guest later. A connection that it has not closed
/// in this time is taken to have reached a listener.
const USER_MODE_REFUSAL: Duration = Duration::from_millis(750);
const ACCEPTS_PER_TURN: usize = 64;
const BOTH: Interest = Interest::READABLE.add(Interest::WRITABLE);

struct Port {
    listener: TcpListener,
    guest: u16,
    /// Clients may be waiting in the backlog.
    acceptable: bool,
    /// The guest has accepted a connection here, so a refusal no longer means that it is booting.
    reached: bool,
}

struct Pair {
    port: usize,
    accepted: Instant,
    /// It came before its port had ever been reached.
    held: bool,
    client: End,
    guest: Guest,
    /// Its entry in [`Tcp::alarms`].
    alarm: Option<Instant>,
}

enum Guest {
    /// The next try is at the alarm.
    Absent,
    Connecting(End),
    /// See [`USER_MODE_REFUSAL`].
    Doubtful(End),
    Connected(End),
}

pub(super) struct Tcp<'a> {
    registry: &'a Registry,
    route: &'a Route,
    ports: Vec<Port>,
    /// Numbers are never used again, so a late event finds nothing.
    pairs: HashMap<usize, Pair>,
    next_number: usize,
    max_pairs: usize,
    alarms: BTreeSet<(Instant, usize)>,
    /// Pairs that have work to do.
    due: HashSet<usize>,
    /// Those of them with a stream that has failed.
    broken: HashSet<usize>,
    /// Set while the host is short of descriptors or memory.
    accept_again: Option<Instant>,
}

impl<'a> Tcp<'a> {
    pub(super) fn new(registry: &'a Registry, route: &'a Route, max_pairs: usize) -> Self {
        Self {
            registry,
            route,
            ports: Vec::new(),
            pairs: HashMap::new(),
            next_number: 0,
            max_pairs,
            alarms: BTreeSet::new(),
            due: HashSet::new(),
            broken: HashSet::new(),
            accept_again: None,
        }
    }

    pub(super) fn listen(&mut self, mut listener: TcpListener, guest: u16) -> std::io::Result<()> {
        let token = Source::TcpPort(self.ports.len()).token();
        self.registry.register(&mut listener, token, Interest::READABLE)?;
        self.ports.push(Port { listener, guest, acceptable: true, reached: false });
        Ok(())
    }

    pub(super) fn stop_listening(&mut self) {
        self.max_pairs = 0;
    }

    /// Whether a client has yet to take something that the guest sent.
    pub(super) fn has_backlog(&self) -> bool {
        self.pairs.values().any(|pair| pair.client.has_backlog())
    }

    pub(super) fn note(&mut self, source: Source, event: &Event) {
        let (Source::Client(number) | Source::Guest(number)) = source else {
            if let Source::TcpPort(index) = source {
                self.ports[index].acceptable = true;
            }
            return;
        };
        let Some(pair) = self.pairs.get_mut(&number) else { return };
        match (source, &mut pair.guest) {
            (Source::Client(_), _) => pair.client.note(event),
            (_, Guest::Connected(end)) => end.note(event),
            (_, Guest::Connecting(end) | Guest::Doubtful(end)) => {
                end.note(event);
                self.due.insert(number);
                return;
            }
            (_, Guest::Absent) => return,
        }
        self.due.insert(number);
        if event.is_error() {
            self.broken.insert(number);
        }
    }

    /// Does what is due, and says when there will be more to do even with no event.
    pub(super) fn work(&mut self, now: Instant, buffer: &mut [u8]) -> Option<Instant> {
        while let Some(&(_, number)) = self.alarms.first().filter(|(at, _)| *at <= now) {
            self.alarms.pop_first();
            self.due.insert(number);
        }
        for number in std::mem::take(&mut self.due) {
            let Some(mut pair) = self.pairs.remove(&number) else { continue };
            match self.advance(number, &mut pair, now, buffer) {
                Progress::Over => {
                    self.set_alarm(number, &mut pair, None);
                    continue;
                }
                Progress::Busy => drop(self.due.insert(number)),
                Progress::Waiting => {}
            }
            self.pairs.insert(number, pair);
        }
        self.accept_again.take_if(|at| *at <= now);
        (0..self.ports.len()).for_each(|port| self.accept(port, now));

        if self.due.is_empty() {
            self.alarms.first().map(|&(at, _)| at).into_iter().chain(self.accept_again).min()
        } else {
            Some(now)
        }
    }

    fn accept(&mut self, port: usize, now: Instant) {
        for _ in 0..ACCEPTS_PER_TURN {
            let full = self.pairs.len() >= self.max_pairs || self.accept_again.is_some();
            if full || !self.ports[port].acceptable {
                return;
            }
            let number = self.next_number;
            self.next_number += 1;
            let accepted = self.ports[port].listener.accept().and_then(|(mut stream, _)| {
                self.registry.register(&mut stream, Source::Client(number).token(), BOTH)?;
                Ok(End::new(stream))
            });
            match accepted {
                Ok(client) => {
                    let held = !self.ports[port].reached;
                    let pair = Pair {
                        port,
                        accepted: now,
                        held,
                        client,
                        guest: Guest::Absent,
                        alarm: None,
                    };
                    self.pairs.insert(number, pair);
                    self.due.insert(number);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.ports[port].acceptable = false
                }
                Err(_) => self.accept_again = Some(now + MIN_RETRY),
            }
        }
    }

    fn advance(
        &mut self,
        number: usize,
        pair: &mut Pair,
        now: Instant,
        buffer: &mut [u8],
    ) -> Progress {
        let broken = self.broken.remove(&number);
        let rang = pair.alarm.is_some_and(|at| at <= now);
        let user_mode = matches!(self.route, Route::UserMode(_));
        let reached = self.ports[pair.port].reached;
        if let Guest::Connected(guest) = &mut pair.guest {
            return pipe::exchange(&mut pair.client, guest, broken, buffer);
        }
        // Anything that the client sent is still in its socket, so a try can be given up at no loss.
        let (guest, alarm) = match std::mem::replace(&mut pair.guest, Guest::Absent) {
            _ if broken => return Progress::Over,
            Guest::Absent if rang || pair.alarm.is_none() => {
                match self.connect(number, pair.port) {
                    Ok(end) => (Guest::Connecting(end), user_mode.then(|| now + USER_MODE_CONNECT)),
                    Err(_) => return self.refused(number, pair, now),
                }
            }
            Guest::Connecting(end) if end.has_answered() => match end.stream.take_error() {
                Ok(None) if user_mode && !reached => {
                    (Guest::Doubtful(end), Some(now + USER_MODE_REFUSAL))
                }
                Ok(None) => (Guest::Connected(end), None),
                // It was accepted and has since been reset. What it said first is passed on.
                Ok(Some(error)) if !user_mode && pipe::is_reset(&error) => {
                    self.broken.insert(number);
                    (Guest::Connected(end), None)
                }
                _ => return self.refused(number, pair, now),
            },
            Guest::Connecting(end) if rang && end.stream.peer_addr().is_err() => {
                (Guest::Absent, Some(now))
            }
            Guest::Doubtful(end) if matches!(end.stream.peek(&mut [0]), Ok(1)) => {
                (Guest::Connected(end), None)
            }
            Guest::Doubtful(end) if end.is_closing() => return self.refused(number, pair, now),
            Guest::Doubtful(end) if rang => (Guest::Connected(end), None),
            unchanged => (unchanged, pair.alarm),
        };
        pair.guest = guest;
        self.set_alarm(number, pair, alarm);
        self.ports[pair.port].reached |= matches!(pair.guest, Guest::Connected(_));
        match &pair.guest {
            Guest::Connected(_) => Progress::Busy,
            Guest::Doubtful(end) if end.is_closing() => Progress::Busy,
            _ => Progress::Waiting,
        }
    }

    fn connect(&self, number: usize, port: usize) -> std::io::Result<End> {
        let mut stream = self.route.connect_tcp(self.ports[port].guest)?;
        self.registry.register(&mut stream, Source::Guest(number).token(), BOTH)?;
        Ok(End::new(stream))
    }

    /// Tries again later if the guest may be booting, and otherwise passes the refusal on.
    fn refused(&mut self, number: usize, pair: &mut Pair, now: Instant) -> Progress {
        let waited = now - pair.accepted;
        let port = &self.ports[pair.port];
        // A try that was refused just before another got through gets one more.
        let booting = !port.reached || std::mem::take(&mut pair.held);
        if !booting || waited > BOOT_PATIENCE {
            pair.client.reset();
            return Progress::Over;
        }
        self.set_alarm(
            number,
            pair,
            Some(now + (waited / RETRY_SHARE).clamp(MIN_RETRY, MAX_RETRY)),
        );
        Progress::Waiting
    }

    fn set_alarm(&mut self, number: usize, pair: &mut Pair, alarm: Option<Instant>) {
        if let Some(at) = std::mem::replace(&mut pair.alarm, alarm) {
            self.alarms.remove(&(at, number));
        }
        self.alarms.extend(alarm.map(|at| (at, number)));
    }
}

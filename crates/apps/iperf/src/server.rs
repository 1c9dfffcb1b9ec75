//! The one thread that accepts connections and gives each its turn.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::net::Ipv4Addr;

use gates::{Fault, Sink};
use net::{Endpoint, Event, NetError, Protocol, Reader, Receive, Socket, SocketOption};
use sched::{Bells, FOREVER};

use crate::connection::{Connection, Ending, Turn};
use crate::options::Options;

/// Further clients wait in the backlog.
const MAX_CONNECTIONS: usize = 1024;
const BACKLOG: u32 = 1024;
const EVENTS_PER_CALL: usize = 64;
const DATAGRAMS_PER_TURN: usize = 256;

const SECOND_NS: u64 = 1_000_000_000;
/// How long the last segments get to leave, after SIGTERM.
const CLOSING_NS: u64 = SECOND_NS;
/// Datagrams that follow each other this closely are one UDP test, which is refused once.
const UDP_TEST_GAP_NS: u64 = SECOND_NS;

/// Serves until SIGTERM, and through any restart of the network stack.
pub fn run(options: &Options) -> Result<(), NetError> {
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(options.buffer_bytes).map_err(|_| NetError::OutOfMemory)?;
    buffer.resize(options.buffer_bytes, 0);
    loop {
        match Server::open(options).and_then(|server| server.run(&mut buffer)) {
            Err(NetError::BadSocket | NetError::Fault(Fault::Crashed)) => {}
            outcome => return outcome,
        }
        // The stack may be pausing after its crash, and rings when it is back.
        let retry_ns = if net::configuration().is_ok() { 0 } else { monitor::now_ns() + SECOND_NS };
        if wait(Bells::NONE, retry_ns).contains(Bells::TERMINATE) {
            return Ok(());
        }
    }
}

/// Also ends at SIGTERM. A scheduler that fails has only ended the wait early.
fn wait(bells: Bells, deadline_ns: u64) -> Bells {
    sched::wait(bells | Bells::TERMINATE, deadline_ns).unwrap_or(Bells::NONE)
}

struct Server {
    listener: Socket,
    /// Holds the UDP port, only to tell a client that tries it why nothing is measured.
    datagrams: Socket,
    last_datagram_ns: Option<u64>,
    connections: BTreeMap<Socket, Connection>,
    /// The sockets that may have something to read or accept.
    ready: BTreeSet<Socket>,
    read_ahead_bytes: usize,
}

impl Server {
    fn open(options: &Options) -> Result<Self, NetError> {
        let Options { port, buffer_bytes, window_bytes, read_ahead_bytes } = *options;
        let bound = |protocol| {
            let socket = net::open(protocol)?;
            net::bind(socket, Endpoint::new(Ipv4Addr::UNSPECIFIED, port)).map(|()| socket)
        };
        let (listener, datagrams) = (bound(Protocol::Tcp)?, bound(Protocol::Udp)?);
        if let Some(bytes) = window_bytes {
            net::set_option(listener, SocketOption::ReceiveBufferBytes, bytes as u32)?;
        }
        net::listen(listener, BACKLOG)?;
        console::println!(
            "Listening on TCP port {port}, with reads of {buffer_bytes} bytes \
             and {read_ahead_bytes} of read-ahead"
        );
        Ok(Self {
            listener,
            datagrams,
            last_datagram_ns: None,
            connections: BTreeMap::new(),
            ready: BTreeSet::new(),
            read_ahead_bytes,
        })
    }

    fn run(mut self, buffer: &mut [u8]) -> Result<(), NetError> {
        let outcome = self.serve(buffer);
        let ending = outcome.map_or_else(Ending::Failed, |()| Ending::Terminated);
        self.connections.into_values().for_each(|connection| connection.end(ending));
        // After a restart they are gone already.
        let _ = [self.listener, self.datagrams].map(net::close);
        let deadline_ns = monitor::now_ns() + CLOSING_NS;
        while outcome.is_ok() && net::has_unsent() == Ok(true) && monitor::now_ns() < deadline_ns {
            wait(Bells::NET_READY, deadline_ns);
        }
        outcome
    }

    /// Returns at SIGTERM.
    fn serve(&mut self, buffer: &mut [u8]) -> Result<(), NetError> {
        let mut restarts = monitor::restarts_anywhere();
        loop {
            self.take_events()?;
            for socket in core::mem::take(&mut self.ready) {
                match socket {
                    _ if socket == self.listener => self.accept()?,
                    _ if socket == self.datagrams => self.refuse_datagrams(),
                    _ => self.read(socket, buffer),
                }
            }
            let deadline_ns = if self.ready.is_empty() { FOREVER } else { 0 };
            if wait(Bells::NET_READY, deadline_ns).contains(Bells::TERMINATE) {
                return Ok(());
            }
            if restarts != monitor::restarts_anywhere() {
                restarts = monitor::restarts_anywhere();
                net::readiness(self.listener)?;
            }
        }
    }

    fn take_events(&mut self) -> Result<(), NetError> {
        let mut events = [Event::default(); EVENTS_PER_CALL];
        loop {
            let mut sink = Sink::new(&mut events);
            net::take_events(&mut sink)?;
            let count = sink.len();
            for socket in events[..count].iter().map(|event| event.socket()) {
                let is_own = [self.listener, self.datagrams].contains(&socket);
                if is_own || self.connections.contains_key(&socket) {
                    self.ready.insert(socket);
                }
            }
            if count < EVENTS_PER_CALL {
                return Ok(());
            }
        }
    }

    fn accept(&mut self) -> Result<(), NetError> {
        while self.connections.len() < MAX_CONNECTIONS {
            let accepted = match net::accept(self.listener) {
                Err(NetError::WouldBlock) => break,
                accepted => accepted?,
            };
            match Reader::new(accepted.socket, self.read_ahead_bytes) {
                Ok(reader) => {
                    self.connections
                        .insert(accepted.socket, Connection::new(reader, accepted.peer));
                    self.ready.insert(accepted.socket);
                }
                Err(error) => {
                    console::eprintln!("iperf: cannot serve {:?}: {error}", accepted.peer);
                    net::close(accepted.socket)?;
                }
            }
        }
        Ok(())
    }

    fn read(&mut self, socket: Socket, buffer: &mut [u8]) {
        match self.connections.get_mut(&socket).map(|connection| connection.take_turn(buffer)) {
            None | Some(Turn::Drained) => {}
            Some(Turn::Unfinished) => self.ready.extend([socket]),
            Some(Turn::Ended(ending)) => {
                self.connections.remove(&socket).into_iter().for_each(|it| it.end(ending));
                // A client may have been waiting for this one's place.
                self.ready.insert(self.listener);
            }
        }
    }

    fn refuse_datagrams(&mut self) {
        for _ in 0..DATAGRAMS_PER_TURN {
            let nowhere = &mut Sink::new(&mut []);
            let Ok((_, peer)) = net::receive_from(self.datagrams, nowhere, Receive::Consume) else {
                return;
            };
            let now_ns = monitor::now_ns();
            if self.last_datagram_ns.replace(now_ns).is_none_or(|it| now_ns > it + UDP_TEST_GAP_NS)
            {
                console::eprintln!("iperf: {peer:?} asks for `--udp`, which is not served");
            }
        }
        self.ready.insert(self.datagrams);
    }
}

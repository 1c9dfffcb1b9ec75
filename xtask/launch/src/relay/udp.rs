//! Carries datagrams, with a socket towards the guest for each client so that replies find it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use mio::net::UdpSocket;
use mio::{Interest, Registry};

use super::{Route, Source};

const DATAGRAMS_PER_TURN: usize = 64;

struct Port {
    socket: UdpSocket,
    guest: u16,
}

struct Flow {
    port: usize,
    client: SocketAddr,
    socket: UdpSocket,
    /// Its key in [`Udp::by_age`].
    last_use: u64,
}

pub(super) struct Udp<'a> {
    registry: &'a Registry,
    route: &'a Route,
    ports: Vec<Port>,
    flows: HashMap<usize, Flow>,
    by_client: HashMap<(usize, SocketAddr), usize>,
    /// Past `max_flows`, the one that has been quiet for longest makes room.
    by_age: BTreeMap<u64, usize>,
    max_flows: usize,
    next_number: usize,
    uses: u64,
    readable: HashSet<Source>,
}

impl<'a> Udp<'a> {
    pub(super) fn new(registry: &'a Registry, route: &'a Route, max_flows: usize) -> Self {
        Self {
            registry,
            route,
            ports: Vec::new(),
            flows: HashMap::new(),
            by_client: HashMap::new(),
            by_age: BTreeMap::new(),
            max_flows,
            next_number: 0,
            uses: 0,
            readable: HashSet::new(),
        }
    }

    pub(super) fn listen(&mut self, mut socket: UdpSocket, guest: u16) -> io::Result<()> {
        let token = Source::UdpPort(self.ports.len()).token();
        self.registry.register(&mut socket, token, Interest::READABLE)?;
        self.ports.push(Port { socket, guest });
        Ok(())
    }

    pub(super) fn note(&mut self, source: Source) {
        self.readable.insert(source);
    }

    /// Gives each socket with datagrams a turn, and says whether any has more.
    pub(super) fn work(&mut self, buffer: &mut [u8]) -> bool {
        for source in std::mem::take(&mut self.readable) {
            // Any other error loses one datagram, as a network may.
            let emptied = (0..DATAGRAMS_PER_TURN).any(|_| {
                self.carry_one(source, buffer)
                    .is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
            });
            if !emptied {
                self.readable.insert(source);
            }
        }
        !self.readable.is_empty()
    }

    fn carry_one(&mut self, source: Source, buffer: &mut [u8]) -> io::Result<()> {
        match source {
            Source::UdpPort(port) => {
                let (length, client) = self.ports[port].socket.recv_from(buffer)?;
                let number = match self.by_client.get(&(port, client)) {
                    Some(&number) => number,
                    None => self.open_flow(port, client)?,
                };
                let socket = &self.touch(number)?.socket;
                // The refusal of an earlier datagram is reported in place of sending this one.
                let _ = socket.send(&buffer[..length]).or_else(|_| socket.send(&buffer[..length]));
            }
            Source::Flow(number) => {
                let flow = self.touch(number)?;
                let (length, port, client) = (flow.socket.recv(buffer)?, flow.port, flow.client);
                let _ = self.ports[port].socket.send_to(&buffer[..length], client);
            }
            _ => return Err(ErrorKind::WouldBlock.into()),
        }
        Ok(())
    }

    /// A flow that has been evicted has nothing to read.
    fn touch(&mut self, number: usize) -> io::Result<&Flow> {
        let flow = self.flows.get_mut(&number).ok_or(ErrorKind::WouldBlock)?;
        self.uses += 1;
        self.by_age.remove(&std::mem::replace(&mut flow.last_use, self.uses));
        self.by_age.insert(self.uses, number);
        Ok(flow)
    }

    fn open_flow(&mut self, port: usize, client: SocketAddr) -> io::Result<usize> {
        if self.flows.len() >= self.max_flows
            && let Some((_, oldest)) = self.by_age.pop_first()
            && let Some(flow) = self.flows.remove(&oldest)
        {
            self.by_client.remove(&(flow.port, flow.client));
        }
        let number = self.next_number;
        self.next_number += 1;
        let mut socket = self.route.connect_udp(self.ports[port].guest)?;
        self.registry.register(&mut socket, Source::Flow(number).token(), Interest::READABLE)?;
        self.flows.insert(number, Flow { port, client, socket, last_use: 0 });
        self.by_client.insert((port, client), number);
        Ok(number)
    }
}

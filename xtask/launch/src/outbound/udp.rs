//! Carries the guest's datagrams, each flow on a connected socket so that only its server replies.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddrV4};

use mio::net::UdpSocket;
use mio::{Interest, Registry};

use super::packets::{self, Flow, MAX_HEADER_BYTES, Packet, Refusal};
use super::{PACKETS_PER_TURN, Source};
use crate::network::Intercept;
use crate::relay::raise_descriptor_limit;

/// Past this, the flow on which the guest has been quiet for longest makes room.
const MAX_FLOWS: usize = 1024;

struct Exchange {
    flow: Flow,
    socket: UdpSocket,
    /// The start of the first datagram, for an error to quote.
    headers: Vec<u8>,
    /// Its key in [`Udp::by_age`].
    last_use: u64,
}

pub(super) struct Udp<'a> {
    registry: &'a Registry,
    intercept: &'a Intercept,
    /// Numbers are never used again, so a late event finds nothing.
    exchanges: HashMap<usize, Exchange>,
    by_flow: HashMap<Flow, usize>,
    by_age: BTreeMap<u64, usize>,
    uses: u64,
    readable: HashSet<usize>,
}

impl<'a> Udp<'a> {
    pub(super) fn new(registry: &'a Registry, intercept: &'a Intercept) -> Self {
        Self {
            registry,
            intercept,
            exchanges: HashMap::new(),
            by_flow: HashMap::new(),
            by_age: BTreeMap::new(),
            uses: 0,
            readable: HashSet::new(),
        }
    }

    pub(super) fn send(
        &mut self,
        packet: &Packet<'_>,
        payload: &[u8],
        server: SocketAddrV4,
    ) -> io::Result<()> {
        self.uses += 1;
        let number = match self.by_flow.get(&packet.flow) {
            Some(&number) => number,
            None => self.open(packet, server)?,
        };
        let Some(exchange) = self.exchanges.get_mut(&number) else { return Ok(()) };
        self.by_age.remove(&std::mem::replace(&mut exchange.last_use, self.uses));
        self.by_age.insert(self.uses, number);
        match exchange.socket.send(payload) {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            // A full queue loses the datagram, as a network may.
            _ => Ok(()),
        }
    }

    fn open(&mut self, packet: &Packet<'_>, server: SocketAddrV4) -> io::Result<usize> {
        if self.exchanges.is_empty() {
            raise_descriptor_limit();
        } else if self.exchanges.len() == MAX_FLOWS
            && let Some((_, oldest)) = self.by_age.pop_first()
            && let Some(exchange) = self.exchanges.remove(&oldest)
        {
            self.by_flow.remove(&exchange.flow);
        }
        let number = self.uses as usize;
        let mut socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0).into())?;
        socket.connect(server.into())?;
        self.registry.register(&mut socket, Source::Flow(number).token(), Interest::READABLE)?;
        let headers = packet.bytes[..packet.bytes.len().min(MAX_HEADER_BYTES)].to_vec();
        self.exchanges.insert(number, Exchange { flow: packet.flow, socket, headers, last_use: 0 });
        self.by_flow.insert(packet.flow, number);
        Ok(number)
    }

    pub(super) fn note(&mut self, number: usize) {
        self.readable.insert(number);
    }

    /// Gives each socket with replies a turn, and says whether any has more.
    pub(super) fn work(&mut self, buffer: &mut [u8]) -> bool {
        self.readable.retain(|number| {
            let Some(Exchange { flow, socket, headers, .. }) = self.exchanges.get(number) else {
                return false;
            };
            (0..PACKETS_PER_TURN).all(|_| {
                match socket.recv(buffer) {
                    Ok(length) => packets::deliver(self.intercept, *flow, &buffer[..length]),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
                    Err(error) => {
                        packets::refuse(self.intercept, *flow, headers, Refusal::of(&error))
                    }
                }
                true
            })
        });
        !self.readable.is_empty()
    }
}

//! Two stacks on an in-memory wire, under a clock that the test moves.

mod addressing;
mod buffers;
mod datagrams;
mod hostile;
mod lifecycle;
mod pump;
mod restart;
mod transfer;
mod weather;
mod zones;

use core::net::Ipv4Addr;
use std::boxed::Box;
use std::collections::VecDeque;
use std::vec;
use std::vec::Vec;

use gates::{Caller, Sink, Source};
use smoltcp::wire::{
    ETHERNET_HEADER_LEN, EthernetAddress, IpProtocol, Ipv4Cidr, Ipv4Packet, TcpPacket,
};

use crate::clock::{MILLISECOND_NS, NEVER, SECOND_NS};
use crate::device::{Check, Device, Offloads};
use crate::settings::{Addresses, Addressing};
use crate::stack::Stack;
use crate::types::*;

const ME: Caller = Caller::of_compartment(0);
const CLIENT: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
const SERVER: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 2);
const SERVICE: Endpoint = Endpoint::new(SERVER, 80);
const MEMORY_BYTES: usize = 256 << 20;

type Frame = Vec<u8>;
type Host = Stack<Wire>;

#[derive(Default)]
struct Wire {
    arriving: VecDeque<Frame>,
    leaving: Vec<Frame>,
    full: bool,
    /// With them frames cross whole and unfinished, as between a TAP device and its host.
    offloads: Offloads,
}

impl Device for Wire {
    type Frame = Frame;

    fn receive(&mut self) -> Option<(Frame, Check)> {
        let check = if self.offloads.checksums { Check::Needless } else { Check::Needed };
        Some((self.arriving.pop_front()?, check))
    }

    fn release(&mut self, _: Frame) {}

    fn has_room(&mut self) -> bool {
        !self.full
    }

    fn transmit(&mut self, bytes: usize) -> Option<&mut [u8]> {
        // Real buffers are not cleared between frames either.
        self.has_room().then(|| self.leaving.push_mut(vec![0xaa; bytes]).as_mut_slice())
    }

    fn offloads(&self) -> Offloads {
        self.offloads
    }

    fn transmit_segment(&mut self, bytes: usize, piece_bytes: Option<u16>) -> Option<&mut [u8]> {
        assert_eq!(piece_bytes.is_some(), bytes > ETHERNET_HEADER_LEN + crate::ip::MTU_BYTES);
        self.transmit(bytes)
    }

    fn flush(&mut self) {}

    fn has_unsent(&mut self) -> bool {
        false
    }
}

fn hardware(address: Ipv4Addr) -> EthernetAddress {
    EthernetAddress([2, 0, 0, 0, 0, address.octets()[3]])
}

fn host(address: Ipv4Addr, addressing: Addressing, memory_bytes: usize) -> Host {
    let seed = [1, 2, 3, address.to_bits().into()];
    Stack::new(Wire::default(), hardware(address), addressing, seed, memory_bytes).unwrap()
}

fn fixed(address: Ipv4Addr) -> Addressing {
    Addressing::Fixed(Addresses { own: Ipv4Cidr::new(address, 24), gateway: None, dns: None })
}

/// Hosts get a turn only as the service thread would: for a frame, a request or a deadline.
struct World {
    client: Host,
    server: Host,
    now_ns: u64,
    deadlines_ns: [u64; 2],
    /// Sees each frame on the wire, and says whether it arrives.
    passes: Box<dyn FnMut(&mut Frame) -> bool>,
    frames: usize,
    turns: usize,
}

impl World {
    fn new() -> Self {
        Self::with_server(host(SERVER, fixed(SERVER), MEMORY_BYTES))
    }

    fn with_server(server: Host) -> Self {
        let client = host(CLIENT, fixed(CLIENT), 4 * MEMORY_BYTES);
        Self {
            client,
            server,
            now_ns: 0,
            deadlines_ns: [0; 2],
            passes: Box::new(|_| true),
            frames: 0,
            turns: 0,
        }
    }

    /// Gives each host a turn if it needs one, and returns whether either did.
    fn step(&mut self) -> bool {
        let turns = self.turns;
        for (side, deadline_ns) in self.deadlines_ns.iter_mut().enumerate() {
            let (host, other) = match side {
                0 => (&mut self.client, &mut self.server),
                _ => (&mut self.server, &mut self.client),
            };
            host.set_time(self.now_ns);
            if host.take_turn_request()
                || !host.link.device.arriving.is_empty()
                || *deadline_ns <= self.now_ns
            {
                *deadline_ns = host.poll(self.now_ns).deadline_ns;
                self.turns += 1;
            }
            for mut frame in host.link.device.leaving.drain(..) {
                self.frames += 1;
                if (self.passes)(&mut frame) {
                    other.link.device.arriving.push_back(frame);
                }
            }
        }
        self.turns > turns
    }

    /// Runs until nothing more happens without time passing.
    fn settle(&mut self) {
        assert!((0..100_000).any(|_| !self.step()), "the stacks never come to rest");
    }

    fn deadline_ns(&self) -> u64 {
        self.deadlines_ns[0].min(self.deadlines_ns[1])
    }

    fn pass(&mut self, duration_ns: u64) {
        let end_ns = self.now_ns + duration_ns;
        self.settle();
        while self.now_ns < end_ns {
            self.now_ns = self.deadline_ns().min(end_ns);
            self.settle();
        }
    }

    fn dial(&mut self) -> Socket {
        dial(&mut self.client, SERVICE)
    }

    /// The client's and the server's ends of a new connection.
    fn connect(&mut self, listener: Socket) -> (Socket, Socket) {
        let near = self.dial();
        self.settle();
        (near, self.server.accept(ME, listener).unwrap().socket)
    }

    fn with_offloads() -> Self {
        let mut world = Self::new();
        let offloads = Offloads { checksums: true, segments: true };
        (world.client.link.device.offloads, world.server.link.device.offloads) =
            (offloads, offloads);
        world
    }

    fn connected() -> (Self, Socket, Socket) {
        let mut world = Self::new();
        let listener = listen(&mut world.server, SERVICE, 8);
        let (near, far) = world.connect(listener);
        (world, near, far)
    }
}

fn bound(host: &mut Host, protocol: Protocol, local: Endpoint) -> Socket {
    let socket = host.open(ME, protocol).unwrap();
    host.bind(ME, socket, local).unwrap();
    socket
}

fn listen(host: &mut Host, local: Endpoint, backlog: u32) -> Socket {
    let socket = bound(host, Protocol::Tcp, local);
    host.listen(ME, socket, backlog).unwrap();
    socket
}

fn dial(host: &mut Host, peer: Endpoint) -> Socket {
    let socket = host.open(ME, Protocol::Tcp).unwrap();
    assert_eq!(host.connect(ME, socket, peer), Ok(Readiness::NONE));
    socket
}

fn send(host: &mut Host, socket: Socket, bytes: &[u8]) -> Result<usize, NetError> {
    host.send(ME, socket, Source::new(bytes), None).map(Transfer::bytes)
}

fn receive_as(
    host: &mut Host,
    socket: Socket,
    room: usize,
    mode: Receive,
) -> Result<Vec<u8>, NetError> {
    let mut bytes = vec![0; room];
    let mut sink = Sink::new(&mut bytes);
    host.receive(ME, socket, &mut sink, mode)?;
    let length = sink.len();
    bytes.truncate(length);
    Ok(bytes)
}

fn receive(host: &mut Host, socket: Socket) -> Result<Vec<u8>, NetError> {
    receive_as(host, socket, 1 << 16, Receive::Consume)
}

fn events(host: &mut Host, caller: Caller) -> Vec<Event> {
    let mut events = vec![Event::default(); 2048];
    let mut sink = Sink::new(&mut events);
    host.take_events(caller, &mut sink);
    let length = sink.len();
    events.truncate(length);
    events
}

/// Everything but TIME-WAIT, which takes no memory of its own.
fn holdings(host: &Host) -> (Statistics, usize, usize) {
    (Statistics { time_wait: 0, ..host.statistics() }, host.table.entries.len(), host.flows.len())
}

fn ip_of(frame: &[u8]) -> Option<Ipv4Packet<&[u8]>> {
    Ipv4Packet::new_checked(frame.get(ETHERNET_HEADER_LEN..)?)
        .ok()
        .filter(|_| frame[12..14] == [8, 0])
}

fn tcp_of(frame: &[u8]) -> Option<TcpPacket<&[u8]>> {
    TcpPacket::new_checked(ip_of(frame).filter(|ip| ip.next_header() == IpProtocol::Tcp)?.payload())
        .ok()
}

/// A seeded xorshift generator.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 16) as usize % bound
    }
}

//! The relay between real sockets, with the host's own stack standing in for a guest.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, SocketAddrV4, TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::thread;
use std::time::Duration;

use profile::{Port, Protocol};
use rustix::net::{self, sockopt};

use super::{Listener, Relay, Route};
use crate::network::{Forward, Namespace};

const PATIENCE: Option<Duration> = Some(Duration::from_secs(30));
const GUEST: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 80);

struct Rig {
    front: SocketAddr,
    /// Bound to the guest's port, and not yet listening.
    server: OwnedFd,
    _relay: Relay,
}

fn front(protocol: Protocol) -> (Listener, SocketAddr) {
    let port = Port { address: Ipv4Addr::LOCALHOST.into(), host: 0, guest: GUEST.port(), protocol };
    let listener = Listener::bind(&port).unwrap();
    let address = match &listener {
        Listener::Tcp(socket, _) => socket.local_addr(),
        Listener::Udp(socket, _) => socket.local_addr(),
    };
    (listener, address.unwrap())
}

impl Rig {
    fn new(protocol: Protocol) -> Option<Self> {
        let namespace = Namespace::create()
            .inspect_err(|error| {
                crate::notice(format_args!("TEST NOT RUN, with no namespace: {error}"))
            })
            .ok()?;
        let server = match protocol {
            Protocol::Tcp => namespace.tcp_socket().unwrap(),
            Protocol::Udp => namespace.udp_socket().unwrap(),
        };
        net::bind(&server, &GUEST).unwrap();
        let (listener, front) = front(protocol);
        let relay = Relay::start(
            vec![listener],
            Route::Namespace { namespace: namespace.into(), guest: *GUEST.ip() },
        );
        Some(Self { front, server, _relay: relay.unwrap() })
    }

    fn listen(&self) -> TcpListener {
        net::listen(&self.server, 4096).unwrap();
        self.server.try_clone().unwrap().into()
    }

    /// The client's and the server's ends of a new connection.
    fn connect(&self) -> (TcpStream, TcpStream) {
        let listener = self.listen();
        (patient(TcpStream::connect(self.front).unwrap()), patient(listener.accept().unwrap().0))
    }
}

fn patient(stream: TcpStream) -> TcpStream {
    stream.set_read_timeout(PATIENCE).unwrap();
    stream
}

fn read_all(mut stream: &TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn a_client_that_half_closes_before_the_guest_listens_is_still_answered() {
    let Some(rig) = Rig::new(Protocol::Tcp) else { return };
    let mut client = patient(TcpStream::connect(rig.front).unwrap());
    client.write_all(b"question").unwrap();
    client.shutdown(Shutdown::Write).unwrap();
    thread::sleep(Duration::from_millis(200));

    let mut server = patient(rig.listen().accept().unwrap().0);
    assert_eq!(read_all(&server), b"question");
    server.write_all(b"answer").unwrap();
    drop(server);
    assert_eq!(read_all(&client), b"answer");
}

#[test]
fn a_reset_is_passed_on_as_a_reset_each_way() {
    let Some(rig) = Rig::new(Protocol::Tcp) else { return };
    let (client, server) = rig.connect();
    for (mut leaving, mut staying) in [rig.connect(), (server, client)] {
        leaving.write_all(b"!").unwrap();
        staying.read_exact(&mut [0]).unwrap();
        sockopt::set_socket_linger(&leaving, Some(Duration::ZERO)).unwrap();
        drop(leaving);
        assert_eq!(staying.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    }
}

#[test]
fn a_reader_that_pauses_holds_the_writer_back_and_loses_nothing() {
    let Some(rig) = Rig::new(Protocol::Tcp) else { return };
    let (mut client, server) = rig.connect();
    let block: Vec<u8> = (0..=250).cycle().take(251 << 10).collect();
    client.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
    let mut sent = 0;
    while let Ok(length) = client.write(&block[sent % 251..]) {
        sent += length;
        assert!(sent < 256 << 20, "the relay takes without bound");
    }
    drop(client);
    let received = read_all(&server);
    assert_eq!(received.len(), sent);
    assert!(received.chunks(block.len()).all(|chunk| block.starts_with(chunk)));
}

#[test]
fn two_thousand_connections_stay_apart() {
    let count = 2000.min(super::raise_descriptor_limit() / 8) as u32;
    let Some(rig) = Rig::new(Protocol::Tcp) else { return };
    let pairs: Vec<_> = (0..count).map(|_| rig.connect()).collect();
    for (number, (client, _)) in (0..count).zip(&pairs) {
        (&mut &*client).write_all(&number.to_le_bytes()).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
    }
    for (number, (_, server)) in (0..count).zip(&pairs) {
        assert_eq!(read_all(server), number.to_le_bytes());
    }
}

#[test]
fn each_udp_client_gets_its_own_replies() {
    let Some(rig) = Rig::new(Protocol::Udp) else { return };
    let server = UdpSocket::from(rig.server.try_clone().unwrap());
    server.set_read_timeout(PATIENCE).unwrap();
    let clients = [&b"first"[..], b""].map(|text| {
        let client = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        client.set_read_timeout(PATIENCE).unwrap();
        client.send_to(text, rig.front).unwrap();
        (client, text)
    });
    let mut buffer = [0; 16];
    for _ in &clients {
        let (length, from) = server.recv_from(&mut buffer).unwrap();
        server.send_to(&buffer[..length], from).unwrap();
    }
    for (client, text) in clients {
        let length = client.recv(&mut buffer).unwrap();
        assert_eq!(&buffer[..length], text);
    }
}

#[test]
fn a_forward_that_accepts_and_then_closes_is_tried_again() {
    let qemu = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let forward = Forward { host: qemu.local_addr().unwrap().port(), guest: GUEST.port() };
    let (listener, front) = front(Protocol::Tcp);
    let _relay = Relay::start(vec![listener], Route::UserMode(vec![forward])).unwrap();
    let mut client = TcpStream::connect(front).unwrap();
    client.write_all(b"question").unwrap();
    client.shutdown(Shutdown::Write).unwrap();

    (0..3).for_each(|_| drop(qemu.accept()));
    assert_eq!(read_all(&patient(qemu.accept().unwrap().0)), b"question");
}

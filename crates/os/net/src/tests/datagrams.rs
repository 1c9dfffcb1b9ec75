//! UDP and ICMP.

use smoltcp::wire::{Icmpv4Message, Icmpv4Packet, Ipv4Repr};

use super::*;

const ANYWHERE: Endpoint = Endpoint::new(Ipv4Addr::UNSPECIFIED, 80);

fn send_to(
    host: &mut Host,
    socket: Socket,
    bytes: &[u8],
    peer: Endpoint,
) -> Result<usize, NetError> {
    host.send(ME, socket, Source::new(bytes), Some(peer)).map(Transfer::bytes)
}

#[test]
fn datagrams_keep_their_bounds_and_name_their_sender() {
    let mut world = World::new();
    let far = bound(&mut world.server, Protocol::Udp, ANYWHERE);
    let near = world.client.open(ME, Protocol::Udp).unwrap();
    assert_eq!(send(&mut world.client, near, b"lost"), Err(NetError::DestinationRequired));
    assert_eq!(
        send_to(&mut world.client, near, &[0; 1473], SERVICE),
        Err(NetError::MessageTooLong)
    );
    for payload in [&b"truncated"[..], b"", &[1; 1472]] {
        assert_eq!(send_to(&mut world.client, near, payload, SERVICE), Ok(payload.len()));
    }
    world.settle();
    assert_eq!(receive_as(&mut world.server, far, 99, Receive::Peek).unwrap(), b"truncated");
    let mut room = [0; 5];
    let (transfer, sender) =
        world.server.receive(ME, far, &mut Sink::new(&mut room), Receive::Consume).unwrap();
    assert_eq!((&room, transfer.bytes()), (b"trunc", 9));
    assert_eq!(sender, Endpoint::new(CLIENT, world.client.local_address(ME, near).unwrap().port()));
    assert_eq!(receive(&mut world.server, far).unwrap(), b"");
    assert_eq!(receive(&mut world.server, far).unwrap(), [1; 1472]);
    assert_eq!(receive(&mut world.server, far), Err(NetError::WouldBlock));
}

#[test]
fn a_connected_socket_hears_only_its_peer_and_learns_of_a_closed_port() {
    let mut world = World::new();
    let local = Endpoint::new(CLIENT, 53);
    let near = bound(&mut world.client, Protocol::Udp, local);
    world.client.connect(ME, near, SERVICE).unwrap();
    send(&mut world.client, near, b"hello").unwrap();
    world.settle();
    assert_eq!(receive(&mut world.client, near), Err(NetError::ConnectionRefused));
    for port in [81, 80] {
        let far = bound(&mut world.server, Protocol::Udp, Endpoint::new(SERVER, port));
        send_to(&mut world.server, far, &[port as u8], local).unwrap();
    }
    world.settle();
    assert_eq!(receive(&mut world.client, near).unwrap(), [80]);
    assert_eq!(receive(&mut world.client, near), Err(NetError::WouldBlock));
}

#[test]
fn broadcasting_needs_its_option() {
    let mut world = World::new();
    let far = bound(&mut world.server, Protocol::Udp, ANYWHERE);
    let near = world.client.open(ME, Protocol::Udp).unwrap();
    let everyone = Endpoint::new(Ipv4Addr::new(10, 0, 0, 255), 80);
    assert_eq!(send_to(&mut world.client, near, b"all", everyone), Err(NetError::Denied));
    world.client.set_option(ME, near, SocketOption::Broadcast, 1).unwrap();
    send_to(&mut world.client, near, b"all", everyone).unwrap();
    world.settle();
    assert_eq!(receive(&mut world.server, far).unwrap(), b"all");
}

#[test]
fn an_unread_socket_holds_a_bounded_amount_and_returns_it() {
    let mut world = World::new();
    let far = bound(&mut world.server, Protocol::Udp, SERVICE);
    let near = world.client.open(ME, Protocol::Udp).unwrap();
    for _ in 0..1000 {
        send_to(&mut world.client, near, &[0; 1000], SERVICE).unwrap();
        world.settle();
    }
    assert!((200 << 10..210 << 10).contains(&world.server.statistics().buffer_bytes));
    world.server.close(ME, far).unwrap();
    assert_eq!(world.server.statistics(), Statistics::default());
}

#[test]
fn a_sender_that_met_a_full_device_is_told_when_there_is_room() {
    let mut world = World::new();
    let near = world.client.open(ME, Protocol::Udp).unwrap();
    world.client.link.device.full = true;
    assert_eq!(send_to(&mut world.client, near, b"x", SERVICE), Err(NetError::WouldBlock));
    world.settle();
    assert_eq!(events(&mut world.client, ME), []);
    world.client.link.device.full = false;
    world.pass(MILLISECOND_NS);
    assert_eq!(
        events(&mut world.client, ME),
        [Event::new(near, Readiness::WRITABLE, Readiness::WRITABLE)]
    );
}

#[test]
fn a_ping_is_echoed() {
    let mut world = World::new();
    let (tap, frames) = std::sync::mpsc::channel();
    world.passes = Box::new(move |frame| tap.send(frame.clone()).is_ok());
    let header = Ipv4Repr {
        src_addr: CLIENT,
        dst_addr: SERVER,
        next_header: IpProtocol::Icmp,
        payload_len: 12,
        hop_limit: 64,
    };
    let room = world.client.link.payload(header).unwrap();
    room.copy_from_slice(b"\x08\0\0\0\x12\x34\0\x07data");
    Icmpv4Packet::new_unchecked(room).fill_checksum();
    world.settle();
    let frame = frames.try_iter().last().unwrap();
    let reply = Icmpv4Packet::new_checked(ip_of(&frame).unwrap().payload()).unwrap();
    assert!(reply.verify_checksum());
    assert_eq!(
        (reply.msg_type(), reply.echo_ident(), reply.echo_seq_no(), reply.data()),
        (Icmpv4Message::EchoReply, 0x1234, 7, &b"data"[..])
    );
}

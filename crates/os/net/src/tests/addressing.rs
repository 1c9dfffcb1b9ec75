//! Binding, loopback, routes and DHCP.

use smoltcp::wire::{DhcpMessageType, DhcpPacket, DhcpRepr};

use super::*;

#[test]
fn binding_picks_ports_and_refuses_what_is_taken_or_foreign() {
    let host = &mut World::new().server;
    let first = bound(host, Protocol::Tcp, Endpoint::default());
    let port = host.local_address(ME, first).unwrap().port();
    assert!(port >= 32768);
    assert_eq!(host.bind(ME, first, SERVICE), Err(NetError::Invalid));
    let second = host.open(ME, Protocol::Tcp).unwrap();
    assert_eq!(
        host.bind(ME, second, Endpoint::new(CLIENT, 80)),
        Err(NetError::AddressNotAvailable)
    );
    assert_eq!(host.bind(ME, second, Endpoint::new(SERVER, port)), Err(NetError::AddressInUse));
    bound(host, Protocol::Udp, Endpoint::new(SERVER, port));
    host.close(ME, first).unwrap();
    assert_eq!(host.bind(ME, second, Endpoint::new(SERVER, port)), Ok(()));
}

#[test]
fn loopback_carries_both_protocols_and_touches_no_wire() {
    let loopback = Ipv4Addr::new(127, 1, 2, 3);
    for (addressing, address) in
        [(Addressing::None, loopback), (fixed(SERVER), loopback), (fixed(SERVER), SERVER)]
    {
        let mut world = World::with_server(host(SERVER, addressing, MEMORY_BYTES));
        let target = Endpoint::new(address, 80);
        let listener = listen(&mut world.server, Endpoint::new(Ipv4Addr::UNSPECIFIED, 80), 1);
        let near = dial(&mut world.server, target);
        let datagrams = bound(&mut world.server, Protocol::Udp, target);
        world.server.send(ME, datagrams, Source::new(&[3; 65507]), Some(target)).unwrap();
        world.settle();
        let accepted = world.server.accept(ME, listener).unwrap();
        assert_eq!(world.server.local_address(ME, near), Ok(accepted.peer));
        assert_eq!(world.server.local_address(ME, accepted.socket), Ok(target));
        send(&mut world.server, near, &[5; 50_000]).unwrap();
        world.settle();
        assert_eq!(receive(&mut world.server, accepted.socket).unwrap().len(), 50_000);
        assert_eq!(receive(&mut world.server, datagrams).unwrap().len(), 65507);
        assert_eq!(world.frames, 0);
    }
}

#[test]
fn a_distant_address_is_reached_through_the_gateway() {
    let addresses = Addresses { own: Ipv4Cidr::new(SERVER, 24), gateway: Some(CLIENT), dns: None };
    let mut world = World::with_server(host(SERVER, Addressing::Fixed(addresses), MEMORY_BYTES));
    let (tap, frames) = std::sync::mpsc::channel();
    world.passes = Box::new(move |frame| tap.send(frame.clone()).is_ok());
    let distant = Ipv4Addr::new(192, 0, 2, 1);
    dial(&mut world.server, Endpoint::new(distant, 80));
    world.settle();
    let frame = frames.try_iter().last().unwrap();
    assert_eq!(
        (&frame[..6], ip_of(&frame).unwrap().dst_addr()),
        (hardware(CLIENT).as_bytes(), distant)
    );
}

/// Has the other host answer each waiting DHCP message with a lease of 100 seconds.
pub(super) fn serve_leases(world: &mut World, socket: Socket) -> Vec<DhcpMessageType> {
    let mut heard = Vec::new();
    world.settle();
    while let Ok(bytes) = receive(&mut world.client, socket) {
        let packet = DhcpPacket::new_checked(&bytes[..]).unwrap();
        let request = DhcpRepr::parse(&packet).unwrap();
        heard.push(request.message_type);
        let discover = request.message_type == DhcpMessageType::Discover;
        let reply = DhcpRepr {
            message_type: if discover { DhcpMessageType::Offer } else { DhcpMessageType::Ack },
            your_ip: SERVER,
            router: Some(CLIENT),
            subnet_mask: Some(Ipv4Addr::new(255, 255, 255, 0)),
            server_identifier: Some(CLIENT),
            dns_servers: Some([CLIENT].into_iter().collect()),
            lease_duration: Some(100),
            ..request
        };
        let mut bytes = vec![0; reply.buffer_len()];
        reply.emit(&mut DhcpPacket::new_unchecked(&mut bytes[..])).unwrap();
        world
            .client
            .send(ME, socket, Source::new(&bytes), Some(Endpoint::new(Ipv4Addr::BROADCAST, 68)))
            .unwrap();
        world.settle();
    }
    heard
}

/// Makes the other host a DHCP server, whose socket this returns.
pub(super) fn open_lease_server(world: &mut World) -> Socket {
    let socket = bound(&mut world.client, Protocol::Udp, Endpoint::new(Ipv4Addr::UNSPECIFIED, 67));
    world.client.set_option(ME, socket, SocketOption::Broadcast, 1).unwrap();
    // The stack takes nothing from 0.0.0.0, so the wire gives such messages a sender.
    world.passes = Box::new(|frame| {
        if ip_of(frame).is_some_and(|ip| ip.src_addr().is_unspecified()) {
            Ipv4Packet::new_unchecked(&mut frame[ETHERNET_HEADER_LEN..]).set_src_addr(SERVER);
            hostile::fix_checksums(frame);
        }
        true
    });
    socket
}

#[test]
fn a_lease_is_taken_renewed_and_lost() {
    let addressing = Addressing::Dhcp { gateway: None, dns: None };
    let mut world = World::with_server(host(SERVER, addressing, MEMORY_BYTES));
    let socket = open_lease_server(&mut world);
    let listener = listen(&mut world.server, Endpoint::new(Ipv4Addr::UNSPECIFIED, 80), 1);
    assert_eq!(
        serve_leases(&mut world, socket),
        [DhcpMessageType::Discover, DhcpMessageType::Request]
    );
    let (address, other) = (SERVER.to_bits(), CLIENT.to_bits());
    let lease = Configuration { address, prefix_bits: 24, gateway: other, dns: other };
    assert_eq!(world.server.configuration(), lease);
    world.connect(listener);

    world.pass(55 * SECOND_NS);
    assert_eq!(serve_leases(&mut world, socket), [DhcpMessageType::Request]);
    world.pass(90 * SECOND_NS);
    assert_eq!(world.server.configuration(), lease);
    world.pass(15 * SECOND_NS);
    assert_eq!(world.server.configuration(), Configuration::default());
}

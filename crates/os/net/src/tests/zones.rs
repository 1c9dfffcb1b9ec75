//! The loopback joins only sockets of one zone.

use super::*;

const OWN_ADDRESSES: [Ipv4Addr; 2] = [Ipv4Addr::LOCALHOST, SERVER];

fn socket_in(host: &mut Host, zone: u32, protocol: Protocol, port: u16) -> Socket {
    let socket = bound(host, protocol, Endpoint::new(Ipv4Addr::UNSPECIFIED, port));
    host.set_zone(ME, socket, zone).unwrap();
    socket
}

#[test]
fn a_listener_hears_its_own_zone_and_the_wire() {
    let mut world = World::new();
    let listener = socket_in(&mut world.server, 1, Protocol::Tcp, 80);
    world.server.listen(ME, listener, 8).unwrap();
    for (address, zone) in OWN_ADDRESSES.into_iter().flat_map(|it| [(it, 0), (it, 1), (it, 2)]) {
        let socket = socket_in(&mut world.server, zone, Protocol::Tcp, 0);
        world.server.connect(ME, socket, Endpoint::new(address, 80)).unwrap();
        world.settle();
        let refusal = (zone != 1).then_some(NetError::ConnectionRefused);
        assert_eq!(world.server.take_error(ME, socket), Ok(refusal));
        assert_eq!(world.server.accept(ME, listener).is_ok(), zone == 1);
    }
    world.connect(listener);
}

#[test]
fn a_simultaneous_open_joins_only_sockets_of_one_zone() {
    for zone in [0, 1] {
        let mut world = World::new();
        let ends = [(0, 70, 71), (zone, 71, 70)].map(|(zone, own, other)| {
            let socket = socket_in(&mut world.server, zone, Protocol::Tcp, own);
            world.server.connect(ME, socket, Endpoint::new(Ipv4Addr::LOCALHOST, other)).unwrap();
            socket
        });
        world.settle();
        assert_eq!(ends.map(|end| world.server.peer_address(ME, end).is_ok()), [zone == 0; 2]);
    }
}

#[test]
fn a_datagram_stays_in_its_zone() {
    let mut world = World::new();
    let receiver = socket_in(&mut world.server, 1, Protocol::Udp, 53);
    for address in OWN_ADDRESSES {
        for zone in [0, 1, 2] {
            let sender = socket_in(&mut world.server, zone, Protocol::Udp, 0);
            world.server.connect(ME, sender, Endpoint::new(address, 53)).unwrap();
            send(&mut world.server, sender, &[zone as u8]).unwrap();
        }
        world.settle();
        assert_eq!(receive(&mut world.server, receiver), Ok(vec![1]));
        assert_eq!(receive(&mut world.server, receiver), Err(NetError::WouldBlock));
    }
}

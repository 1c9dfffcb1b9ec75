//! A stack that takes the place of one that has crashed.

use super::addressing::{open_lease_server, serve_leases};
use super::*;
use crate::blueprint::{Blueprint, Role};
use crate::early::{HOLD_NS, MAX_HELD_PACKETS};
use crate::ip::Flow;

fn crash(world: &mut World, addressing: Addressing) {
    world.server = host(SERVER, addressing, MEMORY_BYTES);
    world.server.set_time(world.now_ns);
    world.server.expect_restoration(world.now_ns);
    world.deadlines_ns[1] = 0;
}

fn blueprint(protocol: Protocol, bound: Endpoint, role: Role) -> Blueprint {
    let mut blueprint = Blueprint::new(protocol);
    (blueprint.bound, blueprint.role) = (bound, role);
    blueprint
}

fn service(backlog: u32) -> Blueprint {
    blueprint(Protocol::Tcp, SERVICE, Role::Listening { backlog })
}

fn flow_from(world: &mut World, near: Socket) -> Flow {
    Flow { local: SERVICE, peer: world.client.local_address(ME, near).unwrap() }
}

#[test]
fn a_lost_connection_is_reset_at_both_ends_though_the_peer_is_silent() {
    let (mut world, near, _) = World::connected();
    let Flow { local, peer } = flow_from(&mut world, near);
    crash(&mut world, fixed(SERVER));
    world.pass(5 * SECOND_NS);
    assert_eq!(receive(&mut world.client, near), Err(NetError::WouldBlock));

    let (far, readiness) = world.server.restore(ME, service(1).accepted(local, peer)).unwrap();
    assert_eq!(readiness.bits(), 0x201d);
    assert_eq!(world.server.local_address(ME, far), Ok(SERVICE));
    assert_eq!(world.server.peer_address(ME, far), Err(NetError::NotConnected));
    assert_eq!(receive(&mut world.server, far), Err(NetError::ConnectionReset));
    assert_eq!(receive(&mut world.server, far), Ok(vec![]));
    assert_eq!(send(&mut world.server, far, b"x"), Err(NetError::BrokenPipe));
    world.server.close(ME, far).unwrap();
    assert!(world.server.watch_unsent());

    world.pass(5 * MILLISECOND_NS);
    assert_eq!(receive(&mut world.client, near), Err(NetError::ConnectionReset));
    assert!(!world.server.watch_unsent());
    world.pass(2 * SECOND_NS);
    assert_eq!((world.deadline_ns(), holdings(&world.server)), (NEVER, Default::default()));
}

#[test]
fn a_thousand_peers_are_reset_over_a_wire_that_loses_frames() {
    let mut world = World::new();
    let listener = listen(&mut world.server, SERVICE, 8);
    let clients: Vec<_> = (0..1000).map(|_| world.connect(listener).0).collect();
    crash(&mut world, fixed(SERVER));
    for &near in &clients {
        let flow = flow_from(&mut world, near);
        assert_eq!(world.server.disown(flow), Ok(true));
    }
    let mut dice = Dice(7);
    world.passes = Box::new(move |_| dice.below(20) > 0);
    world.pass(30 * SECOND_NS);
    for near in clients {
        assert_eq!(receive(&mut world.client, near), Err(NetError::ConnectionReset));
    }
}

#[test]
fn a_live_connection_is_not_disowned_and_an_absent_peer_is_given_up() {
    let (mut world, near, far) = World::connected();
    let flow = flow_from(&mut world, near);
    assert_eq!(world.server.disown(flow), Ok(false));
    let absent = Flow { peer: Endpoint::new(Ipv4Addr::new(10, 0, 0, 9), 1), ..flow };
    assert_eq!(world.server.disown(absent), Ok(true));
    world.pass(60 * SECOND_NS);
    assert_eq!(world.deadline_ns(), NEVER);
    send(&mut world.client, near, b"still here").unwrap();
    world.settle();
    assert_eq!(receive(&mut world.server, far).unwrap(), b"still here");
}

#[test]
fn what_comes_before_its_socket_is_held_and_then_served_at_once() {
    let mut world = World::new();
    crash(&mut world, fixed(SERVER));
    let near = world.dial();
    let sender = world.client.open(ME, Protocol::Udp).unwrap();
    for _ in 0..MAX_HELD_PACKETS + 10 {
        world.client.send(ME, sender, Source::new(b"early"), Some(SERVICE)).unwrap();
        world.settle();
    }
    assert_eq!(world.client.readiness(ME, near), Ok(Readiness::NONE));

    let (listener, _) = world.server.restore(ME, service(1)).unwrap();
    let datagrams = blueprint(Protocol::Udp, SERVICE, Role::Idle);
    let (datagrams, _) = world.server.restore(ME, datagrams).unwrap();
    world.settle();
    assert!(world.server.accept(ME, listener).is_ok());
    let arrived = std::iter::from_fn(|| receive(&mut world.server, datagrams).ok());
    assert_eq!(arrived.count(), MAX_HELD_PACKETS - 1);
}

#[test]
fn a_port_that_does_not_come_back_refuses_when_the_hold_ends() {
    let mut world = World::new();
    crash(&mut world, fixed(SERVER));
    let near = world.dial();
    world.pass(HOLD_NS - 1);
    assert_eq!(world.client.take_error(ME, near), Ok(None));
    world.pass(1);
    assert_eq!(world.client.take_error(ME, near), Ok(Some(NetError::ConnectionRefused)));
}

#[test]
fn listeners_resets_and_early_clients_wait_for_the_lease() {
    let (mut world, old, _) = World::connected();
    let flow = flow_from(&mut world, old);
    let leases = open_lease_server(&mut world);
    crash(&mut world, Addressing::Dhcp { gateway: None, dns: None });
    let (listener, _) = world.server.restore(ME, service(1)).unwrap();
    world.server.disown(flow).unwrap();
    world.dial();
    world.pass(20 * MILLISECOND_NS);
    serve_leases(&mut world, leases);
    assert!(world.server.accept(ME, listener).is_ok());
    world.pass(20 * MILLISECOND_NS);
    assert_eq!(receive(&mut world.client, old), Err(NetError::ConnectionReset));
}

#[test]
fn options_backlog_peer_and_shutdown_come_back() {
    let mut world = World::new();
    let mut listening = service(2);
    listening.note_option(SocketOption::ReceiveBufferBytes, 10_000);
    listening.note_option(SocketOption::KeepAliveCount, 3);
    listening.note_shutdown(Shutdown::Write);
    let (listener, _) = world.server.restore(ME, listening).unwrap();
    assert_eq!(world.server.option(ME, listener, SocketOption::ReceiveBufferBytes), Ok(20_000));
    assert_eq!(world.server.option(ME, listener, SocketOption::KeepAliveCount), Ok(3));
    (0..5).for_each(|_| _ = world.dial());
    world.settle();
    assert_eq!(std::iter::from_fn(|| world.server.accept(ME, listener).ok()).count(), 3);
    listening.note_shutdown(Shutdown::Both);
    assert_eq!(listening.role, Role::Idle);

    let peer = Endpoint::new(CLIENT, 53);
    let mut connected = blueprint(Protocol::Udp, SERVICE, Role::Connected { local: SERVICE, peer });
    connected.note_shutdown(Shutdown::Write);
    let (socket, _) = world.server.restore(ME, connected).unwrap();
    assert_eq!(world.server.peer_address(ME, socket), Ok(peer));
    assert_eq!(send(&mut world.server, socket, b"x"), Err(NetError::BrokenPipe));
}

#[test]
fn a_port_is_shared_again_with_its_owner_only_and_a_refusal_leaves_nothing() {
    let host = &mut World::new().server;
    let idle = blueprint(Protocol::Tcp, SERVICE, Role::Idle);
    host.restore(ME, service(1)).unwrap();
    host.restore(ME, idle).unwrap();
    let before = holdings(host);
    assert_eq!(host.restore(Caller::of_compartment(1), idle), Err(NetError::AddressInUse));
    assert_eq!(host.restore(ME, service(1)), Err(NetError::AddressInUse));
    let listening_for_datagrams = blueprint(Protocol::Udp, SERVICE, service(1).role);
    assert_eq!(host.restore(ME, listening_for_datagrams), Err(NetError::Unsupported));
    assert_eq!(holdings(host), before);
}

//! Opening, accepting and ending connections.

use super::*;

#[test]
fn a_backlog_holds_connections_and_a_full_one_only_delays_them() {
    let mut world = World::new();
    let listener = listen(&mut world.server, SERVICE, 128);
    let clients: Vec<_> = (0..200).map(|_| world.dial()).collect();
    world.pass(SECOND_NS);
    assert_eq!(world.server.statistics().established, 129);
    let mut accepted = 0;
    for _ in 0..2 {
        while world.server.accept(ME, listener).is_ok() {
            accepted += 1;
        }
        world.pass(2 * SECOND_NS);
    }
    assert_eq!(accepted, 200);
    for client in clients {
        assert_eq!(world.client.readiness(ME, client), Ok(Readiness::WRITABLE));
    }
}

#[test]
fn twenty_thousand_connections_leave_nothing_behind() {
    let mut world = World::new();
    let listener = listen(&mut world.server, SERVICE, 8);
    let before = (holdings(&world.client), holdings(&world.server));
    for round in 0..8000 {
        let clients: Vec<_> = (0..if round < 4000 { 1 } else { 4 }).map(|_| world.dial()).collect();
        world.settle();
        let servers: Vec<_> =
            clients.iter().map(|_| world.server.accept(ME, listener).unwrap().socket).collect();
        assert!(servers.iter().all(|socket| socket.index() <= 4));
        // The client closes first, the server does, or both do at once.
        for stage in 0..2 {
            if stage == usize::from(round % 3 == 1) {
                clients.iter().for_each(|&socket| world.client.close(ME, socket).unwrap());
            }
            if stage == usize::from(round % 3 == 0) {
                servers.iter().for_each(|&socket| world.server.close(ME, socket).unwrap());
            }
            world.settle();
        }
    }
    assert_eq!((holdings(&world.client), holdings(&world.server)), before);
    assert_eq!(world.deadline_ns(), NEVER);
    assert!(world.server.statistics().time_wait > 0);
    world.pass(61 * SECOND_NS);
    assert_eq!(world.server.statistics().time_wait, 0);
}

#[test]
fn handshakes_that_are_reset_or_forsaken_are_freed() {
    let mut world = World::new();
    listen(&mut world.server, SERVICE, 64);
    let before = holdings(&world.server);
    for forsaken in [false, true] {
        world.passes = Box::new(|frame| !tcp_of(frame).is_some_and(|tcp| tcp.ack()));
        let clients: Vec<_> = (0..20).map(|_| world.dial()).collect();
        world.settle();
        assert_eq!(world.server.statistics().half_open, 20);
        clients.into_iter().for_each(|socket| world.client.close(ME, socket).unwrap());
        world.passes = Box::new(move |_| !forsaken);
        world.pass(if forsaken { 21 * SECOND_NS } else { SECOND_NS });
        assert_eq!(holdings(&world.server), before);
    }
}

#[test]
fn closing_delivers_what_was_written_and_then_the_end() {
    let (mut world, near, far) = World::connected();
    assert_eq!(send(&mut world.server, far, &[7; 100_000]), Ok(100_000));
    world.server.close(ME, far).unwrap();
    world.pass(5 * SECOND_NS);
    assert!(world.server.watch_unsent());
    assert_eq!(world.server.statistics().lingering, 1);
    let mut total = 0;
    while let bytes @ 1.. = receive(&mut world.client, near).unwrap().len() {
        total += bytes;
        world.settle();
    }
    assert_eq!(total, 100_000);
    assert!(!world.server.watch_unsent());
    // The client never closes, and the server does not wait for ever.
    world.pass(120 * SECOND_NS);
    assert_eq!(world.server.statistics().lingering, 0);
}

#[test]
fn closing_resets_if_bytes_are_unread_or_linger_is_zero() {
    for (unread, linger_seconds, expected) in [
        (0, LINGER_OFF, Ok(vec![])),
        (1, LINGER_OFF, Err(NetError::ConnectionReset)),
        (0, 0, Err(NetError::ConnectionReset)),
    ] {
        let (mut world, near, far) = World::connected();
        send(&mut world.client, near, &vec![0; unread]).unwrap();
        world.settle();
        world.server.set_option(ME, far, SocketOption::LingerSeconds, linger_seconds).unwrap();
        world.server.close(ME, far).unwrap();
        world.settle();
        assert_eq!(receive(&mut world.client, near), expected);
        // Writing to a peer that has closed draws a reset too.
        let _ = send(&mut world.client, near, b"late");
        world.settle();
        assert_eq!(send(&mut world.client, near, b"later"), Err(NetError::BrokenPipe));
        assert_eq!(
            world.client.statistics().buffer_bytes + world.server.statistics().buffer_bytes,
            0
        );
    }
}

#[test]
fn a_half_closed_connection_still_carries_the_reply() {
    let (mut world, near, far) = World::connected();
    send(&mut world.client, near, b"ask").unwrap();
    world.client.shutdown(ME, near, Shutdown::Write).unwrap();
    world.settle();
    assert_eq!(send(&mut world.client, near, b"more"), Err(NetError::BrokenPipe));
    let open = Readiness::READABLE | Readiness::WRITABLE | Readiness::READ_CLOSED;
    assert_eq!(world.server.readiness(ME, far), Ok(open));
    assert_eq!(receive(&mut world.server, far).unwrap(), b"ask");
    assert_eq!(receive(&mut world.server, far).unwrap(), b"");
    send(&mut world.server, far, b"answer").unwrap();
    world.server.close(ME, far).unwrap();
    world.settle();
    assert_eq!(world.client.readiness(ME, near), Ok(open | Readiness::HANG_UP));
    assert_eq!(receive(&mut world.client, near).unwrap(), b"answer");
    assert_eq!(world.client.statistics().buffer_bytes, 0);
}

#[test]
fn a_failed_connection_says_why_and_can_be_tried_again() {
    let mut world = World::new();
    let refused = world.dial();
    let absent = dial(&mut world.client, Endpoint::new(Ipv4Addr::new(10, 0, 0, 9), 80));
    assert_eq!(world.client.connect(ME, refused, SERVICE), Err(NetError::AlreadyConnecting));
    world.pass(4 * SECOND_NS);
    let news = events(&mut world.client, ME);
    assert!(
        news.len() == 2
            && news
                .iter()
                .all(|event| event.raised().contains(Readiness::WRITABLE | Readiness::ERROR))
    );
    assert_eq!(world.client.take_error(ME, refused), Ok(Some(NetError::ConnectionRefused)));
    assert_eq!(world.client.take_error(ME, absent), Ok(Some(NetError::HostUnreachable)));
    let far_away = Endpoint::new(Ipv4Addr::new(192, 0, 2, 1), 80);
    assert_eq!(world.client.connect(ME, absent, far_away), Err(NetError::NetworkUnreachable));

    listen(&mut world.server, SERVICE, 0);
    world.client.connect(ME, refused, SERVICE).unwrap();
    world.settle();
    assert_eq!(world.client.peer_address(ME, refused), Ok(SERVICE));
    let unanswered = world.dial();
    world.pass(128 * SECOND_NS);
    assert_eq!(world.client.take_error(ME, unanswered), Ok(Some(NetError::TimedOut)));
}

#[test]
fn closing_a_listener_resets_its_backlog() {
    let mut world = World::new();
    let before = holdings(&world.server);
    let listener = listen(&mut world.server, SERVICE, 8);
    let client = world.dial();
    world.settle();
    world.server.close(ME, listener).unwrap();
    world.settle();
    assert_eq!(receive(&mut world.client, client), Err(NetError::ConnectionReset));
    assert_eq!(holdings(&world.server), before);
}

#[test]
fn time_wait_lets_in_a_new_connection_and_needs_reuse_address_to_bind() {
    let mut world = World::new();
    let listener = listen(&mut world.server, SERVICE, 8);
    for _ in 0..3 {
        let near = bound(&mut world.client, Protocol::Tcp, Endpoint::new(CLIENT, 5000));
        world.client.connect(ME, near, SERVICE).unwrap();
        world.settle();
        let far = world.server.accept(ME, listener).unwrap().socket;
        world.server.close(ME, far).unwrap();
        world.settle();
        world.client.close(ME, near).unwrap();
        world.settle();
        assert_eq!(world.server.statistics().time_wait, 1);
    }
    let next = world.server.open(ME, Protocol::Tcp).unwrap();
    world.server.set_option(ME, next, SocketOption::ReuseAddress, 1).unwrap();
    assert_eq!(world.server.bind(ME, next, SERVICE), Err(NetError::AddressInUse));
    world.server.close(ME, listener).unwrap();
    let plain = world.server.open(ME, Protocol::Tcp).unwrap();
    assert_eq!(world.server.bind(ME, plain, SERVICE), Err(NetError::AddressInUse));
    assert_eq!(world.server.bind(ME, next, SERVICE), Ok(()));
}

#[test]
fn keep_alive_finds_a_dead_peer_and_spares_a_live_one() {
    for (keep_alive, alive, expected) in
        [(1, false, Some(NetError::TimedOut)), (1, true, None), (0, false, None)]
    {
        let (mut world, _, far) = World::connected();
        for (option, value) in [
            (SocketOption::KeepAlive, keep_alive),
            (SocketOption::KeepAliveIdleSeconds, 30),
            (SocketOption::KeepAliveIntervalSeconds, 5),
            (SocketOption::KeepAliveCount, 3),
        ] {
            world.server.set_option(ME, far, option, value).unwrap();
            assert_eq!(world.server.option(ME, far, option), Ok(value));
        }
        world.passes = Box::new(move |_| alive);
        world.pass(44 * SECOND_NS);
        assert_eq!(world.server.take_error(ME, far), Ok(None));
        world.pass(if alive { 600 } else { 2 } * SECOND_NS);
        assert_eq!(world.server.take_error(ME, far), Ok(expected));
    }
}

#[test]
fn sending_to_a_peer_that_has_vanished_times_out() {
    let (mut world, near, _) = World::connected();
    world.passes = Box::new(|frame| tcp_of(frame).is_none());
    send(&mut world.client, near, b"anyone?").unwrap();
    world.pass(300 * SECOND_NS);
    assert_eq!(receive(&mut world.client, near), Err(NetError::WouldBlock));
    world.pass(600 * SECOND_NS);
    assert_eq!(receive(&mut world.client, near), Err(NetError::TimedOut));
}

#[test]
fn connections_fit_their_guest_and_idle_ones_cost_no_turns() {
    for (memory_mib, count, most_mib) in [(64, 50, 1), (256, 10_000, 80)] {
        let mut world = World::with_server(host(SERVER, fixed(SERVER), memory_mib << 20));
        let listener = listen(&mut world.server, SERVICE, 8);
        let (near, far) = (0..count).map(|_| world.connect(listener)).last().unwrap();
        assert!(world.server.statistics().buffer_bytes <= most_mib << 20);
        send(&mut world.client, near, b"ping").unwrap();
        world.pass(SECOND_NS);
        assert_eq!(receive(&mut world.server, far).unwrap(), b"ping");
        world.settle();
        assert_eq!(world.deadline_ns(), NEVER);
    }
}

#[test]
fn a_connection_waits_while_there_is_no_memory_for_it() {
    let mut world = World::with_server(host(SERVER, fixed(SERVER), 32 << 10));
    let listener = listen(&mut world.server, SERVICE, 8);
    let [(_, far), _] = [world.connect(listener), world.connect(listener)];
    world.dial();
    world.settle();
    assert_eq!(world.server.accept(ME, listener), Err(NetError::WouldBlock));
    world.server.set_option(ME, far, SocketOption::LingerSeconds, 0).unwrap();
    world.server.close(ME, far).unwrap();
    world.pass(SECOND_NS);
    assert!(world.server.accept(ME, listener).is_ok());
}

#[test]
fn a_handle_works_only_for_its_owner_and_only_until_closed() {
    let (mut world, near, far) = World::connected();
    let stranger = Caller::of_compartment(1);
    world.server.open(stranger, Protocol::Tcp).unwrap();
    send(&mut world.client, near, b"private").unwrap();
    world.settle();
    assert_eq!(world.server.queued(stranger, far), Err(NetError::BadSocket));
    assert_eq!(world.server.close(stranger, far), Err(NetError::BadSocket));
    assert_eq!(events(&mut world.server, stranger), []);
    assert!(events(&mut world.server, ME).iter().any(|event| event.socket() == far));
    assert_eq!(receive(&mut world.server, far).unwrap(), b"private");
    assert_eq!(world.server.close(ME, far), Ok(()));
    assert_eq!(world.server.statistics().lingering, 1);
    assert_eq!(world.server.close(ME, far), Err(NetError::BadSocket));
}

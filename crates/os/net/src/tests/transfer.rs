//! Moving bytes over a connection.

use super::pump::Pump;
use super::*;

#[test]
fn a_large_transfer_resumes_at_once_after_its_reader_pauses() {
    for from_client in [true, false] {
        let (mut world, near, far) = World::connected();
        let mut pump = Pump::new(near, far, from_client, 64 << 20);
        pump.run(&mut world, 32 << 20);
        world.pass(10 * SECOND_NS);
        pump.run(&mut world, 64 << 20);
        assert!(
            world.now_ns <= 10 * SECOND_NS + 50 * MILLISECOND_NS,
            "waited on timers until {}",
            world.now_ns
        );
    }
}

#[test]
fn a_closed_window_is_probed_for_as_long_as_the_peer_answers() {
    let (mut world, near, far) = World::connected();
    let mut pump = Pump::new(near, far, true, 1 << 20);
    pump.run(&mut world, 1 << 19);
    world.pass(1800 * SECOND_NS);
    // The update that reopens the window is lost.
    let mut losses = 2;
    world.passes = Box::new(move |frame| {
        let lose = losses > 0 && tcp_of(frame).is_some();
        losses -= usize::from(lose);
        !lose
    });
    pump.run(&mut world, 1 << 20);
    assert!(world.now_ns < 1810 * SECOND_NS);
}

#[test]
fn a_transfer_survives_loss_and_damage_with_any_buffer_size() {
    for (seed, buffer_bytes) in [(1, None), (2, Some(1)), (3, Some(1 << 19)), (4, None)] {
        let mut world = World::new();
        let listener = listen(&mut world.server, SERVICE, 8);
        if let Some(bytes) = buffer_bytes {
            world.server.set_option(ME, listener, SocketOption::ReceiveBufferBytes, bytes).unwrap();
        }
        let (near, far) = world.connect(listener);
        let expected = buffer_bytes.map_or(65535, |bytes| (2 * bytes).max(4096));
        assert_eq!(world.server.option(ME, far, SocketOption::ReceiveBufferBytes), Ok(expected));
        let mut dice = Dice(seed);
        world.passes = Box::new(move |frame| {
            if dice.below(100) == 0 {
                *frame.last_mut().unwrap() ^= 1;
            }
            dice.below(100) >= 3
        });
        Pump::new(near, far, true, 2 << 20).run(&mut world, 2 << 20);
    }
}

#[test]
fn a_full_device_delays_segments_without_losing_them() {
    let (mut world, near, far) = World::connected();
    world.client.link.device.full = true;
    send(&mut world.client, near, b"patience").unwrap();
    world.pass(5 * MILLISECOND_NS);
    assert_eq!(receive(&mut world.server, far), Err(NetError::WouldBlock));
    world.client.link.device.full = false;
    world.pass(MILLISECOND_NS);
    assert_eq!(receive(&mut world.server, far).unwrap(), b"patience");
}

#[test]
fn a_request_and_its_reply_take_one_frame_each() {
    let (mut world, near, far) = World::connected();
    let frames = world.frames;
    for _ in 0..1000 {
        send(&mut world.client, near, b"GET").unwrap();
        world.pass(MILLISECOND_NS);
        assert_eq!(receive(&mut world.server, far).unwrap(), b"GET");
        send(&mut world.server, far, b"OK").unwrap();
        world.pass(MILLISECOND_NS);
        assert_eq!(receive(&mut world.client, near).unwrap(), b"OK");
    }
    assert_eq!(world.frames - frames, 2000);
    world.pass(SECOND_NS);
    assert_eq!(world.deadline_ns(), NEVER);
}

#[test]
fn a_second_small_write_waits_for_an_ack_unless_no_delay_is_set() {
    for (no_delay, at_once) in [(0, &b"a"[..]), (1, b"ab")] {
        let (mut world, near, far) = World::connected();
        world.client.set_option(ME, near, SocketOption::NoDelay, no_delay).unwrap();
        let write_twice = |world: &mut World| {
            for piece in [b"a", b"b"] {
                send(&mut world.client, near, piece).unwrap();
                world.settle();
            }
            receive(&mut world.server, far).unwrap()
        };
        assert_eq!(write_twice(&mut world), at_once);
        world.pass(25 * MILLISECOND_NS);
        assert_eq!(receive(&mut world.server, far).unwrap_or_default(), b"ab"[at_once.len()..]);
        // Having waited in vain once, the receiver acknowledges at once.
        assert_eq!(write_twice(&mut world), b"ab");
    }
}

#[test]
fn the_tail_of_a_long_write_does_not_wait() {
    let (mut world, near, far) = World::connected();
    send(&mut world.client, near, &[0; 2000]).unwrap();
    world.settle();
    assert_eq!(receive(&mut world.server, far).unwrap().len(), 2000);
}

#[test]
fn each_arrival_is_an_edge_and_a_socket_is_reported_once() {
    let (mut world, near, far) = World::connected();
    world.client.set_option(ME, near, SocketOption::NoDelay, 1).unwrap();
    events(&mut world.server, ME);
    for writes in [2, 1] {
        for _ in 0..writes {
            send(&mut world.client, near, b"x").unwrap();
            world.settle();
        }
        let expected =
            Event::new(far, Readiness::READABLE | Readiness::WRITABLE, Readiness::READABLE);
        assert_eq!(events(&mut world.server, ME), [expected]);
    }
    assert_eq!(events(&mut world.server, ME), []);
    assert_eq!(world.server.queued(ME, far).unwrap().readable_bytes, 3);
}

#[test]
fn gates_ask_for_one_turn_however_many_are_called() {
    let (mut world, near, _) = World::connected();
    assert!(!world.client.take_turn_request());
    let requests = (0..5).filter(|_| {
        send(&mut world.client, near, b"x").is_ok() && world.client.take_turn_request()
    });
    assert_eq!(requests.count(), 1);
}

#[test]
fn peeking_sees_what_reading_then_gets_across_segments() {
    let (mut world, near, far) = World::connected();
    let bytes: Vec<u8> = (0..50_000u32).map(|number| (number % 251) as u8).collect();
    for _ in 0..3 {
        send(&mut world.client, near, &bytes).unwrap();
        world.pass(SECOND_NS);
        assert!(receive_as(&mut world.server, far, 60_000, Receive::Peek).unwrap() == bytes);
        assert!(receive(&mut world.server, far).unwrap() == bytes);
    }
}

#[test]
fn the_send_buffer_and_the_time_to_live_take_effect() {
    let (mut world, near, _) = World::connected();
    world.client.set_option(ME, near, SocketOption::SendBufferBytes, 4096).unwrap();
    world.client.set_option(ME, near, SocketOption::TimeToLive, 7).unwrap();
    assert_eq!(
        world.client.set_option(ME, near, SocketOption::TimeToLive, 0),
        Err(NetError::Invalid)
    );
    assert_eq!(send(&mut world.client, near, &[0; 20_000]), Ok(8192));
    assert_eq!(send(&mut world.client, near, &[0]), Err(NetError::WouldBlock));
    world.client.poll(0);
    assert_eq!(ip_of(&world.client.link.device.leaving[0]).unwrap().hop_limit(), 7);
}

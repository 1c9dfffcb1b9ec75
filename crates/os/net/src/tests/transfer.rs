//! Moving bytes over a connection.

use super::*;

/// A patterned stream, whose ends act only on the readiness that they have been told.
struct Pump {
    pattern: Vec<u8>,
    ends: (Socket, Socket),
    from_client: bool,
    total_bytes: usize,
    read_bytes: usize,
    sent_bytes: usize,
    received_bytes: usize,
    writable: bool,
    readable: bool,
}

/// A prime, so that no misplaced segment or buffer matches the pattern.
const PERIOD_BYTES: usize = 100_003;

impl Pump {
    fn new(near: Socket, far: Socket, from_client: bool, total_bytes: usize) -> Self {
        let mut dice = Dice(1);
        let pattern =
            (0..PERIOD_BYTES).map(|_| dice.below(256) as u8).collect::<Vec<_>>().repeat(2);
        let ends = if from_client { (near, far) } else { (far, near) };
        Self {
            pattern,
            ends,
            from_client,
            total_bytes,
            read_bytes: 30_001,
            sent_bytes: 0,
            received_bytes: 0,
            writable: true,
            readable: false,
        }
    }

    /// One from the client, whose reader keeps up.
    fn brisk(near: Socket, far: Socket, total_bytes: usize) -> Self {
        Self { read_bytes: PERIOD_BYTES, ..Self::new(near, far, true, total_bytes) }
    }

    /// Runs until `goal_bytes` have been read.
    fn run(&mut self, world: &mut World, goal_bytes: usize) {
        let mut room = vec![0; self.read_bytes];
        let mut news = [Event::default(); 4];
        while self.received_bytes < goal_bytes {
            let (sender, receiver) = match self.from_client {
                true => (&mut world.client, &mut world.server),
                false => (&mut world.server, &mut world.client),
            };
            let mut raised = |host: &mut Host, socket, bit| {
                let mut sink = Sink::new(&mut news);
                host.take_events(ME, &mut sink);
                let count = sink.len();
                news[..count]
                    .iter()
                    .any(|event| event.socket() == socket && event.raised().contains(bit))
            };
            self.writable |= raised(sender, self.ends.0, Readiness::WRITABLE);
            self.readable |= raised(receiver, self.ends.1, Readiness::READABLE);
            let before = self.sent_bytes + self.received_bytes;
            if self.writable && self.sent_bytes < self.total_bytes {
                let rest = &self.pattern[self.sent_bytes % PERIOD_BYTES..]
                    [..PERIOD_BYTES.min(self.total_bytes - self.sent_bytes)];
                let transfer = sender.send(ME, self.ends.0, Source::new(rest), None).unwrap();
                self.sent_bytes += transfer.bytes();
                self.writable = transfer.readiness().contains(Readiness::WRITABLE);
            }
            if self.readable {
                let (transfer, _) = receiver
                    .receive(ME, self.ends.1, &mut Sink::new(&mut room), Receive::Consume)
                    .unwrap();
                assert!(
                    room[..transfer.bytes()]
                        == self.pattern[self.received_bytes % PERIOD_BYTES..][..transfer.bytes()]
                );
                self.received_bytes += transfer.bytes();
                self.readable = transfer.readiness().contains(Readiness::READABLE);
            }
            if !world.step() && self.sent_bytes + self.received_bytes == before {
                world.now_ns = world.deadline_ns();
                assert!(
                    world.now_ns < 3600 * SECOND_NS,
                    "stuck after {} bytes",
                    self.received_bytes
                );
            }
        }
    }
}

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
fn with_offloads_a_stream_takes_few_frames() {
    let frames = |mut world: World| {
        let listener = listen(&mut world.server, SERVICE, 8);
        let (near, far) = world.connect(listener);
        Pump::new(near, far, true, 4 << 20).run(&mut world, 4 << 20);
        world.frames
    };
    assert!(frames(World::new()) > 2800);
    assert!(frames(World::with_offloads()) < 400);
}

#[test]
fn several_losses_in_one_window_are_repaired_without_a_timer() {
    for (mut world, lost) in [(World::new(), 300..305), (World::with_offloads(), 30..31)] {
        let listener = listen(&mut world.server, SERVICE, 8);
        let (near, far) = world.connect(listener);
        let (tally, losses) = std::sync::mpsc::channel();
        let mut full_segments = 0;
        world.passes = Box::new(move |frame| {
            full_segments += usize::from(frame.len() > 1000);
            !(frame.len() > 1000 && lost.contains(&full_segments) && tally.send(()).is_ok())
        });
        Pump::brisk(near, far, 2 << 20).run(&mut world, 2 << 20);
        assert!(losses.try_iter().count() > 0);
        assert!(world.now_ns < 200 * MILLISECOND_NS, "waited until {}", world.now_ns);
    }
}

#[test]
fn a_window_grows_for_a_reader_that_keeps_up_and_holds_no_memory_once_it_is_read() {
    let (mut world, near, far) = World::connected();
    let window = |world: &mut World| world.server.option(ME, far, SocketOption::ReceiveBufferBytes);
    let before = world.server.statistics().buffer_bytes;
    assert_eq!(window(&mut world), Ok(65535));
    send(&mut world.client, near, &[0; 50_000]).unwrap();
    world.pass(SECOND_NS);
    assert!(world.server.statistics().buffer_bytes >= before + 50_000);
    assert_eq!(receive(&mut world.server, far).unwrap().len(), 50_000);
    events(&mut world.server, ME);
    Pump::brisk(near, far, 4 << 20).run(&mut world, 4 << 20);
    assert!(window(&mut world).unwrap() > 500_000);
    assert_eq!(world.server.statistics().buffer_bytes, before);
}

#[test]
fn a_send_buffer_grows_with_bytes_in_flight_and_shrinks_when_idle() {
    let bytes: Vec<u8> = (0..120_000u32).map(|number| (number % 251) as u8).collect();
    for is_half_closed in [false, true] {
        let (mut world, near, far) = World::connected();
        if is_half_closed {
            world.server.shutdown(ME, far, Shutdown::Write).unwrap();
            world.settle();
        }
        let least = world.client.statistics().buffer_bytes;
        // The second round wraps the ring before it grows, and the third follows a shrinking.
        for pieces in [&[120_000][..], &[2000, 700, 1900, 9000, 1, 50_000, 56_399], &[120_000]] {
            let (mut rest, mut received) = (&bytes[..], Vec::new());
            for &piece in pieces {
                assert_eq!(send(&mut world.client, near, &rest[..piece]), Ok(piece));
                rest = &rest[piece..];
                world.step();
            }
            assert!(world.client.statistics().buffer_bytes > least + 60_000);
            while received.len() < bytes.len() {
                world.pass(30 * MILLISECOND_NS);
                received.extend(receive(&mut world.server, far).unwrap());
            }
            assert!(received == bytes);
            world.pass(2 * SECOND_NS);
            assert_eq!(world.client.statistics().buffer_bytes, least);
        }
        world.client.close(ME, near).unwrap();
        world.settle();
        assert_eq!(receive(&mut world.server, far).unwrap(), b"");
    }
}

#[test]
fn a_first_reply_of_ten_segments_needs_no_round_trip() {
    let (mut world, near, _) = World::connected();
    send(&mut world.client, near, &[0; 14_600]).unwrap();
    world.client.poll(0);
    assert_eq!(world.client.link.device.leaving.len(), 10);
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

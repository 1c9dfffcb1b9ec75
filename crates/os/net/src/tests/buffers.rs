//! Buffers and windows that follow the need, large segments, and the repair of losses.

use super::pump::Pump;
use super::*;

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
fn a_lost_fin_comes_again_after_a_repaired_loss_and_when_the_window_closes() {
    for (bytes, lost_segment) in [(10_000, Some(1)), (8192, None)] {
        let mut world = World::new();
        let listener = listen(&mut world.server, SERVICE, 8);
        let half = if lost_segment.is_some() { 30_000 } else { 4096 };
        world.server.set_option(ME, listener, SocketOption::ReceiveBufferBytes, half).unwrap();
        let (near, far) = world.connect(listener);
        world.client.set_option(ME, near, SocketOption::NoDelay, 1).unwrap();
        let (mut segments, mut fins) = (0, 0);
        world.passes = Box::new(move |frame| {
            let Some(tcp) = tcp_of(frame) else { return true };
            let has_payload = !tcp.payload().is_empty();
            (segments, fins) = (segments + usize::from(has_payload), fins + usize::from(tcp.fin()));
            !(has_payload && Some(segments) == lost_segment || tcp.fin() && fins == 1)
        });
        send(&mut world.client, near, &vec![0; bytes]).unwrap();
        world.client.poll(0);
        world.client.shutdown(ME, near, Shutdown::Write).unwrap();
        world.pass(5 * SECOND_NS);
        assert_eq!(receive(&mut world.server, far).unwrap().len(), bytes);
        world.pass(5 * SECOND_NS);
        assert_eq!(receive(&mut world.server, far), Ok(Vec::new()), "{bytes}");
    }
}

#[test]
fn lowering_the_receive_buffer_of_a_live_connection_stalls_nothing() {
    let (mut world, near, far) = World::connected();
    Pump::brisk(near, far, 1 << 20).run(&mut world, 1 << 20);
    world.server.set_option(ME, far, SocketOption::ReceiveBufferBytes, 4096).unwrap();
    send(&mut world.server, far, b"tells the window").unwrap();
    world.settle();
    let mut pump = Pump::brisk(near, far, 1 << 20);
    pump.run(&mut world, 1 << 20);
    assert!(world.now_ns < SECOND_NS, "waited until {}", world.now_ns);
}

#[test]
fn probes_of_two_closed_windows_that_cross_as_they_open_start_no_endless_exchange() {
    let (mut world, near, far) = World::connected();
    send(&mut world.client, near, &[0; 100_000]).unwrap();
    send(&mut world.server, far, &[0; 100_000]).unwrap();
    world.pass(100 * MILLISECOND_NS);
    // Each end probes, and then reads and says so, before it hears the other.
    world.now_ns += 900 * MILLISECOND_NS;
    let mut received =
        [(&mut world.client, near), (&mut world.server, far)].map(|(host, socket)| {
            host.poll(world.now_ns);
            let bytes = receive(host, socket).unwrap().len();
            host.poll(world.now_ns);
            bytes
        });
    for frame in world.client.link.device.leaving.drain(..) {
        world.server.link.device.arriving.push_back(frame);
    }
    world.pass(5 * SECOND_NS);
    received[0] += receive(&mut world.client, near).unwrap().len();
    received[1] += receive(&mut world.server, far).unwrap().len();
    assert_eq!(received, [100_000; 2]);
}

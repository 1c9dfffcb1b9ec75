//! Streams both ways at once, in writes of every size, over a wire that loses, repeats and reorders.

use super::*;

const SEEDS: u64 = 40;
const STREAM_BYTES: usize = 600_000;

#[derive(Default)]
struct End {
    sent_bytes: usize,
    received: Vec<u8>,
    has_shut: bool,
    has_heard_end: bool,
}

impl End {
    fn act(&mut self, host: &mut Host, socket: Socket, stream: &[u8], dice: &mut Dice) {
        let rest = &stream[self.sent_bytes..];
        let most_bytes = 1 << dice.below(18);
        if rest.is_empty() && !self.has_shut {
            self.has_shut = host.shutdown(ME, socket, Shutdown::Write).is_ok();
        } else if !rest.is_empty() && dice.below(2) == 0 {
            match send(host, socket, &rest[..rest.len().min(1 + dice.below(most_bytes))]) {
                Err(NetError::WouldBlock) => {}
                sent => self.sent_bytes += sent.unwrap(),
            }
        }
        match receive_as(host, socket, 1 << dice.below(18), Receive::Consume) {
            Err(NetError::WouldBlock) => {}
            Ok(bytes) if bytes.is_empty() => self.has_heard_end = true,
            bytes => self.received.extend(bytes.unwrap()),
        }
    }
}

#[test]
fn both_streams_arrive_whole_and_leave_nothing_behind() {
    let mut dice = Dice(7);
    let stream: Vec<u8> = (0..STREAM_BYTES).map(|_| dice.below(256) as u8).collect();
    for seed in 1..=SEEDS {
        let mut world = if seed % 2 == 0 { World::new() } else { World::with_offloads() };
        let listener = listen(&mut world.server, SERVICE, 8);
        let before = holdings(&world.server);
        let (near, far) = world.connect(listener);
        let (mut weather, mut dice) = (Dice(seed * 7919), Dice(seed * 104_729));
        world.passes = Box::new(move |_| weather.below(100) >= 4);
        let mut ends = [End::default(), End::default()];
        while !ends.iter().all(|end| end.has_heard_end) {
            ends[0].act(&mut world.client, near, &stream, &mut dice);
            ends[1].act(&mut world.server, far, &stream[..STREAM_BYTES / 3], &mut dice);
            for arriving in
                [&mut world.client, &mut world.server].map(|it| &mut it.link.device.arriving)
            {
                match (dice.below(8), arriving.len()) {
                    (0, count @ 1..) => arriving.push_back(arriving[dice.below(count)].clone()),
                    (1, count @ 1..) => arriving.swap(dice.below(count), dice.below(count)),
                    _ => {}
                }
            }
            world.now_ns += if dice.below(100) == 0 { 1500 } else { 5 } * MILLISECOND_NS;
            world.step();
            assert!(world.now_ns < 600 * SECOND_NS, "seed {seed} is stuck");
        }
        assert!(ends[1].received == stream && ends[0].received == stream[..STREAM_BYTES / 3]);
        world.client.close(ME, near).and(world.server.close(ME, far)).unwrap();
        world.pass(130 * SECOND_NS);
        assert_eq!(holdings(&world.server), before, "seed {seed}");
    }
}

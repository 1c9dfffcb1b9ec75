//! A stream for tests to run over a connection.

use super::*;

/// A patterned stream, whose ends act only on the readiness that they have been told.
pub struct Pump {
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
    pub fn new(near: Socket, far: Socket, from_client: bool, total_bytes: usize) -> Self {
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
    pub fn brisk(near: Socket, far: Socket, total_bytes: usize) -> Self {
        Self { read_bytes: PERIOD_BYTES, ..Self::new(near, far, true, total_bytes) }
    }

    /// Runs until `goal_bytes` have been read.
    pub fn run(&mut self, world: &mut World, goal_bytes: usize) {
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

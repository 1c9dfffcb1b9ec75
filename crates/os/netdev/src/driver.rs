//! Moves pool buffers between the free list, the device's queues and the caller.

use abi::layout::{PACKET_BYTES, PACKET_COUNT};
use gates::{Packet, Packets};
use monitor::Error;
use monitor::device::{Descriptor, Queue};

/// Buffers kept in the receive queue. The host holds what arrives beyond them.
const RECEIVE_STOCK: usize = 128;
/// Queues are restocked and reaped once this many buffers call for it, to save monitor calls.
const CHORE_BUFFERS: usize = 32;

const NO_BUFFER: Descriptor = Descriptor { index: 0, length: 0 };

/// The device's queues, as in [`monitor::device`].
pub(crate) trait Queues {
    fn submit(&mut self, queue: Queue, buffers: &[Descriptor]) -> Result<usize, Error>;
    fn reap(&mut self, queue: Queue, buffers: &mut [Descriptor]) -> Result<usize, Error>;
    fn note_new_device(&mut self) {}
}

/// Buffers in order, with room for the whole pool.
struct List {
    buffers: [Descriptor; PACKET_COUNT],
    length: usize,
}

impl List {
    const EMPTY: Self = Self { buffers: [NO_BUFFER; PACKET_COUNT], length: 0 };

    fn push(&mut self, buffer: Descriptor) {
        self.buffers[self.length] = buffer;
        self.length += 1;
    }

    fn pop(&mut self) -> Option<Descriptor> {
        self.length = self.length.checked_sub(1)?;
        Some(self.buffers[self.length])
    }
}

pub(crate) struct Driver<Q> {
    queues: Q,
    /// Used last in, first out, since the pool takes memory only where it is touched.
    free: List,
    /// Buffers from this one on have never been used.
    untouched: usize,
    /// The buffers that the caller holds. It can hand back no others, so none is listed twice.
    lent: [bool; PACKET_COUNT],
    /// Frames for which the transmit queue had no room.
    backlog: List,
    stocked: usize,
    in_flight: usize,
    restores: u64,
}

impl<Q: Queues> Driver<Q> {
    pub const fn new(queues: Q) -> Self {
        Self {
            queues,
            free: List::EMPTY,
            untouched: 0,
            lent: [false; PACKET_COUNT],
            backlog: List::EMPTY,
            stocked: 0,
            in_flight: 0,
            restores: 0,
        }
    }

    /// After a restore the device is a new one, so every buffer that is not lent is free.
    pub fn note_restores(&mut self, restores: u64) {
        if core::mem::replace(&mut self.restores, restores) == restores {
            return;
        }
        self.queues.note_new_device();
        (self.free.length, self.backlog.length, self.stocked, self.in_flight) = (0, 0, 0, 0);
        for index in 0..self.untouched {
            if !self.lent[index] {
                self.release(Descriptor { index: index as u32, length: 0 });
            }
        }
    }

    pub fn receive(&mut self, spent: Packets) -> Packets {
        for packet in spent {
            if self.take_back(&packet) {
                self.release(packet.into_descriptor());
            }
        }
        self.send_backlog();
        self.restock();
        let mut arrived = [NO_BUFFER; Packets::CAPACITY];
        let count = self.queues.reap(Queue::Receive, &mut arrived).unwrap_or(0);
        self.stocked -= count;
        let mut frames = Packets::new();
        for &buffer in &arrived[..count] {
            self.lend(buffer, &mut frames);
        }
        frames
    }

    pub fn transmit(&mut self, frames: Packets, wanted: usize) -> Packets {
        for mut packet in frames {
            if self.take_back(&packet) {
                // No offload is negotiated, so the header says nothing (virtio 1.2, section 5.1.6.2).
                packet.header_mut().fill(0);
                if packet.is_empty() {
                    self.release(packet.into_descriptor());
                } else {
                    self.backlog.push(packet.into_descriptor());
                }
            }
        }
        self.send_backlog();
        if self.in_flight >= CHORE_BUFFERS {
            self.reap_sent();
        }
        let mut blanks = Packets::new();
        let wanted = if self.backlog.length == 0 { wanted.min(Packets::CAPACITY) } else { 0 };
        for _ in 0..wanted {
            let Some(buffer) = self.take_free() else { break };
            self.lend(Descriptor { length: 0, ..buffer }, &mut blanks);
        }
        blanks
    }

    pub fn has_unsent(&mut self) -> bool {
        self.send_backlog();
        self.reap_sent();
        self.backlog.length + self.in_flight > 0
    }

    fn lend(&mut self, buffer: Descriptor, batch: &mut Packets) {
        match Packet::from_descriptor(buffer).map(|packet| batch.push(packet)) {
            Some(Ok(())) => self.lent[buffer.index as usize] = true,
            _ => self.release(buffer),
        }
    }

    fn take_back(&mut self, packet: &Packet) -> bool {
        core::mem::take(&mut self.lent[packet.index()])
    }

    fn release(&mut self, buffer: Descriptor) {
        self.free.push(Descriptor { length: PACKET_BYTES as u32, ..buffer });
    }

    fn take_free(&mut self) -> Option<Descriptor> {
        if self.free.length == 0 && self.untouched < PACKET_COUNT {
            self.release(Descriptor { index: self.untouched as u32, length: 0 });
            self.untouched += 1;
        }
        self.free.pop()
    }

    fn restock(&mut self) {
        let missing = RECEIVE_STOCK - self.stocked;
        if missing < CHORE_BUFFERS {
            return;
        }
        if self.free.length < missing {
            self.reap_sent();
        }
        let (mut batch, mut count) = ([NO_BUFFER; RECEIVE_STOCK], 0);
        while count < missing
            && let Some(buffer) = self.take_free()
        {
            batch[count] = buffer;
            count += 1;
        }
        let taken = self.queues.submit(Queue::Receive, &batch[..count]).unwrap_or(0);
        self.stocked += taken;
        batch[taken..count].iter().rev().for_each(|&buffer| self.release(buffer));
    }

    fn send_backlog(&mut self) {
        while self.backlog.length > 0 {
            let length = self.backlog.length;
            let Ok(taken) = self.queues.submit(Queue::Transmit, &self.backlog.buffers[..length])
            else {
                // There is no device, or it refuses them: they are lost, as on a dead wire.
                while let Some(buffer) = self.backlog.pop() {
                    self.release(buffer);
                }
                return;
            };
            self.backlog.buffers.copy_within(taken..length, 0);
            self.backlog.length -= taken;
            self.in_flight += taken;
            if self.backlog.length > 0 && self.reap_sent() == 0 {
                return;
            }
        }
    }

    fn reap_sent(&mut self) -> usize {
        if self.in_flight == 0 {
            return 0;
        }
        let mut sent = [NO_BUFFER; abi::layout::QUEUE_DEPTH];
        let count = self.queues.reap(Queue::Transmit, &mut sent).unwrap_or(0);
        self.in_flight -= count;
        sent[..count].iter().for_each(|&buffer| self.release(buffer));
        count
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::collections::VecDeque;
    use std::vec::Vec;

    use abi::layout::QUEUE_DEPTH;
    use monitor::device::NET_HEADER_BYTES;

    use super::*;

    #[derive(Default)]
    struct Wire {
        stock: VecDeque<Descriptor>,
        arriving: VecDeque<u32>,
        sending: VecDeque<Descriptor>,
        sent: Vec<u32>,
        stalled: bool,
    }

    impl Queues for Wire {
        fn submit(&mut self, queue: Queue, buffers: &[Descriptor]) -> Result<usize, Error> {
            let queue = if queue == Queue::Receive { &mut self.stock } else { &mut self.sending };
            let taken = buffers.len().min(QUEUE_DEPTH - queue.len());
            queue.extend(&buffers[..taken]);
            Ok(taken)
        }

        fn reap(&mut self, queue: Queue, buffers: &mut [Descriptor]) -> Result<usize, Error> {
            let count = buffers.len().min(match queue {
                Queue::Receive => self.stock.len().min(self.arriving.len()),
                Queue::Transmit if self.stalled => 0,
                Queue::Transmit => self.sending.len(),
            });
            for buffer in &mut buffers[..count] {
                *buffer = if queue == Queue::Receive {
                    let room = self.stock.pop_front().unwrap();
                    assert_eq!(room.length as usize, PACKET_BYTES);
                    let mut packet = Packet::from_descriptor(room).unwrap();
                    packet.header_mut().fill(0xff);
                    numbered(packet, self.arriving.pop_front().unwrap()).into_descriptor()
                } else {
                    let mut packet =
                        Packet::from_descriptor(self.sending.pop_front().unwrap()).unwrap();
                    assert_eq!(packet.header_mut(), [0; NET_HEADER_BYTES]);
                    self.sent.push(u32::from_le_bytes(packet.frame().try_into().unwrap()));
                    packet.into_descriptor()
                };
            }
            Ok(count)
        }
    }

    fn numbered(mut packet: Packet, number: u32) -> Packet {
        packet.set_len(4);
        packet.frame_mut().copy_from_slice(&number.to_le_bytes());
        packet
    }

    fn batch(packets: impl IntoIterator<Item = Packet>) -> Packets {
        let mut batch = Packets::new();
        packets.into_iter().for_each(|packet| assert!(batch.push(packet).is_ok()));
        batch
    }

    #[test]
    fn echoed_frames_keep_their_order_and_touch_little_of_the_pool() {
        let mut driver = Driver::new(Wire { arriving: (0..5000).collect(), ..Wire::default() });
        while !driver.queues.arriving.is_empty() {
            let frames = driver.receive(Packets::new());
            assert!(!frames.is_empty());
            driver.transmit(frames, 0);
        }
        assert!(!driver.has_unsent());
        assert!(driver.queues.sent.iter().copied().eq(0..5000));
        assert!(driver.untouched <= RECEIVE_STOCK + Packets::CAPACITY);
    }

    #[test]
    fn a_stalled_device_holds_the_sender_back_and_loses_nothing() {
        let mut driver = Driver::new(Wire { stalled: true, ..Wire::default() });
        let (mut blanks, mut numbers) = (driver.transmit(Packets::new(), 50), 0..);
        while !blanks.is_empty() {
            let frames = blanks.into_iter().map(|blank| numbered(blank, numbers.next().unwrap()));
            blanks = driver.transmit(batch(frames), 50);
        }
        assert_eq!(numbers.start, 300);
        assert!(driver.has_unsent());
        driver.queues.stalled = false;
        assert!(!driver.has_unsent());
        assert!(driver.queues.sent.iter().copied().eq(0..300));
    }

    #[test]
    fn a_new_device_is_stocked_with_all_but_what_is_lent() {
        let mut driver = Driver::new(Wire::default());
        let lent = driver.transmit(Packets::new(), 1).pop().unwrap();
        for restores in 1..10 {
            driver.queues = Wire::default();
            driver.note_restores(restores);
            driver.receive(Packets::new());
            assert_eq!(driver.queues.stock.len(), RECEIVE_STOCK);
            assert!(driver.queues.stock.iter().all(|it| it.index as usize != lent.index()));
        }
    }

    #[test]
    fn only_a_buffer_that_was_lent_is_taken_back() {
        let mut driver = Driver::new(Wire::default());
        driver.receive(Packets::new());
        let stocked = Packet::claim(driver.queues.stock[0].index as usize).unwrap();
        let lent = driver.transmit(Packets::new(), 1).pop().unwrap();
        driver.transmit(batch([numbered(stocked, 1), numbered(lent, 2)]), 0);
        assert!(!driver.has_unsent());
        assert_eq!(driver.queues.sent, [2]);
    }

    #[test]
    fn without_a_device_frames_are_dropped_and_buffers_kept() {
        let mut driver = Driver::new(crate::device::Device::new());
        for _ in 0..2 * PACKET_COUNT {
            assert!(driver.receive(Packets::new()).is_empty());
            let blank = driver.transmit(Packets::new(), 1).pop().unwrap();
            driver.transmit(batch([numbered(blank, 0)]), 0);
        }
        assert!(!driver.has_unsent());
    }
}

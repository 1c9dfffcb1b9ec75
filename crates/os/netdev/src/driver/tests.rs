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
    offloads: Offloads,
}

impl Queues for Wire {
    fn offload(&mut self, wanted: Offloads) -> Offloads {
        self.offloads & wanted
    }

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
                let is_large = self.offloads.contains(Offloads::SEGMENTS);
                assert_eq!(room.length as usize, if is_large { LARGE } else { SMALL }.bytes);
                let mut packet = Packet::from_descriptor(room).unwrap();
                packet.header_mut().fill(0xff);
                numbered(packet, self.arriving.pop_front().unwrap()).into_descriptor()
            } else {
                let mut packet =
                    Packet::from_descriptor(self.sending.pop_front().unwrap()).unwrap();
                let header = if self.offloads.is_empty() { 0 } else { 0xff };
                assert_eq!(packet.header_mut(), [header; NET_HEADER_BYTES]);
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
    assert!(driver.touched <= RECEIVE_STOCK + Packets::CAPACITY);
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

#[test]
fn with_offloads_frames_keep_their_headers_and_use_large_buffers() {
    let wire =
        || Wire { arriving: (0..500).collect(), offloads: Offloads::all(), ..Wire::default() };
    let mut driver = Driver::new(wire());
    for restores in 0..3 {
        driver.queues = wire();
        driver.note_restores(restores);
        assert_eq!(driver.offload(Offloads::all()), Offloads::all());
        while !driver.queues.arriving.is_empty() {
            let frames = driver.receive(Packets::new());
            driver.transmit(frames, 0);
        }
        assert!(driver.queues.sent.iter().copied().eq(0..500));
        let blanks = driver.transmit(Packets::new(), 1);
        assert!(driver.transmit(blanks, 1).pop().is_some_and(|it| it.room_bytes() == 0xffff));
    }
}

#[test]
fn offloads_are_refused_once_small_buffers_are_with_the_device() {
    let mut driver = Driver::new(Wire { offloads: Offloads::all(), ..Wire::default() });
    driver.receive(Packets::new());
    assert_eq!(driver.offload(Offloads::all()), Offloads::empty());
}

//! A receive queue against a device that the test plays.

extern crate std;

use std::boxed::Box;
use std::vec::Vec;

use abi::call::{Descriptor as Buffer, Queue};
use abi::layout::QUEUE_DEPTH;

use super::*;

struct Device {
    place: Place,
    used: u16,
}

impl Device {
    fn with_queue() -> (Self, PacketQueue) {
        let page = || Box::into_raw(Box::new([0u64; PAGE_BYTES as usize / 8])) as u64;
        let (descriptors, rings, doorbell) = (page(), page(), page());
        let place = Place { descriptors, rings, doorbell, number: 0, has_event_index: 1 };
        // SAFETY: the pages are leaked, and there is no real device.
        (Self { place, used: 0 }, unsafe { PacketQueue::new(Queue::Receive, place) })
    }

    fn ring<T>(&self, offset: usize) -> *mut T {
        (self.place.rings as usize + offset) as *mut T
    }

    /// The slot of the next buffer on offer, and its address.
    fn offered(&self) -> (u32, u64) {
        // SAFETY: both lie in their pages.
        unsafe {
            let slot = self.ring::<u16>(available_entry(self.used % MAX_SIZE)).read();
            let table = self.place.descriptors as *const Descriptor;
            (slot.into(), table.add(slot.into()).read().address)
        }
    }

    fn finish(&mut self, slot: u32, bytes: u32) {
        // SAFETY: the entry lies in the page.
        unsafe { self.ring::<[u32; 2]>(used_entry(self.used % MAX_SIZE)).write([slot, bytes]) };
        self.used = self.used.wrapping_add(1);
        self.claim(self.used);
    }

    fn claim(&self, index: u16) {
        // SAFETY: the index lies in the page.
        unsafe { self.ring::<u16>(USED + INDEX).write(index) };
    }
}

fn submit(queue: &mut PacketQueue, indices: core::ops::Range<u32>) -> usize {
    let buffers = Vec::from_iter(indices.map(|index| Buffer { index, length: 100 }));
    queue.submit(&buffers, |buffer| Some(u64::from(buffer.index) << 12))
}

fn reap(queue: &mut PacketQueue) -> Vec<Buffer> {
    let mut buffers = [Buffer::default(); 8];
    let count = queue.reap(&mut buffers);
    buffers[..count].into()
}

#[test]
fn buffers_come_back_with_their_lengths_across_the_wrap() {
    let (mut device, mut queue) = Device::with_queue();
    assert_eq!(submit(&mut queue, 0..300), QUEUE_DEPTH);
    for index in 0..70_000 {
        let (slot, address) = device.offered();
        assert_eq!(address, u64::from(index) << 12);
        device.finish(slot, 60);
        assert_eq!(reap(&mut queue), [Buffer { index, length: 60 }]);
        assert_eq!(submit(&mut queue, index + QUEUE_DEPTH as u32..index + 300), 1);
    }
}

#[test]
fn a_lying_device_returns_no_buffer_twice_or_longer_than_it_is() {
    let (mut device, mut queue) = Device::with_queue();
    submit(&mut queue, 0..4);
    device.claim(5);
    assert_eq!(reap(&mut queue), []);
    let (slot, _) = device.offered();
    for slot in [slot, slot, 7, u32::MAX - 100] {
        device.finish(slot, u32::MAX);
    }
    assert_eq!(reap(&mut queue), [Buffer { index: 0, length: 100 }]);
}

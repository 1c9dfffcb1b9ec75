//! A queue of the network device (virtio 1.2, section 5.1), in terms of the packet pool's buffers.

use abi::call::{Descriptor, Queue};
use abi::layout::QUEUE_DEPTH;

use crate::{Direction, Place, Virtqueue};

pub struct PacketQueue {
    ring: Virtqueue,
    which: Queue,
    /// The buffer in each descriptor slot that the device holds.
    held: [Option<Descriptor>; QUEUE_DEPTH],
    /// A stack of the other slots.
    free: [u16; QUEUE_DEPTH],
    free_count: usize,
}

impl PacketQueue {
    /// # Safety
    /// As for [`Virtqueue::new`].
    pub unsafe fn new(which: Queue, place: Place) -> Self {
        Self {
            // SAFETY: the caller answers for the place.
            ring: unsafe { Virtqueue::new(place, QUEUE_DEPTH as u16) },
            which,
            held: [None; QUEUE_DEPTH],
            free: core::array::from_fn(|slot| slot as u16),
            free_count: QUEUE_DEPTH,
        }
    }

    /// Forgets every buffer. The device must have been reset.
    pub fn clear(&mut self) {
        self.ring.clear();
        self.held.fill(None);
        (self.free, self.free_count) = (core::array::from_fn(|slot| slot as u16), QUEUE_DEPTH);
    }

    /// Gives the device the buffers that fit and that `locate` has its address for, and counts them.
    #[inline]
    pub fn submit(
        &mut self,
        buffers: &[Descriptor],
        locate: impl Fn(Descriptor) -> Option<u64>,
    ) -> usize {
        let count = buffers.iter().map_while(|&buffer| self.give(buffer, &locate)).count();
        self.ring.publish();
        count
    }

    /// If a transmit queue is full, asks for an interrupt when it has room. False if it has already,
    /// so that none may come.
    #[inline]
    pub fn request_room(&mut self) -> bool {
        self.which == Queue::Receive || self.free_count != 0 || self.ring.request_interrupt()
    }

    /// Takes back buffers that the device has finished with, and counts them. A receive queue that
    /// runs dry asks for an interrupt.
    #[inline]
    pub fn reap(&mut self, buffers: &mut [Descriptor]) -> usize {
        let mut count = 0;
        // Each round pops an entry, or finds that one has just come.
        for _ in 0..=2 * QUEUE_DEPTH {
            let Some(room) = buffers.get_mut(count) else { break };
            if let Some(buffer) = self.take() {
                *room = buffer;
                count += 1;
            } else if self.which == Queue::Transmit || self.ring.request_interrupt() {
                break;
            }
        }
        count
    }

    #[inline]
    fn give(
        &mut self,
        buffer: Descriptor,
        locate: impl Fn(Descriptor) -> Option<u64>,
    ) -> Option<()> {
        let top = self.free_count.checked_sub(1)?;
        let (address, slot) = (locate(buffer)?, self.free[top]);
        self.free_count = top;
        self.held[usize::from(slot)] = Some(buffer);
        let direction = match self.which {
            Queue::Receive => Direction::FromDevice,
            Queue::Transmit => Direction::ToDevice,
        };
        self.ring.push(slot, address, buffer.length, direction);
        Some(())
    }

    #[inline]
    fn take(&mut self) -> Option<Descriptor> {
        let used = self.ring.pop()?;
        let mut buffer = self.held[usize::from(used.slot)].take()?;
        self.free[self.free_count] = used.slot;
        self.free_count += 1;
        if self.which == Queue::Receive {
            buffer.length = buffer.length.min(used.written_bytes);
        }
        Some(buffer)
    }
}

//! Moves pool buffers between the free list, the device's queues and the caller.

use core::ops::Range;

use abi::layout::{LARGE_PACKET_BYTES, LARGE_PACKETS, PACKET_BYTES, PACKET_COUNT};
use gates::{Packet, Packets};
use monitor::Error;
use monitor::device::{Descriptor, Offloads, Queue};

/// The most buffers kept in the receive queue. The host holds what arrives beyond them.
const RECEIVE_STOCK: usize = 128;

/// Which of the pool's buffers are in use.
struct Kind {
    indices: Range<usize>,
    bytes: usize,
    receive_stock: usize,
    /// Queues are restocked and reaped once this many buffers call for it.
    chore_buffers: usize,
}

/// Chores wait, to save monitor calls.
const SMALL: Kind = Kind {
    indices: 0..PACKET_COUNT,
    bytes: PACKET_BYTES,
    receive_stock: RECEIVE_STOCK,
    chore_buffers: 32,
};
/// Chores are done at once, so that a stream keeps to the few buffers that are in the cache.
const LARGE: Kind = Kind {
    indices: LARGE_PACKETS,
    bytes: LARGE_PACKET_BYTES,
    receive_stock: Packets::CAPACITY,
    chore_buffers: 1,
};

const NO_BUFFER: Descriptor = Descriptor { index: 0, length: 0 };

/// The device's queues, as in [`monitor::device`].
pub(crate) trait Queues {
    fn submit(&mut self, queue: Queue, buffers: &[Descriptor]) -> Result<usize, Error>;
    fn reap(&mut self, queue: Queue, buffers: &mut [Descriptor]) -> Result<usize, Error>;
    fn offload(&mut self, wanted: Offloads) -> Offloads;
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
    /// What the first device agreed to, if it was asked, and what of that the present one does.
    offloads: Option<(Offloads, Offloads)>,
    /// Used last in, first out, since the pool takes memory only where it is touched.
    free: List,
    is_large: bool,
    /// How many of the buffers have ever been used.
    touched: usize,
    /// The buffers that the caller holds. It can hand back no others, so none is listed twice.
    lent: [bool; LARGE_PACKETS.end],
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
            offloads: None,
            free: List::EMPTY,
            is_large: false,
            touched: 0,
            lent: [false; _],
            backlog: List::EMPTY,
            stocked: 0,
            in_flight: 0,
            restores: 0,
        }
    }

    fn kind(&self) -> &'static Kind {
        if self.is_large { &LARGE } else { &SMALL }
    }

    /// Only a request that comes before any buffer has been used counts.
    pub fn offload(&mut self, wanted: Offloads) -> Offloads {
        if self.offloads.is_none() && self.touched == 0 {
            let granted = self.queues.offload(wanted);
            (self.offloads, self.is_large) =
                (Some((granted, granted)), granted.contains(Offloads::SEGMENTS));
        }
        self.offloads.map_or(Offloads::empty(), |(_, granted)| granted)
    }

    /// After a restore the device is a new one, so every buffer that is not lent is free.
    pub fn note_restores(&mut self, restores: u64) {
        if core::mem::replace(&mut self.restores, restores) == restores {
            return;
        }
        self.queues.note_new_device();
        (self.free.length, self.backlog.length, self.stocked, self.in_flight) = (0, 0, 0, 0);
        if let Some((wanted, granted)) = &mut self.offloads {
            *granted = self.queues.offload(*wanted);
        }
        for index in self.kind().indices.clone().take(self.touched) {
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
                if self.offloads.is_none_or(|(_, granted)| granted.is_empty()) {
                    // Without offloads the header says nothing (virtio 1.2, section 5.1.6.2).
                    packet.header_mut().fill(0);
                }
                if packet.is_empty() {
                    self.release(packet.into_descriptor());
                } else {
                    self.backlog.push(packet.into_descriptor());
                }
            }
        }
        self.send_backlog();
        if self.in_flight >= self.kind().chore_buffers {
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
        self.free.push(Descriptor { length: self.kind().bytes as u32, ..buffer });
    }

    fn take_free(&mut self) -> Option<Descriptor> {
        if self.free.length == 0
            && let Some(index) = self.kind().indices.clone().nth(self.touched)
        {
            self.release(Descriptor { index: index as u32, length: 0 });
            self.touched += 1;
        }
        self.free.pop()
    }

    fn restock(&mut self) {
        let missing = self.kind().receive_stock - self.stocked;
        if missing < self.kind().chore_buffers {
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
        // A TAP device fills the last one first, so that should be the one most lately used.
        batch[..count].reverse();
        let taken = self.queues.submit(Queue::Receive, &batch[..count]).unwrap_or(0);
        self.stocked += taken;
        batch[taken..count].iter().for_each(|&buffer| self.release(buffer));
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
mod tests;

//! The network device (virtio 1.2, section 5.1). It is given only buffers of the packet pool.

use abi::call::{Descriptor, Queue, bell};
use abi::layout::{PACKET_BYTES, PAGE_BYTES, QUEUE_DEPTH};
use spin::{Mutex, Once};
use virtio_spec::{F, Id, net};

use super::Transport;
use super::queue::{Direction, Virtqueue};
use crate::platform::qemu::interrupts::vector;
use crate::platform::qemu::memory;

// One descriptor covers a buffer only if the buffer lies within one page.
const _: () = assert!((PAGE_BYTES as usize).is_multiple_of(PACKET_BYTES));

struct Device {
    transport: Mutex<Transport>,
    address: [u8; 6],
    /// Indexed by [`Queue`].
    queues: [Mutex<PacketQueue>; 2],
}

struct PacketQueue {
    ring: Virtqueue,
    /// The buffer in each descriptor slot that the device holds.
    held: [Option<Descriptor>; QUEUE_DEPTH],
    /// A stack of the other slots.
    free: [u16; QUEUE_DEPTH],
    free_count: usize,
}

static DEVICE: Once<Device> = Once::new();

const REQUIRED: F = F::from_bits_retain(net::F::MAC.bits());

pub fn init() {
    let Some(transport) = Transport::open(Id::Net, REQUIRED, F::EVENT_IDX, &[vector::NET]) else {
        return;
    };
    let configuration = transport.configuration();
    let queues = [Queue::Receive, Queue::Transmit].map(|queue| {
        Mutex::new(PacketQueue {
            ring: transport.queue(queue as u16, QUEUE_DEPTH as u16, Some(0)),
            held: [None; QUEUE_DEPTH],
            free: core::array::from_fn(|slot| slot as u16),
            free_count: QUEUE_DEPTH,
        })
    });
    transport.start();
    let address = core::array::from_fn(|index| configuration.read(index));
    DEVICE.call_once(|| Device { transport: Mutex::new(transport), address, queues });
}

pub fn reset() {
    let Some(device) = DEVICE.get() else { return };
    let mut transport = device.transport.lock();
    transport.reset(REQUIRED, F::EVENT_IDX);
    for (index, queue) in (0..).zip(&device.queues) {
        let queue = &mut *queue.lock();
        queue.ring.clear();
        queue.held.fill(None);
        (queue.free, queue.free_count) = (core::array::from_fn(|slot| slot as u16), QUEUE_DEPTH);
        transport.attach(index, &queue.ring, Some(0));
    }
    transport.start();
}

pub fn address() -> Option<[u8; 6]> {
    DEVICE.get().map(|device| device.address)
}

pub fn submit(which: Queue, buffers: &[Descriptor]) -> usize {
    let Some(device) = DEVICE.get() else { return 0 };
    let mut queue = device.queues[which as usize].lock();
    let direction = match which {
        Queue::Receive => Direction::FromDevice,
        Queue::Transmit => Direction::ToDevice,
    };
    let count = buffers.iter().map_while(|&buffer| queue.give(buffer, direction)).count();
    queue.ring.publish();
    if which == Queue::Transmit && queue.free_count == 0 && !queue.ring.request_interrupt() {
        crate::events::ring(bell::NET_DEVICE);
    }
    count
}

pub fn reap(which: Queue, buffers: &mut [Descriptor]) -> usize {
    let Some(device) = DEVICE.get() else { return 0 };
    let mut queue = device.queues[which as usize].lock();
    let mut count = 0;
    while count < buffers.len() {
        if let Some(buffer) = queue.take(which) {
            buffers[count] = buffer;
            count += 1;
        } else if which == Queue::Transmit || queue.ring.request_interrupt() {
            break;
        }
    }
    count
}

impl PacketQueue {
    fn give(&mut self, buffer: Descriptor, direction: Direction) -> Option<()> {
        let top = self.free_count.checked_sub(1)?;
        let address = crate::plan().packets.start + u64::from(buffer.index) * PACKET_BYTES as u64;
        let physical = memory::physical(address)?;
        let slot = self.free[top];
        self.free_count = top;
        self.held[usize::from(slot)] = Some(buffer);
        self.ring.push(slot, physical, buffer.length, direction);
        Some(())
    }

    fn take(&mut self, which: Queue) -> Option<Descriptor> {
        let used = self.ring.pop()?;
        let mut buffer = self.held[usize::from(used.slot)].take()?;
        self.free[self.free_count] = used.slot;
        self.free_count += 1;
        if which == Queue::Receive {
            buffer.length = buffer.length.min(used.written_bytes);
        }
        Some(buffer)
    }
}

//! A split virtqueue (virtio 1.2, section 2.7).

use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use core::sync::atomic::fence;

use abi::layout::PAGE_BYTES;
use virtio_spec::virtq::{Desc, DescF, UsedElem, UsedF};

use super::dma::DmaPage;
use super::event_index::passes;
use crate::platform::qemu::registers::Registers;

/// The descriptor table fills one page at this size, and the two rings share another.
const MAX_SIZE: u16 = (PAGE_BYTES as usize / size_of::<Desc>()) as u16;
const AVAILABLE: usize = 0;
const USED: usize = 1024;

// Each ring is its flags, its index, its entries and then the other side's event index.
const FLAGS: usize = 0;
const INDEX: usize = 2;
const ENTRIES: usize = 4;

/// Where the driver tells the device of new buffers.
pub struct Doorbell {
    pub registers: Registers,
    pub offset: usize,
    pub queue: u16,
}

#[derive(Clone, Copy)]
pub enum Direction {
    ToDevice,
    FromDevice,
}

/// A buffer that the device has finished with.
#[derive(Clone, Copy)]
pub struct Used {
    pub slot: u16,
    pub written_bytes: u32,
}

pub struct Virtqueue {
    descriptors: DmaPage,
    rings: DmaPage,
    size: u16,
    has_event_index: bool,
    doorbell: Doorbell,
    // These run freely and wrap.
    pushed: u16,
    published: u16,
    popped: u16,
}

impl Virtqueue {
    pub fn new(size: u16, has_event_index: bool, doorbell: Doorbell) -> Self {
        assert!(size.is_power_of_two() && size <= MAX_SIZE);
        let (descriptors, rings) = (DmaPage::new(), DmaPage::new());
        Self {
            descriptors,
            rings,
            size,
            has_event_index,
            doorbell,
            pushed: 0,
            published: 0,
            popped: 0,
        }
    }

    pub fn size(&self) -> u16 {
        self.size
    }

    /// Forgets every buffer. The device must have been reset.
    pub fn clear(&mut self) {
        self.rings.copy_from(&[0; PAGE_BYTES as usize]);
        (self.pushed, self.published, self.popped) = (0, 0, 0);
    }

    /// The descriptor table, the available ring and the used ring.
    pub fn physical_addresses(&self) -> [u64; 3] {
        [self.descriptors.physical(0), self.rings.physical(AVAILABLE), self.rings.physical(USED)]
    }

    /// Queues a buffer in a descriptor slot that the device does not hold.
    pub fn push(&mut self, slot: u16, physical: u64, bytes: u32, direction: Direction) {
        self.describe(slot, (physical, bytes, direction), DescF::empty());
        self.offer(slot);
    }

    /// Queues one buffer of several parts, in the first slots of a queue that is idle.
    pub fn push_chain(&mut self, parts: impl Iterator<Item = (u64, u32, Direction)>) {
        let mut parts = (0..self.size).zip(parts).peekable();
        while let Some((slot, part)) = parts.next() {
            self.describe(slot, part, parts.peek().map_or(DescF::empty(), |_| DescF::NEXT));
        }
        self.offer(0);
    }

    fn describe(
        &self,
        slot: u16,
        (physical, bytes, direction): (u64, u32, Direction),
        more: DescF,
    ) {
        let flags = match direction {
            Direction::ToDevice => more,
            Direction::FromDevice => more | DescF::WRITE,
        };
        let next = (slot + 1).into();
        let descriptor = Desc { addr: physical.into(), len: bytes.into(), flags, next };
        self.descriptors.write(usize::from(slot) * size_of::<Desc>(), descriptor);
    }

    fn offer(&mut self, slot: u16) {
        self.rings.write(available_entry(self.pushed & (self.size - 1)), slot);
        self.pushed = self.pushed.wrapping_add(1);
    }

    /// Shows the device what has been pushed, and wakes it unless it is already looking.
    pub fn publish(&mut self) {
        let (old, new) = (self.published, self.pushed);
        if old == new {
            return;
        }
        self.published = new;
        fence(Release);
        self.rings.write(AVAILABLE + INDEX, new);
        // The device must see the index before its wish to be woken is read.
        fence(SeqCst);
        let wanted = if self.has_event_index {
            passes(self.rings.read(used_entry(self.size)), old, new)
        } else {
            self.rings.read::<u16>(USED + FLAGS) & UsedF::NO_NOTIFY.bits().to_ne() == 0
        };
        if wanted {
            self.doorbell.registers.write(self.doorbell.offset, self.doorbell.queue);
        }
    }

    pub fn pop(&mut self) -> Option<Used> {
        if !self.has_used() {
            return None;
        }
        fence(Acquire);
        let [slot, written_bytes]: [u32; 2] =
            self.rings.read(used_entry(self.popped & (self.size - 1)));
        self.popped = self.popped.wrapping_add(1);
        Some(Used { slot: slot as u16 & (self.size - 1), written_bytes })
    }

    /// Spins for the next used buffer, for a device that answers at once.
    pub fn await_used(&mut self) -> Used {
        loop {
            match self.pop() {
                Some(used) => return used,
                None => core::hint::spin_loop(),
            }
        }
    }

    /// Whether every buffer pushed has been popped.
    pub fn is_idle(&self) -> bool {
        self.pushed == self.popped
    }

    /// Asks for one interrupt when the next buffer is used. False if one already has been, so that
    /// none may come. A queue with no event index interrupts every time.
    pub fn request_interrupt(&mut self) -> bool {
        self.rings.write(available_entry(self.size), self.popped);
        fence(SeqCst);
        !self.has_used()
    }

    fn has_used(&self) -> bool {
        self.rings.read::<u16>(USED + INDEX) != self.popped
    }
}

fn available_entry(position: u16) -> usize {
    AVAILABLE + ENTRIES + usize::from(position) * size_of::<u16>()
}

fn used_entry(position: u16) -> usize {
    USED + ENTRIES + usize::from(position) * size_of::<UsedElem>()
}

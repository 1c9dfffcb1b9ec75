//! A split virtqueue (virtio 1.2, section 2.7), for the monitor and for a driver that owns its queues.
//!
//! Nothing that is read from the rings is trusted: it can lose a buffer, and do no other harm.

#![no_std]

mod event_index;
mod packets;
#[cfg(test)]
mod tests;

use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use core::sync::atomic::fence;

pub use abi::device::Place;
use abi::layout::PAGE_BYTES;

use self::event_index::passes;
pub use self::packets::PacketQueue;

/// The descriptor table fills one page at this size, and the two rings share another.
const MAX_SIZE: u16 = (PAGE_BYTES as usize / size_of::<Descriptor>()) as u16;
/// Where the rings are in their page.
pub const AVAILABLE: usize = 0;
pub const USED: usize = 1024;

// Each ring is its flags, its index, its entries and then the other side's event index.
const FLAGS: usize = 0;
const INDEX: usize = 2;
const ENTRIES: usize = 4;

/// Flags of a descriptor, and the one of the used ring.
const NEXT: u16 = 1;
const WRITE: u16 = 2;
const NO_NOTIFY: u16 = 1;

/// `struct virtq_desc`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Descriptor {
    address: u64,
    bytes: u32,
    flags: u16,
    next: u16,
}

#[derive(Clone, Copy)]
pub enum Direction {
    ToDevice,
    FromDevice,
}

/// A buffer that the device has finished with.
#[derive(Clone, Copy)]
pub struct Used {
    /// Below the queue's size.
    pub slot: u16,
    pub written_bytes: u32,
}

pub struct Virtqueue {
    place: Place,
    size: u16,
    // These run freely and wrap.
    pushed: u16,
    published: u16,
    popped: u16,
}

impl Virtqueue {
    /// A queue of `size` buffers, a power of two, whose rings are zeros.
    ///
    /// # Safety
    /// Whenever the queue is used, `place` names two writable pages to which no reference exists,
    /// and a writable register. The device must not be able to reach, at the addresses that are
    /// pushed, memory that it could do harm in.
    pub unsafe fn new(place: Place, size: u16) -> Self {
        assert!(size.is_power_of_two() && size <= MAX_SIZE);
        Self { place, size, pushed: 0, published: 0, popped: 0 }
    }

    /// Forgets every buffer. The device must have been reset.
    pub fn clear(&mut self) {
        // SAFETY: the page is writable, and no reference to it exists.
        unsafe { (self.place.rings as *mut u8).write_bytes(0, PAGE_BYTES as usize) };
        (self.pushed, self.published, self.popped) = (0, 0, 0);
    }

    /// Queues a buffer, by the device's address for it, in a slot that the device does not hold.
    #[inline]
    pub fn push(&mut self, slot: u16, address: u64, bytes: u32, direction: Direction) {
        self.describe(slot, (address, bytes, direction), 0);
        self.offer(slot);
    }

    /// Queues one buffer of several parts, in the first slots of a queue that is idle.
    pub fn push_chain(&mut self, parts: impl Iterator<Item = (u64, u32, Direction)>) {
        let mut parts = (0..self.size).zip(parts).peekable();
        while let Some((slot, part)) = parts.next() {
            self.describe(slot, part, parts.peek().map_or(0, |_| NEXT));
        }
        self.offer(0);
    }

    #[inline]
    fn describe(&self, slot: u16, (address, bytes, direction): (u64, u32, Direction), more: u16) {
        assert!(slot < self.size, "a slot lies outside its queue");
        let flags = match direction {
            Direction::ToDevice => more,
            Direction::FromDevice => more | WRITE,
        };
        let descriptor = Descriptor { address, bytes, flags, next: slot + 1 };
        let table = self.place.descriptors as *mut Descriptor;
        // SAFETY: the slot is in the table's page.
        unsafe { table.add(slot.into()).write_volatile(descriptor) };
    }

    #[inline]
    fn offer(&mut self, slot: u16) {
        self.write(available_entry(self.pushed & (self.size - 1)), slot);
        self.pushed = self.pushed.wrapping_add(1);
    }

    /// Shows the device what has been pushed, and wakes it unless it is already looking.
    #[inline]
    pub fn publish(&mut self) {
        let (old, new) = (self.published, self.pushed);
        if old == new {
            return;
        }
        self.published = new;
        fence(Release);
        self.write(AVAILABLE + INDEX, new);
        // The device must see the index before its wish to be woken is read.
        fence(SeqCst);
        let wanted = if self.place.has_event_index != 0 {
            passes(self.read(used_entry(self.size)), old, new)
        } else {
            self.read(USED + FLAGS) & NO_NOTIFY == 0
        };
        if wanted {
            // SAFETY: the register is writable.
            unsafe { (self.place.doorbell as *mut u16).write_volatile(self.place.number as u16) };
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Used> {
        if !self.has_used() {
            return None;
        }
        fence(Acquire);
        let entry = self.place.rings as usize + used_entry(self.popped & (self.size - 1));
        // SAFETY: the entry is in the rings' page, and aligned.
        let [slot, written_bytes] = unsafe { (entry as *const [u32; 2]).read_volatile() };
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
    #[inline]
    pub fn request_interrupt(&mut self) -> bool {
        self.write(available_entry(self.size), self.popped);
        fence(SeqCst);
        !self.has_used()
    }

    /// An index beyond what was published is ignored, so popping always comes to an end.
    #[inline]
    fn has_used(&self) -> bool {
        let used = self.read(USED + INDEX).wrapping_sub(self.popped);
        (1..=self.published.wrapping_sub(self.popped)).contains(&used)
    }

    #[inline]
    fn read(&self, offset: usize) -> u16 {
        // SAFETY: every offset is even, and within the rings' page at the largest size.
        unsafe { ((self.place.rings as usize + offset) as *const u16).read_volatile() }
    }

    #[inline]
    fn write(&self, offset: usize, value: u16) {
        // SAFETY: as in `read`.
        unsafe { ((self.place.rings as usize + offset) as *mut u16).write_volatile(value) }
    }
}

const fn available_entry(position: u16) -> usize {
    AVAILABLE + ENTRIES + position as usize * size_of::<u16>()
}

const fn used_entry(position: u16) -> usize {
    USED + ENTRIES + position as usize * size_of::<[u32; 2]>()
}

const _: () = assert!(available_entry(MAX_SIZE + 1) <= USED);
const _: () = assert!(used_entry(MAX_SIZE + 1) <= PAGE_BYTES as usize);

//! The network device's offloads, and what an IOMMU adds: the queues that a driver may own, and the
//! note that asks for the machine.

use bitflags::bitflags;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::layout::{PACKET_BYTES, PACKET_COUNT, PAGE_BYTES};
use crate::numbered;

/// The size of [`crate::plan::Plan::queues`]: two pages for each queue, and one of doorbells.
pub const QUEUES_BYTES: u64 = 5 * PAGE_BYTES;

pub const POOL_PAGES: usize = PACKET_COUNT * PACKET_BYTES / PAGE_BYTES as usize;

// One descriptor covers a buffer only if the buffer lies within one page.
const _: () = assert!((PAGE_BYTES as usize).is_multiple_of(PACKET_BYTES));

numbered! {
    /// What [`crate::call::Call::Device`] does.
    #[non_exhaustive]
    pub enum Operation {
        /// Resets the network device, and fills a [`Handover`].
        TakeQueues,
        /// Turns on those of these [`Offloads`] that the device has, and returns them.
        Offload,
    }
}

bitflags! {
    /// Work that the network device takes over, both ways, as each frame's header says.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Offloads: u8 {
        /// Checksums may be left unfinished (virtio 1.2, sections 5.1.6.2 and 5.1.6.4).
        const CHECKSUMS = 1 << 0;
        /// A TCP segment over IPv4 may fill a large buffer. It needs `CHECKSUMS`.
        const SEGMENTS = 1 << 1;
    }
}

/// Where the CPU finds the parts of one virtqueue.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Place {
    /// The page of descriptors, and the one that holds the available and the used ring.
    pub descriptors: u64,
    pub rings: u64,
    /// The 16-bit register to which the queue's `number` is written to wake the device.
    pub doorbell: u64,
    pub number: u64,
    /// Not zero if `VIRTIO_F_EVENT_IDX` is agreed.
    pub has_event_index: u64,
}

/// The network device's queues, empty and of [`crate::layout::QUEUE_DEPTH`] buffers each.
#[derive(Clone, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Handover {
    /// Indexed by [`crate::call::Queue`].
    pub queues: [Place; 2],
    /// The address at which the device finds each page of the packet pool.
    pub pool: [u64; POOL_PAGES],
}

/// The ELF notes by which an image tells the launcher what machine it needs. They have no contents.
pub mod note {
    pub const NAME: &str = "Caisson";
    /// An IOMMU, with every device behind it.
    pub const IOMMU: u32 = 1;
    /// Compartments have port I/O, so no port may lead to memory.
    pub const SAFE_PORTS: u32 = 2;
}

//! What two VMs share: rings of messages, hatches for the shortest, and doors by which they wake each other.
//!
//! The other side runs at the same time and may write anything anywhere in these, so each value is
//! read once, and every index that matters is kept in private memory. `tests/model.rs` runs the same
//! three modules under loom.

#![no_std]

mod door;
mod hatch;
mod queue;
mod sync;

use abi::link::{CHANNEL_BYTES, Channel, DOORS_BYTES, Link};
pub use door::Door;
pub use hatch::{Hatch, Ticket, Turn};
pub use queue::{Message, WORDS};

const CELLS: usize = 64;
const DATA_BYTES: usize = 128 << 10;

pub type Ring = queue::Ring<CELLS, DATA_BYTES>;
pub type Producer = queue::Producer<CELLS, DATA_BYTES>;
pub type Consumer = queue::Consumer<CELLS, DATA_BYTES>;

/// What the two ends of a channel share.
#[repr(C)]
pub struct Shared {
    pub calls: Ring,
    pub replies: Ring,
    pub hatch: Hatch,
}

const _: () = assert!(size_of::<Shared>() as u64 <= CHANNEL_BYTES);
const _: () = assert!(size_of::<[Door; 2]>() as u64 <= DOORS_BYTES);

/// The door of VM `own_vm` on one of its links, and the peer's.
///
/// # Safety
///
/// The link must be mapped.
#[inline]
pub unsafe fn doors(own_vm: u64, link: &Link) -> [&'static Door; 2] {
    // SAFETY: a link starts with room for both, and any bytes are a door.
    let [lower, higher] = unsafe { &*(link.memory.start as *const [Door; 2]) };
    if own_vm < link.vm { [lower, higher] } else { [higher, lower] }
}

/// # Safety
///
/// The channel must be mapped.
#[inline]
pub unsafe fn shared(channel: &Channel) -> &'static Shared {
    // SAFETY: a channel has room for it, and any bytes are rings and a hatch.
    unsafe { &*(channel.memory as *const Shared) }
}

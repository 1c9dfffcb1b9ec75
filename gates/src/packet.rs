//! Buffers of the packet pool, which change hands at a gate without being copied.
//!
//! Each link unit records which buffers it holds, and refuses a descriptor that is out of range or
//! that it holds already. Compartments with the `packets` right can all reach the pool, so a frame's
//! bytes are no safer from them than from the network. Each VM has a pool of its own, and a buffer that
//! goes to another is copied to the same index there.

use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use abi::call::{Descriptor, NET_HEADER_BYTES};
use abi::layout::{LARGE_PACKETS, PACKET_BYTES, packet_place};

use crate::Cross;
#[cfg(feature = "fuzz")]
use crate::fuzz::Shape;
use crate::wire::{take, take_mut};

struct Pool {
    held: [AtomicBool; LARGE_PACKETS.end],
    #[cfg(not(caisson))]
    memory: u64,
}

#[cfg(caisson)]
impl Pool {
    #[inline]
    fn get() -> &'static Self {
        static POOL: Pool = Pool { held: [const { AtomicBool::new(false) }; LARGE_PACKETS.end] };
        &POOL
    }

    /// The pool's addresses, if this compartment may reach it.
    #[inline]
    fn memory(&self) -> Option<Range<u64>> {
        let allowed = monitor::compartment()?.rights.contains(abi::call::Rights::PACKETS);
        allowed.then_some(monitor::plan()?.packets.range())
    }
}

/// On the host each thread has a pool, so that tests do not disturb each other.
#[cfg(not(caisson))]
impl Pool {
    fn get() -> &'static Self {
        extern crate std;
        std::thread_local! {
            static POOL: &'static Pool = alloc::boxed::Box::leak(alloc::boxed::Box::new(Pool {
                held: [const { AtomicBool::new(false) }; LARGE_PACKETS.end],
                memory: alloc::vec![0u8; abi::layout::LARGE_POOL_BYTES].leak().as_mut_ptr() as u64,
            }));
        }
        POOL.with(|pool| *pool)
    }

    fn memory(&self) -> Option<Range<u64>> {
        Some(self.memory..self.memory + abi::layout::LARGE_POOL_BYTES as u64)
    }
}

/// One buffer of the pool: a virtio-net header, then an Ethernet frame. Dropping it only lets it be
/// claimed again; whoever keeps the free list has to be handed it back.
pub struct Packet {
    buffer: &'static mut [u8],
    held: &'static AtomicBool,
    index: u16,
    frame_bytes: u16,
}

impl Packet {
    /// The frame that every buffer has room for. A large one has more: see [`Self::room_bytes`].
    pub const MAX_FRAME_BYTES: usize = PACKET_BYTES - NET_HEADER_BYTES;

    /// Takes hold of a buffer, with an empty frame, unless this link unit holds it already.
    #[inline]
    pub fn claim(index: usize) -> Option<Self> {
        let pool = Pool::get();
        let (held, memory) = (pool.held.get(index)?, pool.memory()?);
        let place = packet_place(index, memory.end - memory.start)?;
        if held.swap(true, Relaxed) {
            return None;
        }
        let start = (memory.start as usize + place.start) as *mut u8;
        // SAFETY: the buffer lies in the pool, and the flag makes this the unit's only reference.
        let buffer = unsafe { core::slice::from_raw_parts_mut(start, place.len()) };
        Some(Self { buffer, held, index: index as u16, frame_bytes: 0 })
    }

    /// Takes hold of a buffer that a device has filled.
    #[inline]
    pub fn from_descriptor(descriptor: Descriptor) -> Option<Self> {
        let mut packet = Self::claim(descriptor.index as usize)?;
        packet.set_len((descriptor.length as usize).saturating_sub(NET_HEADER_BYTES));
        Some(packet)
    }

    /// Lets go of the buffer, and describes its header and frame for a device.
    #[inline]
    pub fn into_descriptor(self) -> Descriptor {
        Descriptor { index: self.index.into(), length: (NET_HEADER_BYTES + self.len()) as u32 }
    }

    #[inline]
    pub fn index(&self) -> usize {
        self.index.into()
    }

    /// The frame's length.
    #[inline]
    pub fn len(&self) -> usize {
        self.frame_bytes.into()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.frame_bytes == 0
    }

    /// The longest frame that fits.
    #[inline]
    pub fn room_bytes(&self) -> usize {
        (self.buffer.len() - NET_HEADER_BYTES).min(u16::MAX.into())
    }

    /// Sets the frame's length, to at most [`Self::room_bytes`].
    #[inline]
    pub fn set_len(&mut self, bytes: usize) {
        self.frame_bytes = bytes.min(self.room_bytes()) as u16;
    }

    #[inline]
    pub fn header_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[..NET_HEADER_BYTES]
    }

    #[inline]
    pub fn frame(&self) -> &[u8] {
        &self.buffer[NET_HEADER_BYTES..][..self.len()]
    }

    #[inline]
    pub fn frame_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[NET_HEADER_BYTES..][..self.frame_bytes.into()]
    }
}

impl Drop for Packet {
    #[inline]
    fn drop(&mut self) {
        self.held.store(false, Relaxed);
    }
}

impl Cross for Packet {
    const BYTES: usize = <(u16, u16)>::BYTES;
    #[cfg(feature = "fuzz")]
    const SHAPE: Shape = Shape::Record("Packet", &[u16::SHAPE; 2]);

    #[inline]
    fn encode(self, wire: &mut [u8]) {
        // SAFETY: the build points it at the compartment's own list, or at nothing.
        if let Some(leaving) = monitor::compartment().and_then(|it| unsafe { it.leaving.as_ref() })
        {
            let count = leaving.count.load(Relaxed);
            // The list has room for the whole pool, so it fills only if calls fail before they are sent.
            if let Some(next) = leaving.packets.get(count as usize) {
                let bytes = (NET_HEADER_BYTES + self.len()) as u32;
                next.store(bytes << 16 | u32::from(self.index), Relaxed);
                leaving.count.store(count + 1, Relaxed);
            }
        }
        (self.index, self.frame_bytes).encode(wire);
    }

    #[inline]
    fn decode(wire: &[u8]) -> Option<Self> {
        let (index, frame_bytes) = <(u16, u16)>::decode(wire)?;
        let mut packet = Self::claim(index.into())?;
        packet.set_len(frame_bytes.into());
        (packet.frame_bytes == frame_bytes).then_some(packet)
    }
}

/// A batch of up to [`Packets::CAPACITY`] packets, in order.
#[derive(Default)]
pub struct Packets(Vec<Packet>);

impl Packets {
    pub const CAPACITY: usize = 64;

    pub const fn new() -> Self {
        Self(Vec::new())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.0.len() == Self::CAPACITY
    }

    /// Gives `packet` back if the batch or the heap is full.
    #[inline]
    pub fn push(&mut self, packet: Packet) -> Result<(), Packet> {
        if self.is_full() || self.0.try_reserve_exact(Self::CAPACITY - self.len()).is_err() {
            return Err(packet);
        }
        self.0.push(packet);
        Ok(())
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Packet> {
        self.0.pop()
    }
}

impl IntoIterator for Packets {
    type Item = Packet;
    type IntoIter = alloc::vec::IntoIter<Packet>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl Cross for Packets {
    const BYTES: usize = 1 + Self::CAPACITY * Packet::BYTES;
    #[cfg(feature = "fuzz")]
    const SHAPE: Shape = Shape::Batch(&Packet::SHAPE, Self::CAPACITY);

    fn encode(self, mut wire: &mut [u8]) {
        (self.len() as u8).encode(take_mut(&mut wire, 1));
        for packet in self {
            packet.encode(take_mut(&mut wire, Packet::BYTES));
        }
    }

    fn decode(mut wire: &[u8]) -> Option<Self> {
        let count = usize::from(u8::decode(take(&mut wire, 1))?);
        let mut packets = Self::new();
        for descriptor in wire.get(..count * Packet::BYTES)?.chunks_exact(Packet::BYTES) {
            packets.push(Packet::decode(descriptor)?).ok()?;
        }
        Some(packets)
    }
}

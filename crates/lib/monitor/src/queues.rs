//! The network device's queues in the driver's own hands, which an IOMMU allows.

use abi::call::{Call, Descriptor, Error, NET_HEADER_BYTES, Queue};
pub use abi::device::Handover;
use abi::device::{Operation, POOL_PAGES, Place};
use abi::layout::{PACKET_BYTES, PAGE_BYTES};
use virtqueue::PacketQueue;

use crate::raw::call;

/// Resets the network device, and says where its rings are, for a driver with ring code of its own.
/// [`Error::Absent`] without `iommu = true` or a device. Needs `net-device`.
///
/// From then on [`crate::device::submit`] and [`crate::device::reap`] are denied. After a restart
/// or a restore the queues are the monitor's again.
pub fn take_raw() -> Result<Handover, Error> {
    let nowhere = Place { descriptors: 0, rings: 0, doorbell: 0, number: 0, has_event_index: 0 };
    let mut handover = Handover { queues: [nowhere; 2], pool: [0; POOL_PAGES] };
    call(Call::Device, [Operation::TakeQueues as u64, &raw mut handover as u64])?;
    Ok(handover)
}

/// Does what [`crate::device::submit`] and [`crate::device::reap`] do, with no call to the monitor.
pub struct Queues {
    queues: [PacketQueue; 2],
    pool: [u64; POOL_PAGES],
}

impl Queues {
    /// Like [`take_raw`]. Any earlier `Queues` must not be used again.
    pub fn take() -> Result<Self, Error> {
        let Handover { queues, pool } = take_raw()?;
        // SAFETY: the monitor keeps these pages mapped for the driver, and the IOMMU keeps the
        // device to them and the pool.
        let open = |which| unsafe { PacketQueue::new(which, queues[which as usize]) };
        Ok(Self { queues: [Queue::Receive, Queue::Transmit].map(open), pool })
    }

    /// No bell rings for a buffer that was sent before this returns, so reap a full transmit queue
    /// once before waiting.
    #[inline]
    pub fn submit(&mut self, queue: Queue, buffers: &[Descriptor]) -> Result<usize, Error> {
        let locate = |buffer: Descriptor| {
            let offset = u64::from(buffer.index) * PACKET_BYTES as u64;
            let page = self.pool.get((offset / PAGE_BYTES) as usize)?;
            let fits = (NET_HEADER_BYTES..=PACKET_BYTES).contains(&(buffer.length as usize));
            fits.then_some(page + offset % PAGE_BYTES)
        };
        if !buffers.iter().all(|&buffer| locate(buffer).is_some()) {
            return Err(Error::Denied);
        }
        let queue = &mut self.queues[queue as usize];
        let count = queue.submit(buffers, locate);
        queue.request_room();
        Ok(count)
    }

    #[inline]
    pub fn reap(&mut self, queue: Queue, buffers: &mut [Descriptor]) -> usize {
        self.queues[queue as usize].reap(buffers)
    }
}

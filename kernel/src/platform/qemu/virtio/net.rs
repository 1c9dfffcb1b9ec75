//! The network device (virtio 1.2, section 5.1). It is given only buffers of the packet pool.
//!
//! Behind an IOMMU its rings and doorbells lie in the driver's memory, and the driver may take them.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use abi::call::{Descriptor, Error, Queue, bell};
use abi::device::{Handover, Offloads, Place};
use abi::layout::{PACKET_BYTES, PAGE_BYTES, QUEUE_DEPTH};
use spin::{Mutex, Once};
use virtio_spec::{F, Id, net};
use virtqueue::PacketQueue;

use super::{Transport, lacks};
use crate::memory::{READ_WRITE, region_of};
use crate::plan;
use crate::platform::qemu::interrupts::vector;
use crate::platform::qemu::memory::window::or_refuse;
use crate::platform::qemu::{iommu, memory};
use crate::platform::{Machine, Platform};

struct Device {
    transport: Mutex<Transport>,
    source: u8,
    address: [u8; 6],
    has_checksums: bool,
    /// Indexed by [`Queue`].
    places: [Place; 2],
    queues: [Mutex<PacketQueue>; 2],
}

static DEVICE: Once<Device> = Once::new();
static HANDED_OVER: AtomicBool = AtomicBool::new(false);
/// Whether the driver has said which offloads it wants. Until then the device has them all, as most
/// drivers want: a change takes a reset, which can lose the first client's first frame.
static HAS_CHOSEN: AtomicBool = AtomicBool::new(false);

const REQUIRED: F = F::from_bits_retain(net::F::MAC.bits());
const CHECKSUMS: F = F::from_bits_retain(net::F::CSUM.union(net::F::GUEST_CSUM).bits());
const OPTIONAL: F = F::EVENT_IDX.union(CHECKSUMS);
const QUEUES: [Queue; 2] = [Queue::Receive, Queue::Transmit];

pub fn init() {
    let Some(transport) = Transport::open(Id::Net, REQUIRED, OPTIONAL, &[vector::NET]) else {
        return;
    };
    let places = if plan().iommu == 0 {
        QUEUES.map(|queue| transport.own_place(queue as u16))
    } else {
        or_refuse(drivers_places(&transport))
    };
    start(&transport, &places);
    let configuration = transport.configuration();
    DEVICE.call_once(|| Device {
        source: transport.function.source(),
        has_checksums: transport.features.contains(CHECKSUMS),
        transport: Mutex::new(transport),
        address: core::array::from_fn(|index| configuration.read(index)),
        places,
        // SAFETY: the places stay mapped, and are used only in the driver's calls or with all keys.
        // Only buffers of the pool are pushed.
        queues: QUEUES.map(|it| Mutex::new(unsafe { PacketQueue::new(it, places[it as usize]) })),
    });
}

/// Maps the plan's region for the queues: the pages of each, and then the doorbells.
fn drivers_places(transport: &Transport) -> Result<[Place; 2], Error> {
    let span = plan().queues;
    let (key, doorbells) = (region_of(span.start).ok_or(Error::Absent)?.key, span.end - PAGE_BYTES);
    memory::map(span.start..doorbells, READ_WRITE, key)?;
    memory::populate(span.start..doorbells)?;
    let offsets = QUEUES.map(|queue| transport.doorbell_offset(queue as u16) as u64);
    let Some(frame) =
        transport.doorbell_frame.filter(|_| offsets.iter().all(|&it| it < PAGE_BYTES))
    else {
        lacks(Id::Net, "a page that holds only its doorbells")
    };
    memory::devices::lend_registers(doorbells, frame, key)?;
    Ok(QUEUES.map(|queue| {
        let descriptors = span.start + 2 * PAGE_BYTES * queue as u64;
        let doorbell = doorbells + offsets[queue as usize];
        Place { doorbell, ..transport.place(queue as u16, [descriptors, descriptors + PAGE_BYTES]) }
    }))
}

fn start(transport: &Transport, places: &[Place; 2]) {
    for place in places {
        transport.attach(place, QUEUE_DEPTH as u16, Some(0));
    }
    transport.start();
}

/// The frame of each page of the pool, which is backed first if it has to be.
fn pool_frames() -> impl Iterator<Item = Result<u64, Error>> {
    let pages = plan().packets.range().step_by(PAGE_BYTES as usize);
    pages.map(|page| memory::physical(page).ok_or(Error::OutOfMemory))
}

pub fn admit_pool() {
    let Some(device) = DEVICE.get().filter(|_| plan().iommu != 0) else { return };
    let transport = device.transport.lock();
    pool_frames().for_each(|frame| transport.admit(or_refuse(frame)));
}

/// Segmentation is not offered, as a large buffer's frames are not adjacent.
pub fn offload(wanted: Offloads) -> Offloads {
    let Some(device) = DEVICE.get() else { return Offloads::empty() };
    let granted = device.has_checksums && wanted.contains(Offloads::CHECKSUMS);
    if device.transport.lock().features.intersects(CHECKSUMS) != granted {
        restart_device(device, if granted { OPTIONAL } else { F::EVENT_IDX });
    }
    HAS_CHOSEN.store(true, Relaxed);
    if granted { Offloads::CHECKSUMS } else { Offloads::empty() }
}

/// A driver that starts without asking must never see an unfinished checksum.
#[inline]
fn settle_offloads() {
    if !HAS_CHOSEN.load(Relaxed) {
        offload(Offloads::empty());
    }
}

pub fn reset() {
    if let Some(device) = DEVICE.get() {
        restart_device(device, OPTIONAL);
    }
    HAS_CHOSEN.store(false, Relaxed);
    iommu::forget_network_faults();
}

fn restart_device(device: &Device, optional: F) {
    let mut transport = device.transport.lock();
    transport.reset(REQUIRED, optional);
    Machine::with_all_keys(|| device.queues.iter().for_each(|queue| queue.lock().clear()));
    HANDED_OVER.store(false, Relaxed);
    start(&transport, &device.places);
}

pub fn hand_over(handover: &mut Handover) -> Result<(), Error> {
    let device = DEVICE.get().filter(|_| plan().iommu != 0).ok_or(Error::Absent)?;
    if plan().packets.bytes() == 0 {
        return Err(Error::Denied);
    }
    settle_offloads();
    let agreed = device.transport.lock().features;
    restart_device(device, agreed);
    handover.queues = device.places;
    for (room, frame) in handover.pool.iter_mut().zip(pool_frames()) {
        *room = frame?;
    }
    HANDED_OVER.store(true, Relaxed);
    Ok(())
}

pub fn is_handed_over() -> bool {
    HANDED_OVER.load(Relaxed)
}

/// Whether this is its PCI bus, slot and function.
pub fn is(source: u16) -> bool {
    DEVICE.get().is_some_and(|device| source == device.source.into())
}

pub fn address() -> Option<[u8; 6]> {
    DEVICE.get().map(|device| device.address)
}

pub fn submit(which: Queue, buffers: &[Descriptor]) -> usize {
    let Some(device) = DEVICE.get() else { return 0 };
    settle_offloads();
    let mut queue = device.queues[which as usize].lock();
    let count = queue.submit(buffers, |buffer| {
        memory::physical(plan().packets.start + u64::from(buffer.index) * PACKET_BYTES as u64)
    });
    if !queue.request_room() {
        crate::events::ring(bell::NET_DEVICE);
    }
    count
}

pub fn reap(which: Queue, buffers: &mut [Descriptor]) -> usize {
    DEVICE.get().map_or(0, |device| device.queues[which as usize].lock().reap(buffers))
}

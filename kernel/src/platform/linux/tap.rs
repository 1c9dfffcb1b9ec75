//! A TAP device, presented as the two queues of a virtio network device.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use abi::boot::{Setting, TAP_FD};
use abi::call::{Descriptor, Queue, Rights, bell};
use abi::device::Offloads;
use abi::layout::{PACKET_BYTES, QUEUE_DEPTH, packet_place};
use heapless::Vec;
use linux_raw_sys::general::__NR_ioctl;
use linux_raw_sys::if_tun::{TUN_F_CSUM, TUN_F_TSO4};
use linux_raw_sys::ioctl::TUNSETOFFLOAD;
use spin::Mutex;

use super::batch::{self, Direction};
use super::host;
use crate::{events, plan, settings};

/// A reaping stops at about this much, so that frames are still in the cache when they are used.
const REAP_BYTES: usize = 128 << 10;
/// The reads in a batch after one that brought large frames.
const LARGE_READS: usize = 3;

static ATTACHED: AtomicBool = AtomicBool::new(false);

/// Buffers that wait for a frame. The last one in is filled first, as it is likeliest to be cached.
static EMPTY: Mutex<Vec<Descriptor, QUEUE_DEPTH>> = Mutex::new(Vec::new());
static SENT: Mutex<Vec<Descriptor, QUEUE_DEPTH>> = Mutex::new(Vec::new());

/// How many reads to try next. One that finds nothing costs a fifth of a call.
static READS: AtomicUsize = AtomicUsize::new(2);

pub fn attach() {
    let has_address = settings::get(Setting::Address, 0).is_some();
    ATTACHED.store(has_address && plan().grants(Rights::NET_DEVICE), Relaxed);
}

pub fn attached() -> bool {
    ATTACHED.load(Relaxed)
}

pub fn offload(wanted: Offloads) -> Offloads {
    let (offloads, flags) = match wanted {
        _ if wanted.is_all() => (wanted, TUN_F_CSUM | TUN_F_TSO4),
        Offloads::CHECKSUMS => (wanted, TUN_F_CSUM),
        _ => (Offloads::empty(), 0),
    };
    // SAFETY: the request takes a number.
    let set =
        unsafe { host::call(__NR_ioctl, [TAP_FD as u64, TUNSETOFFLOAD.into(), flags.into()]) };
    set.map_or(Offloads::empty(), |_| offloads)
}

fn transfer<'a>(
    direction: Direction,
    buffers: impl ExactSizeIterator<Item = &'a Descriptor>,
    lengths: &mut [u32; batch::CAPACITY],
) {
    let pool = plan().packets;
    let addresses = |buffer: &Descriptor| -> Range<u64> {
        let place = packet_place(buffer.index as usize, pool.bytes()).expect("it has been checked");
        let start = pool.start + place.start as u64;
        start..start + u64::from(buffer.length)
    };
    // SAFETY: the descriptors have been checked against the pool, in which the monitor keeps nothing.
    unsafe { batch::transfer(direction, buffers.map(addresses), lengths) }
}

pub fn submit(queue: Queue, buffers: &[Descriptor]) -> usize {
    let mut held = if queue == Queue::Receive { EMPTY.lock() } else { SENT.lock() };
    let taken = &buffers[..buffers.len().min(QUEUE_DEPTH - held.len())];
    held.extend(taken.iter().copied());
    if queue == Queue::Transmit {
        for frames in taken.chunks(batch::CAPACITY) {
            // A frame that the host refuses is lost, as on a wire.
            transfer(Direction::Write, frames.iter(), &mut [0; _]);
        }
        if taken.len() < buffers.len() {
            events::ring(bell::NET_DEVICE);
        }
    }
    taken.len()
}

pub fn reap(queue: Queue, buffers: &mut [Descriptor]) -> usize {
    if queue == Queue::Receive {
        return receive(buffers);
    }
    let mut sent = SENT.lock();
    let count = buffers.len().min(sent.len());
    buffers[..count].fill_with(|| sent.pop().unwrap_or_default());
    count
}

fn receive(frames: &mut [Descriptor]) -> usize {
    let mut empty = EMPTY.lock();
    let (mut count, mut bytes, mut reads) = (0, 0, READS.load(Relaxed));
    loop {
        let tried = reads.min(batch::CAPACITY).min(empty.len()).min(frames.len() - count);
        if tried == 0 || bytes >= REAP_BYTES {
            // The host tells only of new frames, and some may be left.
            if count < frames.len() {
                events::ring(bell::NET_DEVICE);
            }
            break;
        }
        let (top, mut lengths) = (empty.len(), [0; _]);
        transfer(Direction::Read, empty[top - tried..].iter().rev(), &mut lengths);
        for (depth, &length) in lengths[..tried].iter().enumerate().filter(|(_, it)| **it > 0) {
            let buffer = empty.remove(top - 1 - depth);
            frames[count] = Descriptor { length: buffer.length.min(length), ..buffer };
            (count, bytes) = (count + 1, bytes + length as usize);
        }
        if lengths[..tried].contains(&0) {
            break;
        }
        reads = if bytes > count * PACKET_BYTES { LARGE_READS } else { 2 * tried };
    }
    READS.store(if bytes > count * PACKET_BYTES { LARGE_READS } else { count + 2 }, Relaxed);
    count
}

pub fn reset() {
    EMPTY.lock().clear();
    SENT.lock().clear();
}

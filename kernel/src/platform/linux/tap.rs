//! A TAP device, presented as the two queues of a virtio network device.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use abi::boot::{Setting, TAP_FD};
use abi::call::{Descriptor, Queue, Rights};
use abi::layout::{PACKET_BYTES, QUEUE_DEPTH};
use heapless::Vec;
use linux_raw_sys::general::{__NR_read, __NR_write};
use spin::Mutex;

use super::host;
use crate::{plan, settings};

static ATTACHED: AtomicBool = AtomicBool::new(false);

/// Buffers that wait for a frame. The last one in is filled first, as it is likeliest to be cached.
static EMPTY: Mutex<Vec<Descriptor, QUEUE_DEPTH>> = Mutex::new(Vec::new());
static SENT: Mutex<Vec<Descriptor, QUEUE_DEPTH>> = Mutex::new(Vec::new());

pub fn attach() {
    let has_address = settings::get(Setting::Address, 0).is_some();
    ATTACHED.store(has_address && plan().grants(Rights::NET_DEVICE), Relaxed);
}

pub fn attached() -> bool {
    ATTACHED.load(Relaxed)
}

fn transfer(number: u32, buffer: Descriptor) -> Result<u64, u32> {
    let address = plan().packets.start + u64::from(buffer.index) * PACKET_BYTES as u64;
    // SAFETY: the descriptor has been checked against the pool, in which the monitor keeps nothing.
    unsafe { host::call(number, [TAP_FD as u64, address, buffer.length.into()]) }
}

pub fn submit(queue: Queue, buffers: &[Descriptor]) -> usize {
    let mut held = if queue == Queue::Receive { EMPTY.lock() } else { SENT.lock() };
    let taken = &buffers[..buffers.len().min(QUEUE_DEPTH - held.len())];
    held.extend(taken.iter().copied());
    if queue == Queue::Transmit {
        for &buffer in taken {
            // A frame that the host refuses is lost, as on a wire.
            let _ = transfer(__NR_write, buffer);
        }
        if taken.len() < buffers.len() {
            crate::events::ring(abi::call::bell::NET_DEVICE);
        }
    }
    taken.len()
}

pub fn reap(queue: Queue, buffers: &mut [Descriptor]) -> usize {
    let mut held = if queue == Queue::Receive { EMPTY.lock() } else { SENT.lock() };
    for (count, slot) in buffers.iter_mut().enumerate() {
        let Some(mut buffer) = held.last().copied() else { return count };
        if queue == Queue::Receive {
            let Ok(bytes) = transfer(__NR_read, buffer) else { return count };
            buffer.length = buffer.length.min(bytes as u32);
        }
        held.pop();
        *slot = buffer;
    }
    buffers.len()
}

pub fn reset() {
    EMPTY.lock().clear();
    SENT.lock().clear();
}

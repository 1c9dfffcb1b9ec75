//! The front end of a network device (`io/netif.h`), with no offloads.
//!
//! A grant opens a whole page, and a page of the pool holds two buffers. So the back end is granted
//! only the monitor's own pages, those for sending read-only, and frames are copied.

use alloc::format;
use alloc::string::ToString;
use alloc::vec::Vec;
use core::slice;

use abi::call::{Descriptor, NET_HEADER_BYTES, Queue, bell};
use abi::layout::{PACKET_BYTES, PAGE_BYTES, QUEUE_DEPTH};
use spin::{Mutex, Once};

use super::clock::{self, SECOND_NS};
use super::events::{Port, Source};
use super::grants::{self, Access};
use super::hypercall::Domain;
use super::rings::{Page, Requests, SLOTS};
use super::{physical, store};
use crate::report::refuse;

const DEVICE_NODE: &str = "device/vif/0";
/// How long the back end may take over each step of connecting.
const PATIENCE_SECONDS: u64 = 120;

// `enum xenbus_state`, from `io/xenbus.h`.
const INIT_WAIT: u32 = 2;
const CONNECTED: u32 = 4;

/// `NETRXF_more_data` and `NETRXF_extra_info`: the next slot belongs to the same frame.
const CONTINUES: u16 = 0b11 << 2;

const FRAMES_PER_PAGE: usize = PAGE_BYTES as usize / PACKET_BYTES;

/// A page that the back end can reach, and its reference.
type Granted = (Page, u32);

struct Receiver {
    ring: Requests<4>,
    /// One for each slot of the ring.
    pages: Vec<Granted>,
    /// The driver's buffers that wait for a frame.
    empty: Vec<Descriptor>,
    /// Whether the last slot said that its frame goes on. Such frames are dropped.
    mid_frame: bool,
}

struct Transmitter {
    ring: Requests<6>,
    pages: Vec<Granted>,
    /// The places in `pages` that the back end does not hold, and for each place whether it does.
    free: Vec<u16>,
    held: [bool; SLOTS],
    /// The driver's buffers that have been copied.
    sent: Vec<Descriptor>,
}

struct Device {
    address: [u8; 6],
    port: Port,
    receiver: Mutex<Receiver>,
    transmitter: Mutex<Transmitter>,
}

static DEVICE: Once<Device> = Once::new();

/// Connects the domain's first device, if it has one.
pub fn init() {
    let node = |name: &str| format!("{DEVICE_NODE}/{name}");
    let Some(backend) = store::read(&node("backend")) else { return };
    let (Some(domain), Some(address)) =
        (store::number(&node("backend-id")), store::read(&node("mac")).and_then(|it| parse(&it)))
    else {
        refuse(format_args!("xenstore gives the network device no back end or no address"))
    };
    let state = format!("{backend}/state");
    store::watch(&state);
    await_state(&state, INIT_WAIT);

    let Some(port) = Port::offer(domain) else {
        refuse(format_args!("Xen gives the network device no event channel"))
    };
    port.serve(Source::Net);
    let rings = granted(domain, 2, Access::Write);
    let mut receiver = Receiver {
        ring: Requests::new(rings[0].0),
        pages: granted(domain, SLOTS, Access::Write),
        empty: Vec::with_capacity(QUEUE_DEPTH),
        mid_frame: false,
    };
    let transmitter = Transmitter {
        ring: Requests::new(rings[1].0),
        pages: granted(domain, SLOTS / FRAMES_PER_PAGE, Access::Read),
        free: (0..SLOTS as u16).collect(),
        held: [false; SLOTS],
        sent: Vec::with_capacity(QUEUE_DEPTH),
    };
    (0..SLOTS).for_each(|slot| receiver.post(slot));
    receiver.ring.publish();

    for (name, value) in [
        ("rx-ring-ref", rings[0].1),
        ("tx-ring-ref", rings[1].1),
        ("event-channel", port.0),
        ("request-rx-copy", 1),
        ("feature-rx-notify", 1),
        ("feature-no-csum-offload", 1),
        ("state", CONNECTED),
    ] {
        if !store::write(&node(name), &value.to_string()) {
            refuse(format_args!("xenstore refuses the network device's {name}"));
        }
    }
    await_state(&state, CONNECTED);
    store::unwatch(&state);
    port.notify();
    let (receiver, transmitter) = (Mutex::new(receiver), Mutex::new(transmitter));
    DEVICE.call_once(|| Device { address, port, receiver, transmitter });
}

fn await_state(path: &str, wanted: u32) {
    let deadline_ns = clock::system_ns() + PATIENCE_SECONDS * SECOND_NS;
    loop {
        match store::number::<u32>(path) {
            Some(state @ ..=CONNECTED) if state >= wanted => return,
            Some(..=CONNECTED) if clock::system_ns() < deadline_ns => {}
            _ => refuse(format_args!("the network device's back end does not connect")),
        }
        store::await_change(deadline_ns);
    }
}

fn parse(address: &str) -> Option<[u8; 6]> {
    let bytes = address.split(':').map(|byte| u8::from_str_radix(byte, 16).ok());
    bytes.collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn granted(domain: Domain, count: usize, access: Access) -> Vec<Granted> {
    let grant = |reference| {
        let (page, frame) = physical::new_page();
        grants::give(reference, domain, frame, access);
        (page, reference)
    };
    grants::reserve(count as u32).map(grant).collect()
}

pub fn address() -> Option<[u8; 6]> {
    DEVICE.get().map(|device| device.address)
}

/// The back end has none of the driver's buffers, so it need not be told.
pub fn reset() {
    if let Some(device) = DEVICE.get() {
        device.receiver.lock().empty.clear();
        device.transmitter.lock().sent.clear();
    }
}

pub fn submit(queue: Queue, buffers: &[Descriptor]) -> usize {
    let Some(device) = DEVICE.get() else { return 0 };
    if queue == Queue::Receive {
        let Receiver { ring, empty, .. } = &mut *device.receiver.lock();
        let (count, starved) = (buffers.len().min(QUEUE_DEPTH - empty.len()), empty.is_empty());
        empty.extend_from_slice(&buffers[..count]);
        if starved && !ring.request_event() {
            crate::events::ring(bell::NET_DEVICE);
        }
        return count;
    }
    let mut transmitter = device.transmitter.lock();
    transmitter.reclaim();
    let count = buffers.iter().map_while(|&buffer| transmitter.send(buffer)).count();
    if transmitter.ring.publish() {
        device.port.notify();
    }
    if count < buffers.len() && !(transmitter.free.is_empty() && transmitter.ring.request_event()) {
        crate::events::ring(bell::NET_DEVICE);
    }
    count
}

pub fn reap(queue: Queue, buffers: &mut [Descriptor]) -> usize {
    let Some(device) = DEVICE.get() else { return 0 };
    if queue == Queue::Transmit {
        let sent = &mut device.transmitter.lock().sent;
        return buffers.iter_mut().map_while(|slot| sent.pop().map(|it| *slot = it)).count();
    }
    let mut receiver = device.receiver.lock();
    let count = buffers.iter_mut().map_while(|slot| receiver.take().map(|it| *slot = it)).count();
    if receiver.ring.publish() {
        device.port.notify();
    }
    count
}

/// The header and the frame of a buffer that the core has checked against the pool.
fn contents<'a>(buffer: Descriptor) -> (&'a mut [u8], &'a mut [u8]) {
    let address = crate::plan().packets.start + u64::from(buffer.index) * PACKET_BYTES as u64;
    // SAFETY: the buffer is in the pool, which the driver's keys open, and no compartment is running.
    unsafe { slice::from_raw_parts_mut(address as *mut u8, buffer.length as usize) }
        .split_at_mut(NET_HEADER_BYTES)
}

impl Receiver {
    /// `struct netif_rx_request`.
    fn post(&mut self, slot: usize) {
        let reference = self.pages[slot].1;
        self.ring.push([slot as u16, 0, reference as u16, (reference >> 16) as u16]);
    }

    /// Fills a buffer with the next frame. Without one, an event is on its way.
    fn take(&mut self) -> Option<Descriptor> {
        let mut buffer = *self.empty.last()?;
        // Slots are published only afterwards, so a back end that sends rubbish runs out of them.
        loop {
            // `struct netif_rx_response`, which is in the slot of its request.
            let Some((slot, [_, offset, flags, status])) = self.ring.pop() else {
                if !self.ring.request_event() {
                    crate::events::ring(bell::NET_DEVICE);
                }
                return None;
            };
            self.post(slot);
            let continues = flags & CONTINUES != 0;
            let is_whole = !core::mem::replace(&mut self.mid_frame, continues) && !continues;
            // An error is negative, which as a length fits nothing.
            let (offset, length) = (usize::from(offset), usize::from(status));
            let (header, frame) = contents(buffer);
            if is_whole
                && offset + length <= PAGE_BYTES as usize
                && let Some(frame) = frame.get_mut(..length)
            {
                header.fill(0);
                self.pages[slot].0.read(offset, frame);
                buffer.length = (NET_HEADER_BYTES + length) as u32;
                self.empty.pop();
                return Some(buffer);
            }
        }
    }
}

impl Transmitter {
    fn send(&mut self, buffer: Descriptor) -> Option<()> {
        let place = self.free.pop_if(|_| self.sent.len() < QUEUE_DEPTH)?;
        self.held[usize::from(place)] = true;
        let (page, reference) = self.pages[usize::from(place) / FRAMES_PER_PAGE];
        let offset = usize::from(place) % FRAMES_PER_PAGE * PACKET_BYTES;
        let (_, frame) = contents(buffer);
        page.write(offset, frame);
        // `struct netif_tx_request`.
        let (low, high) = (reference as u16, (reference >> 16) as u16);
        self.ring.push([low, high, offset as u16, 0, place, frame.len() as u16]);
        self.sent.push(buffer);
        Some(())
    }

    /// A frame that the back end refuses is lost, as on a wire.
    fn reclaim(&mut self) {
        while let Some((_, [place, ..])) = self.ring.pop() {
            if self.held.get_mut(usize::from(place)).is_some_and(core::mem::take) {
                self.free.push(place);
            }
        }
    }
}

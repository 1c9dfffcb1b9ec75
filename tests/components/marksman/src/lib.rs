//! A driver that aims the network device at any physical address.
//!
//! The host answers an ARP request with the sender's Ethernet address in it. So a request that takes
//! that field from an address reads it, and an answer that puts it at an address writes it.

#![no_std]

use core::arch::asm;
use core::hint::spin_loop;

use abi::call::{Descriptor, NET_HEADER_BYTES, Queue};
use abi::layout::{PACKET_BYTES, QUEUE_DEPTH};
use gates::{Fault, gate};
use monitor::device::{reap, submit};
use virtqueue::Direction::{FromDevice, ToDevice};
use virtqueue::{Direction, Virtqueue};

type Field = [u8; 6];

/// Offsets in a buffer that holds an ARP packet (RFC 826).
const KIND: usize = NET_HEADER_BYTES + 12;
const SENDER: usize = NET_HEADER_BYTES + 22;
const TARGET: usize = NET_HEADER_BYTES + 32;
const END: usize = NET_HEADER_BYTES + 42;

const REQUEST: [u8; 10] = [8, 6, 0, 1, 8, 0, 6, 4, 0, 1];
const ANSWER: [u8; 10] = [8, 6, 0, 1, 8, 0, 6, 4, 0, 2];

/// The first two buffers of the pool, which share a page.
const OUTBOX: usize = 0;
const INBOX: usize = 1;

/// Long enough for several ticks, at the first of which a blocked access is reported.
const LINGER_NS: u64 = 200_000_000;

fn buffer(index: usize) -> *mut [u8; END] {
    let pool = monitor::plan().expect("this is an image").packets;
    (pool.start as usize + index * PACKET_BYTES) as _
}

fn write_request(sender: Field) {
    let own = monitor::device::ethernet_address().expect("there is a device");
    let parts: [&[u8]; 7] =
        [&[0xff; 6], &own, &REQUEST, &sender, &[10, 0, 2, 15], &[0; 6], &[10, 0, 2, 2]];
    let mut bytes = [0; END];
    bytes[NET_HEADER_BYTES..]
        .iter_mut()
        .zip(parts.into_iter().flatten())
        .for_each(|(to, from)| *to = *from);
    // SAFETY: the buffers are in the pool, and the device is not using them.
    unsafe {
        buffer(OUTBOX).write_volatile(bytes);
        buffer(INBOX).write_volatile([0; END]);
    }
}

/// What the host echoed, unless the frame that has come is something else.
fn answer() -> Option<Field> {
    // SAFETY: the buffer is in the pool.
    let bytes = unsafe { buffer(INBOX).read_volatile() };
    bytes[KIND..].starts_with(&ANSWER).then(|| *bytes[TARGET..].first_chunk().expect("it fits"))
}

/// Has the host echo `sender`, or the field at the address `from`, and puts the echo at `to`.
/// Returns what the pool's buffer has in its place. An address of zero means the pool.
#[gate]
pub fn echo(sender: Field, from: u64, to: u64) -> Result<Field, Fault> {
    let handover = monitor::queues::take_raw().expect("there is an IOMMU");
    // SAFETY: the pages are this driver's. What the device may reach is for the test to find out.
    let [mut receive, mut transmit] =
        handover.queues.map(|place| unsafe { Virtqueue::new(place, QUEUE_DEPTH as u16) });
    let aim =
        |queue: &mut Virtqueue, index: usize, [field, end]: [usize; 2], at, way: Direction| {
            let (start, after) =
                (handover.pool[0] + (index * PACKET_BYTES) as u64, field + size_of::<Field>());
            let at = if at == 0 { start + field as u64 } else { at };
            let parts = [(start, field), (at, after - field), (start + after as u64, end - after)];
            queue
                .push_chain(parts.into_iter().map(|(address, bytes)| (address, bytes as u32, way)));
            queue.publish();
        };
    write_request(sender);
    aim(&mut transmit, OUTBOX, [SENDER, END], from, ToDevice);
    let echoed = loop {
        aim(&mut receive, INBOX, [TARGET, PACKET_BYTES], to, FromDevice);
        receive.await_used();
        if let Some(echoed) = answer() {
            break echoed;
        }
    };
    let deadline_ns = monitor::now_ns() + LINGER_NS;
    while from | to != 0 && monitor::now_ns() < deadline_ns {
        spin_loop();
    }
    Ok(echoed)
}

/// Has the host echo `sender`, with the monitor writing the descriptors. `None` if it refuses to.
#[gate]
pub fn echo_through_monitor(sender: Field) -> Result<Option<Field>, Fault> {
    let one = |index, length| [Descriptor { index: index as u32, length: length as u32 }];
    write_request(sender);
    if submit(Queue::Transmit, &one(OUTBOX, END)).is_err() {
        return Ok(None);
    }
    while answer().is_none() {
        assert_eq!(submit(Queue::Receive, &one(INBOX, PACKET_BYTES)), Ok(1));
        while reap(Queue::Receive, &mut one(0, 0)) == Ok(0) {
            spin_loop();
        }
    }
    Ok(answer())
}

/// Reads the host bridge's identifiers through the PCI configuration ports, and the first byte of
/// fw_cfg's signature. It takes ring 0.
#[gate]
pub fn read_ports() -> Result<(u32, u8), Fault> {
    let (identifiers, signature);
    // SAFETY: none of these ports touches memory.
    unsafe {
        asm!("out dx, eax", in("dx") 0xcf8, in("eax") 1_u32 << 31);
        asm!("in eax, dx", in("dx") 0xcfc, out("eax") identifiers);
        asm!("out dx, ax", in("dx") 0x510, in("ax") 0_u16);
        asm!("in al, dx", in("dx") 0x511, out("al") signature);
    }
    Ok((identifiers, signature))
}

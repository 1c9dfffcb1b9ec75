//! The 9P transport devices, one for each host folder. They are given only the monitor's own pages.

use alloc::vec::Vec;

use abi::call::Error;
use abi::folder::MAX_TRANSFER_BYTES;
use abi::layout::PAGE_BYTES;
use spin::Mutex;
use virtio_spec::{F, Id};
use virtqueue::{Direction, Virtqueue};

use super::{Transport, messages};
use crate::platform::qemu::dma::DmaPage;
use crate::platform::qemu::interrupts::vector;
use crate::platform::qemu::timer;
use crate::report::refuse;

const PAGE: usize = PAGE_BYTES as usize;
/// For a message and its reply together: one of them carries data, and both have headers.
const PAGES: usize = MAX_TRANSFER_BYTES / PAGE + 4;
const QUEUE_SIZE: u16 = PAGES.next_power_of_two() as u16;

struct Folders {
    /// With each, whether its folder is writable.
    devices: Vec<(Transport, Virtqueue, bool)>,
    /// Shared, as one message is under way at a time.
    pages: Vec<DmaPage>,
}

static FOLDERS: Mutex<Folders> = Mutex::new(Folders { devices: Vec::new(), pages: Vec::new() });

pub fn init() {
    let Folders { devices, pages } = &mut *FOLDERS.lock();
    for (number, writable) in crate::folders::writable().enumerate() {
        let opened =
            Transport::open_nth(Id::NineP, number, F::empty(), F::empty(), &[vector::WAKE]);
        let Some(transport) = opened else {
            refuse(format_args!("the machine has no virtio-9p device for host folder {number}"))
        };
        let queue = transport.queue(0, QUEUE_SIZE, Some(0));
        transport.signal_failure_through(0);
        transport.start();
        pages.resize_with(PAGES, DmaPage::new);
        pages.iter().for_each(|page| transport.admit(page.physical(0)));
        devices.push((transport, queue, writable));
    }
}

/// Sends a message, waits for its reply, and returns the length of that.
pub fn exchange(folder: u64, message: &[u8], reply: &mut [u8]) -> Result<u64, Error> {
    let Folders { devices, pages } = &mut *FOLDERS.lock();
    let (transport, queue, writable) = devices.get_mut(folder as usize).ok_or(Error::Absent)?;
    let (outbox, inbox) =
        pages.split_at_checked(message.len().div_ceil(PAGE)).ok_or(Error::Invalid)?;
    if message.is_empty() || reply.is_empty() || reply.len() > inbox.len() * PAGE {
        return Err(Error::Invalid);
    }
    if !queue.is_idle() {
        return Err(Error::Closed);
    }
    outbox.iter().zip(message.chunks(PAGE)).for_each(|(page, part)| page.copy_from(part));
    // What is checked is the copy that the device reads.
    let mut start = [0; messages::CHECKED_BYTES];
    let start = &mut start[..message.len().min(messages::CHECKED_BYTES)];
    outbox[0].copy_to(0, start);
    if !messages::is_permitted(start, *writable) {
        return Err(Error::Denied);
    }

    let sent = outbox.iter().zip(message.chunks(PAGE)).map(|pair| (pair, Direction::ToDevice));
    let room = inbox.iter().zip(reply.chunks(PAGE)).map(|pair| (pair, Direction::FromDevice));
    let parts = sent.chain(room);
    queue.push_chain(parts.map(|((page, part), way)| (page.physical(0), part.len() as u32, way)));
    queue.publish();
    let used = loop {
        timer::idle(None);
        match queue.pop() {
            Some(used) => break used,
            // QEMU gives up on a device that is sent a malformed message.
            None if transport.has_failed() => return Err(Error::Closed),
            None => {}
        }
    };
    let length = reply.len().min(used.written_bytes as usize);
    inbox.iter().zip(reply[..length].chunks_mut(PAGE)).for_each(|(page, to)| page.copy_to(0, to));
    Ok(length as u64)
}

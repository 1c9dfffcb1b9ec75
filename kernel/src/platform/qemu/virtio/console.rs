//! Standard input and output, on one port of a multiport console (virtio 1.2, section 5.3).
//!
//! The host sends input only into posted buffers, and a write returns once the host has all of
//! it. So neither direction loses a byte, and nothing is left to flush at the end of a run.

pub mod checkpoint;

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use abi::boot::STDIO_PORT;
use abi::call::{Error, bell};
use abi::layout::PAGE_BYTES;
use spin::{Mutex, Once};
use virtio_spec::console::{self, Control, Device as Message};
use virtio_spec::{F, Id};
use virtqueue::{Direction, Virtqueue};

use super::Transport;
use crate::platform::qemu::dma::DmaPage;
use crate::platform::qemu::interrupts::vector;
use crate::platform::qemu::timer;

const CONTROL_IN_QUEUE: u16 = 2;
const CONTROL_OUT_QUEUE: u16 = 3;
const INPUT_QUEUE: u16 = 2 + 2 * STDIO_PORT as u16;
const OUTPUT_QUEUE: u16 = INPUT_QUEUE + 1;

/// Pages of buffer in each direction.
const PAGES: usize = 8;
/// Control messages that can wait to be read: one for each of QEMU's 31 ports, at the start.
const CONTROL_SLOTS: u16 = 32;
const CONTROL_SLOT_BYTES: usize = PAGE_BYTES as usize / CONTROL_SLOTS as usize;

struct Console {
    control: ControlChannel,
    input: Input,
    output: Virtqueue,
    output_pages: [DmaPage; PAGES],
}

struct ControlChannel {
    incoming: Virtqueue,
    inbox: DmaPage,
    outgoing: Virtqueue,
    outbox: DmaPage,
    port_exists: bool,
    host_has_closed: bool,
}

struct Input {
    queue: Virtqueue,
    pages: [DmaPage; PAGES],
    /// The buffer being read, and what is left of it.
    current: Option<(u16, Range<usize>)>,
    total_bytes: u64,
}

static CONSOLE: Once<Mutex<Console>> = Once::new();

/// How many bytes standard input has in all, once the launcher knows.
static INPUT_END_BYTES: AtomicU64 = AtomicU64::new(u64::MAX);

pub fn init() {
    if let Some(console) = open(0, vector::CONSOLE_INPUT) {
        CONSOLE.call_once(|| Mutex::new(console));
    }
}

/// Opens the `n`th console, whose input raises `input_vector`.
fn open(n: usize, input_vector: u8) -> Option<Console> {
    let required = F::from_bits_retain(console::F::MULTIPORT.bits());
    let vectors = [input_vector, vector::WAKE];
    let (input_message, wake_message) = (Some(0), Some(1));
    let transport = Transport::open_nth(Id::Console, n, required, F::empty(), &vectors)?;
    let pages = || core::array::from_fn(|_| transport.page());
    let mut control = ControlChannel {
        incoming: transport.queue(CONTROL_IN_QUEUE, CONTROL_SLOTS, wake_message),
        inbox: transport.page(),
        outgoing: transport.queue(CONTROL_OUT_QUEUE, 1, None),
        outbox: transport.page(),
        port_exists: false,
        host_has_closed: false,
    };
    let queue = transport.queue(INPUT_QUEUE, PAGES as u16, input_message);
    let mut input = Input { queue, pages: pages(), current: None, total_bytes: 0 };
    let output = transport.queue(OUTPUT_QUEUE, PAGES as u16, wake_message);
    transport.start();

    (0..CONTROL_SLOTS).for_each(|slot| control.post(slot));
    control.incoming.publish();
    control.send(Message::DeviceReady);
    control.port_exists.then(|| {
        control.send(Message::PortReady);
        control.send(Message::PortOpen);
        (0..PAGES as u16).for_each(|slot| input.post(slot));
        input.queue.publish();
        Console { control, input, output, output_pages: pages() }
    })
}

pub fn end_input_at(total_bytes: u64) {
    INPUT_END_BYTES.store(total_bytes, Relaxed);
    crate::events::ring(bell::CONSOLE_INPUT);
}

/// `None` when the machine has no such port.
pub fn read(buffer: &mut [u8]) -> Option<Result<usize, Error>> {
    let Console { control, input, .. } = &mut *CONSOLE.get()?.lock();
    // The host's last bytes come before its notice that it has closed.
    control.receive();
    let count = input.read(buffer);
    let ended = input.total_bytes >= INPUT_END_BYTES.load(Relaxed) || control.host_has_closed;
    Some(if count != 0 || ended || buffer.is_empty() { Ok(count) } else { Err(Error::WouldBlock) })
}

/// `None` when the machine has no such port.
pub fn write(bytes: &[u8]) -> Option<Result<usize, Error>> {
    Some(CONSOLE.get()?.lock().write(bytes))
}

impl Console {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Error> {
        self.control.check_open()?;
        let mut count = 0;
        let chunks = bytes.chunks(PAGE_BYTES as usize);
        for (slot, (page, chunk)) in (0..).zip(self.output_pages.iter().zip(chunks)) {
            page.copy_from(chunk);
            self.output.push(slot, page.physical(0), chunk.len() as u32, Direction::ToDevice);
            count += chunk.len();
        }
        self.output.publish();
        while !self.output.is_idle() {
            if self.output.pop().is_none() {
                // A host that closes in the middle of a buffer never gives that one back.
                self.control.check_open()?;
                timer::idle(None);
            }
        }
        Ok(count)
    }
}

impl ControlChannel {
    /// Sends a message about the port, and reads the replies.
    fn send(&mut self, message: Message) {
        let (id, event) = (STDIO_PORT.into(), u16::from(message).into());
        self.outbox.write(0, Control { id, event, value: 1.into() });
        let bytes = size_of::<Control>() as u32;
        self.outgoing.push(0, self.outbox.physical(0), bytes, Direction::ToDevice);
        self.outgoing.publish();
        self.outgoing.await_used();
        self.receive();
    }

    fn receive(&mut self) {
        while let Some(used) = self.incoming.pop() {
            let offset = usize::from(used.slot) * CONTROL_SLOT_BYTES;
            let port: u32 = self.inbox.read(offset);
            let [event, value]: [u16; 2] = self.inbox.read(offset + size_of_val(&port));
            match (port, Message::try_from(event), value) {
                (STDIO_PORT, Ok(Message::DeviceAdd), _) => self.port_exists = true,
                (STDIO_PORT, Ok(Message::DeviceRemove), _)
                | (STDIO_PORT, Ok(Message::PortOpen), 0) => self.host_has_closed = true,
                _ => {}
            }
            self.post(used.slot);
        }
        self.incoming.publish();
    }

    fn check_open(&mut self) -> Result<(), Error> {
        self.receive();
        if self.host_has_closed { Err(Error::Closed) } else { Ok(()) }
    }

    fn post(&mut self, slot: u16) {
        let physical = self.inbox.physical(usize::from(slot) * CONTROL_SLOT_BYTES);
        self.incoming.push(slot, physical, CONTROL_SLOT_BYTES as u32, Direction::FromDevice);
    }
}

impl Input {
    fn read(&mut self, buffer: &mut [u8]) -> usize {
        let mut count = 0;
        while count < buffer.len()
            && let Some((slot, left)) = self.current.take().or_else(|| self.next_buffer())
        {
            let taken = left.len().min(buffer.len() - count);
            self.pages[usize::from(slot)].copy_to(left.start, &mut buffer[count..][..taken]);
            count += taken;
            if taken < left.len() {
                self.current = Some((slot, left.start + taken..left.end));
            } else {
                self.post(slot);
            }
        }
        self.queue.publish();
        self.total_bytes += count as u64;
        count
    }

    fn next_buffer(&mut self) -> Option<(u16, Range<usize>)> {
        let used = self.queue.pop()?;
        Some((used.slot, 0..used.written_bytes.min(PAGE_BYTES as u32) as usize))
    }

    fn post(&mut self, slot: u16) {
        let physical = self.pages[usize::from(slot)].physical(0);
        self.queue.push(slot, physical, PAGE_BYTES as u32, Direction::FromDevice);
    }
}

//! The PV console (`io/console.h`): a terminal for `xl console`, or frames for the launcher.

mod frames;
mod terminal;

use abi::call::{Error, Stream, bell};
use abi::layout::PAGE_BYTES;
use abi::xen::{Frame, INPUT_WINDOW_BYTES, OUTPUT_WINDOW_BYTES};
use heapless::Deque;
use spin::{Mutex, MutexGuard, Once};

use self::frames::{Decoder, Item};
use self::terminal::{Effect, LINE_BYTES, Terminal};
use super::clock::{self, SECOND_NS};
use super::events::{Port, Source};
use super::hypercall::{self, Parameter};
use super::physical;
use super::rings::{Duplex, Lane, Page};

/// `struct xencons_interface`.
const INCOMING: Lane = Lane { data: 0, bytes: 1024, indices: 3072 };
const OUTGOING: Lane = Lane { data: 1024, bytes: 2048, indices: 3080 };

/// The most that one call moves. A compartment's memory is touched only outside the lock.
const CHUNK_BYTES: usize = 2048;

/// How long an ending domain waits for the daemon to take its last bytes, and then for a terminal to.
const DRAIN_NS: u64 = 5 * SECOND_NS;
const LINGER_NS: u64 = SECOND_NS / 4;

struct Console {
    ring: Duplex,
    port: Port,
    framed: bool,
    decoder: Decoder,
    /// Bytes sent that the launcher has not yet taken, and bytes read that it has not been told of.
    untaken_bytes: u32,
    untold_bytes: u32,
    input_ended: bool,
    news: News,
}

/// What has arrived.
#[derive(Default)]
pub struct News {
    pub input: bool,
    pub terminate: bool,
}

static CONSOLE: Once<Mutex<Console>> = Once::new();
static INPUT: Mutex<Deque<u8, { INPUT_WINDOW_BYTES as usize }>> = Mutex::new(Deque::new());
static TERMINAL: Mutex<Terminal> = Mutex::new(Terminal::new());

/// Call it while the first 4 GiB are at their own addresses, and [`relocate`] once they are not.
pub fn open(framed: bool) {
    let frame_number = hypercall::parameter(Parameter::ConsoleFrame);
    if frame_number == 0 {
        return;
    }
    // SAFETY: the toolstack keeps its pages just below 4 GiB.
    let page = unsafe { Page::at((frame_number * PAGE_BYTES) as *mut u8) };
    let console = Console {
        ring: Duplex::new(page, INCOMING, OUTGOING),
        port: Port(hypercall::parameter(Parameter::ConsolePort) as u32),
        framed,
        decoder: Decoder::default(),
        untaken_bytes: 0,
        untold_bytes: 0,
        input_ended: false,
        news: News::default(),
    };
    CONSOLE.call_once(|| Mutex::new(console));
}

pub fn relocate() {
    if let Some(mut console) = lock() {
        console.ring.page = physical::special_page(hypercall::parameter(Parameter::ConsoleFrame));
        console.port.serve(Source::Console);
    }
}

#[inline]
fn lock() -> Option<MutexGuard<'static, Console>> {
    let console = CONSOLE.get()?;
    if console.is_locked() {
        // SAFETY: there is one CPU, so the holder has faulted, and this is its last report.
        unsafe { console.force_unlock() };
    }
    Some(console.lock())
}

/// Returns how many bytes it took.
pub fn write(stream: Stream, bytes: &[u8]) -> usize {
    let mut chunk = [0; CHUNK_BYTES];
    let chunk = &mut chunk[..bytes.len().min(CHUNK_BYTES)];
    chunk.copy_from_slice(&bytes[..chunk.len()]);
    match lock() {
        Some(mut console) if console.framed => {
            console.send_counted(
                if stream == Stream::Output { Frame::Output } else { Frame::Error },
                chunk,
            );
        }
        Some(mut console) => console.show(chunk),
        None => {}
    }
    chunk.len()
}

pub fn report(bytes: &[u8]) {
    if let Some(mut console) = lock().filter(|console| console.framed) {
        bytes.chunks(CHUNK_BYTES).for_each(|chunk| console.send_counted(Frame::Report, chunk));
    }
}

pub fn read(buffer: &mut [u8]) -> Result<usize, Error> {
    let Some(mut console) = lock() else { return Ok(0) };
    console.receive();
    let mut chunk = [0; CHUNK_BYTES];
    let room = chunk.iter_mut().take(buffer.len());
    let count = room.map_while(|slot| INPUT.lock().pop_front().map(|byte| *slot = byte)).count();
    console.untold_bytes = console.untold_bytes.wrapping_add(count as u32);
    if console.framed && console.untold_bytes >= INPUT_WINDOW_BYTES / 2 {
        let untold_bytes = core::mem::take(&mut console.untold_bytes);
        console.send_frame(Frame::Taken, &untold_bytes.to_le_bytes());
    }
    if count == 0 && !console.input_ended {
        return Err(Error::WouldBlock);
    }
    drop(console);
    buffer[..count].copy_from_slice(&chunk[..count]);
    Ok(count)
}

#[inline]
pub fn receive() -> News {
    lock().map_or_else(News::default, |mut console| {
        console.receive();
        core::mem::take(&mut console.news)
    })
}

/// The daemon drops what it holds for a domain that has gone. So under a launcher this never
/// returns: the launcher destroys the domain once it has everything.
pub fn finish() {
    let Some(mut console) = lock() else { return };
    let port = console.port;
    if console.framed {
        console.send_frame(Frame::Halt, &[]);
        port.sleep_until(None, || false);
    }
    port.sleep_until(Some(clock::system_ns() + DRAIN_NS), || console.ring.is_drained());
    port.sleep_until(Some(clock::system_ns() + LINGER_NS), || false);
}

impl Console {
    /// Leaves the last event to the caller, as the daemon takes only 150 a second.
    fn queue(&mut self, bytes: &[u8]) {
        self.port.send_all(&mut self.ring, bytes);
    }

    /// `xl console` makes its terminal raw, so a new line needs a carriage return.
    fn show(&mut self, bytes: &[u8]) {
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            match line.strip_suffix(b"\n") {
                Some(text) => [text, b"\r\n"].into_iter().for_each(|part| self.queue(part)),
                None => self.queue(line),
            }
        }
        self.port.notify();
    }

    fn send_frame(&mut self, frame: Frame, payload: &[u8]) {
        self.queue(&frame.header(payload.len() as u16));
        self.queue(payload);
        self.port.notify();
    }

    fn send_counted(&mut self, frame: Frame, payload: &[u8]) {
        self.untaken_bytes += payload.len() as u32;
        if self.untaken_bytes > OUTPUT_WINDOW_BYTES {
            self.port.sleep_until(None, || {
                self.receive();
                self.untaken_bytes <= OUTPUT_WINDOW_BYTES
            });
        }
        self.send_frame(frame, payload);
    }

    #[inline]
    fn receive(&mut self) {
        if self.ring.available() != 0 {
            self.take_bytes();
        }
    }

    fn take_bytes(&mut self) {
        let mut bytes = [0; INCOMING.bytes as usize];
        // The launcher keeps to its window. What is typed waits in the ring until it has room.
        let room = INPUT_WINDOW_BYTES as usize - INPUT.lock().len();
        if !self.framed && room < LINE_BYTES + bytes.len() {
            return;
        }
        let count = self.ring.receive(&mut bytes);
        for &byte in &bytes[..count] {
            if self.framed { self.decode(byte) } else { self.edit(byte) }
        }
        self.port.notify();
        if self.news.input {
            crate::events::ring(bell::CONSOLE_INPUT);
        }
    }

    fn decode(&mut self, byte: u8) {
        match self.decoder.take(byte) {
            Some(Item::Input(byte)) => self.pass_on(&[byte]),
            Some(Item::InputEnd) => (self.input_ended, self.news.input) = (true, true),
            Some(Item::Taken(bytes)) => {
                self.untaken_bytes = self.untaken_bytes.saturating_sub(bytes)
            }
            Some(Item::Terminate) => self.news.terminate = true,
            None => {}
        }
    }

    fn edit(&mut self, byte: u8) {
        TERMINAL.lock().press(byte, |effect| match effect {
            Effect::Echo(bytes) => self.queue(bytes),
            Effect::Input(bytes) => self.pass_on(bytes),
            Effect::End => (self.input_ended, self.news.input) = (true, true),
            Effect::Interrupt => self.news.terminate = true,
        });
    }

    fn pass_on(&mut self, bytes: &[u8]) {
        let mut input = INPUT.lock();
        // Only a sender that overruns its window loses any.
        bytes.iter().for_each(|&byte| _ = input.push_back(byte));
        self.news.input = true;
    }
}

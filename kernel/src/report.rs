//! Messages for people, and the report that tells the launcher how the run ended.

use core::fmt::{self, Display, Write};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use abi::boot::{STATUS_REFUSED, report as key};
use abi::call::Stream;
use abi::plan::Compartment;

use crate::plan;
use crate::platform::{Machine, Platform};

#[derive(Clone, Copy)]
pub enum Cause {
    Exit,
    Signal,
    Fault,
    Panic,
    OutOfMemory,
    Refused,
}

/// A compartment's bytes, shown as one line. They cannot end a record or pose as another message.
pub struct Text<'a>(pub &'a [u8]);

impl Display for Text<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut characters = self.0.utf8_chunks().flat_map(|chunk| chunk.valid().chars());
        characters.try_for_each(|character| {
            formatter.write_char(if character.is_control() { ' ' } else { character })
        })
    }
}

/// Formats into whole pieces, so that a line reaches the host in one write.
fn emit(text: fmt::Arguments, send: impl FnMut(&[u8])) {
    struct Pieces<F> {
        bytes: [u8; 1024],
        length: usize,
        send: F,
    }

    impl<F: FnMut(&[u8])> Write for Pieces<F> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            for &byte in text.as_bytes() {
                if self.length == self.bytes.len() {
                    (self.send)(&self.bytes);
                    self.length = 0;
                }
                self.bytes[self.length] = byte;
                self.length += 1;
            }
            Ok(())
        }
    }

    let mut pieces = Pieces { bytes: [0; 1024], length: 0, send };
    // `Pieces` never fails, and whatever was formatted is worth sending.
    let _ = pieces.write_fmt(text);
    (pieces.send)(&pieces.bytes[..pieces.length]);
}

/// Writes a line to the console, if anyone is still there to read it.
pub fn say(stream: Stream, line: fmt::Arguments) {
    emit(format_args!("{line}\n"), |mut bytes| {
        while !bytes.is_empty()
            && let Ok(written) = Machine::console_write(stream, bytes)
        {
            bytes = &bytes[written..];
        }
    });
}

pub fn record(key: &str, value: impl Display) {
    emit(format_args!("{key}={value}\0"), Machine::report);
}

pub fn exit(compartment: &Compartment, status: u8, by_signal: bool) -> ! {
    let cause = if by_signal { Cause::Signal } else { Cause::Exit };
    blame(cause, compartment.name.as_str());
    end(cause, status)
}

/// Ends the run because the machine cannot give the image what it needs.
pub fn refuse(reason: fmt::Arguments) -> ! {
    fail(Cause::Refused, "monitor", STATUS_REFUSED, reason)
}

/// Tells of a fault.
pub fn survive(cause: Cause, who: impl Display, message: fmt::Arguments) {
    crate::event_log::drain();
    say(Stream::Error, format_args!("caisson: {message}"));
    record(key::MESSAGE, message);
    blame(cause, who);
}

/// Tells of a fault, and ends the run.
pub fn fail(cause: Cause, who: impl Display, status: u8, message: fmt::Arguments) -> ! {
    survive(cause, who, message);
    end(cause, status)
}

fn blame(cause: Cause, who: impl Display) {
    let cause = match cause {
        Cause::Exit => "exit",
        Cause::Signal => "signal",
        Cause::Fault => "fault",
        Cause::Panic => "panic",
        Cause::OutOfMemory => "out-of-memory",
        Cause::Refused => "refused",
    };
    record(key::CAUSE, cause);
    record(key::COMPARTMENT, who);
}

fn end(cause: Cause, status: u8) -> ! {
    static ENDING: AtomicBool = AtomicBool::new(false);
    let started = !matches!(cause, Cause::Refused);
    if started && !ENDING.swap(true, Relaxed) && !plan().counters.is_empty() {
        Machine::with_all_keys(statistics);
    }
    crate::event_log::finish();
    record(key::STATUS, status);
    crate::peers::take_leave();
    Machine::halt(status)
}

fn statistics() {
    for counter in plan().counters.iter() {
        // SAFETY: the plan points at a word of the caller's gate state.
        let count = unsafe { counter.count.read() };
        record(key::CROSSINGS, format_args!("{} {count}", counter.label.as_str()));
    }
    crate::dma::record_statistics();
    for compartment in plan().compartments.iter() {
        // SAFETY: the plan points at the compartment's gate state.
        let usage = unsafe { &*compartment.heap_usage };
        let (live, peak) = (usage.live_bytes.load(Relaxed), usage.peak_bytes.load(Relaxed));
        record(
            key::HEAP,
            format_args!(
                "{} {live} {peak} {}",
                compartment.name.as_str(),
                compartment.heap.bytes()
            ),
        );
    }
}

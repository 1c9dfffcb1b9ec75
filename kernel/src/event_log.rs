//! The append-only log of gate crossings, system calls and writes to write-logged regions.
//!
//! It is the monitor's memory, and holds records as the report carries them. The monitor numbers
//! and signs each, and empties the log only by handing it to the host.

use alloc::vec::Vec;
use core::fmt::{self, Write};

use abi::boot::ExtraSetting;
use abi::call::{Error, Rights};
use abi::plan::{Compartment, MONITOR_KEY};
use abi::protected::record;
use spin::Mutex;

use crate::memory::{READ_WRITE, borrow};
use crate::platform::{Machine, Platform};
use crate::protected::tables;
use crate::{chain, clock, compartment, plan, report, settings, threads};

/// The size of a log that takes only writes, in an image whose profile has no `event-log`.
const DEFAULT_BYTES: usize = 16 << 10;

/// For how long an entry may wait while the machine is busy. A guest that is killed loses those.
const PATIENCE_NS: u64 = 100_000_000;

pub static LOG: Mutex<Log> = Mutex::new(Log {
    memory: &mut [],
    is_heard: false,
    oldest_ns: 0,
    counts: Counts { bytes: 0, entries: 0, gone: 0, dropped: 0 },
});

pub struct Log {
    pub memory: &'static mut [u8],
    /// Whether the host has asked for the entries.
    is_heard: bool,
    oldest_ns: u64,
    pub counts: Counts,
}

#[derive(Clone, Copy)]
pub struct Counts {
    /// How much of the memory is in use.
    pub bytes: usize,
    /// The entries that have ever been made, those that have left, and those that nobody took.
    entries: u64,
    gone: u64,
    dropped: u64,
}

pub fn start() {
    let (span, log) = (tables().log, &mut *LOG.lock());
    log.is_heard = settings::get(ExtraSetting::EventLog, 0).is_some();
    if span.bytes() != 0 {
        let mapped = Machine::map(span.range(), READ_WRITE, MONITOR_KEY);
        if mapped.and_then(|()| Machine::populate(span.range())).is_err() {
            report::refuse(format_args!("the machine has too little memory for `event-log`"));
        }
        // SAFETY: the plan gives the monitor these pages, which are backed and have no other use.
        log.memory =
            unsafe { core::slice::from_raw_parts_mut(span.start as _, span.bytes() as usize) };
    } else if !tables().areas.is_empty() {
        log.memory = Vec::leak(alloc::vec![0; DEFAULT_BYTES]);
    }
}

impl Write for Log {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = self.memory[self.counts.bytes..].get_mut(..text.len()).ok_or(fmt::Error)?;
        room.copy_from_slice(text.as_bytes());
        self.counts.bytes += text.len();
        Ok(())
    }
}

impl Log {
    fn empty(&mut self) {
        let Counts { bytes, entries, gone, dropped } = &mut self.counts;
        match self.is_heard {
            true => Machine::report(&self.memory[..*bytes]),
            false => *dropped += *entries - *gone,
        }
        (*bytes, *gone) = (0, *entries);
    }
}

/// Adds an entry in the name of `author`, whom the monitor has identified.
pub fn append(author: &Compartment, kind: &str, fields: fmt::Arguments) {
    let log = &mut *LOG.lock();
    let (number, now_ns, thread) = (log.counts.entries, clock::now_ns(), threads::current());
    let (key, author) = (record::ENTRY, author.name.as_str());
    let entry = format_args!("{key}={number} {now_ns} {thread} {author} {kind} {fields}\0");
    let held_bytes = log.counts.bytes;
    if log.write_fmt(entry).is_err() {
        log.counts.bytes = held_bytes;
        log.empty();
        log.write_fmt(entry).expect("an entry fits the smallest log");
    }
    if log.counts.gone == number {
        log.oldest_ns = now_ns;
    }
    log.counts.entries += 1;
}

/// Hands over what there is, if the host wants it and its oldest entry was made by `latest_ns`.
fn drain_from(latest_ns: u64) {
    // The monitor may be reporting a fault of its own in this module.
    if let Some(mut log) = LOG.try_lock()
        && log.is_heard
        && log.counts.bytes != 0
        && log.oldest_ns <= latest_ns
    {
        log.empty();
    }
}

pub fn drain() {
    if is_possible() {
        drain_from(u64::MAX);
    }
}

pub fn drain_if_stale(now_ns: u64) {
    if is_possible() {
        drain_from(now_ns.saturating_sub(PATIENCE_NS));
    }
}

fn is_possible() -> bool {
    tables().log.bytes() != 0 || !tables().areas.is_empty()
}

/// For the end of the run.
pub fn finish() {
    drain();
    if let Some(dropped @ 1..) = LOG.try_lock().map(|log| log.counts.dropped) {
        report::record(record::DROPPED, dropped);
    }
}

/// The callee's word that it has been entered by the `index`th of the logged gates.
pub fn crossing(callee: &Compartment, index: u64) -> Result<(), Error> {
    let gate = tables().gates.get(index as usize).filter(|gate| gate.callee == callee.index);
    let gate = gate.ok_or(Error::Denied)?;
    // Only the caller can leave a frame on its own stack, so a callee cannot invent one.
    let confirmed = match plan().crossings.iter().find(|crossing| crossing.tag == gate.tag) {
        Some(crossing) => {
            let caller = compartment(crossing.caller);
            let call = Machine::with_all_keys(|| chain::latest_call(threads::current(), caller));
            if call.is_some_and(|call| call.crossing.tag == gate.tag) { '1' } else { '0' }
        }
        None => '-',
    };
    append(callee, record::CROSSING, format_args!("{} {confirmed}", gate.label.as_str()));
    Ok(())
}

fn require_supervisor(caller: &Compartment) -> Result<(), Error> {
    match (caller.rights.contains(Rights::SUPERVISE), tables().log.bytes()) {
        (false, _) => Err(Error::Denied),
        (true, 0) => Err(Error::Absent),
        (true, _) => Ok(()),
    }
}

pub fn system_call(
    caller: &Compartment,
    process: u64,
    number: u64,
    arguments: u64,
) -> Result<(), Error> {
    require_supervisor(caller)?;
    let [a, b, c, d, e, f]: [u64; 6] = borrow(caller, arguments, 1)?[0];
    let fields = format_args!("{process} {number} {a:x} {b:x} {c:x} {d:x} {e:x} {f:x}");
    append(caller, record::SYSTEM_CALL, fields);
    Ok(())
}

pub fn result(caller: &Compartment, process: u64, number: u64, result: u64) -> Result<(), Error> {
    require_supervisor(caller)?;
    append(caller, record::RESULT, format_args!("{process} {number} {}", result as i64));
    Ok(())
}

//! The object behind a signalfd. It gives the signals of whichever thread reads it.

use alloc::rc::Rc;
use core::cell::Cell;

use linux_raw_sys::general as linux;
use zerocopy::{Immutable, IntoBytes};

use super::Signal;
use crate::errno::{EAGAIN, EINVAL, Result, require};
use crate::file::Object;
use crate::layouts::SignalInfo;
use crate::process::Process;
use crate::thread::Thread;
use crate::watch::{Events, Watchers};

/// Says that some signal has become pending for `process` or one of its threads.
pub(super) fn announce(process: &Process) {
    process.sandbox.borrow().signal_watchers.notify(Events::READABLE);
}

/// `struct signalfd_siginfo`.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct Record {
    signal: i32,
    errno: i32,
    code: i32,
    process: u32,
    user: u32,
    descriptor: i32,
    timer: u32,
    band: u32,
    overrun: u32,
    trap_number: u32,
    status: u32,
    integer: u32,
    pointer: u64,
    user_ticks: u64,
    unused: [u64; 8],
}

const RECORD_BYTES: usize = size_of::<Record>();
const _: () = assert!(RECORD_BYTES == 128);

impl Record {
    fn new(signal: Signal, info: &SignalInfo) -> Self {
        let [first, second, third, ..] = info.fields;
        let (low, high) = (first as u32, (first >> 32) as u32);
        let bare =
            Self { signal: info.signal, errno: info.errno, code: info.code, ..Self::default() };
        let valued = Self { integer: second as u32, pointer: second, ..bare };
        match info.code {
            linux::SI_TIMER => Self { timer: low, overrun: high, ..valued },
            ..=-1 => Self { process: low, user: high, ..valued },
            1.. if signal == Signal::CHILD => {
                Self { process: low, user: high, status: second as u32, user_ticks: third, ..bare }
            }
            _ => Self { process: low, user: high, ..bare },
        }
    }
}

pub struct SignalFile {
    wanted: Cell<u64>,
    watchers: Rc<Watchers>,
}

impl SignalFile {
    pub fn new(process: &Process, wanted: u64) -> Self {
        let watchers = process.sandbox.borrow().signal_watchers.clone();
        Self { wanted: Cell::new(wanted), watchers }
    }

    pub fn set_wanted(&self, wanted: u64) {
        self.wanted.set(wanted);
        self.watchers.notify(Events::READABLE);
    }
}

impl Object for SignalFile {
    fn read(&self, room: &mut [u8]) -> Result<usize> {
        require(room.len() >= RECORD_BYTES, EINVAL)?;
        let thread = Thread::current().ok_or(EAGAIN)?;
        let mut bytes = 0;
        for place in room.chunks_exact_mut(RECORD_BYTES) {
            let Some((signal, info)) = thread.take_signal(self.wanted.get()) else { break };
            place.copy_from_slice(Record::new(signal, &info).as_bytes());
            bytes += RECORD_BYTES;
        }
        require(bytes > 0, EAGAIN).map(|()| bytes)
    }

    fn readiness(&self) -> Events {
        let pending = Thread::current().map_or(0, |thread| thread.pending());
        Events::READABLE.when(pending & self.wanted.get() != 0)
    }

    fn watchers(&self) -> Option<&Watchers> {
        Some(&self.watchers)
    }
}

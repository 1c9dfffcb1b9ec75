//! Terminals: the console, if the host has one there, and pseudo-terminals.

mod discipline;
mod pseudo;

use alloc::format;
use alloc::rc::Rc;
use alloc::string::String;
use core::cell::Cell;

use linux_raw_sys::general as linux;
pub use pseudo::{Master, Slave};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::console::Console;
use super::{OpenFile, device};
use crate::errno::{ENXIO, Result};
use crate::global::Global;
use crate::process::{self, FIRST_ID, Process};
use crate::sandbox::SandboxId;
use crate::signal::Signal;

/// The kernel's `struct termios`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Settings {
    pub input: u32,
    pub output: u32,
    pub control: u32,
    pub local: u32,
    pub discipline: u8,
    pub characters: [u8; linux::NCCS as usize],
}

impl Settings {
    /// Linux's `tty_std_termios`.
    const STANDARD: Self = Self {
        input: linux::ICRNL | linux::IXON,
        output: linux::OPOST | linux::ONLCR,
        control: linux::B38400 | linux::CS8 | linux::CREAD,
        local: linux::ISIG
            | linux::ICANON
            | linux::ECHO
            | linux::ECHOE
            | linux::ECHOK
            | linux::ECHOCTL
            | linux::ECHOKE
            | linux::IEXTEN,
        discipline: 0,
        characters: *b"\x03\x1c\x7f\x15\x04\0\x01\0\x11\x13\x1a\0\x12\x0f\x17\x16\0\0\0",
    };
}

/// What every kind of terminal has.
pub struct Terminal {
    pub number: u32,
    pub settings: Cell<Settings>,
    /// Rows, columns and two sizes in pixels. Zeros say that it is unknown.
    pub size: Cell<[u16; 4]>,
    /// The session that it controls, and the group in the foreground. Zero if there is none.
    pub session: Cell<i32>,
    pub foreground: Cell<i32>,
    /// The only one whose processes it controls.
    pub sandbox: SandboxId,
}

impl Terminal {
    fn new(number: u32, settings: Settings, sandbox: SandboxId, session: i32) -> Rc<Self> {
        let (session, foreground) = (Cell::new(session), Cell::new(session));
        let (settings, size) = (Cell::new(settings), Cell::default());
        Rc::new(Self { number, settings, size, session, foreground, sandbox })
    }

    pub fn controls(&self, process: &Process) -> bool {
        self.session.get() == process.session.get() && self.sandbox == process.sandbox.borrow().id
    }

    /// Makes it the controlling terminal of a session's leader, if neither is spoken for.
    pub fn adopt(&self, leader: &Process) -> bool {
        let is_free = || process::each().all(|it| !self.controls(&it));
        let may = leader.id == leader.session.get()
            && self.sandbox == leader.sandbox.borrow().id
            && controlling(leader).is_none()
            && is_free();
        if may {
            self.session.set(leader.id);
            self.foreground.set(leader.group.get());
        }
        may
    }

    pub fn signal_foreground(&self, number: u32) {
        self.signal(number, |process| process.group.get() == self.foreground.get());
    }

    fn signal(&self, number: u32, is_wanted: impl Fn(&Process) -> bool) {
        let Ok(signal) = Signal::new(number as i32) else { return };
        for process in process::each().filter(|it| self.controls(it) && is_wanted(it)) {
            // Only a queued signal can be refused.
            let _ = process.send(signal, signal.info(linux::SI_KERNEL as i32, 0));
        }
    }
}

/// The host edits and echoes each line, whatever the settings say. They start with `ECHO` off, so
/// that a line editor does not echo it again.
pub fn console() -> Rc<Terminal> {
    static CONSOLE: Global<Option<Rc<Terminal>>> = Global::new(None);
    let settings =
        Settings { local: Settings::STANDARD.local & !linux::ECHO, ..Settings::STANDARD };
    let new = || Terminal::new(device::CONSOLE, settings, SandboxId::default(), FIRST_ID);
    CONSOLE.with(|console| console.get_or_insert_with(new).clone())
}

pub fn controlling(process: &Process) -> Option<Rc<Terminal>> {
    let pair = pseudo::find(|it| it.terminal.controls(process));
    pair.map(|it| it.terminal.clone()).or_else(|| {
        Some(console()).filter(|it| it.controls(process) && console::is_terminal(0) == Ok(true))
    })
}

/// Opens the terminal that has a device's number.
pub fn open(process: &Process, mut number: u32, flags: u32) -> Result<Rc<OpenFile>> {
    let sandbox = process.sandbox.borrow().id;
    if number == device::TTY {
        number = controlling(process).ok_or(ENXIO)?.number;
    }
    match number {
        device::PTMX => Master::open(sandbox, flags),
        device::CONSOLE if sandbox == SandboxId::default() => OpenFile::new(Console::new(), flags),
        _ => {
            let pair =
                pseudo::find(|it| (it.terminal.number, it.terminal.sandbox) == (number, sandbox));
            Slave::open(&pair.ok_or(ENXIO)?, Some(process), flags)
        }
    }
}

/// The path of an open terminal's device.
pub fn path_of(file: &OpenFile, terminal: &Terminal) -> String {
    match file.downcast::<Slave>() {
        Some(slave) => format!("/dev/pts/{}", slave.0.index),
        None if terminal.number == device::CONSOLE => "/dev/console".into(),
        None => "/dev/ptmx".into(),
    }
}

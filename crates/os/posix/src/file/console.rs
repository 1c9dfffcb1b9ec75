//! The standard streams.

use alloc::rc::Rc;

use console::{Error, Stream};
use gates::{Sink, Source};
use linux_raw_sys::general::{S_IFCHR, S_IFIFO};

use super::terminal::{self, Terminal};
use super::{Object, OpenFile};
use crate::errno::{EAGAIN, EIO, EPIPE, Errno, Result};
use crate::global::Global;
use crate::layouts::Stat;
use crate::watch::{Events, Watchers};

/// Standard input. The housekeeper tells its watchers when some comes.
pub struct ConsoleInput(Rc<Watchers>);

pub struct ConsoleOutput {
    stream: Stream,
    /// Never told anything, as the stream is always ready. Having them lets it join an epoll set.
    watchers: Watchers,
}

impl ConsoleOutput {
    pub fn new(stream: Stream) -> Self {
        Self { stream, watchers: Watchers::default() }
    }
}

/// The watchers of standard input, once it has been opened.
static INPUT_WATCHERS: Global<Option<Rc<Watchers>>> = Global::new(None);

/// `/dev/console`: standard input and standard output as one file.
pub struct Console(ConsoleInput, ConsoleOutput);

impl Console {
    pub fn new() -> Self {
        let watchers = INPUT_WATCHERS.with(|watchers| watchers.clone()).unwrap_or_default();
        let is_error = terminal_on(1).is_none() && terminal_on(2).is_some();
        let stream = if is_error { Stream::Error } else { Stream::Output };
        Self(ConsoleInput(watchers), ConsoleOutput::new(stream))
    }
}

impl ConsoleInput {
    pub fn new(watchers: Rc<Watchers>) -> Self {
        INPUT_WATCHERS.with(|it| *it = Some(watchers.clone()));
        Self(watchers)
    }
}

fn terminal_on(stream: u32) -> Option<Rc<Terminal>> {
    (console::is_terminal(stream) == Ok(true)).then(terminal::console)
}

/// `ttyname` expects a terminal to have the status of its device.
fn status(object: &impl Object, inode: u64) -> Result<Stat> {
    if object.terminal().is_none() {
        return Ok(Stat { inode, ..Stat::anonymous(S_IFIFO | 0o600, object) });
    }
    crate::furnish::once()?;
    let device = vfs::stat_special_at(None, b"/dev/console", false).map(super::stat_of);
    Ok(device.unwrap_or_else(|_| Stat::anonymous(S_IFCHR | 0o600, object)))
}

impl Object for Console {
    fn read(&self, room: &mut [u8]) -> Result<usize> {
        self.0.read(room)
    }

    fn write(&self, data: &[u8]) -> Result<usize> {
        self.1.write(data)
    }

    fn readiness(&self) -> Events {
        self.0.readiness() | self.1.readiness()
    }

    fn watchers(&self) -> Option<&Watchers> {
        self.0.watchers()
    }

    fn terminal(&self) -> Option<Rc<Terminal>> {
        self.0.terminal()
    }

    fn status(&self) -> Result<Stat> {
        self.0.status()
    }

    fn reopen(&self, flags: u32) -> Result<Rc<OpenFile>> {
        OpenFile::new(Self::new(), flags)
    }
}

impl Object for ConsoleInput {
    fn read(&self, room: &mut [u8]) -> Result<usize> {
        let mut sink = Sink::new(room);
        if sink.room() > 0 {
            console::read(&mut sink)?;
        }
        Ok(sink.len())
    }

    fn readiness(&self) -> Events {
        console::input_ready().map_or(Events::ERROR, |is_ready| Events::READABLE.when(is_ready))
    }

    fn watchers(&self) -> Option<&Watchers> {
        Some(&self.0)
    }

    fn terminal(&self) -> Option<Rc<Terminal>> {
        terminal_on(0)
    }

    fn status(&self) -> Result<Stat> {
        status(self, 2)
    }

    fn reopen(&self, flags: u32) -> Result<Rc<OpenFile>> {
        OpenFile::new(Self(self.0.clone()), flags)
    }
}

impl Object for ConsoleOutput {
    fn write(&self, data: &[u8]) -> Result<usize> {
        Ok(console::write(self.stream, Source::new(data))?)
    }

    fn readiness(&self) -> Events {
        Events::WRITABLE
    }

    fn watchers(&self) -> Option<&Watchers> {
        Some(&self.watchers)
    }

    fn terminal(&self) -> Option<Rc<Terminal>> {
        terminal_on(if self.stream == Stream::Output { 1 } else { 2 })
    }

    fn status(&self) -> Result<Stat> {
        status(self, 3 + self.stream as u64)
    }

    fn reopen(&self, flags: u32) -> Result<Rc<OpenFile>> {
        OpenFile::new(Self::new(self.stream), flags)
    }
}

impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        match error {
            Error::WouldBlock => EAGAIN,
            Error::Closed => EPIPE,
            Error::Device | Error::Fault(_) => EIO,
        }
    }
}

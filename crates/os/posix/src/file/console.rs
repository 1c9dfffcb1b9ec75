//! The standard streams.

use alloc::rc::Rc;

use console::{Error, Stream};
use gates::{Sink, Source};
use linux_raw_sys::general::{S_IFCHR, S_IFIFO};

use super::Object;
use crate::errno::{EAGAIN, EIO, EPIPE, Errno, Result};
use crate::layouts::Stat;
use crate::watch::{Events, Watchers};

/// Standard input. The housekeeper tells its watchers when some comes.
pub struct ConsoleInput(pub Rc<Watchers>);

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

fn status(object: &impl Object) -> Result<Stat> {
    Ok(Stat::anonymous(if object.is_terminal() { S_IFCHR } else { S_IFIFO } | 0o600, object))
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

    fn is_terminal(&self) -> bool {
        console::is_terminal(0) == Ok(true)
    }

    fn status(&self) -> Result<Stat> {
        status(self)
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

    fn is_terminal(&self) -> bool {
        console::is_terminal(if self.stream == Stream::Output { 1 } else { 2 }) == Ok(true)
    }

    fn status(&self) -> Result<Stat> {
        status(self)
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

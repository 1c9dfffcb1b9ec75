//! Standard input, output and error.
//!
//! Nothing here waits for input. After [`Error::WouldBlock`], wait for `Bells::CONSOLE_INPUT`.

#![no_std]
#![forbid(unsafe_code)]

mod input;
mod output;
mod print;

use core::fmt;

use gates::{Cross, Fault, Sink, Source, gate};
use input::Input;
use monitor::{Setting, device};
pub use print::{print, write_all};
use spin::Mutex;

/// Standard input, output and error.
const STANDARD_STREAMS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub enum Stream {
    Output,
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub enum Error {
    /// No input has come yet.
    WouldBlock,
    /// The host no longer reads this stream.
    Closed,
    /// The console failed, or there is none.
    Device,
    Fault(Fault),
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<monitor::Error> for Error {
    fn from(error: monitor::Error) -> Self {
        match error {
            monitor::Error::WouldBlock => Self::WouldBlock,
            monitor::Error::Closed => Self::Closed,
            _ => Self::Device,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::WouldBlock => formatter.write_str("no input has come"),
            Self::Closed => formatter.write_str("the host has closed the stream"),
            Self::Device => formatter.write_str("the console failed"),
            Self::Fault(fault) => fmt::Display::fmt(fault, formatter),
        }
    }
}

impl core::error::Error for Error {}

static INPUT: Mutex<Input> = Mutex::new(Input::new());

/// Writes `data` and returns how many bytes, which is fewer only if the stream failed midway.
#[gate]
pub fn write(stream: Stream, data: Source<'_>) -> Result<usize, Error> {
    let stream = match stream {
        Stream::Output => monitor::Stream::Output,
        Stream::Error => monitor::Stream::Error,
    };
    output::write(data, |bytes| Ok(device::console_write(stream, bytes)?))
}

/// Reads the input that has come and returns how many bytes: zero at its end.
#[gate]
pub fn read(data: &mut Sink<'_>) -> Result<usize, Error> {
    INPUT.lock().read(data, |buffer| Ok(device::console_read(buffer)?))
}

/// Whether [`read`] would give anything but [`Error::WouldBlock`].
#[gate]
pub fn input_ready() -> Result<bool, Error> {
    Ok(INPUT.lock().is_ready(|buffer| Ok(device::console_read(buffer)?)))
}

/// Whether the host has a terminal on standard stream 0, 1 or 2.
#[gate]
pub fn is_terminal(number: u32) -> Result<bool, Error> {
    Ok((0..STANDARD_STREAMS).any(|index| {
        let mut digit = [0];
        monitor::setting(Setting::Terminal, index, &mut digit) == Ok(1)
            && char::from(digit[0]).to_digit(10) == Some(number)
    }))
}

//! Cryptographically secure random bytes.

#![no_std]
#![forbid(unsafe_code)]

mod generator;

use core::fmt;

use gates::{Cross, Fault, Sink, gate};
use generator::Generator;
use spin::Mutex;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Cross)]
pub enum Error {
    /// The machine gave no seed.
    NoEntropy,
    Fault(Fault),
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NoEntropy => formatter.write_str("the machine has no source of entropy"),
            Self::Fault(fault) => fmt::Display::fmt(fault, formatter),
        }
    }
}

impl core::error::Error for Error {}

static GENERATOR: Mutex<Generator> = Mutex::new(Generator::new());

/// Fills all the room in `bytes`.
#[gate]
pub fn fill(bytes: &mut Sink<'_>) -> Result<(), Error> {
    let mut generator = GENERATOR.lock();
    generator.note_restores(monitor::checkpoint::restores());
    generator
        .fill(bytes, monitor::now_ns(), || monitor::device::entropy().map_err(|_| Error::NoEntropy))
}

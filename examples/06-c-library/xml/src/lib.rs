//! Expat, the XML parser, behind gates.

#![no_std]

mod expat;

use core::fmt;

use gates::{Cross, Fault, Sink, gate};

#[derive(Default, Cross)]
pub struct Outline {
    pub elements: u64,
    pub depth: u64,
}

#[derive(Cross)]
pub enum Error {
    Malformed { offset: u64 },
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
            Self::Malformed { offset } => write!(formatter, "malformed at byte {offset}"),
            Self::NoEntropy => formatter.write_str("there is no entropy for the parser's tables"),
            Self::Fault(fault) => fault.fmt(formatter),
        }
    }
}

#[gate]
pub fn outline(document: &[u8]) -> Result<Outline, Error> {
    let mut salt = [0; 8];
    random::fill(&mut Sink::new(&mut salt)).map_err(|_| Error::NoEntropy)?;
    expat::outline(document, u64::from_ne_bytes(salt))
}

/// Fails while the compartment is down.
#[gate]
pub fn ping() -> Result<(), Fault> {
    Ok(())
}

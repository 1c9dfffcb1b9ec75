//! Derived types, and a gate that is public only through a glob.

use alloc::format;

use gates::{Cross, Fault as Trouble, Sink, gate};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const CORNERS: usize = 1 + 1;

pub type Outcome<T> = core::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, Cross, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Point {
    pub x: i32,
    pub y: i32,
}

#[derive(Debug, Cross)]
pub enum Colour {
    Red,
    DarkBlue,
}

#[derive(Debug, Cross)]
pub enum Outline {
    Empty,
    Circle { centre: Point, radius: f64 },
    Box([Point; CORNERS]),
}

/// C pads this, and Rust reorders it.
#[derive(Debug, Cross)]
pub struct Figure {
    default: bool,
    outline: Outline,
    colours: [Option<Colour>; 2],
    verdict: Result<u16, Trouble>,
}

#[derive(Debug, Cross)]
pub enum Error {
    ByZero { dividend: u32 },
    Fault(Trouble),
}

impl From<Trouble> for Error {
    fn from(fault: Trouble) -> Self {
        Self::Fault(fault)
    }
}

#[gate]
pub fn describe(figure: Figure, text: &mut Sink<'_>) -> Outcome<Figure> {
    text.extend(format!("{figure:?}").as_bytes());
    Ok(figure)
}

#[gate]
pub fn crash() -> Outcome<()> {
    panic!("as asked")
}

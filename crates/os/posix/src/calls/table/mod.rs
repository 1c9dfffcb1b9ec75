//! Every system call that is known. `docs/system-calls.md` is made from this table.

use linux_raw_sys::general as linux;
use monitor::app::Context;

use super::handler::Handler;
use super::*;
use crate::errno::Result;
use crate::thread::Thread;

/// Above the number of every call.
pub const NUMBER_LIMIT: usize = 512;

type Plain = fn(&Thread, &[u64; 6]) -> Result<u64>;
type Trapped = fn(&Thread, &mut Context, [u64; 6]) -> Completion;

#[derive(Clone, Copy)]
pub enum Run {
    Plain(Plain),
    /// It needs the thread's registers, and so a real `syscall` instruction.
    Trapped(Trapped),
}

pub struct Call {
    pub number: u32,
    pub run: Run,
    /// The manual's heading for it, and how it falls short of Linux's.
    #[cfg(test)]
    pub topic_and_note: (&'static str, &'static str),
    /// Whether it only refuses, or only checks its arguments.
    #[cfg(test)]
    pub is_inert: bool,
}

macro_rules! plain {
    ($handler:path) => {
        Run::Plain(|thread, arguments| $handler.handle(thread, arguments))
    };
}

macro_rules! inert {
    ($handler:path) => {
        plain!($handler)
    };
}

macro_rules! trapped {
    ($handler:path) => {
        Run::Trapped($handler)
    };
}

macro_rules! calls {
    ($($topic:literal { $($number:ident => $kind:ident($handler:path) $($note:literal)?,)* })*) => {
        pub const CALLS: &[Call] = &[$($(Call {
            number: linux::$number,
            run: $kind!($handler),
            #[cfg(test)]
            topic_and_note: ($topic, concat!($($note)?)),
            #[cfg(test)]
            is_inert: matches!(stringify!($kind).as_bytes(), b"inert"),
        },)*)*];
    };
}

mod communication;
mod files;
mod memory;
mod processes;
mod protected;

pub use protected::{find, install};

const PARTS: [&[Call]; 4] = [files::CALLS, communication::CALLS, memory::CALLS, processes::CALLS];

#[cfg(test)]
pub fn all() -> impl DoubleEndedIterator<Item = &'static Call> + Clone {
    PARTS.into_iter().flatten()
}

static BY_NUMBER: [Option<Run>; NUMBER_LIMIT] = {
    let mut table = [None; NUMBER_LIMIT];
    let mut parts: &[&[Call]] = &PARTS;
    while let [part, later @ ..] = parts {
        let mut rest = *part;
        while let [call, others @ ..] = rest {
            assert!(table[call.number as usize].is_none(), "a call is listed twice");
            table[call.number as usize] = Some(call.run);
            rest = others;
        }
        parts = later;
    }
    table
};

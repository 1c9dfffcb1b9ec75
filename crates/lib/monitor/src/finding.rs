//! Reports from the checks that hardening builds in.

use core::fmt;

use abi::call::Call;
use abi::hardening::Attempt;
pub use abi::hardening::Finding;

use crate::Line;
use crate::raw::diverge;

/// How the messages of Rust's checks for undefined behaviour begin, and those for overflow end.
const PRECONDITION: &[u8] = b"unsafe precondition(s) violated";
const OVERFLOW: &[u8] = b" with overflow, at ";

/// The use of memory that a check stopped.
#[derive(Clone, Copy)]
pub struct Access {
    pub address: u64,
    pub writes: bool,
}

/// Reports a bug in the calling compartment, which is a fault there.
pub fn report(finding: Finding, access: Option<Access>, message: fmt::Arguments) -> ! {
    let (address, attempt) = access.map_or((0, 0), |Access { address, writes }| {
        (address, if writes { Attempt::Write } else { Attempt::Read } as u64)
    });
    let line = Line::of(message);
    let (text, length) = (line.bytes.as_ptr() as u64, line.length as u64);
    diverge(Call::Panic, [text, length, finding as u64, address, attempt])
}

/// Like [`crate::panic`], for a compartment with `ubsan`, whose checks in Rust end in a panic.
pub fn panic_or_report(message: fmt::Arguments) -> ! {
    let line = Line::of(message);
    let text = &line.bytes[..line.length];
    let found = text.starts_with(PRECONDITION)
        || text.starts_with(b"attempt to ")
            && text.windows(OVERFLOW.len()).any(|it| it == OVERFLOW);
    let finding = if found { Finding::Ubsan as u64 } else { 0 };
    diverge(Call::Panic, [text.as_ptr() as u64, text.len() as u64, finding])
}

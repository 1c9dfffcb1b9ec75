//! Formatted output. This runs in the caller's compartment, and so has no statics.

use core::fmt::{self, Write};

use gates::Source;

use crate::{Error, Stream};

/// Text up to this long takes one gate call.
const BUFFER_BYTES: usize = 512;

/// Prints a line to standard output. Use [`print()`] to learn of a failure.
#[macro_export]
macro_rules! println {
    ($($format:tt)*) => { $crate::print_line!(Output, $($format)*) };
}

/// Prints a line to standard error. Use [`print()`] to learn of a failure.
#[macro_export]
macro_rules! eprintln {
    ($($format:tt)*) => { $crate::print_line!(Error, $($format)*) };
}

#[doc(hidden)]
#[macro_export]
macro_rules! print_line {
    ($stream:ident,) => { $crate::print_line!($stream, "") };
    ($stream:ident, $($format:tt)+) => {{
        let _ = $crate::print(
            $crate::Stream::$stream,
            ::core::format_args!("{}\n", ::core::format_args!($($format)+)),
        );
    }};
}

/// Writes formatted text of any length.
pub fn print(stream: Stream, text: fmt::Arguments) -> Result<(), Error> {
    format(text, |bytes| write_all(stream, bytes))
}

/// Writes all of `bytes`, or says why not.
pub fn write_all(stream: Stream, mut bytes: &[u8]) -> Result<(), Error> {
    while !bytes.is_empty() {
        let written = crate::write(stream, Source::new(bytes))?;
        bytes = bytes.get(written..).filter(|_| written > 0).ok_or(Error::Device)?;
    }
    Ok(())
}

fn format(
    text: fmt::Arguments,
    flush: impl FnMut(&[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut buffer = Buffer { bytes: [0; BUFFER_BYTES], length: 0, flush, outcome: Ok(()) };
    // A failed flush is in `outcome`, and a failed `Display` leaves what it wrote.
    let _ = buffer.write_fmt(text);
    buffer.outcome?;
    (buffer.flush)(&buffer.bytes[..buffer.length])
}

struct Buffer<F> {
    bytes: [u8; BUFFER_BYTES],
    length: usize,
    flush: F,
    outcome: Result<(), Error>,
}

impl<F: FnMut(&[u8]) -> Result<(), Error>> Write for Buffer<F> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            if self.length == BUFFER_BYTES {
                self.outcome = (self.flush)(&self.bytes);
                self.outcome.map_err(|_| fmt::Error)?;
                self.length = 0;
            }
            self.bytes[self.length] = byte;
            self.length += 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec::Vec;

    use super::*;

    fn pieces(text: fmt::Arguments) -> Vec<Vec<u8>> {
        let mut pieces = Vec::new();
        let collect = |bytes: &[u8]| {
            pieces.push(bytes.to_vec());
            Ok(())
        };
        format(text, collect).unwrap();
        pieces
    }

    #[test]
    fn a_short_line_takes_one_write_and_a_long_one_is_not_cut() {
        assert_eq!(pieces(format_args!("{} and {}\n", 1, 2.5)), [b"1 and 2.5\n"]);
        let long = "é".repeat(BUFFER_BYTES);
        assert_eq!(pieces(format_args!("a{long}")).concat(), std::format!("a{long}").as_bytes());
    }

    #[test]
    fn a_failed_write_is_reported() {
        assert_eq!(format(format_args!("{:2000}", 1), |_| Err(Error::Closed)), Err(Error::Closed));
    }
}

//! Gathers what C writes into the lines that the log takes.

use core::fmt::{self, Write};

/// A longer line is logged in parts.
const LINE_BYTES: usize = 400;

pub struct Lines {
    bytes: [u8; LINE_BYTES],
    length: usize,
}

impl Lines {
    pub const fn new() -> Self {
        Self { bytes: [0; LINE_BYTES], length: 0 }
    }

    pub fn write(&mut self, bytes: &[u8], mut log: impl FnMut(Lossy)) {
        for &byte in bytes {
            // A part ends before a character that might not fit.
            let starts_character = byte & 0xc0 != 0x80;
            let room_bytes = if starts_character { char::MAX_LEN_UTF8 } else { 1 };
            if byte == b'\n' || self.length + room_bytes > LINE_BYTES {
                log(Lossy(&self.bytes[..self.length]));
                self.length = 0;
            }
            if byte != b'\n' {
                self.bytes[self.length] = byte;
                self.length += 1;
            }
        }
    }

    /// Logs a line that has no end yet.
    pub fn flush(&mut self, log: impl FnMut(Lossy)) {
        if self.length > 0 {
            self.write(b"\n", log);
        }
    }
}

/// Bytes as text of the same length or less, with `?` for what is not UTF-8.
pub struct Lossy<'a>(pub &'a [u8]);

impl fmt::Display for Lossy<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.utf8_chunks().try_for_each(|chunk| {
            formatter.write_str(chunk.valid())?;
            if chunk.invalid().is_empty() { Ok(()) } else { formatter.write_char('?') }
        })
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::{String, ToString};
    use alloc::vec::Vec;

    use super::*;

    fn logged(writes: &[&[u8]]) -> Vec<String> {
        let (mut lines, mut logged) = (Lines::new(), Vec::new());
        for bytes in writes {
            lines.write(bytes, |line| logged.push(line.to_string()));
        }
        lines.flush(|line| logged.push(line.to_string()));
        logged
    }

    #[test]
    fn writes_are_joined_and_split_at_line_ends() {
        assert_eq!(logged(&[b"a", b"b\n\nc\xff", b"d"]), ["ab", "", "c?d"]);
        assert_eq!(logged(&[b"whole\n"]), ["whole"]);
    }

    #[test]
    fn a_long_line_loses_nothing() {
        let line = "aé€😀".repeat(LINE_BYTES);
        assert_eq!(logged(&[line.as_bytes()]).concat(), line);
        assert_eq!(logged(&[&[0x80; 3 * LINE_BYTES]]).concat(), "?".repeat(3 * LINE_BYTES));
    }
}

//! The text of a file of `/proc`, which fails to grow rather than exhaust the heap.

use alloc::vec::Vec;
use core::fmt;

use crate::errno::{ENOMEM, Result};

#[derive(Default)]
pub struct Text(pub Vec<u8>);

impl Text {
    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.try_reserve(bytes.len())?;
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    /// Writes the bytes that are in `special` in octal, as Linux does to keep a line in one piece.
    pub fn push_escaped(&mut self, bytes: &[u8], special: &[u8]) -> Result<()> {
        bytes.iter().try_for_each(|&byte| {
            if special.contains(&byte) { write!(self, "\\{byte:03o}") } else { self.push(&[byte]) }
        })
    }

    /// What `write!` calls.
    pub fn write_fmt(&mut self, arguments: fmt::Arguments) -> Result<()> {
        struct Writer<'a>(&'a mut Text);

        impl fmt::Write for Writer<'_> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                self.0.push(text.as_bytes()).map_err(|_| fmt::Error)
            }
        }

        fmt::write(&mut Writer(self), arguments).map_err(|_| ENOMEM)
    }
}

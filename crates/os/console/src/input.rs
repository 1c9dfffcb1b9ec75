//! Standard input, read ahead so that its readiness can be told without losing any.

use core::ops::Range;

use gates::Sink;

use crate::Error;

const BUFFER_BYTES: usize = 4096;

pub struct Input {
    buffer: [u8; BUFFER_BYTES],
    unread: Range<usize>,
    /// An end of input that no read has reported yet. On a terminal, more may follow it.
    ended: bool,
}

impl Input {
    pub const fn new() -> Self {
        Self { buffer: [0; BUFFER_BYTES], unread: 0..0, ended: false }
    }

    pub fn read(
        &mut self,
        data: &mut Sink<'_>,
        device: impl FnOnce(&mut [u8]) -> Result<usize, Error>,
    ) -> Result<usize, Error> {
        if data.room() == 0 {
            return Ok(0);
        }
        self.read_ahead(device)?;
        self.ended = false;
        let taken = data.extend(&self.buffer[self.unread.clone()]);
        self.unread.start += taken;
        Ok(taken)
    }

    pub fn is_ready(&mut self, device: impl FnOnce(&mut [u8]) -> Result<usize, Error>) -> bool {
        self.read_ahead(device) != Err(Error::WouldBlock)
    }

    fn read_ahead(
        &mut self,
        device: impl FnOnce(&mut [u8]) -> Result<usize, Error>,
    ) -> Result<(), Error> {
        if self.unread.is_empty() && !self.ended {
            self.unread = 0..device(&mut self.buffer)?;
            self.ended = self.unread.is_empty();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quiet(_: &mut [u8]) -> Result<usize, Error> {
        Err(Error::WouldBlock)
    }

    #[test]
    fn asking_for_readiness_loses_no_input() {
        let mut input = Input::new();
        assert!(!input.is_ready(quiet));
        assert!(input.is_ready(|buffer| Ok(Sink::new(buffer).extend(b"abc"))));
        let mut bytes = [0; 2];
        assert_eq!(input.read(&mut Sink::new(&mut bytes), quiet), Ok(2));
        assert_eq!(&bytes, b"ab");
        assert!(input.is_ready(quiet));
        assert_eq!(input.read(&mut Sink::new(&mut bytes), quiet), Ok(1));
        assert_eq!(bytes[0], b'c');
        assert_eq!(input.read(&mut Sink::new(&mut bytes), quiet), Err(Error::WouldBlock));
    }

    #[test]
    fn an_end_of_input_is_ready_and_is_read_once() {
        let mut input = Input::new();
        assert!(input.is_ready(|_| Ok(0)));
        assert_eq!(input.read(&mut Sink::new(&mut []), quiet), Ok(0));
        assert_eq!(input.read(&mut Sink::new(&mut [0]), quiet), Ok(0));
        assert_eq!(input.read(&mut Sink::new(&mut [0]), quiet), Err(Error::WouldBlock));
    }
}

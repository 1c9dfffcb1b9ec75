//! Reading a stream in small pieces without a gate call for each.
//!
//! This runs in the caller's compartment, and so has no statics.

use alloc::vec::Vec;
use core::ops::Range;

use gates::Sink;

use crate::budget::filled;
use crate::types::{NetError, Receive, Socket};

/// A TCP socket whose small reads are served from a buffer that one [`crate::receive`] fills.
///
/// The stack counts what is in that buffer as read, and gives no event for it. So read until
/// [`NetError::WouldBlock`] before waiting, and do not also receive from the socket directly.
pub struct Reader {
    socket: Socket,
    ahead: ReadAhead,
}

impl Reader {
    /// Enough to make a gate's cost small beside the copying, and little enough to stay in the
    /// first-level cache.
    pub const DEFAULT_READ_AHEAD_BYTES: usize = 16 << 10;

    /// A read of `read_ahead_bytes` or more goes straight to the stack, so 0 turns reading ahead off.
    pub fn new(socket: Socket, read_ahead_bytes: usize) -> Result<Self, NetError> {
        Ok(Self { socket, ahead: ReadAhead::new(read_ahead_bytes)? })
    }

    pub fn socket(&self) -> Socket {
        self.socket
    }

    /// Moves bytes that have arrived into `buffer`, and returns how many: zero at the end of the
    /// stream. It never waits, and may give fewer than have arrived.
    #[inline]
    pub fn read(&mut self, buffer: &mut [u8]) -> Result<usize, NetError> {
        self.ahead.read(buffer, |room| {
            let mut sink = Sink::new(room);
            // The sink's count has been checked, and the one in the result is only the stack's word.
            crate::receive(self.socket, &mut sink, Receive::Consume).map(|_| sink.len())
        })
    }
}

struct ReadAhead {
    bytes: Vec<u8>,
    unread: Range<usize>,
}

impl ReadAhead {
    fn new(capacity: usize) -> Result<Self, NetError> {
        Ok(Self { bytes: filled(0, capacity)?, unread: 0..0 })
    }

    #[inline]
    fn read(
        &mut self,
        buffer: &mut [u8],
        receive: impl FnOnce(&mut [u8]) -> Result<usize, NetError>,
    ) -> Result<usize, NetError> {
        if self.unread.is_empty() {
            if buffer.len() >= self.bytes.len() {
                return receive(buffer);
            }
            self.unread = 0..receive(&mut self.bytes)?;
        }
        let count = buffer.len().min(self.unread.len());
        buffer[..count].copy_from_slice(&self.bytes[self.unread.start..][..count]);
        self.unread.start += count;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use std::vec;

    use super::*;

    /// Reads 1,000 bytes and then `ending`, in reads of each size in turn. Gives the calls made.
    fn calls(capacity: usize, sizes: &[usize], ending: Result<usize, NetError>) -> usize {
        let stream: Vec<_> = (0..1000).map(|index| (index % 251) as u8).collect();
        let (mut ahead, mut rest) = (ReadAhead::new(capacity).unwrap(), &stream[..]);
        let (mut received, mut calls) = (Vec::<u8>::new(), 0);
        for &size in sizes.iter().cycle() {
            let mut buffer = vec![0; size];
            let result = ahead.read(&mut buffer, |room| {
                calls += 1;
                let count = Sink::new(room).extend(rest);
                rest = &rest[count..];
                if count == 0 { ending } else { Ok(count) }
            });
            let Ok(count @ 1..) = result else {
                assert_eq!(result, ending);
                break;
            };
            received.extend(&buffer[..count]);
        }
        assert_eq!(received, stream);
        calls
    }

    #[test]
    fn small_reads_share_a_call_unless_reading_ahead_is_off() {
        assert_eq!(calls(500, &[10], Ok(0)), 2 + 1);
        assert_eq!(calls(0, &[10], Ok(0)), 100 + 1);
    }

    #[test]
    fn a_large_read_is_not_cut_to_the_read_ahead() {
        assert_eq!(calls(100, &[1000], Ok(0)), 1 + 1);
    }

    #[test]
    fn reads_of_mixed_sizes_keep_the_order_and_an_error_comes_after_the_bytes() {
        for error in [NetError::WouldBlock, NetError::ConnectionReset] {
            calls(64, &[1, 200, 7, 64, 63], Err(error));
        }
    }
}

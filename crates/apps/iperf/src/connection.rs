//! One client's stream: reading it, and the line that reports it.

use core::fmt;

use net::{Endpoint, NetError, Reader, Socket};

use crate::header;

/// How much one connection may read before the others, and SIGTERM, get a look.
const TURN_BYTES: u64 = 256 << 10;

pub struct Connection {
    reader: Reader,
    peer: Endpoint,
    accepted_ns: u64,
    bytes: u64,
    reads: u64,
    header: [u8; header::BYTES],
}

/// Why a connection's turn ended.
pub enum Turn {
    Drained,
    Unfinished,
    Ended(Ending),
}

#[derive(Clone, Copy)]
pub enum Ending {
    Complete,
    /// The client asked for this mode.
    Refused(&'static str),
    Failed(NetError),
    Terminated,
}

impl Connection {
    pub fn new(reader: Reader, peer: Endpoint) -> Self {
        let accepted_ns = monitor::now_ns();
        Self { reader, peer, accepted_ns, bytes: 0, reads: 0, header: [0; header::BYTES] }
    }

    pub fn socket(&self) -> Socket {
        self.reader.socket()
    }

    /// Reads into `buffer` again and again.
    pub fn take_turn(&mut self, buffer: &mut [u8]) -> Turn {
        let limit = self.bytes + TURN_BYTES;
        while self.bytes < limit {
            let received = match self.reader.read(buffer) {
                Ok(0) => return Turn::Ended(Ending::Complete),
                // Nothing else looks at the bytes, so the compiler could leave out their copying.
                Ok(bytes) => core::hint::black_box(&buffer[..bytes]),
                Err(NetError::WouldBlock) => return Turn::Drained,
                Err(error) => return Turn::Ended(Ending::Failed(error)),
            };
            if self.bytes < header::BYTES as u64
                && let Some(mode) = self.extend_header(received)
            {
                return Turn::Ended(Ending::Refused(mode));
            }
            self.bytes += received.len() as u64;
            self.reads += 1;
        }
        Turn::Unfinished
    }

    /// Gives the mode that the header asks for, if it is now whole and that is not served.
    #[cold]
    fn extend_header(&mut self, received: &[u8]) -> Option<&'static str> {
        let missing = &mut self.header[self.bytes as usize..];
        missing.iter_mut().zip(received).for_each(|(to, &byte)| *to = byte);
        (received.len() >= missing.len()).then(|| header::unserved_mode(&self.header))?
    }

    /// Reports the connection, and then closes it: a client that has finished finds its line there.
    pub fn end(self, ending: Ending) {
        let Self { peer, bytes, reads, .. } = self;
        let tally = Tally { bytes, reads, elapsed_ns: monitor::now_ns() - self.accepted_ns };
        match ending {
            Ending::Complete => console::println!("{peer:?} sent {tally}"),
            Ending::Failed(error) => console::println!("{peer:?} sent {tally}; then: {error}"),
            Ending::Terminated => console::println!("{peer:?} sent {tally}; then: SIGTERM"),
            Ending::Refused(mode) => console::eprintln!(
                "iperf: {peer:?} asks for `{mode}`, which is not served: this server only receives"
            ),
        }
        // Only a stack that has lost the socket already can refuse.
        let _ = net::close(self.socket());
    }
}

struct Tally {
    bytes: u64,
    reads: u64,
    elapsed_ns: u64,
}

impl fmt::Display for Tally {
    // In integers, as a compartment that computes floats makes its gates dearer.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { bytes, reads, elapsed_ns } = *self;
        let milliseconds = elapsed_ns / 1_000_000;
        let kilobits_per_second = u128::from(bytes) * 8_000_000 / u128::from(elapsed_ns.max(1));
        write!(f, "{bytes} bytes in {}.{:03} s: ", milliseconds / 1000, milliseconds % 1000)?;
        write!(f, "{}.{:03} Mbit/s, ", kilobits_per_second / 1000, kilobits_per_second % 1000)?;
        write!(f, "{reads} reads")
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;

    use super::*;

    #[test]
    fn a_rate_is_in_millions_of_bits() {
        let tally = Tally { bytes: 1 << 30, reads: 8192, elapsed_ns: 2_005_000_000 };
        assert_eq!(tally.to_string(), "1073741824 bytes in 2.005 s: 4284.256 Mbit/s, 8192 reads");
        let tally = Tally { bytes: 0, reads: 0, elapsed_ns: 0 };
        assert_eq!(tally.to_string(), "0 bytes in 0.000 s: 0.000 Mbit/s, 0 reads");
    }
}

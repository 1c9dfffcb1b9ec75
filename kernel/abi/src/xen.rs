//! What the launcher, the scripts in dom0 and an image agree on under Xen.
//!
//! A domain has one console. With [`LAUNCHER`] as its command line it carries every stream of
//! [`crate::boot`] in frames: a [`Frame`] in one byte, a length in two (low first), and those bytes.

use crate::numbered;

/// The command line of a domain whose console is in frames.
pub const LAUNCHER: &str = "frames=1";

pub const HEADER_BYTES: usize = 3;

/// The most bytes of output, errors and report that an image sends ahead of the launcher's
/// [`Frame::Taken`]. `xenconsoled` discards what it holds beyond 1 MiB.
pub const OUTPUT_WINDOW_BYTES: u32 = 128 << 10;
/// The most input that the launcher sends ahead of the image's [`Frame::Taken`], so that a request
/// never waits behind input that nothing reads.
pub const INPUT_WINDOW_BYTES: u32 = 32 << 10;

/// Under a domain's own path in xenstore, `PEERS/N` is the domain id of VM N. Only dom0 can write it.
pub const PEERS: &str = "caisson/peer";

numbered! {
    pub enum Frame {
        /// Outwards.
        Output = 1,
        Error = 2,
        Report = 3,
        /// The image has ended, and waits to be destroyed. Empty.
        Halt = 4,
        /// Either way: this many more bytes have left the window, in four bytes, low first.
        Taken = 5,
        /// Inwards.
        Input = 6,
        /// Empty, as is the next.
        InputEnd = 7,
        /// Send the application SIGTERM.
        Terminate = 8,
    }
}

impl Frame {
    pub fn header(self, length: u16) -> [u8; HEADER_BYTES] {
        let [low, high] = length.to_le_bytes();
        [self as u8, low, high]
    }
}

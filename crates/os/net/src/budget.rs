//! How much memory sockets' buffers may take.
//!
//! A TCP connection takes memory for what arrives only until that is read. Its send buffer cannot be
//! resized, so each new one gets a share that shrinks as more are open. With 256 MiB, 1,000
//! connections take about 30 MiB, and 10,000 about 65.

use alloc::vec::Vec;

use crate::types::NetError;

pub(crate) const MIN_BUFFER_BYTES: usize = 4 << 10;
pub(crate) const MAX_BUFFER_BYTES: usize = 4 << 20;

/// The window that a connection starts with, which is the largest that a SYN can offer.
const DEFAULT_RECEIVE_BYTES: usize = u16::MAX as usize;
const DEFAULT_SEND_BYTES: usize = 128 << 10;

/// Each doubling of the number of connections costs the memory divided by this.
const SHARE_DIVISOR: usize = 32;
/// Shares are computed as if this many more connections were open.
const HEADROOM_CONNECTIONS: usize = 16;

/// No window grows by itself beyond the memory divided by this.
const WINDOW_DIVISOR: usize = 64;

pub(crate) struct Budget {
    memory_bytes: usize,
    used_bytes: usize,
}

impl Budget {
    pub fn new(memory_bytes: usize) -> Self {
        Self { memory_bytes, used_bytes: 0 }
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes
    }

    /// The default sizes of the next connection's receive and send buffers.
    pub fn share(&self, connections: usize) -> (usize, usize) {
        let share = self.memory_bytes / SHARE_DIVISOR / (connections + HEADROOM_CONNECTIONS);
        let share = 1 << share.max(MIN_BUFFER_BYTES).ilog2();
        (DEFAULT_RECEIVE_BYTES.min(share), DEFAULT_SEND_BYTES.min(share))
    }

    /// How far a window may grow now. None does once half of the budget is in use.
    pub fn widest_window_bytes(&self) -> usize {
        let is_roomy = self.allows(self.used_bytes);
        if is_roomy { MAX_BUFFER_BYTES.min(self.memory_bytes / WINDOW_DIVISOR) } else { 0 }
    }

    /// Whether `bytes` more would leave half of the memory to everything else.
    pub fn allows(&self, bytes: usize) -> bool {
        self.used_bytes + bytes <= self.memory_bytes / 2
    }

    pub fn charge(&mut self, bytes: usize) {
        self.used_bytes += bytes;
    }

    pub fn refund(&mut self, bytes: usize) {
        self.used_bytes -= bytes;
    }
}

/// A vector of `length` copies of `value`, if there is memory for it.
pub(crate) fn filled<T: Clone>(value: T, length: usize) -> Result<Vec<T>, NetError> {
    let mut items = Vec::new();
    extend_to(&mut items, value, length)?;
    Ok(items)
}

/// Makes `items` at least `length` long.
pub(crate) fn extend_to<T: Clone>(
    items: &mut Vec<T>,
    value: T,
    length: usize,
) -> Result<(), NetError> {
    if length > items.len() {
        items.try_reserve(length - items.len()).map_err(|_| NetError::OutOfMemory)?;
        items.resize(length, value);
    }
    Ok(())
}

//! How much memory sockets' buffers may take.
//!
//! An idle TCP connection has 4 KiB to send from. It takes memory for what arrives only until that is
//! read, and a larger send buffer only while it is written to.

use alloc::vec::Vec;

use crate::types::NetError;

pub(crate) const MIN_BUFFER_BYTES: usize = 4 << 10;
pub(crate) const MAX_BUFFER_BYTES: usize = 4 << 20;

/// The window that a connection starts with, which is the largest that a SYN can offer.
const FIRST_WINDOW_BYTES: usize = u16::MAX as usize;
/// Each doubling of the number of connections promises their peers the memory divided by this.
const SHARE_DIVISOR: usize = 32;
/// Shares are computed as if this many more connections were open.
const HEADROOM_CONNECTIONS: usize = 16;

/// What a send buffer grows to for any writer, unless that is more than the memory divided by this.
const USUAL_SEND_BYTES: usize = 128 << 10;
const USUAL_DIVISOR: usize = 256;
/// No window or buffer grows by itself beyond the memory divided by this.
const WIDEST_DIVISOR: usize = 64;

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

    /// The next connection's first window, which is smaller the more are open.
    pub fn first_window_bytes(&self, connections: usize) -> usize {
        let share = self.memory_bytes / SHARE_DIVISOR / (connections + HEADROOM_CONNECTIONS);
        FIRST_WINDOW_BYTES.min(1 << share.max(MIN_BUFFER_BYTES).ilog2())
    }

    pub fn usual_send_bytes(&self) -> usize {
        (self.memory_bytes / USUAL_DIVISOR).clamp(MIN_BUFFER_BYTES, USUAL_SEND_BYTES)
    }

    pub fn widest_bytes(&self) -> usize {
        MAX_BUFFER_BYTES.min(self.memory_bytes / WIDEST_DIVISOR)
    }

    /// Whether a buffer may grow by `bytes`, and leave a quarter of the budget to what cannot wait.
    pub fn can_spare(&self, bytes: usize) -> bool {
        self.allows(bytes + self.memory_bytes / 8)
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

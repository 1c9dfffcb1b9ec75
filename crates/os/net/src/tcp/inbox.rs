//! What has arrived on a connection, in memory that is taken only while it is needed.
//!
//! smoltcp's buffer cannot be resized, so it is given no payload. The bytes, their order and the
//! window are kept here.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use gates::Sink;
use smoltcp::wire::TcpSeqNumber;

use super::sent::SEGMENT_BYTES;
use crate::budget::{Budget, MAX_BUFFER_BYTES, MIN_BUFFER_BYTES};

/// The scale that lets a window reach [`MAX_BUFFER_BYTES`] (RFC 7323, section 2.3).
pub(super) const WINDOW_SHIFT: u8 = (MAX_BUFFER_BYTES.ilog2() + 1 - u16::BITS) as u8;
/// Small segments share a chunk of this size, so that their memory is near their length.
const MIN_CHUNK_BYTES: usize = 512;
/// What a chunk costs beside its bytes.
const CHUNK_OVERHEAD_BYTES: usize = 64;
/// The most segments that wait for a gap before them to be filled. More are dropped.
const MAX_EARLY_SEGMENTS: usize = 1024;
/// An empty list of chunks keeps its room up to this, which spares each request an allocation.
const SPARE_CHUNKS: usize = 8;
/// A window doubles when its reader has got through this many of its size, and is not behind.
const WINDOWS_PER_DOUBLING: usize = 2;

pub(super) struct Inbox {
    /// The number of the next byte. `None` until the peer's SYN has come.
    pub next: Option<TcpSeqNumber>,
    /// One past the furthest byte for which the peer was ever offered room.
    pub edge: TcpSeqNumber,
    /// The same for the last offer, which is less if the capacity has been lowered.
    offered_edge: TcpSeqNumber,
    pub shift: u8,
    /// The size of the window when nothing is unread.
    pub capacity_bytes: usize,
    chunks: VecDeque<Vec<u8>>,
    /// How much of the first chunk has been read.
    consumed_bytes: usize,
    pub readable_bytes: usize,
    /// Segments beyond a gap, in order. They do not overlap.
    early: Vec<(TcpSeqNumber, Vec<u8>)>,
    read_since_doubling_bytes: usize,
    pub charged_bytes: usize,
}

fn cost(chunk_bytes: usize) -> usize {
    chunk_bytes + CHUNK_OVERHEAD_BYTES
}

impl Inbox {
    pub fn new(capacity_bytes: usize) -> Self {
        Self {
            next: None,
            edge: TcpSeqNumber(0),
            offered_edge: TcpSeqNumber(0),
            shift: WINDOW_SHIFT,
            capacity_bytes,
            chunks: VecDeque::new(),
            consumed_bytes: 0,
            readable_bytes: 0,
            early: Vec::new(),
            read_since_doubling_bytes: 0,
            charged_bytes: 0,
        }
    }

    fn free_bytes(&self, shift: u8) -> usize {
        let free_bytes = self.capacity_bytes.saturating_sub(self.readable_bytes);
        (free_bytes >> shift).min(u16::MAX.into()) << shift
    }

    /// The window to write in a segment, which the peer may fill from then on.
    pub fn offer(&mut self, is_syn: bool) -> u16 {
        // RFC 7323, section 2.2: the window in a SYN is not scaled.
        let shift = if is_syn { 0 } else { self.shift };
        let window_bytes = self.free_bytes(shift);
        if let Some(next) = self.next {
            self.offered_edge = next + window_bytes;
            self.edge = self.edge.max(self.offered_edge);
        }
        (window_bytes >> shift) as u16
    }

    /// Notes the peer's SYN, which has been offered an unscaled window or is about to be.
    pub fn start(&mut self, next: TcpSeqNumber, is_scaled: bool) {
        (self.next, self.edge) = (Some(next), next + self.free_bytes(0));
        self.offered_edge = self.edge;
        self.shift = if is_scaled { WINDOW_SHIFT } else { 0 };
    }

    /// Whether reading has doubled the window that the peer knows, and by a useful amount
    /// (RFC 9293, section 3.8.6.2.2).
    pub fn owes_window_update(&self) -> bool {
        let Some(next) = self.next else { return false };
        let (free, known) = (self.free_bytes(self.shift), self.offered_edge.max(next) - next);
        free >= 2 * known && free >= known + SEGMENT_BYTES
    }

    pub fn has_gap(&self) -> bool {
        !self.early.is_empty()
    }

    /// The run of early bytes that holds `sequence` (RFC 2018, section 4).
    pub fn run_around(&self, sequence: TcpSeqNumber) -> Option<(u32, u32)> {
        let end = |(start, bytes): &(TcpSeqNumber, Vec<u8>)| *start + bytes.len();
        let runs = self.early.chunk_by(|first, second| end(first) == second.0);
        let mut runs = runs.filter_map(|run| Some((run.first()?.0, end(run.last()?))));
        let (start, end) = runs.find(|&(start, end)| start <= sequence && sequence < end)?;
        Some((start.0 as u32, end.0 as u32))
    }

    /// Takes what is new in a payload and within the window, and returns by how much `next` has moved.
    /// What there is no memory for is left for the peer to send again.
    pub fn take(&mut self, sequence: TcpSeqNumber, payload: &[u8], budget: &mut Budget) -> usize {
        let Some(before) = self.next else { return 0 };
        let (start, end) = (sequence.max(before), (sequence + payload.len()).min(self.edge));
        if start >= end {
            return 0;
        }
        if start > before {
            self.keep_early(start, &payload[start - sequence..end - sequence], budget);
            return 0;
        }
        // Bytes that came early stand, and this fills the gaps between them.
        let mut next = before;
        loop {
            let stop = self.early.first().map_or(end, |first| first.0.min(end));
            if next < stop {
                next += self.append(&payload[next - sequence..stop - sequence], budget);
            }
            if self.early.first().is_none_or(|first| first.0 != next)
                || self.chunks.try_reserve(1).is_err()
            {
                break;
            }
            let (_, chunk) = self.early.remove(0);
            next += chunk.len();
            // Otherwise single bytes, early and in order by turns, would take a chunk each.
            match self.add_to_last(&chunk) {
                true => self.refund(&chunk, budget),
                false => self.chunks.push_back(chunk),
            }
        }
        if self.early.is_empty() {
            self.early = Vec::new();
        }
        self.next = Some(next);
        self.readable_bytes += next - before;
        next - before
    }

    fn add_to_last(&mut self, bytes: &[u8]) -> bool {
        let last = self.chunks.back_mut().filter(|it| bytes.len() <= it.capacity() - it.len());
        last.map(|last| last.extend_from_slice(bytes)).is_some()
    }

    fn refund(&mut self, chunk: &Vec<u8>, budget: &mut Budget) {
        self.charged_bytes -= cost(chunk.capacity());
        budget.refund(cost(chunk.capacity()));
    }

    /// Returns how many of the bytes there was memory for.
    fn append(&mut self, mut bytes: &[u8], budget: &mut Budget) -> usize {
        if self.add_to_last(bytes) {
            return bytes.len();
        }
        if !budget.allows(cost(bytes.len())) {
            // Each connection has paid for this much, so none can starve another.
            let room_bytes = MIN_BUFFER_BYTES.saturating_sub(self.readable_bytes);
            bytes = &bytes[..bytes.len().min(room_bytes)];
        }
        if bytes.is_empty() || self.chunks.try_reserve(1).is_err() {
            return 0;
        }
        let Some(chunk) = self.copy(bytes, MIN_CHUNK_BYTES, budget) else { return 0 };
        self.chunks.push_back(chunk);
        bytes.len()
    }

    /// Keeps the first stretch of `bytes` that is not here yet.
    fn keep_early(&mut self, sequence: TcpSeqNumber, bytes: &[u8], budget: &mut Budget) {
        let (mut start, mut end) = (sequence, sequence + bytes.len());
        let mut place = self.early.partition_point(|(other, it)| *other + it.len() <= start);
        while let Some((other, held)) = self.early.get(place) {
            if *other > start {
                end = end.min(*other);
                break;
            }
            (start, place) = (*other + held.len(), place + 1);
        }
        if start < end
            && self.early.len() < MAX_EARLY_SEGMENTS
            && budget.allows(cost(end - start))
            && self.early.try_reserve(1).is_ok()
            && let Some(chunk) = self.copy(&bytes[start - sequence..end - sequence], 0, budget)
        {
            self.early.insert(place, (start, chunk));
        }
    }

    fn copy(&mut self, bytes: &[u8], least_bytes: usize, budget: &mut Budget) -> Option<Vec<u8>> {
        let mut chunk = Vec::new();
        chunk.try_reserve_exact(bytes.len().max(least_bytes)).ok()?;
        chunk.extend_from_slice(bytes);
        self.charged_bytes += cost(chunk.capacity());
        budget.charge(cost(chunk.capacity()));
        Some(chunk)
    }

    pub fn peek(&self, sink: &mut Sink<'_>) -> usize {
        let (mut skipped_bytes, mut bytes) = (self.consumed_bytes, 0);
        for chunk in &self.chunks {
            bytes += sink.extend(&chunk[core::mem::take(&mut skipped_bytes)..]);
            if sink.room() == 0 {
                break;
            }
        }
        bytes
    }

    pub fn read(&mut self, sink: &mut Sink<'_>, budget: &mut Budget) -> usize {
        let bytes = self.peek(sink);
        self.readable_bytes -= bytes;
        self.consumed_bytes += bytes;
        self.read_since_doubling_bytes += bytes;
        while let Some(chunk) = self.chunks.pop_front_if(|it| it.len() <= self.consumed_bytes) {
            self.consumed_bytes -= chunk.len();
            self.refund(&chunk, budget);
        }
        if self.chunks.is_empty() && self.chunks.capacity() > SPARE_CHUNKS {
            self.chunks = VecDeque::new();
        }
        bytes
    }

    /// Widens the window, up to `limit_bytes`, for a reader that keeps up with a stream.
    pub fn grow(&mut self, limit_bytes: usize) {
        if self.readable_bytes == 0
            && self.read_since_doubling_bytes >= WINDOWS_PER_DOUBLING * self.capacity_bytes
        {
            self.read_since_doubling_bytes = 0;
            self.capacity_bytes =
                (2 * self.capacity_bytes).min(limit_bytes).max(self.capacity_bytes);
        }
    }
}

#[cfg(test)]
mod tests;

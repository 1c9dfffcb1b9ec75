//! A queue of messages from one VM to another, each of a few words and some data.
//!
//! A message is one cache line, which its stamp publishes, so the consumer finds it and reads it in
//! one transfer. A stamp is the session plus the message's number: what an earlier session left
//! behind matches nothing, and so nobody has to clear a ring after a reboot.

use core::cell::Cell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::sync::{AtomicU64, Bytes, fence};

pub const WORDS: usize = 6;

#[repr(C, align(64))]
pub struct Slot {
    pub stamp: AtomicU64,
    pub words: [AtomicU64; WORDS],
    pub data_bytes: AtomicU64,
}

/// Apart from its neighbours by the two lines that a CPU may fetch together.
#[repr(C, align(128))]
pub struct Apart(pub AtomicU64);

#[repr(C)]
pub struct Ring<const CELLS: usize, const BYTES: usize> {
    /// The session plus a number of messages that the consumer has finished with.
    pub consumed: Apart,
    /// The session, while the consumer will see a new message without being woken.
    pub watched: Apart,
    pub slots: [Slot; CELLS],
    /// Apart from the slots, so that no data can ever be taken for a message.
    pub data: Bytes<BYTES>,
}

impl<const CELLS: usize, const BYTES: usize> Ring<CELLS, BYTES> {
    /// The most data in one message.
    pub const MAX_DATA_BYTES: usize = BYTES / 4;

    /// Where data at `position` starts, and how many of its `bytes` come before the ring's end.
    #[inline]
    fn split(position: u64, bytes: usize) -> (usize, usize) {
        let offset = (position % BYTES as u64) as usize;
        (offset, bytes.min(BYTES - offset))
    }
}

/// A private copy of a message's words.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub words: [u64; WORDS],
    data_bytes: usize,
}

impl Message {
    /// At most [`Ring::MAX_DATA_BYTES`].
    #[inline]
    pub fn data_bytes(&self) -> usize {
        self.data_bytes
    }
}

/// The sending end's private state. All zeros is that of no session.
pub struct Producer<const CELLS: usize, const BYTES: usize> {
    session: Cell<u64>,
    sent: Cell<u64>,
    freed: Cell<u64>,
    data_sent: Cell<u64>,
    data_freed: Cell<u64>,
    /// For each message that is not yet freed, where its data ends.
    data_ends: [Cell<u64>; CELLS],
}

impl<const CELLS: usize, const BYTES: usize> Default for Producer<CELLS, BYTES> {
    fn default() -> Self {
        let [session, sent, freed, data_sent, data_freed] = Default::default();
        let data_ends = [const { Cell::new(0) }; CELLS];
        Self { session, sent, freed, data_sent, data_freed, data_ends }
    }
}

impl<const CELLS: usize, const BYTES: usize> Producer<CELLS, BYTES> {
    pub fn begin(&self, session: u64) {
        self.session.set(session);
        [&self.sent, &self.freed, &self.data_sent, &self.data_freed]
            .iter()
            .for_each(|it| it.set(0));
    }

    #[inline]
    fn fits(&self, data_bytes: usize) -> bool {
        self.sent.get() - self.freed.get() < CELLS as u64
            && self.data_sent.get() - self.data_freed.get() + data_bytes as u64 <= BYTES as u64
    }

    /// Learns what the consumer has freed. A number that it could not honestly give is ignored.
    #[cold]
    fn reclaim(&self, ring: &Ring<CELLS, BYTES>) {
        let consumed = ring.consumed.0.load(Acquire).wrapping_sub(self.session.get());
        if self.freed.get() < consumed && consumed <= self.sent.get() {
            self.freed.set(consumed);
            self.data_freed.set(self.data_ends[(consumed - 1) as usize % CELLS].get());
        }
    }

    /// False if there is no room. The consumer then gives notice when it has made some.
    #[inline]
    pub fn push(&self, ring: &Ring<CELLS, BYTES>, words: [u64; WORDS], data: &[u8]) -> bool {
        assert!(data.len() <= Ring::<CELLS, BYTES>::MAX_DATA_BYTES);
        if !self.fits(data.len()) {
            self.reclaim(ring);
            if !self.fits(data.len()) {
                return false;
            }
        }
        if !data.is_empty() {
            let (offset, first) = Ring::<CELLS, BYTES>::split(self.data_sent.get(), data.len());
            ring.data.write(offset, &data[..first]);
            if first < data.len() {
                ring.data.write(0, &data[first..]);
            }
            self.data_sent.update(|sent| sent + data.len() as u64);
        }
        let number = self.sent.replace(self.sent.get() + 1);
        self.data_ends[number as usize % CELLS].set(self.data_sent.get());
        let slot = &ring.slots[number as usize % CELLS];
        slot.words.iter().zip(words).for_each(|(word, value)| word.store(value, Relaxed));
        slot.data_bytes.store(data.len() as u64, Relaxed);
        slot.stamp.store(self.session.get().wrapping_add(number), Release);
        true
    }

    /// Whether the consumer has to be woken to see what has been pushed.
    #[inline]
    pub fn needs_notice(&self, ring: &Ring<CELLS, BYTES>) -> bool {
        // Pairs with the fence in `Consumer::look_away`: one of the two sees what the other wrote.
        fence(SeqCst);
        ring.watched.0.load(Relaxed) != self.session.get()
    }
}

/// The receiving end's private state. All zeros is that of no session.
#[derive(Default)]
pub struct Consumer<const CELLS: usize, const BYTES: usize> {
    session: Cell<u64>,
    taken: Cell<u64>,
    data_taken: Cell<u64>,
    /// How much of each the producer has been told of.
    told: Cell<u64>,
    data_told: Cell<u64>,
    watching: Cell<bool>,
}

impl<const CELLS: usize, const BYTES: usize> Consumer<CELLS, BYTES> {
    pub fn begin(&self, session: u64) {
        self.session.set(session);
        [&self.taken, &self.data_taken, &self.told, &self.data_told]
            .iter()
            .for_each(|it| it.set(0));
        self.watching.set(false);
    }

    #[inline]
    fn next<'a>(&self, ring: &'a Ring<CELLS, BYTES>) -> Option<&'a Slot> {
        let slot = &ring.slots[self.taken.get() as usize % CELLS];
        (slot.stamp.load(Acquire) == self.session.get().wrapping_add(self.taken.get()))
            .then_some(slot)
    }

    #[inline]
    pub fn has_message(&self, ring: &Ring<CELLS, BYTES>) -> bool {
        self.next(ring).is_some()
    }

    /// Copies the next message's words, and leaves it for [`Self::take`].
    #[inline]
    pub fn peek(&self, ring: &Ring<CELLS, BYTES>) -> Option<Message> {
        let slot = self.next(ring)?;
        let most_bytes = Ring::<CELLS, BYTES>::MAX_DATA_BYTES as u64;
        Some(Message {
            words: slot.words.each_ref().map(|word| word.load(Relaxed)),
            data_bytes: slot.data_bytes.load(Relaxed).min(most_bytes) as usize,
        })
    }

    /// Finishes with the `message` just peeked at, and copies as much of its data as fits in `room`.
    /// Returns whether to wake the producer, which may be waiting for room.
    #[inline]
    #[must_use]
    pub fn take(&self, ring: &Ring<CELLS, BYTES>, message: &Message, room: &mut [u8]) -> bool {
        let bytes = room.len().min(message.data_bytes);
        if bytes != 0 {
            let (offset, first) = Ring::<CELLS, BYTES>::split(self.data_taken.get(), bytes);
            ring.data.read(offset, &mut room[..first]);
            if first < bytes {
                ring.data.read(0, &mut room[first..bytes]);
            }
        }
        self.taken.update(|taken| taken + 1);
        self.data_taken.update(|taken| taken.wrapping_add(message.data_bytes as u64));

        // Half of each is then always free once the ring is empty, and that holds any message.
        let due = self.taken.get() - self.told.get() >= CELLS as u64 / 2
            || self.data_taken.get().wrapping_sub(self.data_told.get()) >= BYTES as u64 / 2;
        if due {
            self.told.set(self.taken.get());
            self.data_told.set(self.data_taken.get());
            ring.consumed.0.store(self.session.get().wrapping_add(self.taken.get()), Release);
        }
        due
    }

    /// Spares the producer from waking this side, until [`Self::look_away`].
    #[inline]
    pub fn watch(&self, ring: &Ring<CELLS, BYTES>) {
        if !self.watching.replace(true) {
            ring.watched.0.store(self.session.get(), Relaxed);
        }
    }

    /// Asks to be woken for the next message. One more look at the ring is due before sleeping.
    pub fn look_away(&self, ring: &Ring<CELLS, BYTES>) {
        if self.watching.replace(false) {
            ring.watched.0.store(0, Relaxed);
        }
        fence(SeqCst);
    }
}

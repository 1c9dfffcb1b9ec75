//! One cache line that carries a call with no data, and then its answer.
//!
//! A line that goes back and forth costs about half as much as a line each way. A call's stamp is the
//! session plus twice its number, and its answer's is one more. The caller makes no other call here
//! until it has the answer, which may also come by another way.

use core::cell::Cell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::queue::WORDS;
use crate::sync::AtomicU64;

pub const ANSWER_WORDS: usize = 2;

#[derive(Default)]
#[repr(C, align(128))]
pub struct Hatch {
    pub stamp: AtomicU64,
    pub words: [AtomicU64; WORDS],
}

/// The stamp of one call.
#[derive(Clone, Copy)]
pub struct Ticket(pub u64);

impl Hatch {
    #[inline]
    fn put(&self, stamp: u64, words: &[u64]) {
        self.words.iter().zip(words).for_each(|(word, &value)| word.store(value, Relaxed));
        self.stamp.store(stamp, Release);
    }

    #[inline]
    fn get<const N: usize>(&self, stamp: u64) -> Option<[u64; N]> {
        let words = || core::array::from_fn(|index| self.words[index].load(Relaxed));
        (self.stamp.load(Acquire) == stamp).then(words)
    }

    #[inline]
    pub fn answer(&self, call: Ticket, words: [u64; ANSWER_WORDS]) {
        self.put(call.0.wrapping_add(1), &words);
    }

    #[inline]
    pub fn answer_to(&self, call: Ticket) -> Option<[u64; ANSWER_WORDS]> {
        self.get(call.0.wrapping_add(1))
    }
}

/// Either end's private state: the stamp of the next call.
#[derive(Default)]
pub struct Turn(Cell<u64>);

impl Turn {
    pub fn begin(&self, session: u64) {
        self.0.set(session);
    }

    #[inline]
    fn advance(&self) -> Ticket {
        Ticket(self.0.replace(self.0.get().wrapping_add(2)))
    }

    #[inline]
    pub fn call(&self, hatch: &Hatch, words: [u64; WORDS]) -> Ticket {
        hatch.put(self.0.get(), &words);
        self.advance()
    }

    #[inline]
    pub fn has_call(&self, hatch: &Hatch) -> bool {
        hatch.stamp.load(Acquire) == self.0.get()
    }

    #[inline]
    pub fn take_call(&self, hatch: &Hatch) -> Option<(Ticket, [u64; WORDS])> {
        hatch.get(self.0.get()).map(|words| (self.advance(), words))
    }
}

//! Sets of threads, as bits.

use monitor::thread::MAX_THREADS;

const WORD_BITS: usize = u64::BITS as usize;
const WORDS: usize = MAX_THREADS.div_ceil(WORD_BITS);

#[derive(Clone, Copy)]
pub struct ThreadSet([u64; WORDS]);

impl ThreadSet {
    pub const EMPTY: Self = Self([0; WORDS]);
    pub const ALL: Self = Self([u64::MAX; WORDS]);

    pub fn contains(&self, thread: usize) -> bool {
        self.0[thread / WORD_BITS] & bit(thread) != 0
    }

    pub fn is_empty(&self) -> bool {
        self.0 == Self::EMPTY.0
    }

    pub fn insert(&mut self, thread: usize) {
        self.0[thread / WORD_BITS] |= bit(thread);
    }

    /// Returns whether the thread was in the set.
    pub fn remove(&mut self, thread: usize) -> bool {
        let present = self.contains(thread);
        self.0[thread / WORD_BITS] &= !bit(thread);
        present
    }

    pub fn members(self) -> impl Iterator<Item = usize> {
        (0..WORDS).flat_map(move |word| ones(self.0[word]).map(move |bit| word * WORD_BITS + bit))
    }
}

fn bit(thread: usize) -> u64 {
    1 << (thread % WORD_BITS)
}

/// The positions of the bits that are set, lowest first.
pub fn ones(mut word: u64) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let position = word.trailing_zeros() as usize;
        word &= word.checked_sub(1)?;
        Some(position)
    })
}

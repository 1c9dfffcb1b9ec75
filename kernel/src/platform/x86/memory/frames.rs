//! Which frames of physical memory are free, and how many owners the others have.
//!
//! The monitor cannot see a frame that it has not mapped, so the record is a bitmap and not a list
//! through the frames. The lowest frame goes first, which keeps the host's share of memory small.

use core::ops::Range;

use abi::layout::PAGE_BYTES;

const WORD_BITS: u64 = u64::BITS as u64;

pub struct Frames<'a> {
    /// A bit for each frame, set when it is free, and then the summary: a bit for each of those
    /// words, set when it is not zero.
    words: &'a mut [u64],
    summary_start: usize,
    /// No word of the summary before this one has a bit set.
    first_useful: usize,
    free_count: u64,
    /// For each frame, its owners beyond the first. Empty until something is shared. A count that
    /// reaches the top stays there.
    others: &'a mut [u32],
}

impl<'a> Frames<'a> {
    pub const fn empty() -> Self {
        Self { words: &mut [], summary_start: 0, first_useful: 0, free_count: 0, others: &mut [] }
    }

    /// How many words describe the memory below `end`.
    pub fn words_for(end: u64) -> usize {
        let bitmap = Self::bitmap_words(end);
        bitmap + bitmap.div_ceil(WORD_BITS as usize)
    }

    /// Starts with no frame free. `words` is [`Self::words_for`] long.
    pub fn new(words: &'a mut [u64], end: u64) -> Self {
        words.fill(0);
        Self { words, summary_start: Self::bitmap_words(end), ..Self::empty() }
    }

    /// Continues with the same words at another address.
    pub fn relocate(&mut self, words: &'a mut [u64]) {
        self.words = words;
    }

    pub fn free_count(&self) -> u64 {
        self.free_count
    }

    /// Frees the whole frames within a range.
    pub fn add(&mut self, range: Range<u64>) {
        let (mut number, end) = (range.start.div_ceil(PAGE_BYTES), range.end / PAGE_BYTES);
        while number < end {
            let bit = number % WORD_BITS;
            let count = (WORD_BITS - bit).min(end - number);
            self.set_free(number / WORD_BITS, u64::MAX >> (WORD_BITS - count) << bit);
            number += count;
        }
    }

    /// How many counts [`Self::count_owners`] needs. None once it has them.
    pub fn counts_wanted(&self) -> Option<usize> {
        self.others.is_empty().then_some(self.summary_start * WORD_BITS as usize)
    }

    /// Allows [`Self::share`] from now on. The counts are zeros.
    pub fn count_owners(&mut self, counts: &'a mut [u32]) {
        self.others = counts;
    }

    /// Gives a frame that is in use one more owner.
    pub fn share(&mut self, frame: u64) {
        let others = &mut self.others[(frame / PAGE_BYTES) as usize];
        *others = others.saturating_add(1);
    }

    pub fn is_shared(&self, frame: u64) -> bool {
        self.others.get((frame / PAGE_BYTES) as usize).is_some_and(|&others| others != 0)
    }

    /// Takes one owner from a frame, and frees it if that was the last.
    pub fn give_back(&mut self, frame: u64) {
        let number = frame / PAGE_BYTES;
        match self.others.get_mut(number as usize) {
            None | Some(0) => self.set_free(number / WORD_BITS, 1 << (number % WORD_BITS)),
            Some(&mut u32::MAX) => {}
            Some(others) => *others -= 1,
        }
    }

    /// The address of a frame, if more than `keep` are free.
    pub fn take(&mut self, keep: u64) -> Option<u64> {
        if self.free_count <= keep {
            return None;
        }
        let (bitmap, summary) = self.words.split_at_mut(self.summary_start);
        self.first_useful += summary[self.first_useful..].iter().position(|&word| word != 0)?;
        let group = &mut summary[self.first_useful];
        let index = self.first_useful * WORD_BITS as usize + group.trailing_zeros() as usize;
        let word = &mut bitmap[index];
        let number = index as u64 * WORD_BITS + u64::from(word.trailing_zeros());
        *word &= *word - 1;
        if *word == 0 {
            *group &= *group - 1;
        }
        self.free_count -= 1;
        Some(number * PAGE_BYTES)
    }

    fn bitmap_words(end: u64) -> usize {
        end.div_ceil(PAGE_BYTES * WORD_BITS) as usize
    }

    fn set_free(&mut self, index: u64, bits: u64) {
        let (bitmap, summary) = self.words.split_at_mut(self.summary_start);
        let (word, group) = (&mut bitmap[index as usize], (index / WORD_BITS) as usize);
        self.free_count += u64::from((bits & !*word).count_ones());
        *word |= bits;
        summary[group] |= 1 << (index % WORD_BITS);
        self.first_useful = self.first_useful.min(group);
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec;

    use super::*;

    #[test]
    fn a_frame_is_free_once_its_last_owner_has_given_it_back() {
        let mut words = vec![0; Frames::words_for(0x3000)];
        let mut frames = Frames::new(&mut words, 0x3000);
        frames.add(0x2000..0x3000);
        let mut counts = vec![0; frames.counts_wanted().unwrap()];
        frames.count_owners(&mut counts);
        let frame = frames.take(0).unwrap();
        frames.share(frame);
        assert!(frames.is_shared(frame) && frames.counts_wanted().is_none());
        frames.give_back(frame);
        assert!(!frames.is_shared(frame) && frames.take(0).is_none());
        frames.give_back(frame);
        assert_eq!(frames.take(0), Some(frame));
    }

    #[test]
    fn each_whole_frame_is_handed_out_once_lowest_first() {
        let end = 5 << 30;
        let mut words = vec![u64::MAX; Frames::words_for(end)];
        let mut frames = Frames::new(&mut words, end);
        frames.add(0x800..0x9_fc00);
        frames.add(end - (1 << 20)..end);
        let expected = (0x1000..0x9_f000).chain(end - (1 << 20)..end).step_by(PAGE_BYTES as usize);
        assert!(core::iter::from_fn(|| frames.take(0)).eq(expected));

        frames.give_back(end - PAGE_BYTES);
        frames.give_back(0x3000);
        assert_eq!(frames.take(1), Some(0x3000));
        assert_eq!(frames.take(1), None);
        assert_eq!(frames.take(0), Some(end - PAGE_BYTES));
    }
}

//! A set of offsets in a file.

use alloc::vec::Vec;
use core::ops::Range;

use super::common;
use crate::errno::Result;

/// In order. No two touch.
#[derive(Default)]
pub struct Ranges(Vec<Range<u64>>);

impl Ranges {
    pub fn add(&mut self, range: Range<u64>) -> Result<()> {
        self.0.try_reserve(1)?;
        let first = self.0.partition_point(|it| it.end < range.start);
        let after = self.0.partition_point(|it| it.start <= range.end);
        let joined =
            self.0.drain(first..after).fold(range, |a, b| a.start.min(b.start)..a.end.max(b.end));
        self.0.insert(first, joined);
        Ok(())
    }

    /// The parts of `range` that are in the set.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let first = self.0.partition_point(|it| it.end <= range.start);
        self.0[first..].iter().map(move |it| common(it, &range)).take_while(|it| !it.is_empty())
    }

    /// The parts of `range` that are not.
    pub fn missing(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let mut from = range.start;
        self.within(range.clone())
            .chain(core::iter::once(range.end..range.end))
            .map(move |it| core::mem::replace(&mut from, it.end)..it.start)
            .filter(|it| !it.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_agrees_with_a_set_of_numbers(
            added in prop::collection::vec((0..48u64, 1..8u64), 0..12),
            (start, length) in (0..48u64, 0..24u64),
        ) {
            let (mut ranges, mut numbers) = (Ranges::default(), BTreeSet::new());
            for (start, length) in added {
                ranges.add(start..start + length).unwrap();
                numbers.extend(start..start + length);
            }
            let asked = start..start + length;
            let (within, missing): (Vec<_>, Vec<_>) = asked.clone().partition(|it| numbers.contains(it));
            prop_assert!(ranges.within(asked.clone()).flatten().eq(within));
            prop_assert!(ranges.missing(asked).flatten().eq(missing));
            prop_assert!(ranges.0.windows(2).all(|pair| pair[0].end < pair[1].start));
        }
    }
}

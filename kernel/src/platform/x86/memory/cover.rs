//! The shape of the page tables, and the fewest entries that govern a range and nothing else.

use core::ops::Range;

use abi::layout::PAGE_BYTES;

pub const ENTRIES: u64 = 512;
/// Level 1 is the last, whose entries are pages.
pub const ROOT_LEVEL: u32 = 4;

/// The bytes under one entry.
pub const fn span(level: u32) -> u64 {
    PAGE_BYTES << (9 * (level - 1))
}

/// Neighbouring entries of one table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Run {
    pub level: u32,
    pub start: u64,
    pub count: usize,
}

impl Run {
    /// The entries of the table that the entry for `start` at `level` points to.
    pub fn under(level: u32, start: u64) -> Self {
        Self { level: level - 1, start, count: ENTRIES as usize }
    }

    pub fn address(self, index: usize) -> u64 {
        self.start + index as u64 * span(self.level)
    }
}

/// `range` is whole pages.
pub fn cover(range: Range<u64>) -> impl Iterator<Item = Run> {
    let mut start = range.start;
    core::iter::from_fn(move || {
        let fits =
            |&level: &u32| start.is_multiple_of(span(level)) && start + span(level) <= range.end;
        let level = (1..=ROOT_LEVEL).rev().find(fits)?;
        let left_in_table = ENTRIES - start / span(level) % ENTRIES;
        let count = left_in_table.min((range.end - start) / span(level)) as usize;
        let run = Run { level, start, count };
        start = run.address(count);
        Some(run)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_tile_a_range_with_the_largest_entries_that_fit() {
        let (start, end) = (span(3) - span(2) - 0x2000, 3 * span(3) + 0x1000);
        let expected =
            [(1, start, 2), (2, start + 0x2000, 1), (3, span(3), 2), (1, 3 * span(3), 1)];
        assert!(cover(start..end).map(|run| (run.level, run.start, run.count)).eq(expected));
        assert!(cover(0..8 * span(4)).eq([Run { level: 4, start: 0, count: 8 }]));
        assert_eq!(cover(0x1000..0x1000).count(), 0);
    }

    #[test]
    fn no_run_leaves_its_table() {
        let runs = cover(span(2) - 0x1000..span(2) + 0x3000);
        assert!(runs.map(|run| (run.level, run.count)).eq([(1, 1), (1, 3)]));
    }
}

//! The table of what is mapped where, and the choice of free addresses.

use alloc::collections::{BTreeMap, BTreeSet};
use core::ops::Range;

use monitor::app::Protection;

/// What an area's pages first held, which decides what may be done to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    Anonymous,
    /// `MAP_SHARED | MAP_ANONYMOUS`, whose contents outlive `MADV_DONTNEED`.
    Shared,
    /// A private copy of part of a file.
    File,
    /// A copy that is kept in step with its file: see [`super::views`].
    SharedFile,
    /// The linked program, which the plan lays out.
    Image,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Area {
    pub protection: Protection,
    pub backing: Backing,
}

/// Disjoint ranges. Neighbours that are alike are merged.
pub struct Areas {
    /// From each start to its end and area.
    mapped: BTreeMap<u64, (u64, Area)>,
    /// The size and start of each unmapped run of `placement`.
    gaps: BTreeSet<(u64, u64)>,
    placement: Range<u64>,
}

impl Areas {
    /// An empty table, which chooses addresses within `placement`.
    pub fn new(placement: Range<u64>) -> Self {
        let gaps = BTreeSet::from([(placement.end - placement.start, placement.start)]);
        Self { mapped: BTreeMap::new(), gaps, placement }
    }

    pub fn len(&self) -> usize {
        self.mapped.len()
    }

    pub fn at(&self, address: u64) -> Option<(Range<u64>, Area)> {
        let (&start, &(end, area)) = self.mapped.range(..=address).next_back()?;
        (address < end).then_some((start..end, area))
    }

    /// Whether every byte of `range` is in an area that `accept` likes.
    pub fn all(&self, range: Range<u64>, accept: impl Fn(Area) -> bool) -> bool {
        let mut next = range.start;
        while next < range.end {
            match self.at(next) {
                Some((found, area)) if accept(area) => next = found.end,
                _ => return false,
            }
        }
        true
    }

    pub fn is_free(&self, range: Range<u64>) -> bool {
        self.mapped.range(..range.end).next_back().is_none_or(|(_, &(end, _))| end <= range.start)
    }

    /// The start of the top `bytes` of the smallest gap that has them.
    pub fn find_free(&self, bytes: u64) -> Option<u64> {
        self.gaps.range((bytes, 0)..).next().map(|&(size, start)| start + size - bytes)
    }

    /// Makes `range`, which is not empty, hold `area` or nothing, whatever it held.
    pub fn set(&mut self, range: Range<u64>, area: Option<Area>) {
        self.update_gaps(&range, |gaps, gap| gaps.remove(&gap));
        self.split(range.start);
        self.split(range.end);
        self.mapped.extract_if(range.clone(), |_, _| true).for_each(drop);
        if let Some(area) = area {
            self.mapped.insert(range.start, (range.end, area));
            self.merge(range.start);
            self.merge(range.end);
        }
        self.update_gaps(&range, BTreeSet::insert);
    }

    /// Changes the protection of a range that is wholly mapped.
    pub fn protect(&mut self, mut range: Range<u64>, protection: Protection) {
        while !range.is_empty()
            && let Some((found, area)) = self.at(range.start)
        {
            let end = found.end.min(range.end);
            self.set(range.start..end, Some(Area { protection, ..area }));
            range.start = end;
        }
    }

    fn split(&mut self, address: u64) {
        if let Some((found, area)) = self.at(address) {
            self.mapped.insert(found.start, (address, area));
            self.mapped.insert(address, (found.end, area));
        }
    }

    fn merge(&mut self, address: u64) {
        if let Some(&(end, area)) = self.mapped.get(&address)
            && let Some((_, below)) = self.mapped.range_mut(..address).next_back()
            && *below == (address, area)
        {
            below.0 = end;
            self.mapped.remove(&address);
        }
    }

    /// Applies `change` to each gap that overlaps or borders on `range`.
    fn update_gaps(
        &mut self,
        range: &Range<u64>,
        change: impl Fn(&mut BTreeSet<(u64, u64)>, (u64, u64)) -> bool,
    ) {
        let below = self.mapped.range(..range.start).next_back();
        let mut from = below.map_or(0, |(_, &(end, _))| end);
        let above = self.mapped.range(range.start..).map(|(&start, &(end, _))| start..end);
        for next in above.chain(core::iter::once(u64::MAX..u64::MAX)) {
            if from > range.end {
                break;
            }
            let (start, end) = (from.max(self.placement.start), next.start.min(self.placement.end));
            if start < end {
                change(&mut self.gaps, (end - start, start));
            }
            from = next.end;
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use proptest::prelude::*;

    use super::*;

    fn area(protection: Protection) -> Area {
        Area { protection, backing: Backing::Anonymous }
    }

    #[test]
    fn placement_goes_downwards_and_reuses_holes() {
        let mut areas = Areas::new(100..200);
        for expected in [190, 180, 170] {
            assert_eq!(areas.find_free(10), Some(expected));
            areas.set(expected..expected + 10, Some(area(Protection::READ)));
        }
        assert_eq!(areas.len(), 1);
        areas.set(180..190, None);
        assert_eq!(areas.find_free(10), Some(180));
        assert_eq!(areas.find_free(11), Some(159));
        assert_eq!(areas.find_free(71), None);
    }

    #[test]
    fn protecting_splits_and_restoring_merges() {
        let mut areas = Areas::new(0..100);
        areas.set(10..40, Some(area(Protection::READ)));
        areas.protect(20..30, Protection::empty());
        assert_eq!(areas.len(), 3);
        assert!(!areas.all(10..21, |it| it.protection.contains(Protection::READ)));
        areas.protect(15..35, Protection::READ);
        assert_eq!(areas.at(25), Some((10..40, area(Protection::READ))));
    }

    proptest! {
        #[test]
        fn the_table_agrees_with_an_array_of_pages(
            edits in prop::collection::vec((0..48u64, 1..16u64, 0..3u64), 0..40),
        ) {
            let mut areas = Areas::new(8..56);
            let mut pages = [None; 64];
            for (start, length, kind) in edits {
                let new = (kind > 0).then(|| area(Protection::from_bits_truncate(kind)));
                areas.set(start..start + length, new);
                pages[start as usize..][..length as usize].fill(new);
            }
            let found: Vec<_> = (0..64).map(|page| areas.at(page).map(|it| it.1)).collect();
            prop_assert_eq!(&found, &pages);
            prop_assert_eq!(areas.len(), pages.chunk_by(|a, b| a == b).filter(|run| run[0].is_some()).count());
            let mut gaps = BTreeSet::new();
            let mut start = 8;
            for run in pages[8..56].chunk_by(|a, b| a == b) {
                if run[0].is_none() {
                    gaps.insert((run.len() as u64, start));
                }
                start += run.len() as u64;
            }
            prop_assert_eq!(areas.gaps, gaps);
        }
    }
}

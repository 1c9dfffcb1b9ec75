//! The table of what is mapped where, and the choice of free addresses.

use alloc::collections::{BTreeMap, BTreeSet};
use core::ops::Range;

use super::Area;

/// The parts of the address space in which addresses are chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Zone {
    /// For `MAP_32BIT`.
    Low,
    General,
    /// For what may come to hold code: the place for its stubs is in no zone.
    Code,
}

const ZONES: [Zone; 3] = [Zone::Low, Zone::General, Zone::Code];

/// The zone, size and start of a run of free addresses.
type Gap = (Zone, u64, u64);

/// Disjoint ranges. Neighbours that are alike are merged.
#[derive(Clone)]
pub struct Areas {
    /// From each start to its end and area.
    mapped: BTreeMap<u64, (u64, Area)>,
    gaps: BTreeSet<Gap>,
    zones: [Range<u64>; ZONES.len()],
}

impl Areas {
    /// An empty table. `zones` are in the order of [`Zone`].
    pub fn new(zones: [Range<u64>; ZONES.len()]) -> Self {
        let mut areas = Self { mapped: BTreeMap::new(), gaps: BTreeSet::new(), zones };
        areas.update_gaps(&(0..1), BTreeSet::insert);
        areas
    }

    pub fn len(&self) -> usize {
        self.mapped.len()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Range<u64>, &Area)> {
        self.mapped.iter().map(|(&start, (end, area))| (start..*end, area))
    }

    pub fn at(&self, address: u64) -> Option<(Range<u64>, &Area)> {
        let (&start, (end, area)) = self.mapped.range(..=address).next_back()?;
        (address < *end).then_some((start..*end, area))
    }

    /// The parts of areas that lie in `range`.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, &Area)> {
        let first = self.at(range.start).map_or(range.start, |(found, _)| found.start);
        self.mapped
            .range(first..)
            .map(move |(&start, (end, area))| (start.max(range.start)..range.end.min(*end), area))
            .take_while(|(part, _)| !part.is_empty())
    }

    /// Takes the first part of an area off the front of `range`, for a caller that edits as it goes.
    pub fn take_next(&self, range: &mut Range<u64>) -> Option<(Range<u64>, Area)> {
        let (part, area) = self.within(range.clone()).next()?;
        range.start = part.end;
        Some((part, area.clone()))
    }

    /// Whether every byte of `range` is in an area that `accept` likes.
    pub fn all(&self, range: Range<u64>, accept: impl Fn(&Area) -> bool) -> bool {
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

    /// The start of the top `bytes` of the smallest gap that has them. Code can also go elsewhere.
    pub fn find_free(&self, zone: Zone, bytes: u64) -> Option<u64> {
        match self.gaps.range((zone, bytes, 0)..=(zone, u64::MAX, u64::MAX)).next() {
            Some(&(_, size, start)) => Some(start + size - bytes),
            None if zone == Zone::Code => self.find_free(Zone::General, bytes),
            None => None,
        }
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

    /// Applies `change` to whatever is mapped in `range`.
    pub fn change(&mut self, mut range: Range<u64>, change: impl Fn(&mut Area)) {
        while let Some((part, mut area)) = self.take_next(&mut range) {
            change(&mut area);
            self.split(part.start);
            self.split(part.end);
            self.mapped.insert(part.start, (part.end, area));
            self.merge(part.start);
            self.merge(part.end);
        }
    }

    fn split(&mut self, address: u64) {
        if let Some((_, (end, area))) = self.mapped.range_mut(..address).next_back()
            && address < *end
        {
            let upper = (core::mem::replace(end, address), area.clone());
            self.mapped.insert(address, upper);
        }
    }

    fn merge(&mut self, address: u64) {
        let mut downwards = self.mapped.range_mut(..=address).rev();
        if let Some((&start, (end, area))) = downwards.next()
            && let Some((_, (lower_end, lower))) = downwards.next()
            && (start, *lower_end) == (address, address)
            && lower == area
        {
            *lower_end = *end;
            self.mapped.remove(&address);
        }
    }

    /// Applies `change` to each gap that overlaps or borders on `range`.
    fn update_gaps(
        &mut self,
        range: &Range<u64>,
        change: impl Fn(&mut BTreeSet<Gap>, Gap) -> bool,
    ) {
        let below = self.mapped.range(..range.start).next_back();
        let mut from = below.map_or(0, |(_, &(end, _))| end);
        let above = self.mapped.range(range.start..).map(|(&start, &(end, _))| start..end);
        for next in above.chain(core::iter::once(u64::MAX..u64::MAX)) {
            if from > range.end {
                break;
            }
            for (zone, bounds) in ZONES.into_iter().zip(&self.zones) {
                let (start, end) = (from.max(bounds.start), next.start.min(bounds.end));
                if start < end {
                    change(&mut self.gaps, (zone, end - start, start));
                }
            }
            from = next.end;
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use monitor::app::Protection;
    use proptest::prelude::*;

    use super::*;

    const READABLE: Area = Area::anonymous(Protection::READ);

    fn general(zone: Range<u64>) -> Areas {
        Areas::new([0..0, zone, 0..0])
    }

    #[test]
    fn placement_goes_downwards_and_reuses_holes() {
        let mut areas = general(100..200);
        for expected in [190, 180, 170] {
            assert_eq!(areas.find_free(Zone::General, 10), Some(expected));
            areas.set(expected..expected + 10, Some(READABLE));
        }
        assert_eq!(areas.len(), 1);
        areas.set(180..190, None);
        assert_eq!(areas.find_free(Zone::General, 10), Some(180));
        assert_eq!(areas.find_free(Zone::General, 11), Some(159));
        assert_eq!(areas.find_free(Zone::General, 71), None);
    }

    #[test]
    fn only_code_overflows_into_the_general_zone() {
        let areas = Areas::new([0..10, 10..100, 100..110]);
        assert_eq!(areas.find_free(Zone::Code, 10), Some(100));
        assert_eq!(areas.find_free(Zone::Code, 11), Some(89));
        assert_eq!(areas.find_free(Zone::Low, 11), None);
    }

    #[test]
    fn protecting_splits_and_restoring_merges() {
        let mut areas = general(0..100);
        areas.set(10..40, Some(READABLE));
        areas.change(20..30, |area| area.protection = Protection::empty());
        assert_eq!(areas.len(), 3);
        assert!(!areas.all(10..21, |it| it.protection.contains(Protection::READ)));
        areas.change(15..35, |area| area.protection = Protection::READ);
        assert!(areas.at(25) == Some((10..40, &READABLE)));
    }

    proptest! {
        #[test]
        fn the_table_agrees_with_an_array_of_pages(
            edits in prop::collection::vec((0..48u64, 1..16u64, 0..4u64), 0..40),
        ) {
            let mut areas = general(8..56);
            let mut pages = [None; 64];
            for (start, length, kind) in edits {
                let edited = &mut pages[start as usize..][..length as usize];
                if kind == 3 {
                    areas.change(start..start + length, |area| area.protection = Protection::READ);
                    edited.iter_mut().flatten().for_each(|page| *page = Protection::READ);
                } else {
                    let new = (kind > 0).then(|| Protection::from_bits_truncate(kind));
                    areas.set(start..start + length, new.map(Area::anonymous));
                    edited.fill(new);
                }
            }
            let found: Vec<_> = (0..64).map(|page| areas.at(page).map(|it| it.1.protection)).collect();
            prop_assert_eq!(&found, &pages);
            prop_assert_eq!(areas.len(), pages.chunk_by(|a, b| a == b).filter(|run| run[0].is_some()).count());
            let mut gaps = BTreeSet::new();
            let mut start = 8;
            for run in pages[8..56].chunk_by(|a, b| a == b) {
                if run[0].is_none() {
                    gaps.insert((Zone::General, run.len() as u64, start));
                }
                start += run.len() as u64;
            }
            prop_assert_eq!(areas.gaps, gaps);
        }
    }
}

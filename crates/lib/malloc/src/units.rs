//! Runs of units, and when they get and lose their memory.

use zerocopy::FromZeros;

use crate::list::{Linked, Links, List};
use crate::table::Table;
use crate::{Result, pages};

pub const UNIT_BYTES: usize = 64 << 10;
const MAX_RUN_UNITS: usize = 16;
pub const MAX_RUN_BYTES: usize = MAX_RUN_UNITS * UNIT_BYTES;

/// A group is one large page.
const GROUP_UNITS: usize = u32::BITS as usize;
const GROUP_BYTES: usize = GROUP_UNITS * UNIT_BYTES;

/// Four times the largest machine's memory, as a unit need not be full and a group keeps its kind.
pub const MAX_UNITS: usize = (256 << 30) / UNIT_BYTES;

/// With this many dense units in use, a large page that is nearly empty is worth its memory.
const LARGE_PAGES_FROM_UNITS: usize = 2 * GROUP_UNITS;

/// Free units keep their memory while they are at most this many, and an eighth of those in use.
const KEPT_UNITS: usize = MAX_RUN_UNITS;

#[derive(Clone, Copy, PartialEq, FromZeros)]
#[repr(u8)]
pub enum Kind {
    /// Buffers, of which programs often touch only the start. A large page would back all of them.
    Sparse = 0,
    /// Small blocks, which touch every page.
    Dense,
}

/// Each mask has a bit for each unit.
#[derive(FromZeros)]
struct Group {
    free: u32,
    /// Free, and used since it was mapped.
    dirty: u32,
    /// The system has agreed to back it.
    mapped: u32,
    kind: Kind,
    links: Links,
}

impl Linked for Group {
    fn links(&mut self) -> &mut Links {
        &mut self.links
    }
}

fn mask(first: usize, count: usize) -> u32 {
    u32::MAX >> (GROUP_UNITS - count) << first
}

/// Where the first `count` bits in a row start.
fn find_run(bits: u32, count: usize) -> Option<usize> {
    let starts = (1..count).fold(bits, |starts, _| starts & starts >> 1);
    (starts != 0).then(|| starts.trailing_zeros() as usize)
}

/// The start and length of each row of bits.
fn runs(mut bits: u32) -> impl Iterator<Item = (usize, usize)> {
    core::iter::from_fn(move || {
        let first = find_run(bits, 1)?;
        let count = (bits >> first).trailing_ones() as usize;
        bits &= !mask(first, count);
        Some((first, count))
    })
}

pub struct Units {
    /// The address of the first.
    pub start: usize,
    groups: Table<Group, { MAX_UNITS / GROUP_UNITS }>,
    /// For each kind, its groups by their longest free run.
    lists: [[List; MAX_RUN_UNITS + 1]; 2],
    /// For each kind, the units in use.
    used: [usize; 2],
    dirty: usize,
}

impl Units {
    pub const EMPTY: Self = Self {
        start: 0,
        groups: Table::EMPTY,
        lists: [[List::EMPTY; _]; _],
        used: [0; _],
        dirty: 0,
    };

    pub fn address(&self, unit: usize) -> usize {
        self.start + unit * UNIT_BYTES
    }

    /// The first of `count` units in a row, and whether they hold zeros.
    pub fn take(&mut self, count: usize, kind: Kind) -> Result<(usize, bool)> {
        let fitting = self.lists[kind as usize][count..].iter().find_map(|list| list.first());
        let index = fitting.map_or_else(|| self.add_group(kind), Ok)?;
        let Group { free, dirty, .. } = self.groups[index];
        let first = find_run(dirty, count).or_else(|| find_run(free, count));
        let first = first.expect("a group is listed by its longest run");
        let taken = mask(first, count);
        self.back(index, taken)?;
        self.set_free(index, free & !taken);
        self.groups[index].dirty &= !taken;
        self.dirty -= (dirty & taken).count_ones() as usize;
        self.used[kind as usize] += count;
        Ok((index * GROUP_UNITS + first, dirty & taken == 0))
    }

    /// Takes back a run from [`Self::take`].
    pub fn give_back(&mut self, unit: usize, count: usize) {
        let (index, given) = (unit / GROUP_UNITS, mask(unit % GROUP_UNITS, count));
        let group = &mut self.groups[index];
        group.dirty |= given;
        self.dirty += count;
        self.used[group.kind as usize] -= count;
        let free = group.free | given;
        self.set_free(index, free);
        if self.dirty > KEPT_UNITS + self.used.iter().sum::<usize>() / 8 {
            self.release();
        }
    }

    /// Gives the memory of the free units back to the machine.
    #[cold]
    pub fn release(&mut self) {
        for index in 0..self.groups.length() {
            for (first, count) in runs(self.groups[index].dirty) {
                let start = self.address(index * GROUP_UNITS + first);
                // SAFETY: the units are free.
                if unsafe { pages::release(start, count * UNIT_BYTES) }.is_ok() {
                    self.groups[index].dirty &= !mask(first, count);
                    self.groups[index].mapped &= !mask(first, count);
                    self.dirty -= count;
                }
            }
        }
    }

    #[cold]
    fn add_group(&mut self, kind: Kind) -> Result<usize> {
        if self.start == 0 {
            let reserved = pages::reserve(MAX_UNITS * UNIT_BYTES + GROUP_BYTES)?;
            self.start = reserved.next_multiple_of(GROUP_BYTES);
        }
        let index = self.groups.length();
        self.groups.grow(index + 1)?;
        (self.groups[index].free, self.groups[index].kind) = (u32::MAX, kind);
        self.lists[kind as usize][MAX_RUN_UNITS].push(&mut self.groups, index);
        Ok(index)
    }

    /// Maps those of the `wanted` units, which are free, that are not mapped.
    fn back(&mut self, index: usize, wanted: u32) -> Result<()> {
        let (start, group) = (self.address(index * GROUP_UNITS), &mut self.groups[index]);
        let is_busy = self.used[Kind::Dense as usize] >= LARGE_PAGES_FROM_UNITS;
        if group.kind == Kind::Dense && is_busy && group.mapped == 0 {
            // SAFETY: no unit of the group is mapped, so none is in use.
            if unsafe { pages::map(start, GROUP_BYTES) }.is_ok() {
                pages::prefer_large(start, GROUP_BYTES);
                group.mapped = u32::MAX;
            }
        }
        for (first, count) in runs(wanted & !group.mapped) {
            // SAFETY: the units are free.
            unsafe { pages::map(start + first * UNIT_BYTES, count * UNIT_BYTES) }?;
            group.mapped |= mask(first, count);
        }
        Ok(())
    }

    fn set_free(&mut self, index: usize, free: u32) {
        let longest = |bits| runs(bits).map(|it| it.1).max().unwrap_or(0).min(MAX_RUN_UNITS);
        let group = &mut self.groups[index];
        let (old, lists) =
            (core::mem::replace(&mut group.free, free), &mut self.lists[group.kind as usize]);
        lists[longest(old)].remove(&mut self.groups, index);
        lists[longest(free)].push(&mut self.groups, index);
    }
}

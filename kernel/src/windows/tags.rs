//! Which pages have another key or protection than they have at rest, and the changes of those.

use abi::call::Protection;
use abi::layout::APP_SPACE;
use abi::plan::{Compartment, Span};
use abi::window::WindowError;

use super::{Place, State, is_here, key_of, overlap};
use crate::memory::{self, READ_WRITE};
use crate::platform::{Machine, Platform};
use crate::traps::Event;
use crate::{compartment, faults, plan};

/// Neighbours that are alike are one tag. So on `linux` a tag is made of whole mappings, and taking
/// it back needs no new one, which the host could refuse.
#[derive(Clone, Copy)]
pub struct Tag {
    pub pages: Span,
    home: u64,
    pub key: u64,
    pub writable: bool,
}

impl Tag {
    fn is_like(&self, other: &Self) -> bool {
        (self.home, self.key, self.writable) == (other.home, other.key, other.writable)
    }
}

/// What [`State::settle`] found.
pub struct Step {
    /// How far the same holds.
    pub end: u64,
    /// Whether a window or a loan covers the address.
    pub covered: bool,
    pub moved: bool,
}

impl State {
    fn places(&self) -> impl Iterator<Item = &Place> {
        let lent = self.loans.iter().map(|loan| &loan.place);
        self.panes.iter().map(|pane| &pane.place).chain(lent).filter(|it| is_here(it.space))
    }

    /// Tags begin and end where places do. This makes room for those of one more place, so that a
    /// fault needs no memory.
    pub(super) fn reserve_tags(&mut self) -> Result<(), WindowError> {
        let most = 2 * (self.panes.len() + self.loans.len() + 2);
        let more = most.saturating_sub(self.tags.len());
        self.tags.try_reserve(more).or(Err(WindowError::OutOfMemory))
    }

    /// The pages around `address` that lie in the same places as it does, and their key at rest if
    /// that is any place. For a range that overlaps no other, it is all of the range.
    fn stretch(&self, address: u64) -> (Span, Option<u64>) {
        let (mut around, mut home) = (Span { start: 0, end: u64::MAX }, None);
        for place in self.places() {
            for edge in [place.pages.start, place.pages.end] {
                match edge <= address {
                    true => around.start = around.start.max(edge),
                    false => around.end = around.end.min(edge),
                }
            }
            home = home.or(place.pages.contains(address).then_some(place.home));
        }
        (around, home)
    }

    /// The key that a page takes for `who`, and whether it is then writable. Keys cannot tell apart
    /// compartments with no wall between them, so each has what any of them has.
    fn entitlement(&self, who: &Compartment, address: u64, home: u64) -> Option<(u64, bool)> {
        let is_ours = |other: &Compartment| other.pkru == who.pkru;
        let is_at = |place: &Place| place.pages.contains(address) && is_here(place.space);
        let loans = || self.loans.iter().filter(|loan| loan.accepted && is_at(&loan.place));
        // A writable loan overlaps no other, and no loan overlaps a window.
        if let Some(loan) = loans().find(|loan| is_ours(compartment(loan.edge().callee))) {
            return Some((key_of(who), loan.terms.is_writable()));
        }
        if memory::has_key(who, home, true) {
            return match loans().find(|loan| loan.terms.is_stable()) {
                Some(loan) => (!loan.terms.is_writable()).then_some((home, false)),
                None => Some((home, true)),
            };
        }
        let panes = self.panes.iter().filter(|pane| is_at(&pane.place));
        let windows = panes.filter_map(|pane| self.window_of(pane));
        let open = windows.filter(|window| window.readers.members().any(is_ours));
        let writable = open.map(|window| window.writers.members().any(is_ours)).max()?;
        Some((key_of(who), writable))
    }

    fn tag_at(&self, address: u64) -> Option<Tag> {
        self.tags.iter().find(|tag| tag.pages.contains(address)).copied()
    }

    /// Lets `who` at a page of a window or a loan, if it may and cannot yet.
    pub(super) fn settle(
        &mut self,
        who: &Compartment,
        address: u64,
        write: bool,
    ) -> Result<Step, WindowError> {
        let (pages, home) = self.stretch(address);
        let Some(home) = home else {
            return Ok(Step { end: pages.end, covered: false, moved: false });
        };
        let tag = self.tag_at(address);
        let (key, writable) = tag.map_or((home, true), |tag| (tag.key, tag.writable));
        if memory::has_key(who, key, write) && (writable || !write) {
            let end = tag.map_or(pages.end, |tag| tag.pages.end.min(pages.end));
            return Ok(Step { end, covered: true, moved: false });
        }
        let entitled = self.entitlement(who, address, home).filter(|&(_, may)| may || !write);
        match entitled.ok_or(WindowError::NotOpen)? {
            (key, true) if key == home => self.take_back(|tag| overlap(tag.pages, pages)),
            (key, writable) => self.give(Tag { pages, home, key, writable })?,
        }
        Ok(Step { end: pages.end, covered: true, moved: true })
    }

    fn give(&mut self, mut new: Tag) -> Result<(), WindowError> {
        self.tags.try_reserve(2).or(Err(WindowError::OutOfMemory))?;
        let protection = if new.writable { READ_WRITE } else { Protection::READ };
        if Machine::retag(new.pages.range(), protection, new.key).is_err() {
            // The host may have stopped part of the way, at the end of a mapping.
            self.take_back(|tag| overlap(tag.pages, new.pages));
            let _ = Machine::retag(new.pages.range(), READ_WRITE, new.home);
            return Err(WindowError::OutOfMemory);
        }
        let Span { start, end } = new.pages;
        let first = self.tags.partition_point(|tag| tag.pages.end < start);
        let last = self.tags.partition_point(|tag| tag.pages.start <= end);
        let touching = &self.tags[first..last];
        let mut before = touching.first().copied().filter(|tag| tag.pages.start < start);
        let mut after = touching.last().copied().filter(|tag| tag.pages.end > end);
        before.iter_mut().for_each(|tag| tag.pages.end = start);
        after.iter_mut().for_each(|tag| tag.pages.start = end);
        new.pages.start = before.take_if(|it| it.is_like(&new)).map_or(start, |it| it.pages.start);
        new.pages.end = after.take_if(|it| it.is_like(&new)).map_or(end, |it| it.pages.end);
        self.tags.drain(first..last);
        for tag in [after, Some(new), before].into_iter().flatten() {
            self.tags.insert(first, tag);
        }
        Ok(())
    }

    pub(super) fn take_back(&mut self, unwanted: impl Fn(&Tag) -> bool) {
        for tag in self.tags.extract_if(.., |tag| unwanted(tag)) {
            Machine::retag(tag.pages.range(), READ_WRITE, tag.home).unwrap_or_else(|_| exhausted());
        }
    }

    /// For a place that has gone. The tags beside it go too, as they may end where it did.
    pub(super) fn take_back_around(&mut self, Place { pages, space, .. }: &Place) {
        if is_here(*space) {
            self.take_back(|tag| tag.pages.start <= pages.end && pages.start <= tag.pages.end);
        }
    }

    /// Keeps each slice that a callee is using from its lender, after any tag has been taken back.
    pub(super) fn guard_loans(&mut self) {
        for index in 0..self.loans.len() {
            let loan = self.loans[index];
            if !(loan.accepted && loan.terms.is_stable() && is_here(loan.place.space)) {
                continue;
            }
            let mut address = loan.place.pages.start;
            while address < loan.place.pages.end {
                if self.tag_at(address).is_none() {
                    let (key, writable) =
                        (key_of(compartment(loan.edge().callee)), loan.terms.is_writable());
                    let (pages, home) = (self.stretch(address).0, loan.place.home);
                    self.give(Tag { pages, home, key, writable }).unwrap_or_else(|_| exhausted());
                }
                address = self.tag_at(address).map_or(u64::MAX, |tag| tag.pages.end);
            }
        }
    }
}

/// Ends a run in which pages cannot have the key that they must. Only the application's mappings
/// can have used up the host's.
pub fn exhausted() -> ! {
    let event = Event::OutOfMemory { address: APP_SPACE.start };
    faults::halt(Some(compartment(plan().app.compartment)), event, 0)
}

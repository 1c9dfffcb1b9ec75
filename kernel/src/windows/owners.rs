//! What an owner does with its windows, and how another compartment has one confirmed.

use abi::call::Error;
use abi::layout::APP_SPACE;
use abi::plan::{Compartment, NONE, Span};
use abi::window::WindowError::{self, *};
use abi::window::{MAX_RANGE_BYTES, MAX_RANGES, MAX_VISITS, MAX_WINDOWS};

use super::{Pane, Place, State, Visit, Window, append, is_here, key_of, pages_around};
use crate::chain::Set;
use crate::platform::{Machine, Platform};
use crate::{hardening, memory, plan, spaces, stacks, threads};

pub fn span(address: u64, bytes: u64) -> Result<Span, WindowError> {
    let fits = (1..=MAX_RANGE_BYTES).contains(&bytes) && address < 1 << 63;
    fits.then(|| Span { start: address, end: address + bytes }).ok_or(Invalid)
}

fn named(index: u64) -> Result<&'static Compartment, WindowError> {
    plan().compartments.get(index as usize).ok_or(Elsewhere)
}

/// Whether `borrower`'s checks would read shadow that has `owner`'s key.
fn shares_shadow(owner: &Compartment, borrower: &Compartment) -> bool {
    let of = |it: &Compartment| hardening::shadowed().find(|row| row.compartment == it.index);
    of(owner).zip(of(borrower)).is_some_and(|(own, other)| {
        own.shadow == other.shadow && !memory::has_key(borrower, own.key, false)
    })
}

impl Window {
    pub(super) fn shut(&mut self, to: &Compartment) {
        for set in [&mut self.readers, &mut self.writers] {
            *set = set.members().filter(|member| member.index != to.index).collect();
        }
    }

    fn admits(&self, who: &Compartment, write: bool) -> bool {
        if write { self.writers } else { self.readers }.contains(who)
    }
}

impl State {
    /// Proves that `pages` are writable data of `owner`'s own, and may stay so until a hook of
    /// [`super`] is told otherwise.
    pub(super) fn own(
        &mut self,
        owner: &Compartment,
        bytes: Span,
        pages: Span,
    ) -> Result<Place, WindowError> {
        let within =
            |range: core::ops::Range<u64>| range.start <= pages.start && pages.end <= range.end;
        let (app, thread) = (&plan().app, threads::current());
        let stack = stacks::all_of(owner).find(|stacks| within(stacks.of(thread)));
        let home = if let Some(stacks) = stack {
            stacks.key
        } else if within(pages_around(owner.statics).range()) || within(memory::open_heap(owner)) {
            key_of(owner)
        } else if within(APP_SPACE) && owner.index == app.compartment && app.entry != NONE {
            // A page that is writable and executable would come back as only the first.
            if plan().vm != 0 || app.writable_code != 0 {
                return Err(NotOwnMemory);
            }
            self.take_back(|tag| super::overlap(tag.pages, pages));
            Machine::check_writable(pages.range()).map_err(|error| match error {
                Error::OutOfMemory => OutOfMemory,
                _ => NotOwnMemory,
            })?;
            app.key
        } else {
            return Err(NotOwnMemory);
        };
        // Only on `linux` is a component's stack missing from the other spaces.
        let stays = cfg!(feature = "linux") && spaces::can_fork() && thread >= plan().starts.len();
        let is_local = spaces::is_private(pages.start) || stack.is_some() && stays;
        let space = is_local.then(spaces::current);
        Ok(Place { bytes, pages, home, space, thread: stack.map(|_| thread) })
    }

    fn window(&mut self, owner: &Compartment, number: u64) -> Result<&mut Window, WindowError> {
        let is_it = |it: &&mut Window| it.number == number && it.owner == owner.index;
        self.windows.iter_mut().find(is_it).filter(|it| is_here(it.space)).ok_or(NotOwner)
    }

    pub(super) fn window_of(&self, pane: &Pane) -> Option<&Window> {
        self.windows.iter().find(|window| window.number == pane.window)
    }

    pub(super) fn create(&mut self, owner: &Compartment) -> Result<u64, WindowError> {
        if self.windows.iter().filter(|it| it.owner == owner.index).count() >= MAX_WINDOWS {
            return Err(TooMany);
        }
        self.issued += 1;
        let is_process = owner.index == plan().app.compartment && spaces::can_fork();
        let window = Window {
            number: self.issued,
            owner: owner.index,
            space: is_process.then(spaces::current),
            readers: Set::EMPTY,
            writers: Set::EMPTY,
        };
        append(&mut self.windows, window).map(|()| window.number)
    }

    pub(super) fn add(
        &mut self,
        owner: &Compartment,
        window: u64,
        address: u64,
        bytes: u64,
    ) -> Result<(), WindowError> {
        let space = self.window(owner, window)?.space;
        let bytes = span(address, bytes)?;
        let pages = pages_around(bytes);
        if self.panes.iter().filter(|it| it.owner == owner.index).count() >= MAX_RANGES {
            return Err(TooMany);
        }
        if self.loans.iter().any(|loan| loan.place.overlaps(pages)) {
            return Err(InUse);
        }
        let mut place = self.own(owner, bytes, pages)?;
        place.space = place.space.or(space);
        self.reserve_tags()?;
        append(&mut self.panes, Pane { window, owner: owner.index, place })
    }

    pub(super) fn drop_panes(&mut self, unwanted: impl Fn(&Pane) -> bool) {
        while let Some(index) = self.panes.iter().position(&unwanted) {
            let pane = self.panes.swap_remove(index);
            self.take_back_around(&pane.place);
        }
    }

    pub(super) fn remove(
        &mut self,
        owner: &Compartment,
        window: u64,
        address: u64,
    ) -> Result<(), WindowError> {
        self.window(owner, window)?;
        let is_it = |pane: &Pane| pane.window == window && pane.place.bytes.start == address;
        self.panes.iter().any(is_it).then(|| self.drop_panes(is_it)).ok_or(Invalid)
    }

    /// Takes back the tags on a window's pages that are `unwanted`.
    fn take_back_from(&mut self, window: u64, unwanted: impl Fn(&super::Tag) -> bool) {
        for index in 0..self.panes.len() {
            let Pane { window: holder, place, .. } = self.panes[index];
            if holder == window {
                self.take_back(|tag| place.overlaps(tag.pages) && unwanted(tag));
            }
        }
    }

    pub(super) fn open(
        &mut self,
        owner: &Compartment,
        number: u64,
        to: u64,
        writable: bool,
    ) -> Result<(), WindowError> {
        let (window, to) = (self.window(owner, number)?, named(to)?);
        if shares_shadow(owner, to) {
            return Err(Hardened);
        }
        window.shut(to);
        window.readers = window.readers.with(to);
        if writable {
            window.writers = window.writers.with(to);
        } else {
            self.take_back_from(number, |tag| tag.writable && tag.key == key_of(to));
        }
        Ok(())
    }

    /// To one compartment, or to all. Whoever has the pages keeps them until another wants them.
    pub(super) fn close(
        &mut self,
        owner: &Compartment,
        number: u64,
        to: Option<u64>,
    ) -> Result<(), WindowError> {
        let window = self.window(owner, number)?;
        match to {
            Some(to) => window.shut(named(to)?),
            None => (window.readers, window.writers) = (Set::EMPTY, Set::EMPTY),
        }
        Ok(())
    }

    pub(super) fn revoke(&mut self, owner: &Compartment, number: u64) -> Result<(), WindowError> {
        self.close(owner, number, None).map(|()| self.take_back_from(number, |_| true))
    }

    pub(super) fn destroy(&mut self, owner: &Compartment, number: u64) -> Result<(), WindowError> {
        self.window(owner, number)?;
        self.drop_panes(|pane| pane.window == number);
        self.windows.retain(|window| window.number != number);
        Ok(())
    }

    pub(super) fn withdraw(
        &mut self,
        owner: &Compartment,
        address: u64,
        bytes: u64,
    ) -> Result<(), WindowError> {
        let pages = pages_around(span(address, bytes)?);
        self.drop_panes(|pane| pane.owner == owner.index && pane.place.overlaps(pages));
        if self.visits.iter().any(|visit| visit.place.overlaps(pages) && visit.is_inside()) {
            Err(InUse)
        } else {
            Ok(())
        }
    }

    /// Confirms that a range is open to `visitor`, and to the compartment that sent it there, which
    /// could otherwise have it work on what a third has opened.
    pub(super) fn visit(
        &mut self,
        visitor: &Compartment,
        [address, bytes]: [u64; 2],
        write: bool,
        sender: u64,
    ) -> Result<(), WindowError> {
        let (sender, bytes) = (named(sender)?, span(address, bytes)?);
        let is_open = |pane: &&Pane| {
            let admits = |window: &Window| {
                window.admits(visitor, write)
                    && (window.owner == sender.index || window.admits(sender, write))
            };
            let Span { start, end } = pane.place.bytes;
            start <= bytes.start
                && bytes.end <= end
                && is_here(pane.place.space)
                && self.window_of(pane).is_some_and(admits)
        };
        let pane = *self.panes.iter().find(is_open).ok_or(NotOpen)?;
        let place = Place { bytes, pages: pages_around(bytes), ..pane.place };
        // That spares the visitor a trap, and gives it an error where the trap would be its end.
        let mut next = address;
        while next < bytes.end {
            next = self.settle(visitor, next, write)?.end;
        }
        if self.visits.iter().filter(|it| it.visitor == visitor.index).count() >= MAX_VISITS {
            return Err(TooMany);
        }
        let visit = Visit { visitor: visitor.index, thread: threads::current(), place };
        append(&mut self.visits, visit)
    }

    pub(super) fn leave(
        &mut self,
        visitor: &Compartment,
        address: u64,
        bytes: u64,
    ) -> Result<(), WindowError> {
        let ours = (visitor.index, threads::current(), span(address, bytes)?);
        let index =
            self.visits.iter().position(|it| (it.visitor, it.thread, it.place.bytes) == ours);
        self.visits.swap_remove(index.ok_or(Invalid)?);
        Ok(())
    }
}

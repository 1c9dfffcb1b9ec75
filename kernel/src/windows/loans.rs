//! Loans: the whole pages of a gate's argument, open to the callee for one call.
//!
//! The plan lets an edge lend only if its caller cannot run on a thread until that thread's call has
//! returned. So a caller that recalls a loan is not in the middle of the call.

use abi::call::Error;
use abi::layout::{EXCHANGE_SLOT_BYTES, PAGE_BYTES};
use abi::plan::{Compartment, Edge, NONE, Span};
use abi::window::WindowError::{self, *};
use abi::window::{LOAN_NUMBERS, MAX_LOANS, Terms};

use super::owners::span;
use super::{Place, State, append};
use crate::{plan, threads};

#[derive(Clone, Copy)]
pub struct Loan {
    number: u64,
    edge: usize,
    pub(super) thread: usize,
    pub(super) place: Place,
    pub(super) terms: Terms,
    pub(super) accepted: bool,
}

impl Loan {
    pub(super) fn edge(&self) -> &'static Edge {
        &plan().edges[self.edge]
    }

    fn is_ours(&self, edge: &Edge) -> bool {
        self.edge as u64 == edge.index && self.thread == threads::current()
    }
}

fn lending(index: u64, is_end: impl Fn(&Edge) -> bool) -> Result<&'static Edge, WindowError> {
    let edge = plan().edges.get(index as usize);
    edge.filter(|edge| edge.lend_bytes != NONE && is_end(edge)).ok_or(NotOwner)
}

impl State {
    /// No page changes its key until the callee accepts.
    pub(super) fn lend(
        &mut self,
        caller: &Compartment,
        edge: u64,
        [address, bytes]: [u64; 2],
        terms: u64,
    ) -> Result<u64, WindowError> {
        let edge = lending(edge, |edge| edge.caller == caller.index)?;
        let (bytes, terms) = (span(address, bytes)?, Terms::from_number(terms).ok_or(Invalid)?);
        let start = bytes.start.next_multiple_of(PAGE_BYTES);
        let pages = Span { start, end: bytes.end / PAGE_BYTES * PAGE_BYTES };
        if pages.start >= pages.end || bytes.bytes() > EXCHANGE_SLOT_BYTES {
            return Err(Invalid);
        }
        // The supervisor would fault on a page that is kept from the application, and another
        // process may have the same page.
        if terms.is_stable() && caller.index == plan().app.compartment && plan().supervised != 0 {
            return Err(NotOwnMemory);
        }
        if self.loans.iter().filter(|it| it.edge().caller == caller.index).count() >= MAX_LOANS {
            return Err(TooMany);
        }
        let place = self.own(caller, bytes, pages)?;
        let clashes = |other: &Loan| {
            other.place.overlaps(pages) && (terms.is_writable() || other.terms.is_writable())
        };
        let mut shared =
            self.panes.iter().map(|it| it.place).chain(self.visits.iter().map(|it| it.place));
        if self.loans.iter().any(clashes) || shared.any(|place| place.overlaps(pages)) {
            return Err(InUse);
        }
        self.reserve_tags()?;
        self.issued += 1;
        let (number, edge) = (self.issued % LOAN_NUMBERS, edge.index as usize);
        let loan = Loan { number, edge, thread: threads::current(), place, terms, accepted: false };
        append(&mut self.loans, loan).map(|()| number)
    }

    /// A loan is accepted once, so that no two parameters get the same pages to write.
    pub(super) fn accept(
        &mut self,
        callee: &Compartment,
        edge: u64,
        number: u64,
        bytes: u64,
        terms: u64,
    ) -> Result<u64, WindowError> {
        let edge = lending(edge, |edge| edge.callee == callee.index)?;
        let is_it = |loan: &Loan| {
            (loan.number, loan.place.bytes.bytes(), loan.terms as u64) == (number, bytes, terms)
                && loan.is_ours(edge)
                && !loan.accepted
        };
        let index = self.loans.iter().position(is_it).ok_or(NotOpen)?;
        self.loans[index].accepted = true;
        let Loan { place, terms, .. } = self.loans[index];
        let mut next = place.pages.start;
        while next < place.pages.end {
            let step = self.settle(callee, next, terms.is_writable());
            next = step.inspect_err(|_| self.loans[index].accepted = false)?.end;
        }
        Ok(place.bytes.start)
    }

    pub(super) fn recall(&mut self, caller: &Compartment, edge: u64) -> Result<(), WindowError> {
        let edge = lending(edge, |edge| edge.caller == caller.index)?;
        self.drop_loans(|loan| loan.is_ours(edge));
        Ok(())
    }

    pub(super) fn drop_loans(&mut self, unwanted: impl Fn(&Loan) -> bool) {
        while let Some(index) = self.loans.iter().position(&unwanted) {
            let loan = self.loans.swap_remove(index);
            self.take_back_around(&loan.place);
        }
    }

    /// Ends the loans of `pages`, unless a callee may be using one. None is on the running thread,
    /// which is in the supervisor.
    pub(super) fn drop_idle_loans(&mut self, pages: Span) -> Result<(), Error> {
        let is_busy = |loan: &Loan| loan.accepted && loan.thread != threads::current();
        if self.loans.iter().any(|loan| loan.place.overlaps(pages) && is_busy(loan)) {
            return Err(Error::OutOfMemory);
        }
        self.drop_loans(|loan| loan.place.overlaps(pages));
        Ok(())
    }
}

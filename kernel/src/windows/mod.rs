//! Windows: a compartment's own pages, which take the key of whoever may touch them and does.
//!
//! The tables say who may. The tags say who can at this moment, and follow the tables lazily: a
//! fault, or a call that points the monitor at such a page, moves a tag.

mod loans;
mod owners;
mod tags;

use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use abi::boot::STATUS_FAULT;
use abi::call::Error;
use abi::layout::{APP_SPACE, PAGE_BYTES};
use abi::plan::{Compartment, Span};
use abi::window::{Operation, REFUSED, WindowError};
use spin::Mutex;

use self::loans::Loan;
use self::tags::Tag;
use crate::chain::Set;
use crate::report::{self, Cause};
use crate::traps::{Access, Event};
use crate::{compartment, faults, memory, plan, spaces};

#[derive(Clone, Copy)]
pub struct Window {
    number: u64,
    owner: u64,
    /// The application's windows are those of one process.
    space: Option<usize>,
    readers: Set,
    writers: Set,
}

/// Memory that its owner has offered.
#[derive(Clone, Copy)]
struct Place {
    bytes: Span,
    /// Those that change keys.
    pages: Span,
    /// The key that they have at rest.
    home: u64,
    /// The only space that has them, if there is one.
    space: Option<usize>,
    /// The thread whose stack they are part of.
    thread: Option<usize>,
}

/// One range of a window.
#[derive(Clone, Copy)]
pub struct Pane {
    window: u64,
    owner: u64,
    place: Place,
}

/// A compartment's view of part of a window, which may outlast the window.
#[derive(Clone, Copy)]
pub struct Visit {
    visitor: u64,
    thread: usize,
    place: Place,
}

impl Visit {
    /// Whether no key keeps the visitor out once the memory has another use.
    fn is_inside(&self) -> bool {
        memory::has_key(compartment(self.visitor), self.place.home, true)
    }
}

/// A row of one of the tables, as a checkpoint holds it.
#[derive(Clone, Copy)]
pub enum Saved {
    Window(Window),
    Pane(Pane),
    Visit(Visit),
    Loan(Loan),
    Issued(u64),
}

struct State {
    windows: Vec<Window>,
    panes: Vec<Pane>,
    visits: Vec<Visit>,
    loans: Vec<Loan>,
    /// Those of the current space, in order. No other space has any.
    tags: Vec<Tag>,
    /// How many windows and loans there have been.
    issued: u64,
}

static STATE: Mutex<State> = Mutex::new(State {
    windows: Vec::new(),
    panes: Vec::new(),
    visits: Vec::new(),
    loans: Vec::new(),
    tags: Vec::new(),
    issued: 0,
});

/// Spares an image that has never had a window or a loan all the rest.
static USED: AtomicBool = AtomicBool::new(false);

/// Runs `change` unless there is nothing to change.
#[inline]
fn if_used<T>(change: impl FnOnce(&mut State) -> T) -> Option<T> {
    USED.load(Relaxed).then(|| {
        let state = &mut STATE.lock();
        let result = change(state);
        state.guard_loans();
        result
    })
}

fn overlap(one: Span, other: Span) -> bool {
    one.start < other.end && other.start < one.end
}

fn pages_around(bytes: Span) -> Span {
    Span {
        start: bytes.start / PAGE_BYTES * PAGE_BYTES,
        end: bytes.end.next_multiple_of(PAGE_BYTES),
    }
}

fn is_here(space: Option<usize>) -> bool {
    space.is_none_or(|space| space == spaces::current())
}

impl Place {
    fn overlaps(&self, pages: Span) -> bool {
        overlap(self.pages, pages) && is_here(self.space)
    }
}

fn append<T>(table: &mut Vec<T>, row: T) -> Result<(), WindowError> {
    table.try_reserve(1).or(Err(WindowError::OutOfMemory))?;
    table.push(row);
    Ok(())
}

pub fn serve(caller: &'static Compartment, [operation, a, b, c, d]: [u64; 5]) -> u64 {
    USED.store(true, Relaxed);
    let done = |()| 0;
    let result = if_used(|state| match Operation::from_number(operation) {
        Some(Operation::Create) => state.create(caller),
        Some(Operation::Add) => state.add(caller, a, b, c).map(done),
        Some(Operation::Remove) => state.remove(caller, a, b).map(done),
        Some(Operation::Open) => state.open(caller, a, b, c != 0).map(done),
        Some(Operation::Close) => state.close(caller, a, Some(b)).map(done),
        Some(Operation::CloseAll) => state.close(caller, a, None).map(done),
        Some(Operation::Revoke) => state.revoke(caller, a).map(done),
        Some(Operation::Destroy) => state.destroy(caller, a).map(done),
        Some(Operation::Withdraw) => state.withdraw(caller, a, b).map(done),
        Some(Operation::Visit) => state.visit(caller, [a, b], c != 0, d).map(done),
        Some(Operation::Leave) => state.leave(caller, a, b).map(done),
        Some(Operation::Lend) => state.lend(caller, a, [b, c], d),
        Some(Operation::Accept) => state.accept(caller, a, b, c, d),
        Some(Operation::Recall) => state.recall(caller, a).map(done),
        None => Err(WindowError::Invalid),
    });
    result.unwrap_or(Err(WindowError::Invalid)).unwrap_or_else(|error| REFUSED + error as u64)
}

/// Trap-and-map. Whether the instruction that faulted under `pkru` can now be tried again.
///
/// Between a `WRPKRU` and its checks the keys are the culprit's choice, but nothing there touches
/// memory that a window can cover.
pub fn resolve(event: Event, pkru: u64, rip: u64) -> bool {
    let Event::Memory { address, access: access @ (Access::Read | Access::Write), .. } = event
    else {
        return false;
    };
    let moved = |state: &mut State| {
        match state.settle(faults::running(pkru, rip)?, address, access == Access::Write) {
            // The access is allowed, so the fault must not be charged to whoever made it.
            Err(WindowError::OutOfMemory) => tags::exhausted(),
            step => Some(step.ok()?.moved),
        }
    };
    if_used(moved).flatten().unwrap_or(false)
}

/// Readies a range that the monitor is to touch for `caller`, as the caller's own touch would.
/// `own` is what holds where no window or loan covers it.
#[inline]
pub fn admit(
    caller: &Compartment,
    range: Range<u64>,
    write: bool,
    own: Result<(), Error>,
) -> Result<(), Error> {
    let settle = |state: &mut State| {
        let mut address = range.start;
        while address < range.end {
            let step = state.settle(caller, address, write).or(Err(Error::Denied))?;
            // That may have taken back a tag which reached into the next loan.
            state.guard_loans();
            if !step.covered {
                own?;
            }
            address = step.end;
        }
        Ok(())
    };
    if_used(settle).unwrap_or(own)
}

/// Takes every tag back. On `linux` each space is a process, with keys of its own.
#[inline]
pub fn leave_space() {
    if USED.load(Relaxed) {
        STATE.lock().take_back(|_| true);
    }
}

/// Follows [`leave_space`] before any compartment runs. `ended` is a space that is no more.
#[inline]
pub fn enter_space(ended: Option<usize>) {
    if_used(|state| {
        if ended.is_some() {
            state.windows.retain(|it| it.space != ended);
            state.panes.retain(|it| it.place.space != ended);
            state.visits.retain(|it| it.place.space != ended);
            state.loans.retain(|it| it.place.space != ended);
        }
    });
}

/// Drops the ranges that overlap pages which the supervisor is about to change. It may not change
/// those that a call is using, and is told so as when the host has no room.
pub fn release_app_range(range: Range<u64>) -> Result<(), Error> {
    debug_assert!(APP_SPACE.contains(&range.start));
    let pages = Span { start: range.start, end: range.end };
    let release = |state: &mut State| {
        state.drop_idle_loans(pages)?;
        state.drop_panes(|pane| pane.place.overlaps(pages));
        Ok(())
    };
    if_used(release).unwrap_or(Ok(()))
}

/// For a thread whose stacks are about to be mapped afresh, or unmapped.
pub fn end_thread(thread: usize) {
    if_used(|state| {
        state.drop_panes(|pane| pane.place.thread == Some(thread));
        state.drop_loans(|loan| loan.thread == thread);
        state.visits.retain(|visit| visit.thread != thread);
        // A thread can end without dropping its `Pages`, which would have panicked here.
        let dangles = |it: &&Visit| it.place.thread == Some(thread) && it.is_inside();
        if let Some(visit) = state.visits.iter().find(dangles) {
            let name = compartment(visit.visitor).name.as_str();
            let message =
                format_args!("thread {thread} ended while {name} had a view of its stack");
            report::fail(Cause::Panic, name, STATUS_FAULT, message);
        }
    });
}

/// Ends a crashed compartment's windows, and closes the others to it.
pub fn reset(crashed: &'static Compartment) {
    if_used(|state| {
        state.drop_panes(|pane| pane.owner == crashed.index);
        state.drop_loans(|loan| loan.edge().callee == crashed.index);
        state.windows.retain(|window| window.owner != crashed.index);
        state.visits.retain(|visit| visit.visitor != crashed.index);
        state.windows.iter_mut().for_each(|window| window.shut(crashed));
        state.take_back(|tag| tag.key == key_of(crashed));
    });
}

/// The key of a compartment's statics and heap.
fn key_of(holder: &Compartment) -> u64 {
    memory::region_of(holder.heap.start).map_or(plan().app.key, |region| region.key)
}

/// Shows `visit` all that a checkpoint has to keep. Tags are not among it.
pub fn save(visit: impl FnMut(Saved)) {
    if_used(|State { windows, panes, visits, loans, issued, .. }| {
        let rows = windows.iter().copied().map(Saved::Window);
        rows.chain(panes.iter().copied().map(Saved::Pane))
            .chain(visits.iter().copied().map(Saved::Visit))
            .chain(loans.iter().copied().map(Saved::Loan))
            .chain([Saved::Issued(*issued)])
            .for_each(visit)
    });
}

/// The memory that `row` names must have been restored.
pub fn restore(row: Saved) -> Result<(), Error> {
    USED.store(true, Relaxed);
    let restored = if_used(|state| match row {
        Saved::Window(row) => append(&mut state.windows, row),
        Saved::Pane(row) => append(&mut state.panes, row),
        Saved::Visit(row) => append(&mut state.visits, row),
        Saved::Loan(row) => state.reserve_tags().and_then(|()| append(&mut state.loans, row)),
        Saved::Issued(count) => {
            state.issued = count;
            state.reserve_tags()
        }
    });
    restored.and_then(Result::ok).ok_or(Error::OutOfMemory)
}

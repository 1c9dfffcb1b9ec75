//! Reads a thread's calls across walls from the frames and marks that trampolines leave.
//!
//! Each compartment can forge its own, and none can touch another's. Everything here needs all keys.

use core::mem::offset_of;

use abi::frame::GateFrame;
use abi::layout::{APP_SPACE, MAX_COMPARTMENTS};
use abi::plan::{Compartment, Crossing, NONE, RegionKind};

use crate::platform::{Machine, Platform};
use crate::{callbacks, compartment, memory, plan, spaces, stacks};

/// How many calls from one stack are looked at. A compartment can make its list a loop.
const MAX_NESTED_CALLS: usize = 16;
const MAX_BACKTRACE_FRAMES: usize = 64;

/// A word that may be on `thread`'s stack among `stacks`. A C application makes stacks where it likes.
fn peek(thread: usize, stacks: u64, address: u64) -> Option<u64> {
    let app = &plan().app;
    let self_made = app.entry != NONE && compartment(app.compartment).stacks == stacks;
    // One of the plan's threads may be running in a space that lacks its stack for the application.
    let is_here = || !spaces::is_private(address) || Machine::is_readable(address);
    let readable = address.is_multiple_of(8)
        && (plan().stacks[stacks as usize].of(thread).contains(&address) && is_here()
            || self_made
                && (app.statics.contains(address)
                    || APP_SPACE.contains(&address) && Machine::is_readable(address)));
    // SAFETY: the word is aligned and mapped, and no compartment is running.
    readable.then(|| unsafe { (address as *const u64).read_volatile() })
}

fn top(thread: usize, stacks: u64) -> u64 {
    stacks::top(&plan().stacks[stacks as usize], thread)
}

/// A call that a compartment says it is waiting on.
#[derive(Clone, Copy)]
pub struct Call {
    pub crossing: &'static Crossing,
    thread: usize,
    frame: u64,
}

impl Call {
    fn at(thread: usize, stacks: u64, frame: u64) -> Option<Self> {
        let tag = peek(thread, stacks, frame)?;
        let crossing = plan().crossings.iter().find(|crossing| crossing.tag == tag)?;
        (compartment(crossing.caller).stacks == stacks).then_some(Self { crossing, thread, frame })
    }

    fn field(&self, offset: usize) -> u64 {
        peek(self.thread, self.stacks(), self.frame.wrapping_add(offset as u64)).unwrap_or(0)
    }

    fn stacks(&self) -> u64 {
        compartment(self.crossing.caller).stacks
    }

    /// The call from the same stack that was under way when this one was made.
    fn outer(&self) -> Option<Self> {
        Self::at(self.thread, self.stacks(), self.field(offset_of!(GateFrame, previous_top)))
    }

    pub fn callee(&self) -> &'static Compartment {
        compartment(self.crossing.callee)
    }

    pub fn started_ns(&self) -> u64 {
        self.field(offset_of!(GateFrame, started_ns))
    }
}

/// The stacks on which `side` may be found. Compartments that are not switched call each other
/// without leaving a frame, so they count as one. A C application, whose stacks are its own, calls
/// the others and is never called, so it comes last.
fn stacks_of(side: &'static Compartment) -> impl Iterator<Item = u64> {
    let together = move |other: &&Compartment| {
        other.index == side.index || other.switched | side.switched == 0
    };
    plan().compartments.iter().rev().filter(together).map(|other| other.stacks)
}

/// The latest call that `side` has made on `thread` and not seen return.
pub fn latest_call(thread: usize, side: &'static Compartment) -> Option<Call> {
    stacks_of(side).find_map(|stacks| Call::at(thread, stacks, top(thread, stacks)))
}

/// The compartment on `side` that a trampoline has entered and that has not called onward. The mark
/// is the return address that the trampoline pushes, and wipes as it leaves.
fn entered(thread: usize, side: &'static Compartment) -> Option<&'static Compartment> {
    stacks_of(side).find_map(|stacks| {
        let mark = peek(thread, stacks, top(thread, stacks).wrapping_sub(8))?;
        let crossing = plan().crossings.iter().find(|crossing| crossing.entered == mark)?;
        Some(compartment(crossing.callee)).filter(|callee| callee.stacks == stacks)
    })
}

/// A set of compartments.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Set(u64);

const _: () = assert!(MAX_COMPARTMENTS <= u64::BITS as usize);

impl Set {
    pub const EMPTY: Self = Self(0);

    pub fn with(self, member: &Compartment) -> Self {
        Self(self.0 | 1 << member.index)
    }

    pub fn contains(self, member: &Compartment) -> bool {
        self.with(member) == self
    }

    pub fn members(self) -> impl Iterator<Item = &'static Compartment> + Clone {
        plan().compartments.iter().filter(move |member| self.contains(member))
    }
}

impl FromIterator<&'static Compartment> for Set {
    fn from_iter<I: IntoIterator<Item = &'static Compartment>>(members: I) -> Self {
        members.into_iter().fold(Self::EMPTY, Self::with)
    }
}

/// One step from a compartment to the one that it called.
#[derive(Clone, Copy)]
pub struct Link {
    pub from: &'static Compartment,
    pub to: &'static Compartment,
    /// `None` if `from` has been restarted since, and has no frame any more.
    pub call: Option<Call>,
}

/// Where a thread began, and the calls that it made from compartments that have since been restarted.
#[derive(Clone, Copy)]
pub struct Origin {
    pub thread: usize,
    pub base: &'static Compartment,
    /// The compartments that were restarted with this thread inside.
    pub severed: Set,
    /// For each of those, the index of the one that it had called.
    pub onward: [Option<u8>; MAX_COMPARTMENTS],
}

impl Origin {
    pub fn new(thread: usize, base: &'static Compartment) -> Self {
        Self { thread, base, severed: Set::EMPTY, onward: [None; MAX_COMPARTMENTS] }
    }

    /// Follows each compartment's latest call from the base, which leads to the one that is running.
    /// It ends after a step to a compartment that it has passed already.
    pub fn links(&self) -> impl Iterator<Item = Link> {
        let (mut at, mut seen) = (Some(self.base), Set::EMPTY);
        core::iter::from_fn(move || {
            let from = at.filter(|from| !seen.contains(from))?;
            seen = seen.with(from);
            let call = latest_call(self.thread, from);
            let remembered =
                || self.onward[from.index as usize].map(|index| compartment(index.into()));
            at = call.map(|call| call.callee()).or_else(remembered);
            Some(Link {
                from: call.map_or(from, |call| compartment(call.crossing.caller)),
                to: at?,
                call,
            })
        })
    }

    /// Every call that is under way, those before the latest included.
    pub fn calls(&self) -> impl Iterator<Item = Call> {
        self.links()
            .flat_map(|link| core::iter::successors(link.call, Call::outer).take(MAX_NESTED_CALLS))
    }

    /// Notes that `crashed` is about to lose its frames, if this thread has any there.
    pub fn sever(&mut self, crashed: &'static Compartment) {
        if self.base.index == crashed.index
            || self.links().any(|link| link.to.index == crashed.index)
            || self.calls().any(|call| call.crossing.callee == crashed.index)
        {
            let onward = latest_call(self.thread, crashed).map(|call| call.crossing.callee as u8);
            let known = &mut self.onward[crashed.index as usize];
            (self.severed, *known) = (self.severed.with(crashed), onward.or(*known));
        }
    }

    /// The call that must fail now that the thread has come back to `crashed`. `None` if there is
    /// no caller left: the thread began in a compartment that has been restarted.
    pub fn unwind(&mut self, mut crashed: &'static Compartment) -> Option<Call> {
        loop {
            let link = self.links().find(|link| link.to.index == crashed.index);
            self.severed =
                self.severed.members().filter(|member| member.index != crashed.index).collect();
            self.onward[crashed.index as usize] = None;
            match link? {
                Link { call: Some(call), .. } => return Some(call),
                Link { from, .. } => crashed = from,
            }
        }
    }

    /// Who may be running, when PKRU cannot be believed.
    ///
    /// An honest compartment shows a mark only while it runs, so one that shows a mark is the culprit.
    /// A culprit can wipe its mark or invent a call, and the two look alike from outside: a caller
    /// that waits on a callee with no mark. Then both are named, and the culprit is always among them.
    pub fn suspects(&self) -> Set {
        if let Some(running) =
            plan().compartments.iter().find_map(|side| entered(self.thread, side))
        {
            return Set::EMPTY.with(running);
        }
        let Some(last) = self.links().last() else { return Set::EMPTY.with(self.base) };
        let looped = self.links().skip_while(|link| link.from.stacks != last.to.stacks);
        looped
            .chain([last])
            .flat_map(|link| [link.from, link.to])
            .chain(callbacks::openers(last.to))
            .collect()
    }
}

/// The instruction, and then the return addresses that frame pointers lead to, across gates too.
pub fn backtrace(thread: usize, rip: u64, mut rbp: u64) -> impl Iterator<Item = u64> {
    let mut cursors: [u64; MAX_COMPARTMENTS] = core::array::from_fn(|stacks| {
        if stacks < plan().stacks.len() { top(thread, stacks as u64) } else { 0 }
    });
    let step = move |&address: &u64| {
        let returned;
        if let Some(crossing) = plan().crossings.iter().find(|crossing| crossing.entered == address)
        {
            let stacks = compartment(crossing.caller).stacks;
            let call = Call::at(thread, stacks, cursors[stacks as usize])?;
            cursors[stacks as usize] = call.field(offset_of!(GateFrame, previous_top));
            (rbp, returned) = (
                call.field(offset_of!(GateFrame, rbp)),
                call.field(offset_of!(GateFrame, return_address)),
            );
        } else {
            let word = |address| {
                (0..plan().stacks.len() as u64).find_map(|stacks| peek(thread, stacks, address))
            };
            (rbp, returned) = (word(rbp)?, word(rbp.wrapping_add(8))?);
        }
        // Nothing but an address of code is reported, wherever a frame pointer has been aimed.
        memory::region_of(returned)
            .is_some_and(|region| region.kind == RegionKind::Code)
            .then_some(returned)
    };
    core::iter::successors(Some(rip), step).take(MAX_BACKTRACE_FRAMES)
}

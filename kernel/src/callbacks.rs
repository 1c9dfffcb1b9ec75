//! Counts the calls back into a compartment that a thread has open, where nobody can change them.
//!
//! A caller's frames order only its own calls. If A calls B, B calls C and C calls back into B, they
//! would let B answer A while C still waits. So C's trampoline has the call counted here, and A's
//! refuses a return that finds the count higher than it left it.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use abi::call::Error;
use abi::plan::{Compartment, Edge};

use crate::plan;
use crate::platform::{Machine, Platform};

/// How many calls back one thread has open on each edge. Empty if no edge calls back.
pub struct Counts(pub Vec<u16>);

impl Counts {
    pub fn new() -> Result<Self, Error> {
        let (edges, mut counts) = (&plan().edges, Vec::new());
        if edges.iter().any(|edge| edge.calls_back != 0) {
            counts.try_reserve_exact(edges.len()).or(Err(Error::OutOfMemory))?;
            counts.resize(edges.len(), 0);
        }
        Ok(Self(counts))
    }

    /// Shows trampolines each callee's total, for a thread that is about to run.
    pub fn publish(&self) {
        let totals = &Machine::public().callbacks;
        let edges = || plan().edges.iter().zip(&self.0);
        edges().for_each(|(edge, _)| totals[edge.callee as usize].store(0, Relaxed));
        for (edge, &open) in edges() {
            let total = &totals[edge.callee as usize];
            total.store(total.load(Relaxed).saturating_add(open), Relaxed);
        }
    }

    /// A compartment is never the caller of an edge into itself, so it cannot change its own total.
    pub fn count(&mut self, caller: &Compartment, edge: u64, opens: bool) -> Result<(), Error> {
        let own = |edge: &&Edge| edge.caller == caller.index && edge.calls_back != 0;
        plan().edges.get(edge as usize).filter(own).ok_or(Error::Denied)?;
        let open = &mut self.0[edge as usize];
        *open = open.saturating_add_signed(if opens { 1 } else { -1 });
        self.publish();
        Ok(())
    }

    /// Closes the calls of a compartment that has crashed, and nobody else's.
    pub fn forget(&mut self, crashed: &Compartment) {
        let own = plan().edges.iter().zip(&mut self.0).filter(|it| it.0.caller == crashed.index);
        own.for_each(|(_, open)| *open = 0);
        self.publish();
    }

    pub fn clear(&mut self) {
        self.0.fill(0);
    }
}

/// Those that may have left a call back into `callee` open, and so have had its return refused.
pub fn openers(callee: &Compartment) -> impl Iterator<Item = &'static Compartment> {
    let open = Machine::public().callbacks[callee.index as usize].load(Relaxed) != 0;
    let edges = plan()
        .edges
        .iter()
        .filter(move |edge| open && edge.callee == callee.index && edge.calls_back != 0);
    edges.map(|edge| crate::compartment(edge.caller))
}

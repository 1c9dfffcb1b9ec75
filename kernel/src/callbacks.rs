//! Counts the calls back into a compartment that a thread has open, where nobody can change them.
//!
//! A caller's frames order only its own calls. If A calls B, B calls C and C calls back into B, they
//! would let B answer A while C still waits. So C's trampoline has the call counted here, and A's
//! refuses a return that finds the count higher than it left it.

use core::sync::atomic::Ordering::Relaxed;

use abi::call::Error;
use abi::layout::MAX_COMPARTMENTS;
use abi::plan::Compartment;

use crate::plan;
use crate::platform::{Machine, Platform};

/// The counts of a thread that is not running.
pub struct Counts([u16; MAX_COMPARTMENTS]);

impl Counts {
    pub const NONE: Self = Self([0; MAX_COMPARTMENTS]);

    pub fn save(&mut self) {
        let live = &Machine::public().callbacks[..plan().compartments.len()];
        self.0.iter_mut().zip(live).for_each(|(kept, live)| *kept = live.load(Relaxed));
    }

    pub fn load(&self) {
        let live = &Machine::public().callbacks[..plan().compartments.len()];
        self.0.iter().zip(live).for_each(|(kept, live)| live.store(*kept, Relaxed));
    }
}

/// A compartment is never the caller of an edge into itself, so it cannot change its own count.
pub fn count(caller: &Compartment, edge: u64, opens: bool) -> Result<(), Error> {
    let edge = plan()
        .edges
        .get(edge as usize)
        .filter(|edge| edge.caller == caller.index && edge.calls_back != 0);
    let count = &Machine::public().callbacks[edge.ok_or(Error::Denied)?.callee as usize];
    count.store(count.load(Relaxed).saturating_add_signed(if opens { 1 } else { -1 }), Relaxed);
    Ok(())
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

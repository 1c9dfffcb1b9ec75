//! The shims by which each gate's callee logs that it has been entered.

use abi::call::Call;
use abi::protected::{LoggedGate, Operation};
use backend::{Crossing, Invocation, symbol};

use super::remote::Agreement;
use super::rows::{Writer, row, word};
use crate::plan::Plan;

pub const MACROS: &str = include_str!("event_log.S");

/// One gate, as one compartment calls it.
pub struct Logged<'a> {
    caller: &'a str,
    callee: usize,
    /// `COMPONENT.GATE`.
    gate: &'a str,
    entry: String,
    /// Zero for a call from another VM.
    tag: u32,
}

/// The gates by which this VM's compartments are entered. Empty if it keeps no log.
pub fn gates<'a>(
    plan: &'a Plan,
    agreement: &'a Agreement,
    crossings: &[Crossing<'a>],
) -> Vec<Logged<'a>> {
    let local = crossings.iter().map(|it| {
        let (caller, callee) = (it.caller.name, it.callee.index);
        Logged { caller, callee, gate: it.gate, entry: it.entry(), tag: it.tag }
    });
    let served = plan.ties.channels.iter().filter(|it| !it.is_caller).flat_map(|it| {
        let (caller, callee) = (it.caller.as_str(), it.home);
        let gates = agreement.gates(it).iter();
        gates.map(move |gate| Logged { caller, callee, gate, entry: symbol::entry(gate), tag: 0 })
    });
    local.chain(served).filter(|_| plan.logs_events()).collect()
}

impl Logged<'_> {
    /// `index` is its place among [`gates`].
    pub fn shim(&self, plan: &Plan, index: usize) -> Invocation {
        Invocation::of("logged_entry")
            .with("name", symbol::logged_entry(self.caller, self.gate))
            .with("entry", &self.entry)
            .with("monitor", symbol::bound(&plan.compartments[self.callee].name, symbol::MONITOR))
            .with("call", Call::Region as u64)
            .with("operation", Operation::LogCrossing as u64)
            .with("index", index)
    }

    pub fn row(&self, writer: &mut Writer) -> String {
        let label = format!("{} {}", self.caller, self.gate.replace('.', "::"));
        row!(LoggedGate {
            label: writer.string(&label),
            callee: word(self.callee),
            tag: word(self.tag),
        })
    }
}

//! The names by which link units, trampolines, tables and the linker script find each other.

/// Prefixes of the symbols that the `#[gate]` macro leaves. `COMPONENT.GATE` or `COMPONENT` follows.
pub const ENTRY: &str = "caisson.gate.";
pub const CALL: &str = "caisson.call.";
pub const EDGE: &str = "caisson.edge.";
pub const HOME: &str = "caisson.home.";
pub const HAS_C: &str = "caisson.has_c.";
pub const CONDITION: &str = "caisson.condition.";
pub const PREDICATE: &str = "caisson.predicate.";

/// What follows the name of a gate's entry in that of its twin, which checks no preconditions.
pub const TRUSTING: &str = ".trusting";
/// The predicate that holds of every result.
pub const ALWAYS: &str = "caisson.predicate.always";

/// Prefixes of a component's functions that the monitor enters.
pub const START: &str = "caisson.start.";
pub const TRAP: &str = "caisson.trap.";

/// What each link unit calls the monitor, and its own row of the plan.
pub const MONITOR: &str = "caisson.monitor";
pub const OWN_ROW: &str = "caisson.self";

/// The `abi::plan::Exports` of an application into which programs are loaded.
pub const EXPORTS: &str = "caisson.exports";

/// Prefixes of a user's policy in the monitor, and of a shim that logs a crossing.
pub const POLICY: &str = "caisson.policy.";
pub const LOGGED: &str = "caisson.logged.";

pub fn policy(component: &str, name: &str) -> String {
    format!("{POLICY}{component}.{name}")
}

/// What stands for a gate's entry when `caller`'s calls to it are logged.
pub fn logged_entry(caller: &str, gate: &str) -> String {
    format!("{LOGGED}{}.{gate}", caller.replace('-', "_"))
}

/// Something of which each compartment has its own. A name has no `_`, so none is ambiguous.
pub fn within(compartment: &str, what: &str) -> String {
    format!("caisson.in.{}.{what}", compartment.replace('-', "_"))
}

/// What a link unit's reference to `symbol` becomes once the unit is placed in `compartment`.
pub fn bound(compartment: &str, symbol: &str) -> String {
    within(compartment, symbol.trim_start_matches("caisson."))
}

pub fn entry(gate: &str) -> String {
    format!("{ENTRY}{gate}")
}

pub fn trusting_entry(gate: &str) -> String {
    entry(gate) + TRUSTING
}

pub fn trampoline(caller: &str, gate: &str) -> String {
    bound(caller, &format!("{CALL}{gate}"))
}

/// The caller's compartment and the gate, if `symbol` is a [`trampoline`].
pub fn split_trampoline(symbol: &str) -> Option<(String, &str)> {
    let (caller, what) = symbol.strip_prefix("caisson.in.")?.split_once('.')?;
    Some((caller.replace('_', "-"), what.strip_prefix("call.")?))
}

pub fn edge(index: usize) -> String {
    format!("caisson.edges.e{index}")
}

pub fn tops(stacks: usize) -> String {
    format!("caisson.tops.s{stacks}")
}

pub fn counter(tag: u32) -> String {
    format!("caisson.counters.t{tag}")
}

/// A pair of words in `holder`'s memory: the secrets of calls from `caller` to `callee`, and of returns.
pub fn secrets(holder: &str, caller: &str, callee: &str) -> String {
    within(holder, &format!("secrets.{caller}.{callee}").replace('-', "_"))
}

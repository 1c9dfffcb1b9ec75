//! Everything that is generated from a plan: link units, trampolines, tables and the linker script.

mod description;
mod event_log;
pub mod protected;
pub mod remote;
mod rows;
pub mod script;
mod state;
mod tables;
#[cfg(test)]
mod tests;
pub mod unit;

use backend::{Backend, Crossing, Invocation, Isolation, Side, symbol};
use backend_direct::Direct;
use backend_mpk::Mpk;
use profile::Platform;
use remote::Agreement;

use crate::plan::{Compartment, Plan};

/// Every backend for calls within a VM, with the mechanisms that it provides.
const BACKENDS: [(&dyn Backend, &[Isolation]); 2] = [
    (&Direct, &[Isolation::None]),
    (&Mpk, &[Isolation::MpkSharedStack, Isolation::MpkSwitchedStack]),
];

/// A gate that a compartment's code calls.
pub struct Call {
    /// An index into the plan's edges.
    pub edge: usize,
    /// `COMPONENT.GATE`.
    pub gate: String,
    pub skips_preconditions: bool,
}

impl Call {
    pub fn new(edge: usize, gate: impl Into<String>) -> Self {
        Self { edge, gate: gate.into(), skips_preconditions: false }
    }
}

/// A word that counts the calls of one compartment to one gate, or the bytes that an edge copies.
struct Counter<'a> {
    caller: &'a str,
    callee: &'a str,
    gate: &'a str,
    symbol: String,
}

/// The assembly that binds the link units: macros, then trampolines, gate state and tables.
///
/// `floats` says for each compartment whether its code computes with floating-point numbers.
pub fn assembly(
    plan: &Plan,
    agreement: &Agreement,
    calls: &[Call],
    floats: &[bool],
    stats: bool,
) -> String {
    let mut parts = vec![backend::prelude()];
    parts.extend(BACKENDS.map(|(backend, _)| backend.macros().to_owned()));
    parts.extend(
        [backend_ept::MACROS, event_log::MACROS, include_str!("monitor.S")].map(str::to_owned),
    );
    parts.push(bindings(plan, agreement, calls, floats, stats));
    parts.push(description::description(plan));
    parts.join("\n")
}

/// The part of the assembly that depends on the plan.
fn bindings(
    plan: &Plan,
    agreement: &Agreement,
    calls: &[Call],
    floats: &[bool],
    stats: bool,
) -> String {
    let crossings: Vec<_> =
        calls.iter().zip(1..).map(|(call, tag)| crossing(plan, call, floats, tag, stats)).collect();
    let trampolines = crossings.iter().map(|crossing| {
        let provides = |(_, mechanisms): &&(_, &[_])| mechanisms.contains(&crossing.mechanism);
        BACKENDS.iter().find(provides).expect("each mechanism has a backend").0.trampoline(crossing)
    });
    let stubs = plan
        .compartments
        .iter()
        .enumerate()
        .map(|(index, compartment)| monitor_stub(plan, index, compartment));
    let remote = remote::calls(plan, agreement, stats.then_some(calls.len() as u32));
    let code = trampolines.chain(remote.iter().map(|call| call.shim())).chain(stubs);
    let logged = event_log::gates(plan, agreement, &crossings);
    let code = code.chain(logged.iter().enumerate().map(|(index, it)| it.shim(plan, index)));
    let code: String = code.map(|invocation| format!("{invocation}\n")).collect();

    let local = crossings.iter().filter(|it| it.counted).map(|it| {
        let symbol = symbol::counter(it.tag);
        Counter { caller: it.caller.name, callee: it.callee.name, gate: it.gate, symbol }
    });
    let remote = remote.iter().filter_map(|it| {
        let callee = &plan.ties.channels[it.channel].callee;
        Some(Counter { caller: it.caller, callee, gate: it.gate, symbol: it.counter.clone()? })
    });
    let mut counted: Vec<_> = local.chain(remote).collect();
    let state = state::state(plan, &counted);
    counted.extend(state::copies(plan).filter(|_| stats));
    [code, state, tables::tables(plan, agreement, &counted, &logged)].join("\n")
}

fn crossing<'a>(
    plan: &'a Plan,
    call: &'a Call,
    floats: &[bool],
    tag: u32,
    counted: bool,
) -> Crossing<'a> {
    let side = |index: usize| {
        let own = &plan.compartments[index];
        let shape = &plan.stacks[own.stacks];
        // Compartments that are not switched call each other, and share threads, with no protection.
        let switched = |it: &Compartment| it.isolation == Isolation::MpkSwitchedStack;
        let trusted =
            |other: usize| other == index || !switched(own) && !switched(&plan.compartments[other]);
        Side {
            name: &own.name,
            index,
            pkru: own.pkru,
            stacks: backend::Stacks {
                index: own.stacks,
                first_thread_pointer: shape.first_thread_pointer(),
                stride: shape.stride,
            },
            needs_tls: own.needs_tls,
            holds_tls: own.holds_tls,
            floats: floats.iter().enumerate().any(|(other, &floats)| floats && trusted(other)),
            restartable: own.restarts_in_place() != 0,
            timed: own.timeout_in_place_ms().is_some(),
            called_back: plan.edges.iter().any(|edge| edge.callee == index && edge.calls_back),
        }
    };
    let edge = &plan.edges[call.edge];
    Crossing {
        caller: side(edge.caller),
        callee: side(edge.callee),
        mechanism: edge.mechanism,
        edge: call.edge,
        calls_back: edge.calls_back,
        gate: &call.gate,
        skips_preconditions: call.skips_preconditions,
        tag,
        counted,
        logged: plan.logs_events(),
        keep_registers: plan.profile.insecure.keep_registers,
        from_ring_3: plan.profile.is_nested() && !plan.is_in_ring_0(edge.caller),
    }
}

fn monitor_stub(
    plan: &Plan,
    index: usize,
    Compartment { name, pkru, .. }: &Compartment,
) -> Invocation {
    let stub = |template| {
        Invocation::of(template)
            .with("name", symbol::bound(name, symbol::MONITOR))
            .with("index", index)
    };
    match plan.profile.machine.platform {
        _ if plan.is_in_ring_0(index) => stub("nested_monitor_stub"),
        _ if plan.profile.is_nested() => {
            stub("ring_monitor_stub").with("section", script::APP_TEXT)
        }
        Platform::Qemu | Platform::Xen => stub("ring_monitor_stub"),
        Platform::Linux => stub("process_monitor_stub")
            .with("doorway", symbol::within(name, "doorway"))
            .flag("keyed", plan.keys != 0)
            .hex("pkru", *pkru)
            .with("own_secrets", symbol::secrets(name, name, script::MONITOR))
            .with("monitor_secrets", symbol::secrets(script::MONITOR, name, script::MONITOR)),
    }
}

//! Reserves the writable words that trampolines use, each in the memory of those who may see it.

use std::collections::BTreeMap;
use std::mem::offset_of;

use abi::boot::report;
use abi::layout::MAX_THREADS;
use abi::plan::{EdgeUsage, HeapUsage};
use abi::public::Public;
use backend::symbol;
use profile::{Hardening, Platform};

use super::script::{self, MONITOR, SHARED_STACK};
use super::{Counter, remote};
use crate::hardening;
use crate::plan::Plan;

/// The callers and callees that have a pair of secrets.
pub fn secret_pairs(plan: &Plan) -> Vec<[&str; 2]> {
    let name = |index: usize| plan.compartments[index].name.as_str();
    let edges = plan
        .edges
        .iter()
        .filter(|edge| edge.walled())
        .map(|edge| [name(edge.caller), name(edge.callee)]);
    let keyed_monitor = plan.keys != 0 && plan.profile.machine.platform == Platform::Linux;
    let monitor = plan
        .compartments
        .iter()
        .filter(|_| keyed_monitor)
        .map(|compartment| [&*compartment.name, MONITOR]);
    edges.chain(monitor).collect()
}

/// The compartments whose C has a stack protector, and the symbol of each one's canary.
pub fn canaries(plan: &Plan) -> impl Iterator<Item = (&str, String)> {
    let protected =
        plan.compartments.iter().filter(|it| it.has_c && it.has(Hardening::StackProtector));
    protected.map(|it| (it.name.as_str(), symbol::bound(&it.name, hardening::CANARY)))
}

pub fn exchange_used(edge: usize) -> String {
    symbol::edge(edge) + ".used"
}

pub fn heap_usage(compartment: &str) -> String {
    symbol::within(compartment, "heap_usage")
}

/// The counters of the bytes that are copied across each wall, which are parts of the edges' usage.
pub fn copies(plan: &Plan) -> impl Iterator<Item = Counter<'_>> {
    let name = |index: usize| plan.compartments[index].name.as_str();
    let walled = plan.edges.iter().enumerate().filter(|(_, edge)| edge.walled());
    let local =
        walled.map(move |(index, it)| (name(it.caller), name(it.callee), exchange_used(index)));
    let channels = plan.ties.channels.iter().enumerate();
    let remote = channels.map(|(index, it)| (&*it.caller, &*it.callee, remote::usage(index)));
    local.chain(remote).map(|(caller, callee, usage)| {
        let symbol = format!("{usage} + {}", offset_of!(EdgeUsage, copied_bytes));
        Counter { caller, callee, gate: report::COPIED, symbol }
    })
}

pub fn state(plan: &Plan, counted: &[Counter]) -> String {
    let mut sections = BTreeMap::<_, String>::new();
    let mut reserve = |section: String, symbol: String, bytes: usize| {
        *sections.entry(section).or_default() +=
            &format!(".globl {symbol}\n{symbol}: .zero {bytes}\n");
    };
    let word = size_of::<u64>();

    reserve(script::PUBLIC_INPUT.into(), "caisson.public".into(), size_of::<Public>());
    for [caller, callee] in secret_pairs(plan) {
        for holder in [caller, callee] {
            reserve(script::state_input(holder), symbol::secrets(holder, caller, callee), 2 * word);
        }
    }
    for compartment in &plan.compartments {
        reserve(
            script::state_input(&compartment.name),
            heap_usage(&compartment.name),
            size_of::<HeapUsage>(),
        );
    }
    for holder in plan.compartments.iter().filter(|_| plan.profile.is_nested()).map(|it| &it.name) {
        let bytes = size_of::<abi::frame::Departure>();
        reserve(script::state_input(holder), symbol::within(holder, "doorway"), bytes);
    }
    for (holder, canary) in canaries(plan) {
        reserve(script::state_input(holder), canary, word);
    }
    for counter in counted {
        reserve(script::state_input(counter.caller), counter.symbol.clone(), word);
    }
    for (home, compartment) in plan.with_runtimes() {
        for (symbol, bytes) in remote::state(plan, home) {
            reserve(script::state_input(&compartment.name), symbol, bytes);
        }
    }
    for (index, stacks) in plan.stacks.iter().enumerate() {
        let holder = if script::is_shared(plan, stacks) { SHARED_STACK } else { &stacks.owner };
        if plan.compartments.iter().any(|it| it.unsafe_stacks == Some(index)) {
            reserve(script::state_input(holder), symbol::bound(holder, hardening::UNSAFE_TOPS), 0);
        }
        reserve(script::state_input(holder), symbol::tops(index), MAX_THREADS * word);
    }
    for (index, edge) in plan.edges.iter().enumerate().filter(|(_, edge)| edge.walled()) {
        let holder = &plan.compartments[edge.caller].name;
        reserve(script::state_input(holder), exchange_used(index), size_of::<EdgeUsage>());
    }

    let section =
        |(name, symbols)| format!(".section \"{name}\", \"aw\", @nobits\n.p2align 6\n{symbols}");
    // The image always has a TLS segment, so that nothing needs a case for its absence.
    let tls = [(".tdata", "progbits"), (".tbss", "nobits")].map(|(name, kind)| {
        format!(".section {name}.caisson, \"awTR\", @{kind}\n.p2align 6\n.zero 8\n")
    });
    sections.into_iter().map(section).chain(tls).collect()
}

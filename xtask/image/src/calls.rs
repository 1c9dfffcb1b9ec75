//! Finds the gates that link units call, and holds them against the plan.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use backend::symbol;

use crate::generate::Call;
use crate::generate::remote::Agreement;
use crate::plan::{Compartment, Plan};
use crate::store::digest;
use crate::symbols::Summary;

/// A call that goes round a gate would get a silent second copy of the component's state.
pub fn refuse_foreign_statics(plan: &Plan, here: &Compartment, summary: &Summary) -> Result<()> {
    for (home, component) in plan.placed().filter(|(_, it)| !here.components.contains(&it.name)) {
        let path = component.crate_name() + "::";
        if let Some(stray) =
            summary.writable.iter().find(|name| name.trim_start_matches('<').starts_with(&path))
        {
            let (here, home) = (&here.name, &plan.compartments[home].name);
            bail!(
                "the static `{stray}` belongs in compartment `{home}`, and compartment `{here}` uses it without a gate: \
                 mark the function of `{}` that touches it `#[gate]`",
                component.name
            );
        }
    }
    Ok(())
}

/// Each gate that a link unit calls, as `COMPONENT.GATE`, with the name of the component's crate.
fn named(summary: &Summary) -> impl Iterator<Item = (&str, &str)> {
    let gates = summary.undefined.iter().filter_map(|name| name.strip_prefix(symbol::CALL));
    gates.map(|gate| (gate, gate.split_once('.').map_or(gate, |(component, _)| component)))
}

/// The gates in its own VM that a compartment's `units` call, each of which the plan must give it.
pub fn within_vm(plan: &Plan, caller: usize, units: &[&Summary]) -> Result<Vec<Call>> {
    let (mut calls, edges) =
        (Vec::new(), || plan.edges.iter().enumerate().filter(|it| it.1.caller == caller));
    for (gate, component) in units.iter().flat_map(|unit| named(unit)).collect::<BTreeSet<_>>() {
        let leads_there = |name: &String| plan.component(name).crate_name() == component;
        if plan.ties.of(caller).any(|(_, it)| it.is_caller && leads_there(&it.component)) {
            continue;
        }
        let edge = edges().find(|(_, edge)| edge.components.iter().any(leads_there));
        let (edge, _) = edge.with_context(|| {
            let (name, path) = (&plan.compartments[caller].name, gate.replace('.', "::"));
            format!(
                "compartment `{name}` calls `{path}`, and nothing in it depends on `{component}`"
            )
        })?;
        calls.push(Call::new(edge, gate));
    }
    let neighbours = plan.ties.neighbours(caller);
    calls.extend(edges().filter(|(_, it)| neighbours.contains(&it.callee)).map(|(edge, it)| {
        Call::new(edge, backend_ept::tending_gate(&plan.compartments[it.callee].name))
    }));
    Ok(calls)
}

/// The gates that are called between the VMs of `system`, given each compartment's unit by name.
pub fn between_vms(
    system: &Plan,
    units: &BTreeMap<&str, Summary>,
    objects: &BTreeMap<&str, PathBuf>,
) -> Result<Agreement> {
    let channels = system.images().iter().flat_map(|vm| &vm.ties.channels);
    let gates = channels.clone().filter(|it| it.is_caller).map(|it| {
        let callee = system.component(&it.component).crate_name();
        let gates = named(&units[&*it.caller]).filter(|(_, component)| *component == callee);
        ((it.caller.clone(), it.component.clone()), gates.map(|(gate, _)| gate.into()).collect())
    });
    let gates: BTreeMap<_, _> = gates.collect();
    // A gate's types, and so what its words mean, show nowhere but in the code at its two ends.
    let ends = channels.clone().flat_map(|it| [&*it.caller, &*it.callee]);
    let code =
        BTreeSet::from_iter(ends).into_iter().map(|name| fs::read(&objects[name]).map(digest));
    let code = code.collect::<Result<Vec<_>, _>>()?;
    let fingerprint = digest(format!("{gates:?}{:?}{code:?}", Vec::from_iter(channels)));
    Ok(Agreement { gates, fingerprint: u64::from_str_radix(&fingerprint, 16)? })
}

//! What write-protected regions need of the build: their place, their tables and users' policies.

use std::collections::BTreeMap;
use std::path::PathBuf;

use abi::protected::{ALIGN_BYTES, Area, OwnPolicy, Tables};
use backend::symbol;

use super::event_log::Logged;
use super::rows::{Writer, label, row, span, word};
use super::script::{self, Part};
use super::unit::{Unit, dependency};
use crate::plan::{Compartment, Plan};

/// The sections that `monitor::declare!` fills.
pub const STORAGE_INPUT: &str = "caisson_protected";
pub const DECLARATIONS_INPUT: &str = "caisson_declarations";

/// The name and the text of the header for a component's C.
pub fn c_header() -> (PathBuf, String) {
    let text = include_str!("../../../../crates/lib/monitor/include/caisson-protected.h");
    ("caisson-protected.h".into(), text.into())
}

fn pool_bytes(plan: &Plan, group: &str) -> Option<u64> {
    plan.compartments.iter().find(|it| it.name == group)?.protected_pool_bytes
}

/// The rule that gathers a group's declarations among its constants, if it can have any.
pub fn declarations_rule(plan: &Plan, group: &str) -> Option<String> {
    let ([start, end], object) =
        (script::table_bounds(group, "declarations"), script::object(group));
    pool_bytes(plan, group).map(|_| {
        format!(". = ALIGN(8); \"{start}\" = .; \"{object}\"({DECLARATIONS_INPUT}) \"{end}\" = .;")
    })
}

/// The rules for a group's protected memory.
pub fn area_rules(plan: &Plan, group: &str) -> Vec<String> {
    let ([start, end], bytes) = (script::table_bounds(group, "pool"), pool_bytes(plan, group));
    let bytes = bytes.unwrap_or(0);
    vec![
        format!("\"{}\"({STORAGE_INPUT})", script::object(group)),
        format!(". = ALIGN({ALIGN_BYTES}); \"{start}\" = .; . += {bytes:#x}; \"{end}\" = .;"),
    ]
}

/// Adds each policy's crate to the monitor's unit, with a function that the tables can point at.
pub fn link_policies(plan: &Plan, unit: &mut Unit) {
    let policies = plan.compartments.iter().flat_map(|it| plan.policies(it));
    let policies =
        policies.map(|(member, name, source)| (symbol::policy(&member.crate_name(), name), source));
    // Cargo refuses one crate under two names.
    let mut aliases = BTreeMap::new();
    for (index, (symbol, source)) in BTreeMap::from_iter(policies).into_iter().enumerate() {
        let alias = aliases.entry(&source.folder).or_insert(format!("policy_{index}"));
        unit.dependencies.extend([dependency(alias, &source.package, &source.folder, &[])]);
        unit.source +=
            &format!(include_str!("policy.rs.in"), symbol = symbol, index = index, alias = alias);
        unit.export(symbol);
    }
}

/// The tables of [`abi::protected`].
pub(super) fn tables(plan: &Plan, logged: &[Logged], writer: &mut Writer) {
    let owners = plan.compartments.iter().enumerate();
    let owners = owners.filter(|(_, it)| it.protected_pool_bytes.is_some());
    let areas = owners.map(|(index, owner)| area(plan, index, owner, writer)).collect();
    let gates = logged.iter().map(|gate| gate.row(writer)).collect();
    let root = row!(Tables {
        areas: writer.table("protected_areas", areas),
        log: span(&plan.event_log),
        gates: writer.table("logged_gates", gates),
    });
    writer.tables += &(label("caisson.protected") + &root);
}

fn area(plan: &Plan, index: usize, owner: &Compartment, writer: &mut Writer) -> String {
    let policies = plan.policies(owner).map(|(member, name, _)| {
        let allows = word(symbol::policy(&member.crate_name(), name));
        row!(OwnPolicy { name: writer.string(name), allows: allows })
    });
    let policies = policies.collect();
    row!(Area {
        owner: word(index),
        span: script::bounds(&owner.name, Part::Protected).into(),
        pool: script::table_bounds(&owner.name, "pool").into(),
        declarations: script::table_bounds(&owner.name, "declarations").into(),
        policies: writer.table(&format!("policies{index}"), policies),
    })
}

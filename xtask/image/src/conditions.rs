//! Binds gates' conditions where a call crosses a wall. The link drops those that are left unbound.

use std::collections::BTreeMap;

use backend::symbol;

use crate::generate::Call;
use crate::plan::Plan;
use crate::symbols::Summary;

/// Sends each of `calls` that crosses no wall to the entry with no preconditions, if there are two.
pub fn trust_unwalled(plan: &Plan, units: &BTreeMap<&str, Summary>, calls: &mut [Call]) {
    if plan.profile.insecure.skip_conditions {
        return;
    }
    for call in calls {
        let edge = &plan.edges[call.edge];
        let callee = &units[&*plan.compartments[edge.callee].name];
        call.skips_preconditions =
            !edge.walled() && callee.exported.contains(&symbol::trusting_entry(&call.gate));
    }
}

/// The old and new names of the symbols for conditions in a `unit` that is linked as `group`.
///
/// `calls` are those that its compartment makes within its VM. Any other crosses a wall.
pub fn renames(plan: &Plan, group: &str, unit: &Summary, calls: &[Call]) -> Vec<(String, String)> {
    let skipped = plan.profile.insecure.skip_conditions;
    let own = |name: &str| format!("{name}.in.{group}");
    let predicates = unit.exported.iter().filter(|name| name.starts_with(symbol::PREDICATE));
    let mut renames: Vec<_> = predicates.map(|name| (name.clone(), own(name))).collect();

    for name in &unit.undefined {
        let Some(gate) = name.strip_prefix(symbol::CONDITION) else { continue };
        let unwalled = calls.iter().any(|it| it.gate == gate && !plan.edges[it.edge].walled());
        let predicate = match skipped || unwalled {
            true => symbol::ALWAYS.to_owned(),
            false => symbol::PREDICATE.to_owned() + gate,
        };
        renames.push((name.clone(), own(&predicate)));
    }

    // Changing the entries' names reaches the tables for calls between VMs too.
    for twin in unit.exported.iter().filter(|_| skipped) {
        // A gate may itself be called `trusting`, and then has no twin of the shorter name.
        let entry = twin.strip_suffix(symbol::TRUSTING).filter(|it| unit.exported.contains(*it));
        if let Some(entry) = entry {
            renames.push((entry.to_owned(), format!("{entry}.unused")));
            renames.push((twin.clone(), entry.to_owned()));
        }
    }
    renames
}

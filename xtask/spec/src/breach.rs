//! One component's requirements, held against what another may do.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use profile::{Calls, Entrances, Reach};
use serde::Serialize;

use crate::Spec;

/// How many offenders a line of a summary names.
const MAX_NAMED: usize = 8;

/// A key of `requires`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Clause {
    Reads,
    Writes,
    Calls,
    Devices,
}

/// A requirement that another component does not meet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Breach {
    /// The component that requires it.
    pub component: String,
    pub clause: Clause,
    /// The clause as a manifest writes it.
    pub requirement: String,
    /// What the offender may do, in words that follow "may".
    pub ability: String,
    pub offender: String,
    /// The VM whose own copy of `component` is meant, if it is not the one that the profile places.
    pub copy_in: Option<String>,
}

/// The clauses of `owner` that `other` would break if nothing lay between them.
pub(crate) fn between(
    (name, owner): (&str, &Spec),
    (offender, other): (&str, &Spec),
) -> Vec<Breach> {
    let (requires, mut found) = (&owner.requires, Vec::new());
    let memory = [
        (Clause::Reads, "read", requires.reads, other.reads),
        (Clause::Writes, "write", requires.writes, other.writes),
    ];
    for (clause, verb, allowed, reach) in memory.into_iter().filter(|it| it.3 > it.2) {
        let what = if reach == Reach::Anything { "anything" } else { "the packet pool" };
        found.push((clause, format!("{verb}s = \"{allowed}\""), format!("{verb} {what}")));
    }
    if let Some(ability) = stray_call(name, owner, &other.calls) {
        let allowed = match &requires.calls {
            Entrances::Gates(gates) => list(gates),
            _ => "\"api\"".to_owned(),
        };
        found.push((Clause::Calls, format!("calls = {allowed}"), ability));
    }
    if let Some(allowed) = &requires.devices
        && let Some(device) = other.devices.difference(allowed).next()
    {
        let requirement = format!("devices = {}", list(allowed));
        found.push((Clause::Devices, requirement, format!("drive the {device} device")));
    }
    let breach = |(clause, requirement, ability)| {
        let (component, offender) = (name.to_owned(), offender.to_owned());
        Breach { component, clause, requirement, ability, offender, copy_in: None }
    };
    found.into_iter().map(breach).collect()
}

/// A way into the component `name` that `calls` include, and that it does not allow.
fn stray_call(name: &str, owner: &Spec, calls: &Calls) -> Option<String> {
    match (&owner.requires.calls, calls) {
        (Entrances::Anything, _) | (Entrances::Api, Calls::Only(_)) => None,
        (_, Calls::Anything) => Some("call anything".to_owned()),
        (Entrances::Gates(allowed), calls) => {
            let mut closed = owner.api.as_ref()?.difference(allowed);
            closed
                .find(|gate| calls.include(name, gate))
                .map(|gate| format!("call `{name}::{gate}`"))
        }
    }
}

fn list(items: &BTreeSet<impl fmt::Display>) -> String {
    format!("[{}]", Vec::from_iter(items.iter().map(|it| format!("\"{it}\""))).join(", "))
}

impl Breach {
    fn sentence(&self, offenders: &str) -> String {
        let Self { component, requirement, ability, .. } = self;
        let copy = self.copy_in.as_ref().map(|vm| format!(" (the copy in the VM of `{vm}`)"));
        let copy = copy.unwrap_or_default();
        format!("`{component}`{copy} requires `{requirement}`, and {offenders} may {ability}")
    }
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sentence(&format!("`{}`", self.offender)))
    }
}

/// A line for each requirement and way of breaking it, with all who do.
pub fn summary(breaches: &[Breach]) -> Vec<String> {
    let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
    for breach in breaches {
        let anonymous = Breach { offender: String::new(), ..breach.clone() };
        groups.entry(anonymous).or_default().insert(breach.offender.as_str());
    }
    let line = |(breach, offenders): (&Breach, &BTreeSet<&str>)| {
        let mut names: Vec<_> =
            offenders.iter().take(MAX_NAMED).map(|it| format!("`{it}`")).collect();
        let rest = offenders.len() - names.len();
        names.extend((rest > 0).then(|| format!("{rest} more")));
        let last = names.pop().unwrap_or_default();
        breach.sentence(&if names.is_empty() {
            last
        } else {
            format!("{} and {last}", names.join(", "))
        })
    };
    groups.iter().map(line).collect()
}

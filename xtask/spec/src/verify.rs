//! Holds a component's claims against what its manifest, its sources and its objects show.

use std::collections::BTreeSet;

use abi::call::Rights;
use profile::{Calls, Component, Device, Error, Reach};

use crate::declared_hazard;

/// Against the rest of its manifest: its C and its rights.
pub fn manifest(component: &Component) -> Result<(), Error> {
    let Component { claims, rights, .. } = component;
    safety(component, declared_hazard(component).as_deref())?;
    for (key, reach) in [("reads", claims.reads), ("writes", claims.writes)] {
        if reach == Some(Reach::Own) && rights.contains(Rights::PACKETS) {
            let evidence = "its right `packets` gives it the packet pool";
            let error = contradicted(component, key, &format!("{key} = \"own\""), evidence);
            return Err(error.help(format!("write `{key} = \"shared\"`")));
        }
    }
    let given = Device::given_by(*rights);
    match claims.devices.as_ref().and_then(|listed| given.difference(listed).next()) {
        Some(device) => {
            let evidence = format!("its `rights` give it the {device} device, which is not listed");
            Err(contradicted(component, "devices", "devices", &evidence))
        }
        None => Ok(()),
    }
}

/// The first of its claims that holds only of code which the compiler checks: its key, and its text.
pub fn claim_of_safety(component: &Component) -> Option<(&'static str, String)> {
    let claims = &component.claims;
    let memory = [("reads", claims.reads), ("writes", claims.writes)].into_iter();
    let mut narrow = memory.filter_map(|(key, reach)| {
        reach.filter(|it| *it != Reach::Anything).map(|reach| (key, format!("{key} = \"{reach}\"")))
    });
    let lists_calls = matches!(claims.calls, Some(Calls::Only(_)));
    narrow.next().or(lists_calls.then(|| ("calls", "calls".to_owned())))
}

/// Against the `hazard` that was found in it, if one was.
pub fn safety(component: &Component, hazard: Option<&str>) -> Result<(), Error> {
    let (Some((key, claim)), Some(hazard)) = (claim_of_safety(component), hazard) else {
        return Ok(());
    };
    let advice = "such code may do anything: write \"anything\" for `reads`, `writes` and `calls`, \
                  and let a profile's hardening narrow them";
    Err(contradicted(component, key, &claim, hazard).help(advice))
}

/// Against the gates that its object `defines`.
pub fn api(component: &Component, defined: &BTreeSet<String>) -> Result<(), Error> {
    let Some(listed) = component.claims.api.as_ref().filter(|it| *it != defined) else {
        return Ok(());
    };
    let names =
        |gates: Vec<&String>| Vec::from_iter(gates.iter().map(|it| format!("`{it}`"))).join(", ");
    let evidence = match Vec::from_iter(defined.difference(listed)) {
        unlisted if unlisted.is_empty() => {
            format!("it defines no gate {}", names(listed.difference(defined).collect()))
        }
        unlisted => format!("it also defines {}", names(unlisted)),
    };
    let error = contradicted(component, "api", "api", &evidence);
    Err(error.help(format!("its gates are {:?}", Vec::from_iter(defined))))
}

/// Against one call that `witness`, an object, makes to a gate of `callee`.
pub fn call(component: &Component, callee: &str, gate: &str, witness: &str) -> Result<(), Error> {
    if component.claims.calls.as_ref().is_none_or(|calls| calls.include(callee, gate)) {
        return Ok(());
    }
    let evidence = format!("{witness} calls `{callee}::{gate}`, which is not listed");
    let error = contradicted(component, "calls", "calls", &evidence);
    Err(error.help(format!("add \"{callee}::{gate}\", or \"{callee}\" for all of its gates")))
}

fn contradicted(component: &Component, key: &str, claim: &str, evidence: &str) -> Error {
    let message = format!("the claim `{claim}` of `{}` is false: {evidence}", component.name);
    component.claims.error_at(key, message)
}

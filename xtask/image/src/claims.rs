//! Gathers what a compiled link unit shows about its members, and holds their specifications to it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use backend::symbol;
use profile::{Calls, Catalog, Claims, Component};
use spec::{Survey, verify};

use crate::plan::{Compartment, Plan};
use crate::store::{refresh, stamp};
use crate::symbols::{self, Summary};
use crate::{artifacts, bitcode};

/// Fails if a claim of a member of `compartment` is false. `object` is its link unit.
pub fn check(root: &Path, plan: &Plan, compartment: &Compartment, object: &Path) -> Result<()> {
    let members: Vec<_> = plan.members(compartment).collect();
    // The fuzzer calls every gate, in the application's name.
    if plan.fuzzed || members.iter().all(|it| it.claims == Claims::default()) {
        return Ok(());
    }
    // Any change to a source or a dependency makes the object anew.
    let claims = Vec::from_iter(members.iter().map(|it| (&it.claims, &it.calls)));
    let inputs = format!("{}{}{claims:?}", stamp(object)?, stamp(Path::new("/proc/self/exe"))?);
    refresh(&object.with_extension("claims"), &inputs, |passed| {
        let (catalog, folder) =
            (&plan.profile.catalog, object.parent().expect("it is in its unit"));
        let mut subjects = members.clone();
        subjects.retain(|it| verify::claim_of_safety(it).is_some());
        if !subjects.is_empty() {
            let survey = Survey::of_package(root, folder, catalog, &subjects)?;
            subjects.iter().try_for_each(|it| verify::safety(it, survey.hazard(&it.name)))?;
        }
        let unit = symbols::summarize(object)?;
        members.iter().try_for_each(|it| verify::api(it, &defined(&unit, it)))?;
        check_own_calls(catalog, &members, folder)?;
        check_unit_calls(catalog, &members, &unit)?;
        Ok(fs::write(passed, "")?)
    })
}

fn defined(unit: &Summary, member: &Component) -> BTreeSet<String> {
    let prefix = format!("{}{}.", symbol::ENTRY, member.crate_name());
    let entries = unit.exported.iter().filter_map(|name| name.strip_prefix(&prefix));
    // A gate's further symbols have further parts.
    entries.filter(|gate| !gate.contains('.')).map(str::to_owned).collect()
}

/// The component and the gate that a symbol names, after its prefix.
fn called(rest: &str) -> Option<(String, &str)> {
    rest.split_once('.').map(|(component, gate)| (component.replace('_', "-"), gate))
}

/// A crate is compiled before it is known which gates are at home, so its own objects name every gate
/// that it calls, even in its own compartment.
fn check_own_calls(catalog: &Catalog, members: &[&Component], folder: &Path) -> Result<()> {
    let libraries = libraries(folder)?;
    for member in members.iter().filter(|it| matches!(it.claims.calls, Some(Calls::Only(_)))) {
        for own in own_crates(catalog, member).into_iter().map(|folder| &catalog.crates[folder]) {
            let witness = format!("the object of the crate `{}`", own.package);
            // An optional dependency may not have been compiled.
            let Some(library) = libraries.get(&own.root_file.canonicalize()?) else { continue };
            let calls = bitcode::symbols_after(symbol::CALL, library)?;
            // Any other gate is named by code that the compiler has copied from another component.
            let calls = calls.iter().filter_map(|it| called(it));
            for (callee, gate) in calls.filter(|(callee, _)| member.calls.contains(callee)) {
                verify::call(member, &callee, gate, &witness)?;
            }
        }
    }
    Ok(())
}

/// Code that is generic or inline may appear only in the whole unit, which does not say whose it was.
/// So a call from there is refused if none of the members that could have made it lists it.
fn check_unit_calls(catalog: &Catalog, members: &[&Component], unit: &Summary) -> Result<()> {
    let calls = unit.undefined.iter().filter_map(|name| called(name.strip_prefix(symbol::CALL)?));
    for (callee, gate) in calls {
        let suspects =
            members.iter().filter(|it| catalog.reachable_from(&it.name).contains(&*callee));
        let verdicts = suspects.map(|it| verify::call(it, &callee, gate, "its link unit"));
        verdicts.reduce(|first, second| second.or(first)).transpose()?;
    }
    Ok(())
}

/// The folders of a component's crate, and of the libraries between it and other components.
fn own_crates<'a>(catalog: &'a Catalog, member: &'a Component) -> BTreeSet<&'a PathBuf> {
    let is_library =
        |folder: &&PathBuf| catalog.components.values().all(|it| it.folder != **folder);
    let (mut found, mut pending) = (BTreeSet::new(), vec![&member.folder]);
    while let Some(folder) = pending.pop() {
        if found.insert(folder) {
            pending.extend(catalog.crates[folder].dependencies.values().filter(is_library));
        }
    }
    found
}

/// The libraries that Cargo compiled for the image, by their first source files.
fn libraries(unit_folder: &Path) -> Result<BTreeMap<PathBuf, PathBuf>> {
    let all = artifacts::libraries(unit_folder)?.into_iter();
    all.map(|it| Ok((it.root_file.canonicalize()?, it.archive))).collect()
}

//! Lets C call gates: headers for the C compiler, and shims for the link unit.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use bindings::Interface;
use profile::Component;
use toml::Table;

use crate::generate::unit::dependency;
use crate::plan::{Compartment, Plan};
use crate::store::digest;
use crate::symbols;

/// The flags with which the C of `caller` finds the headers of the components that it may call.
pub fn include_flags(plan: &Plan, store: &Path, caller: &Component) -> Result<Vec<String>> {
    let callees = plan.profile.called_from_c(caller);
    // A component that calls no other may still be given a window.
    if callees.is_empty() && caller.c_library.is_none() && caller.protected.is_none() {
        return Ok(Vec::new());
    }
    let mut files = bindings::headers(&plan.profile.catalog, callees)?;
    files.extend(caller.protected.as_ref().map(|_| crate::generate::protected::c_header()));
    // The name changes with the content, and so recompiles whatever was built against the old.
    let parent = store.join("headers");
    let folder = parent.join(digest(format!("{files:?}")));
    if !folder.is_dir() {
        fs::create_dir_all(&parent)?;
        let draft = tempfile::tempdir_in(&parent)?;
        fs::create_dir(draft.path().join("caisson"))?;
        files.iter().try_for_each(|(path, text)| fs::write(draft.path().join(path), text))?;
        // Another build may have got there first.
        fs::rename(&draft, &folder)
            .or_else(|error| if folder.is_dir() { Ok(()) } else { Err(error) })
            .with_context(|| format!("cannot create {}", folder.display()))?;
    }
    Ok(vec!["-isystem".into(), folder.to_string_lossy().into()])
}

/// The source and the dependencies that give `c_code` the gates that it calls.
pub fn shims(
    root: &Path,
    plan: &Plan,
    compartment: &Compartment,
    c_code: &upstream::Built,
) -> Result<(String, Table)> {
    let members = compartment.components.iter().map(|name| plan.component(name));
    let callees: BTreeSet<_> = members.flat_map(|it| plan.profile.called_from_c(it)).collect();
    let (mut source, mut dependencies) = (String::new(), Table::new());
    if callees.is_empty() && compartment.is_c_program {
        return Ok((source, dependencies));
    }
    let mut used = BTreeSet::new();
    for object in c_code.inputs.iter().filter(|it| it.extension().is_some_and(|it| it == "o")) {
        used.extend(symbols::summarize(object)?.undefined);
    }
    let c_gates =
        || dependency("c_gates", "caisson-c-gates", &root.join("crates/lib/c-gates"), &[]);
    if used.iter().any(|symbol| bindings::is_for_windows(symbol)) {
        source += "\nuse c_gates as _;\n";
        dependencies.extend([c_gates()]);
    }
    for callee in callees.into_iter().map(|name| plan.component(name)) {
        // A callee that is a member already has this name, and Cargo allows it only one.
        let alias = format!("member_{}", callee.crate_name());
        let interface = Interface::read(&plan.profile.catalog, callee)?;
        let shims = interface.shims(&alias, |symbol| used.contains(symbol));
        if !shims.is_empty() {
            source += &shims;
            dependencies
                .extend([dependency(&alias, &callee.package, &callee.folder, &[]), c_gates()]);
        }
    }
    Ok((source, dependencies))
}

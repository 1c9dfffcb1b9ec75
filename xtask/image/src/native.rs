//! The C in a compartment, and what its link unit needs for it.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, anyhow};
use profile::{Component, Hardening};
use toml::{Table, Value};

use crate::generate::unit::{Unit, dependency};
use crate::plan::{Compartment, Plan};
use crate::store::stamp;
use crate::{Request, from_c, hardening, reproducible};

const RUNTIME_FOLDER: &str = "crates/lib/c-runtime";

/// Builds what is to be linked into the compartment's unit, if anything is.
pub fn c_code(
    request: &Request,
    store: &Path,
    compartment: &Compartment,
) -> Result<Option<upstream::Built>> {
    let Request { root, plan, progress, .. } = *request;
    let (cache, flags) = (&store.join("upstream"), hardening::CFlags::of(store, compartment)?);
    let cflags = |caller: &Component, own: &[String]| -> Result<Vec<String>> {
        let all = [own, &from_c::include_flags(plan, store, caller)?, &flags.program].concat();
        Ok(reproducible::with_hidden_includes(all))
    };
    if let Some(recipe) = plan.members(compartment).find_map(|it| it.upstream.as_deref()) {
        let app = &plan.profile.app;
        return upstream::build(&upstream::Request {
            cache,
            recipe,
            sources: &app.sources,
            cflags: &cflags(plan.app(), &app.cflags)?,
            libc_flags: &flags.libc,
            progress,
        })
        .map(Some);
    }

    let mut libraries = Vec::new();
    for member in plan.members(compartment) {
        let Some(library) = &member.c_library else { continue };
        libraries.push(upstream::Library {
            name: &member.name,
            sources: &library.sources,
            cflags: cflags(member, &library.cflags)?,
            tarball: library.tarball.as_ref().map(tarball),
        });
    }
    if libraries.is_empty() {
        return Ok(None);
    }
    let mut built = upstream::build_libraries(cache, &libraries, &flags.libc, progress)?;
    let script = root.join(RUNTIME_FOLDER).join("constructors.ld");
    built.key += &stamp(&script)?;
    built.inputs.push(script);
    Ok(Some(built))
}

/// Where the licences are of all the upstream C in a system's images.
pub fn notices(request: &Request) -> Result<Vec<upstream::Notice>> {
    let Request { root, plan: Plan { profile, .. }, progress, .. } = *request;
    let (cache, mut notices) = (&crate::cache(root).join("upstream"), Vec::new());
    if profile.has_c() {
        let recipe = profile.components().find_map(|it| it.upstream.as_deref());
        notices = upstream::notices_of_recipe(cache, recipe, progress)?;
    }
    for own in profile.components().filter_map(|it| it.c_library.as_ref()?.tarball.as_ref()) {
        notices.push(upstream::notices_of_tarball(cache, &tarball(own).package, progress)?);
    }
    Ok(notices)
}

fn tarball(tarball: &profile::Tarball) -> upstream::Tarball<'_> {
    let profile::Tarball { name, version, extension, sha256, url, sources, include } = tarball;
    let package = upstream::Package::<&str> { name, version, extension, sha256, url };
    upstream::Tarball { package, sources, include }
}

/// Adds to a compartment's `unit` what users' own code needs: the C library's runtime, the gates
/// that C calls, and the way to the checkout's crates.
pub fn complete(
    request: &Request,
    compartment: &Compartment,
    c_code: Option<&upstream::Built>,
    mut unit: Unit,
) -> Result<Unit> {
    let Request { root, plan, .. } = *request;
    let shims = c_code.map(|c_code| from_c::shims(root, plan, compartment, c_code));
    let (shims, mut dependencies) = shims.transpose()?.unwrap_or_default();
    unit.source += &shims;
    let members = || plan.members(compartment);
    if members().any(|member| member.c_library.is_some()) {
        // The sanitizer's runtime has a `malloc` of its own.
        let features = if compartment.has(Hardening::Asan) { &[][..] } else { &["malloc"] };
        let folder = root.join(RUNTIME_FOLDER);
        let (alias, mut entry) = dependency("c_runtime", "caisson-c-runtime", &folder, features);
        entry
            .as_table_mut()
            .expect("a dependency is a table")
            .insert("default-features".into(), false.into());
        dependencies.insert(alias, entry);
        unit.source += "\nuse c_runtime as _;\n";
    }

    // A hardened musl keeps its own routines, which have its checks.
    if compartment.is_c_program && compartment.libc_hardening.is_empty() {
        let folder = root.join("crates/lib/mem");
        dependencies.extend([dependency("mem", "caisson-mem", &folder, &["text"])]);
    }

    let patches = members().flat_map(|member| &member.patches);
    unit.patches.extend(patches.map(|(package, folder)| (package.clone(), path_entry(folder))));
    unit.dependencies.extend(dependencies);
    Ok(unit)
}

fn path_entry(folder: &Path) -> Value {
    Table::from_iter([("path".to_owned(), folder.to_string_lossy().as_ref().into())]).into()
}

/// Says what to do about the linker's `error`, if C uses a symbol that nothing defines.
pub fn explain_link_error(plan: &Plan, error: anyhow::Error) -> anyhow::Error {
    let (mut name, mut missing) = (None, BTreeSet::new());
    let report = error.to_string();
    for line in report.lines() {
        if let Some((_, problem)) = line.split_once("error: ") {
            let undefined =
                problem.strip_prefix("undefined ").and_then(|it| it.split_once("symbol: "));
            name = undefined.map(|(_, name)| name).filter(|name| !name.starts_with("caisson."));
        } else if let (Some(name), Some((before, _))) = (name, line.split_once(".o:(")) {
            let object = before.rsplit(' ').next();
            let user = plan.compartments.iter().find(|it| Some(&*it.name) == object);
            missing.extend(user.map(|user| {
                format!(
                    "compartment `{}` uses `{name}`, and nothing in it defines that\n",
                    user.name
                )
            }));
        }
    }
    if missing.is_empty() {
        return error;
    }
    anyhow!(
        "{}A compartment has only its own C and musl: add the file that defines it to `sources`, \
         or call another component through a gate.\n\n{report}",
        String::from_iter(missing)
    )
}

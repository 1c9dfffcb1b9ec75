//! Binds each link unit's references to its compartment's trampolines, and links the image.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use backend::symbol;
use profile::Hardening;

use crate::compile::Compiler;
use crate::generate::{self, Call, script};
use crate::hardening::{self, cfi};
use crate::plan::Plan;
use crate::store::{digest, refresh, stamp};
use crate::symbols::{self, Summary};
use crate::tools::{TARGET, run};
use crate::{Request, floats, strays};

/// `objects` are in the order of the plan's compartments.
pub fn image(
    request: &Request,
    compiler: &Compiler,
    monitor: &Path,
    objects: &[PathBuf],
) -> Result<PathBuf> {
    let Request { plan, stats, progress, .. } = *request;
    let profile = &plan.profile;
    let identity = format!("{:?} {:?} {objects:?} {stats}", plan.compartments, profile.insecure);
    let readable = |letter: char| letter.is_ascii_alphanumeric() || letter == '-';
    let name: String = profile
        .name
        .chars()
        .take(40)
        .map(|letter| if readable(letter) { letter } else { '_' })
        .collect();
    let folder = compiler.store.folder(&format!(
        "images/{name}-{}-{}",
        profile.machine.platform,
        digest(identity)
    ))?;
    let image = folder.join(format!("{name}.elf"));

    // This name still leads to the running program when Cargo has replaced its file.
    let generator = PathBuf::from("/proc/self/exe");
    let stamps = objects
        .iter()
        .map(PathBuf::as_path)
        .chain([monitor, &generator])
        .map(stamp)
        .collect::<Result<String>>()?;
    refresh(&image, &format!("{stamps}{:?}", plan.edges), |output| {
        progress("Linking");
        let summaries =
            objects.iter().map(|object| symbols::summarize(object)).collect::<Result<Vec<_>>>()?;
        let mut calls = Vec::new();
        for (index, summary) in summaries.iter().enumerate() {
            refuse_foreign_statics(plan, index, summary)?;
            calls.extend(calls_of(plan, index, summary)?);
        }
        // C is taken to compute floats, which spares a search through all of it.
        let floats = plan.compartments.iter().zip(objects);
        let floats = floats.map(|(compartment, object)| {
            Ok(compartment.needs_tls || floats::computes_floats(object)?)
        });
        let floats = floats.collect::<Result<Vec<_>>>()?;
        let mut assembly = generate::assembly(plan, &calls, &floats, stats);
        let with_cfi =
            plan.compartments.iter().zip(objects).filter(|(it, _)| it.has(Hardening::Cfi));
        let untyped = with_cfi.map(|(it, object)| Ok((&it.name, cfi::untyped_functions(object)?)));
        let untyped = untyped.collect::<Result<Vec<_>>>()?;
        assembly.extend(untyped.iter().map(|(name, functions)| cfi::reserve(name, functions)));

        // This and the script stay beside the image, for whoever wants to read what was generated.
        fs::write(folder.join("gates.S"), &assembly)?;
        // The script names objects by compartment, so the user's paths never reach it.
        let scratch = tempfile::tempdir_in(&folder)?;
        let scratch = scratch.path();
        assemble(compiler, scratch, &assembly)?;
        fs::copy(monitor, scratch.join(script::object(script::MONITOR)))?;
        for ((compartment, object), summary) in
            plan.compartments.iter().zip(objects).zip(&summaries)
        {
            bind(
                compiler,
                &compartment.name,
                summary,
                object,
                &scratch.join(script::object(&compartment.name)),
            )?;
        }
        strays::link_without(plan, scratch, output, progress, |moves| {
            fs::write(folder.join("image.ld"), script::script(plan, moves))?;
            let mut linker = compiler.tools.linker();
            linker.current_dir(scratch).args(["--static", "--gc-sections", "-z", "norelro"]);
            linker.args(["--script=../image.ld", "--Map", strays::MAP_FILE]);
            run(linker.args(script::objects(plan)).arg("-o").arg(output))
                .map_err(|error| crate::native::explain_link_error(plan, error))?;
            untyped.iter().try_for_each(|(name, functions)| cfi::patch(output, name, functions))?;
            refuse_stray_sections(plan, output)
        })
    })
    .context("cannot link the image")?;
    Ok(image)
}

/// A call that goes round a gate would get a silent second copy of the component's state.
fn refuse_foreign_statics(plan: &Plan, index: usize, summary: &Summary) -> Result<()> {
    for (home, component) in plan.placed().filter(|&(home, _)| home != index) {
        let path = component.crate_name() + "::";
        if let Some(stray) =
            summary.writable.iter().find(|name| name.trim_start_matches('<').starts_with(&path))
        {
            let [here, home] = [index, home].map(|index| &plan.compartments[index].name);
            bail!(
                "the static `{stray}` belongs in compartment `{home}`, and compartment `{here}` uses it without a gate: \
                 mark the function of `{}` that touches it `#[gate]`",
                component.name
            );
        }
    }
    Ok(())
}

/// The gates that a compartment's code calls, each of which the plan must give it.
fn calls_of(plan: &Plan, caller: usize, summary: &Summary) -> Result<Vec<Call>> {
    let gates = summary.undefined.iter().filter_map(|name| name.strip_prefix(symbol::CALL));
    let call = |gate: &str| {
        let (component, function) = gate.split_once('.').unwrap_or((gate, ""));
        let leads_there = |name: &String| plan.component(name).crate_name() == component;
        let edge = plan
            .edges
            .iter()
            .position(|edge| edge.caller == caller && edge.components.iter().any(leads_there));
        let edge = edge.with_context(|| {
            let name = &plan.compartments[caller].name;
            format!("compartment `{name}` calls `{component}::{function}`, and nothing in it depends on `{component}`")
        })?;
        Ok(Call { edge, gate: gate.to_owned() })
    };
    gates.map(call).collect()
}

/// rustc is the one assembler that is sure to be there.
fn assemble(compiler: &Compiler, folder: &Path, assembly: &str) -> Result<()> {
    fs::write(folder.join("gates.S"), assembly)?;
    fs::write(
        folder.join("gates.rs"),
        "#![no_std]\ncore::arch::global_asm!(include_str!(\"gates.S\"), options(raw));\n",
    )?;
    let mut rustc = compiler.tools.rustc();
    rustc.current_dir(folder).args([
        "--edition=2024",
        "--crate-type=lib",
        "--emit=obj",
        "--target",
        TARGET,
        "gates.rs",
    ]);
    run(rustc.arg("-o").arg(script::GATES_OBJECT)).map(drop)
}

fn bind(
    compiler: &Compiler,
    compartment: &str,
    summary: &Summary,
    object: &Path,
    output: &Path,
) -> Result<()> {
    let own = |name: &&String| {
        [symbol::MONITOR, symbol::OWN_ROW].contains(&name.as_str())
            || hardening::BOUND.contains(&name.as_str())
            || name.starts_with(symbol::CALL)
            || name.starts_with(symbol::EDGE)
    };
    let mut objcopy = compiler.tools.objcopy();
    objcopy.args(
        summary
            .undefined
            .iter()
            .filter(own)
            .map(|name| format!("--redefine-sym={name}={}", symbol::bound(compartment, name))),
    );
    objcopy.arg(format!("--redefine-sym=_start={}", symbol::within(compartment, "entry")));
    run(objcopy.arg(object).arg(output)).map(drop)
}

/// A section that the script does not place would belong to no compartment, and so have no wall.
fn refuse_stray_sections(plan: &Plan, image: &Path) -> Result<()> {
    let placed = script::section_names(plan);
    for section in symbols::loaded_sections(image)? {
        ensure!(
            placed.contains(&section),
            "the section `{section}` is not code, constants or statics, so it has no place"
        );
    }
    Ok(())
}

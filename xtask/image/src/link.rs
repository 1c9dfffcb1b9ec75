//! Binds each link unit's references to its compartment's trampolines, and links the image.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use backend::symbol;
use profile::{Hardening, Machine};

use crate::compile::Compiler;
use crate::generate::protected::{DECLARATIONS_INPUT, STORAGE_INPUT};
use crate::generate::remote::Agreement;
use crate::generate::{self, script};
use crate::hardening::{self, cfi};
use crate::plan::Plan;
use crate::store::{digest, refresh, stamp};
use crate::symbols::{self, Summary};
use crate::tools::{TARGET, run};
use crate::{Request, calls, conditions, floats, strays};

/// All that is linked into a system's images.
pub struct Objects<'a> {
    pub monitor: PathBuf,
    /// For calls between VMs, if there are several.
    pub runtime: Option<PathBuf>,
    pub compartments: BTreeMap<&'a str, PathBuf>,
}

/// What the objects show. It is the same for every VM.
struct Contents<'a> {
    summaries: BTreeMap<&'a str, Summary>,
    runtime: Option<(&'a PathBuf, Summary)>,
    agreement: Agreement,
}

impl<'a> Contents<'a> {
    fn read(system: &Plan, objects: &'a Objects) -> Result<Self> {
        let summaries =
            objects.compartments.iter().map(|(&name, it)| Ok((name, symbols::summarize(it)?)));
        let summaries = summaries.collect::<Result<BTreeMap<_, _>>>()?;
        let runtime =
            objects.runtime.as_ref().map(|it| symbols::summarize(it).map(|summary| (it, summary)));
        let runtime = runtime.transpose()?;
        let agreement = calls::between_vms(system, &summaries, &objects.compartments)?;
        Ok(Self { summaries, runtime, agreement })
    }
}

/// Links each VM's image, unless it is up to date.
pub fn images(request: &Request, compiler: &Compiler, objects: &Objects) -> Result<Vec<PathBuf>> {
    let Request { plan: system, stats, .. } = *request;
    let (profile, units) = (&system.profile, &objects.compartments);
    let Machine { monitor, iommu, event_log_bytes, .. } = profile.machine;
    let loans: Vec<_> = system.edges.iter().map(|edge| edge.lend_bytes).collect();
    let settings = (profile.insecure, monitor, iommu, event_log_bytes, loans);
    let identity = format!("{:?} {settings:?} {units:?} {stats}", system.compartments);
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

    // This name still leads to the running program when Cargo has replaced its file.
    let generator = PathBuf::from("/proc/self/exe");
    let inputs = units.values().chain(&objects.runtime).chain([&objects.monitor, &generator]);
    let stamps = inputs.map(|file| stamp(file)).collect::<Result<String>>()?;
    // Nothing is read if every image is up to date.
    let mut contents = None;
    let image = |plan: &Plan| {
        let suffix = match plan.ties.vm {
            0 => String::new(),
            _ => format!(".{}", plan.compartments[0].name),
        };
        let image = folder.join(format!("{name}{suffix}.elf"));
        refresh(&image, &format!("{stamps}{:?}", system.edges), |output| {
            let contents = match &mut contents {
                Some(contents) => contents,
                unread => unread.insert(Contents::read(system, objects)?),
            };
            Linker { request, compiler, objects, contents, plan }.link(&folder, &suffix, output)
        })
        .context("cannot link the image")?;
        Ok(image)
    };
    system.images().iter().map(image).collect()
}

struct Linker<'a> {
    request: &'a Request<'a>,
    compiler: &'a Compiler<'a>,
    objects: &'a Objects<'a>,
    contents: &'a Contents<'a>,
    /// That of one VM of the request's.
    plan: &'a Plan,
}

impl Linker<'_> {
    /// What is generated stays in `folder`, under names with `suffix`, for whoever wants to read it.
    fn link(&self, folder: &Path, suffix: &str, output: &Path) -> Result<()> {
        let Self {
            request: &Request { plan: system, stats, progress, .. },
            compiler,
            objects,
            contents: Contents { summaries, runtime, agreement },
            plan,
        } = *self;
        progress("Linking");

        // The script names objects by compartment, so the user's paths never reach it.
        let scratch = tempfile::tempdir_in(folder)?;
        let scratch = scratch.path();
        fs::copy(&objects.monitor, scratch.join(script::object(script::MONITOR)))?;
        let (mut calls, mut floats, mut untyped) = (Vec::new(), Vec::new(), Vec::new());
        for (index, compartment) in plan.compartments.iter().enumerate() {
            let name = compartment.name.as_str();
            let (object, summary) = (&objects.compartments[name], &summaries[name]);
            calls::refuse_foreign_statics(system, compartment, summary)?;
            let mut units = vec![(name.to_owned(), object, summary)];
            if let Some((object, summary)) =
                runtime.as_ref().filter(|_| plan.ties.has_runtime(index))
            {
                units.push((script::runtime_group(name), object, summary));
            }
            let own = calls::within_vm(plan, index, &Vec::from_iter(units.iter().map(|it| it.2)))?;
            for (group, object, summary) in units {
                let renames = conditions::renames(plan, &group, summary, &own);
                let bound = scratch.join(script::object(&group));
                bind(compiler, name, summary, &renames, object, &bound)?;
            }
            calls.extend(own);
            // C is taken to compute floats, which spares a search through all of it.
            floats.push(compartment.needs_tls || floats::computes_floats(object)?);
            if compartment.has(Hardening::Cfi) {
                untyped.push((name, cfi::untyped_functions(object)?));
            }
        }
        conditions::trust_unwalled(plan, summaries, &mut calls);
        let mut assembly = generate::assembly(plan, agreement, &calls, &floats, stats);
        assembly.extend(untyped.iter().map(|(name, functions)| cfi::reserve(name, functions)));
        fs::write(folder.join(format!("gates{suffix}.S")), &assembly)?;
        assemble(compiler, scratch, &assembly)?;

        let nested = plan.profile.is_nested();
        let hash = if nested { strays::constants::harmless_hash } else { |hash| hash };
        strays::link_without(plan, scratch, output, progress, |layout| {
            let script = format!("image{suffix}.ld");
            let room = nested.then(|| format!("PATCH_BYTES = {:#x};\n", layout.patch_bytes));
            let text = room.unwrap_or_default() + &script::script(plan, &layout.moves);
            fs::write(folder.join(&script), text)?;
            let mut linker = compiler.tools.linker();
            linker.current_dir(scratch).args(["--static", "--gc-sections", "-z", "norelro"]);
            linker.arg(format!("--script=../{script}")).args(["--Map", strays::MAP_FILE]);
            run(linker.args(script::objects(plan)).arg("-o").arg(output))
                .map_err(|error| crate::native::explain_link_error(plan, error))?;
            for (name, functions) in &untyped {
                cfi::patch(output, name, functions, hash)?;
            }
            refuse_stray_sections(plan, output)
        })
    }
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
    renames: &[(String, String)],
    object: &Path,
    output: &Path,
) -> Result<()> {
    let own = |name: &&String| {
        [symbol::MONITOR, symbol::OWN_ROW, backend_ept::ENDPOINT].contains(&name.as_str())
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
    objcopy.args(renames.iter().map(|(old, new)| format!("--redefine-sym={old}={new}")));
    objcopy.arg(format!("--redefine-sym=_start={}", symbol::within(compartment, "entry")));
    for entry in [backend_ept::CALL, backend_ept::START] {
        objcopy.arg(format!("--redefine-sym={entry}={}", symbol::bound(compartment, entry)));
    }
    let tend = symbol::entry(&backend_ept::tending_gate(compartment));
    objcopy.arg(format!("--redefine-sym={}={tend}", backend_ept::TEND));
    run(objcopy.arg(object).arg(output)).map(drop)
}

/// A section that the script does not place would belong to no compartment, and so have no wall.
fn refuse_stray_sections(plan: &Plan, image: &Path) -> Result<()> {
    let placed = script::section_names(plan);
    for section in symbols::loaded_sections(image)? {
        ensure!(
            ![STORAGE_INPUT, DECLARATIONS_INPUT].contains(&section.as_str()),
            "a component declares a protected region, and its manifest has no \
             `[package.metadata.caisson.protected]`"
        );
        ensure!(
            placed.contains(&section),
            "the section `{section}` is not code, constants or statics, so it has no place"
        );
    }
    Ok(())
}

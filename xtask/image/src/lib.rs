//! Turns a profile into a plan, and a plan into an image for each of its VMs.
//!
//! [`Plan::new`] decides everything and does no I/O. [`build`] then compiles one link unit for each
//! compartment, generates what binds them, and links.

#![forbid(unsafe_code)]

mod artifacts;
mod assertions;
mod bitcode;
mod calls;
mod claims;
mod compile;
mod conditions;
mod debugging;
mod embed;
mod floats;
mod forget;
mod from_c;
mod fuzz;
mod generate;
mod hardening;
mod link;
mod native;
mod optimise;
mod plan;
mod reproducible;
mod store;
mod strays;
mod symbols;
mod tools;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::path::{Path, PathBuf};

use anyhow::Result;
pub use forget::forget_new_units;
pub use native::notices;
pub use optimise::ARCHIVE;
pub use plan::Plan;

use crate::generate::unit::Unit;
use crate::store::Store;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// Caisson's sources. Everything that is built goes in their [`cache`].
    pub root: &'a Path,
    pub plan: &'a Plan,
    /// Count the crossings of each gate.
    pub stats: bool,
    /// Told of each slow step as it starts.
    pub progress: &'a dyn Fn(&str),
}

pub struct Image {
    /// Each VM's, in the order of [`Plan::images`].
    pub paths: Vec<PathBuf>,
    /// Each compartment's link unit, in the plan's order.
    pub objects: Vec<PathBuf>,
    /// The folders of the generated crates, the monitor's included. Each is a Cargo workspace.
    pub units: BTreeSet<PathBuf>,
}

/// The folder of all that is fetched and built from the sources at `root`.
pub fn cache(root: &Path) -> PathBuf {
    root.join("target/caisson")
}

/// Builds whatever has changed. Any number of processes may do so at once.
pub fn build(request: &Request) -> Result<Image> {
    let Request { root, plan, progress, .. } = *request;
    plan.profile.components().try_for_each(spec::verify::manifest)?;
    let folder = cache(root);
    let requests: Vec<_> = plan.images().iter().map(|plan| Request { plan, ..*request }).collect();
    let c_code = requests.iter().map(|request| {
        request.plan.compartments.iter().map(|it| native::c_code(request, &folder, it)).collect()
    });
    let c_code = c_code.collect::<Result<Vec<Vec<_>>>>()?;

    let store = Store::lock(folder, progress)?;
    let compiler =
        compile::Compiler { root, store: &store, tools: &tools::Tools::find()?, progress };
    let monitor = generate::unit::monitor(root, plan);
    let runtime = (requests.len() > 1).then(|| generate::unit::rpc(root));
    let mut shared = Vec::from_iter([&monitor].into_iter().chain(&runtime));
    let (mut compartments, mut units) = (BTreeMap::new(), BTreeSet::new());
    for (request, c_code) in requests.iter().zip(&c_code) {
        let names = request.plan.compartments.iter().map(|it| it.name.as_str());
        let objects = objects(request, &compiler, c_code, &take(&mut shared), &mut units)?;
        compartments.extend(names.zip(objects));
    }
    let monitor = compiler.object(&monitor, None)?;
    let runtime = runtime.map(|unit| compiler.object(&unit, None)).transpose()?;
    let objects = plan.compartments.iter().map(|it| compartments[&*it.name].clone()).collect();
    let paths =
        link::images(request, &compiler, &link::Objects { monitor, runtime, compartments })?;
    assertions::check(&plan.profile, &paths)?;
    let libraries = units.iter().map(|it| artifacts::libraries(it)).collect::<Result<Vec<_>>>()?;
    debugging::write(&paths, &Vec::from_iter(libraries.into_iter().flatten()))?;
    Ok(Image { paths, objects, units })
}

/// The link units of one image's compartments. The `others` are compiled along with them, and the
/// folders of all are added to `folders`.
fn objects(
    request: &Request,
    compiler: &compile::Compiler,
    c_code: &[Option<upstream::Built>],
    others: &[&Unit],
    folders: &mut BTreeSet<PathBuf>,
) -> Result<Vec<PathBuf>> {
    let (Request { root, plan, .. }, mut objects) = (*request, Vec::new());
    let unit_of = |index: usize, fuzzer: Option<&str>| {
        let compartment = &plan.compartments[index];
        let unit = generate::unit::compartment(root, plan, compartment, fuzzer);
        native::complete(request, compartment, c_code[index].as_ref(), unit)
    };
    // A fuzzer in the application is generated from the other objects, so that comes last.
    let has_fuzzer = |index: usize| plan.fuzzed && plan.compartments[index].name == profile::APP;
    let known = |index| (!has_fuzzer(index)).then(|| unit_of(index, None)).transpose();
    let units = (0..c_code.len()).map(known).collect::<Result<Vec<_>>>()?;
    // The largest takes the longest, so it starts first.
    let mut by_size = Vec::from_iter(units.iter().flatten().chain(others.iter().copied()));
    by_size.sort_by_key(|unit| Reverse(unit.dependencies.len()));
    for unit in by_size.iter().flat_map(|it| it.with_runtime()) {
        folders.insert(compiler.folder(unit)?);
    }
    compiler.compile(by_size)?;

    for (index, unit) in units.into_iter().enumerate().rev() {
        let unit = match unit {
            Some(unit) => unit,
            None => {
                let unit = unit_of(index, Some(&fuzz::driver(plan, &objects)?))?;
                compiler.compile([&unit])?;
                unit
            }
        };
        let object = compiler.object(&unit, c_code[index].as_ref())?;
        claims::check(root, plan, &plan.compartments[index], &object)?;
        objects.push(object);
    }
    objects.reverse();
    embed::attach(plan, compiler, &mut objects)?;
    Ok(objects)
}

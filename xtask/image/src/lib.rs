//! Turns a profile into a plan, and a plan into an image for each of its VMs.
//!
//! [`Plan::new`] decides everything and does no I/O. [`build`] then compiles one link unit for each
//! compartment, generates what binds them, and links.

#![forbid(unsafe_code)]

mod assertions;
mod bitcode;
mod calls;
mod claims;
mod compile;
mod conditions;
mod embed;
mod floats;
mod forget;
mod from_c;
mod fuzz;
mod generate;
mod hardening;
mod link;
mod native;
mod plan;
mod store;
mod strays;
mod symbols;
mod tools;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
pub use compile::ARTIFACTS;
pub use forget::forget_new_units;
pub use plan::Plan;

use crate::store::Store;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The checkout. Everything that is built goes under `target/caisson` in it.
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
}

/// Builds whatever has changed. Any number of processes may do so at once.
pub fn build(request: &Request) -> Result<Image> {
    let Request { root, plan, progress, .. } = *request;
    plan.profile.components().try_for_each(spec::verify::manifest)?;
    let folder = root.join("target/caisson");
    let requests: Vec<_> = plan.images().iter().map(|plan| Request { plan, ..*request }).collect();
    let c_code = requests.iter().map(|request| {
        request.plan.compartments.iter().map(|it| native::c_code(request, &folder, it)).collect()
    });
    let c_code = c_code.collect::<Result<Vec<Vec<_>>>>()?;

    let store = Store::lock(folder, progress)?;
    let compiler =
        compile::Compiler { root, store: &store, tools: &tools::Tools::find()?, progress };
    let monitor = compiler.object(&generate::unit::monitor(root, plan), None)?;
    let has_peers = requests.len() > 1;
    let runtime =
        has_peers.then(|| compiler.object(&generate::unit::rpc(root), None)).transpose()?;
    let mut compartments = BTreeMap::new();
    for (request, c_code) in requests.iter().zip(&c_code) {
        let names = request.plan.compartments.iter().map(|it| it.name.as_str());
        compartments.extend(names.zip(objects(request, &compiler, c_code)?));
    }
    let objects = plan.compartments.iter().map(|it| compartments[&*it.name].clone()).collect();
    let paths =
        link::images(request, &compiler, &link::Objects { monitor, runtime, compartments })?;
    assertions::check(&plan.profile, &paths)?;
    Ok(Image { paths, objects })
}

/// The link units of one image's compartments.
fn objects(
    request: &Request,
    compiler: &compile::Compiler,
    c_code: &[Option<upstream::Built>],
) -> Result<Vec<PathBuf>> {
    let (Request { root, plan, .. }, mut objects) = (*request, Vec::new());
    // The application comes last, since a fuzzer in it is generated from the other objects.
    for (compartment, c_code) in plan.compartments.iter().zip(c_code).rev() {
        let is_app = compartment.name == profile::APP;
        let fuzzer = (plan.fuzzed && is_app).then(|| fuzz::driver(plan, &objects)).transpose()?;
        let unit = generate::unit::compartment(root, plan, compartment, fuzzer.as_deref());
        let unit = native::complete(request, compartment, c_code.as_ref(), unit)?;
        let object = compiler.object(&unit, c_code.as_ref())?;
        claims::check(root, plan, compartment, &object)?;
        objects.push(object);
    }
    objects.reverse();
    embed::attach(plan, compiler, &mut objects)?;
    Ok(objects)
}

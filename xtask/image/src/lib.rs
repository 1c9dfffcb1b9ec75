//! Turns a profile into a plan, and a plan into an image.
//!
//! [`Plan::new`] decides everything and does no I/O. [`build`] then compiles one link unit for each
//! compartment, generates what binds them, and links.

#![forbid(unsafe_code)]

mod assertions;
mod compile;
mod embed;
mod floats;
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

use std::path::{Path, PathBuf};

use anyhow::Result;
pub use plan::Plan;

use crate::store::Store;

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
    pub path: PathBuf,
    /// Each compartment's link unit, in the plan's order.
    pub objects: Vec<PathBuf>,
}

/// Builds whatever has changed. Any number of processes may do so at once.
pub fn build(request: &Request) -> Result<Image> {
    let Request { root, plan, progress, .. } = *request;
    let folder = root.join("target/caisson");
    let c_code = plan.compartments.iter().map(|it| native::c_code(request, &folder, it));
    let c_code = c_code.collect::<Result<Vec<_>>>()?;

    let store = Store::lock(folder, progress)?;
    let compiler =
        compile::Compiler { root, store: &store, tools: &tools::Tools::find()?, progress };
    let monitor = compiler.object(&generate::unit::monitor(root, plan), None)?;
    let mut objects = Vec::new();
    // The application comes last, since a fuzzer in it is generated from the other objects.
    for (compartment, c_code) in plan.compartments.iter().zip(&c_code).rev() {
        let is_app = compartment.name == profile::APP;
        let fuzzer = (plan.fuzzed && is_app).then(|| fuzz::driver(plan, &objects)).transpose()?;
        let unit = generate::unit::compartment(root, plan, compartment, fuzzer.as_deref());
        let unit = native::complete(request, compartment, c_code.as_ref(), unit)?;
        objects.push(compiler.object(&unit, c_code.as_ref())?);
    }
    objects.reverse();
    embed::attach(plan, &compiler, &mut objects)?;
    let path = link::image(request, &compiler, &monitor, &objects)?;
    assertions::check(&plan.profile.assertions, &path)?;
    Ok(Image { path, objects })
}

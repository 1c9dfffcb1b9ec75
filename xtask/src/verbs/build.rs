//! `build`: builds a system's images and prints their paths.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use image::{Image, Plan};
use launch::Options;
use profile::{Platform, Profile};
use serde::Serialize;

use crate::failure::Failure;
use crate::host::{self, Need};
use crate::output::{Format, Progress, diagnostic};
use crate::selection::{self, Selection};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    images: Vec<PathBuf>,
    /// Each compartment's link unit, by name.
    objects: BTreeMap<String, PathBuf>,
    /// On `xen`, what `xl` needs besides the images.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    xl_files: Vec<PathBuf>,
}

impl Arguments {
    pub fn execute(self, setup: bool) -> Result<(), Failure> {
        self.format.report(self.build(setup))
    }

    fn build(&self, setup: bool) -> Result<Report, Failure> {
        let profile = self.selection.load()?;
        let plan = selection::plan(&profile)?;
        host::require(&needs(&profile), setup)?;
        let Image { paths, objects, .. } = built(&plan, false)?;
        let names = plan.compartments.into_iter().map(|compartment| compartment.name);
        let xl_files = xl_files(&profile, &paths)?;
        Ok(Report { images: paths, objects: names.zip(objects).collect(), xl_files })
    }
}

/// Writes the files for a Xen host, if the images are for one, and names them on standard error.
fn xl_files(profile: &Profile, images: &[PathBuf]) -> Result<Vec<PathBuf>, Failure> {
    if profile.machine.platform != Platform::Xen {
        return Ok(Vec::new());
    }
    let options = Options { images: images.into(), ..Options::from_profile(profile) };
    let files = launch::write_xl_files(&options, &profile.name)?;
    files.iter().for_each(|file| diagnostic(format_args!("For xl: {}", file.display())));
    warn_of_bridge("xl", &options);
    Ok(files)
}

/// Says which of the network's rules are lost when `host` starts the guest.
pub(super) fn warn_of_bridge(host: &str, options: &Options) {
    if options.network.is_some() {
        diagnostic(format_args!(
            "Under {host} the guest is on the host's bridge: `ports` and `network.allow` do not apply."
        ));
    }
}

/// What it takes to build `profile`.
pub fn needs(profile: &Profile) -> Vec<Need> {
    let has_sqlite = profile.components().any(|it| it.upstream.as_deref() == Some("sqlite3"));
    let needs = [(Need::Rust, true), (Need::C, profile.has_c()), (Need::Tcl, has_sqlite)];
    needs.into_iter().filter_map(|(need, needed)| needed.then_some(need)).collect()
}

/// Builds what the cache lacks, showing progress, and gives the path of each VM's image.
pub fn images(plan: &Plan, stats: bool) -> Result<Vec<PathBuf>, Failure> {
    Ok(built(plan, stats)?.paths)
}

/// Like [`images`], for a system of one VM.
pub fn image(plan: &Plan, stats: bool) -> Result<PathBuf, Failure> {
    Ok(images(plan, stats)?.swap_remove(0))
}

pub fn built(plan: &Plan, stats: bool) -> Result<Image, Failure> {
    let progress = Progress::new();
    let progress = &|step: &str| progress.step(step);
    let request = image::Request { root: crate::root(), plan, stats, progress };
    let failure =
        |error: anyhow::Error| error.downcast().map_or_else(Failure::Build, Failure::Assertion);
    image::build(&request).map_err(failure)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.images.iter().try_for_each(|path| writeln!(f, "{}", path.display()))
    }
}

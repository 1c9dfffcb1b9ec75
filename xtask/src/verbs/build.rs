//! `build`: builds an image and prints its path.

use std::fmt;
use std::path::PathBuf;

use image::Plan;
use profile::Profile;
use serde::Serialize;

use crate::failure::Failure;
use crate::host::{self, Need};
use crate::output::{Format, Progress};
use crate::selection::Selection;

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
}

impl Arguments {
    pub fn execute(self, setup: bool) -> Result<(), Failure> {
        self.format.report(self.build(setup))
    }

    fn build(&self, setup: bool) -> Result<Report, Failure> {
        let profile = self.selection.load()?;
        let plan = Plan::new(&profile)?;
        host::require(&needs(&profile), setup)?;
        Ok(Report { images: vec![image(&plan, false)?] })
    }
}

/// What it takes to build `profile`.
pub fn needs(profile: &Profile) -> Vec<Need> {
    if profile.has_c() { vec![Need::Rust, Need::C] } else { vec![Need::Rust] }
}

/// Builds what the cache lacks, showing progress, and gives the image's path.
pub fn image(plan: &Plan, stats: bool) -> Result<PathBuf, Failure> {
    let progress = Progress::new();
    let progress = &|step: &str| progress.step(step);
    let request = image::Request { root: crate::root(), plan, stats, progress };
    let failure =
        |error: anyhow::Error| error.downcast().map_or_else(Failure::Build, Failure::Assertion);
    Ok(image::build(&request).map_err(failure)?.path)
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.images.iter().try_for_each(|path| writeln!(f, "{}", path.display()))
    }
}

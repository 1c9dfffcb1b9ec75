//! `audit`: prints what a linked image really allows.

use std::fs;
use std::path::PathBuf;

use audit::{Audit, Image};
use image::Plan;

use crate::failure::Failure;
use crate::host;
use crate::output::Format;
use crate::selection::Selection;
use crate::verbs::build;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// Audit this image, and build nothing. For a system of several VMs, give the image of each
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["profile", "overrides", "platform"])]
    image: Vec<PathBuf>,
    /// Also write the audit as a page, with a picture of the compartments
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

impl Arguments {
    pub fn execute(self, setup: bool) -> Result<(), Failure> {
        self.format.report(self.audit(setup))
    }

    fn audit(&self, setup: bool) -> Result<Audit, Failure> {
        let paths = if self.image.is_empty() { self.build(setup)? } else { self.image.clone() };
        let failure = |path: &PathBuf, cause| Failure::Audit { path: path.clone(), cause };
        let images = paths.iter().map(|path| Image::read(path).map_err(|it| failure(path, it)));
        let images = images.collect::<Result<Vec<_>, _>>()?;
        let audit = Audit::of(&images).map_err(|cause| failure(&paths[0], cause))?;
        if let Some(page) = &self.html {
            fs::write(page, audit.html())
                .map_err(Failure::during(format!("write {}", page.display())))?;
        }
        Ok(audit)
    }

    fn build(&self, setup: bool) -> Result<Vec<PathBuf>, Failure> {
        let profile = self.selection.load()?;
        let plan = Plan::new(&profile)?;
        spec::enforce(crate::root(), &profile)?;
        host::require(&build::needs(&profile), setup)?;
        build::images(&plan, false)
    }
}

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
    /// Audit this image, and build nothing
    #[arg(long, value_name = "FILE", conflicts_with_all = ["profile", "overrides", "platform"])]
    image: Option<PathBuf>,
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
        let path = self.image.clone().map_or_else(|| self.build(setup), Ok)?;
        let audit = Image::read(&path).and_then(|image| Audit::of(&image));
        let audit = audit.map_err(|cause| Failure::Audit { path, cause })?;
        if let Some(page) = &self.html {
            fs::write(page, audit.html())
                .map_err(Failure::during(format!("write {}", page.display())))?;
        }
        Ok(audit)
    }

    fn build(&self, setup: bool) -> Result<PathBuf, Failure> {
        let profile = self.selection.load()?;
        let plan = Plan::new(&profile)?;
        host::require(&build::needs(&profile), setup)?;
        build::image(&plan, false)
    }
}

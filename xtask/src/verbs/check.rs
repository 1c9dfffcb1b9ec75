//! `check`: validates a profile and prints its layout.

use std::fmt;

use image::Plan;
use profile::Profile;
use serde::Serialize;

use crate::failure::Failure;
use crate::output::Format;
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
    profile: Profile,
    plan: Plan,
}

impl Arguments {
    pub fn execute(self) -> Result<(), Failure> {
        self.format.report(self.check())
    }

    fn check(&self) -> Result<Report, Failure> {
        let profile = self.selection.load()?;
        Ok(Report { plan: Plan::new(&profile)?, profile })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.plan.fmt(f)
    }
}

//! `check`: validates a profile, prints its layout, and warns of the requirements that it breaks.

use std::fmt;

use image::Plan;
use profile::Profile;
use serde::Serialize;
use spec::Breach;

use crate::failure::Failure;
use crate::output::{Format, diagnostic};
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
    /// The requirements that the layout breaks.
    breaches: Vec<Breach>,
    warnings: Vec<String>,
}

impl Arguments {
    pub fn execute(self) -> Result<(), Failure> {
        self.format.report(self.check())
    }

    fn check(&self) -> Result<Report, Failure> {
        let profile = self.selection.load()?;
        let plan = Plan::new(&profile)?;
        spec::enforce(crate::root(), &profile)?;
        let (breaches, warnings) = match spec::breaches(crate::root(), &profile) {
            Ok(breaches) => {
                let warnings = spec::summary(&breaches);
                (breaches, warnings)
            }
            // The profile itself is valid even where Cargo cannot be asked.
            Err(error) => {
                let cause = [error.message(), error.advice().first().map_or("", String::as_str)];
                (Vec::new(), vec![format!("requirements were not checked: {}", cause.join(": "))])
            }
        };
        warnings.iter().for_each(|warning| diagnostic(format_args!("warning: {warning}")));
        if !breaches.is_empty() {
            diagnostic(format_args!("help: {}", spec::ADVICE));
        }
        Ok(Report { profile, plan, breaches, warnings })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.plan.fmt(f)
    }
}

//! `check`: validates a profile, prints its layout, and warns of the requirements that it breaks.

use std::fmt;

use image::Plan;
use profile::Profile;
use serde::Serialize;
use spec::Breach;

use crate::failure::Failure;
use crate::output::{Format, diagnostic};
use crate::selection::{self, Selection};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// Print the profile instead, with `extends`, `--set` and the defaults resolved
    #[arg(long)]
    expand: bool,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    expanded: Option<String>,
}

impl Arguments {
    pub fn execute(self) -> Result<(), Failure> {
        self.format.report(self.check())
    }

    fn check(&self) -> Result<Report, Failure> {
        let profile = self.selection.load()?;
        let plan = selection::plan(&profile)?;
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
        let expanded = self.expand.then(|| plan.expanded_profile().to_toml_with_defaults());
        Ok(Report { profile, plan, breaches, warnings, expanded: expanded.transpose()? })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.expanded {
            Some(text) => text.fmt(f),
            None => self.plan.fmt(f),
        }
    }
}

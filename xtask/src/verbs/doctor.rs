//! `doctor`: what this machine has and lacks.

use std::fmt;

use serde::Serialize;

use crate::failure::Failure;
use crate::host::{self, Feature, Need, TOOLS};
use crate::output::Format;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    tools: Vec<Finding>,
    features: Vec<Feature>,
    /// The commands that install the missing tools.
    install: Vec<String>,
}

#[derive(Serialize)]
struct Finding {
    name: &'static str,
    present: bool,
    purpose: &'static str,
}

impl Arguments {
    pub fn execute(self, setup: bool) -> Result<(), Failure> {
        self.format.report(examine(setup))
    }
}

fn examine(setup: bool) -> Result<Report, Failure> {
    if setup {
        let needs: Vec<Need> = TOOLS.iter().map(|tool| tool.need).collect();
        host::require(&needs, true)?;
    }
    let (mut tools, mut missing) = (Vec::new(), Vec::new());
    for tool in TOOLS {
        let present = tool.is_present();
        missing.extend((!present).then_some(tool));
        tools.push(Finding { name: tool.name, present, purpose: tool.need.purpose() });
    }
    Ok(Report { tools, features: host::features(), install: host::install_lines(&missing) })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut row = |present, name: &str, text: &str| {
            writeln!(f, "{:8} {name:20} {text}", if present { "ok" } else { "missing" })
        };
        for tool in &self.tools {
            row(tool.present, tool.name, tool.purpose)?;
        }
        for Feature { name, present, purpose, reason } in &self.features {
            let reason = reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
            row(*present, name, &format!("{purpose}{reason}"))?;
        }
        if !self.install.is_empty() {
            writeln!(f, "\nInstall the missing tools with `doctor --setup`, or with:")?;
        }
        self.install.iter().try_for_each(|line| writeln!(f, "    {line}"))
    }
}

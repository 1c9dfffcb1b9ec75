//! `explore --measure`: one profile against the baseline, with nothing stored or reused.

use std::fmt;

use explore::{CONFIRMING_STARTS, Estimate};
use serde::Serialize;

use super::{Arguments, folder, lab};
use crate::failure::Failure;
use crate::output::Progress;
use crate::verbs::bench::Guest;

#[derive(Serialize)]
pub struct Report {
    profile: String,
    workload: String,
    machine: String,
    estimate: Estimate,
    /// By the speed itself, and not its bounds.
    pub within_budget: Option<bool>,
}

pub fn measure(arguments: &Arguments, other: &str, setup: bool) -> Result<Report, Failure> {
    let (profile, space) = arguments.space()?;
    let measured = profile::load(crate::root(), Some(other), &[])?;
    image::Plan::new(&measured)?;
    if measured.app.component != profile.app.component {
        let [one, another] = [measured.app.component, profile.app.component];
        return Err(profile::Error::new(format!(
            "{other} runs `{one}`, and the baseline `{another}`"
        ))
        .into());
    }
    let bench = arguments.bench(&profile, setup)?;
    let scratch = tempfile::tempdir().map_err(Failure::during("make a temporary folder"))?;
    let path = scratch.path().join("baseline.toml");
    folder::write(&path, &lab::baseline_text(&space)?)?;

    let progress = Progress::new();
    progress.step(&format!("Building the baseline and {other}"));
    let baseline =
        Guest::build_apart(path.as_ref()).map_err(Failure::during("build the baseline"))?;
    let guest =
        Guest::build_apart(other.as_ref()).map_err(Failure::during(format!("build {other}")))?;
    let (mut starts, count) = (Vec::new(), CONFIRMING_STARTS[CONFIRMING_STARTS.len() - 1]);
    for turn in 0..count {
        progress.step(&format!("Measuring: start {} of {count}", turn + 1));
        let ratios = bench.compare(&baseline, &[&guest], turn)?.remove(0);
        starts.push(ratios.map_err(Failure::during(format!("measure {other}")))?);
    }
    let estimate = Estimate::of(&starts);
    Ok(Report {
        profile: other.into(),
        workload: bench.workload.to_string(),
        machine: bench.machine.to_string(),
        estimate,
        within_budget: arguments.budget.map(|budget| estimate.speed >= budget.least_speed()),
    })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { profile, workload, machine, estimate, within_budget } = self;
        writeln!(f, "{machine}\nWorkload: {workload}")?;
        writeln!(
            f,
            "{profile}: {estimate} of the baseline's speed, with a 99% confidence interval"
        )?;
        let percent = 100.0 * estimate.noise;
        writeln!(f, "Noise: each of {} starts strays by about {percent:.1}%.", estimate.starts)?;
        match within_budget {
            Some(true) => writeln!(f, "It is within the budget."),
            Some(false) => writeln!(f, "It is over the budget."),
            None => Ok(()),
        }
    }
}

//! `fuzz`: plays a hostile caller and a hostile callee at each component's gates, in real images.

mod campaign;
mod life;
mod report;

use std::path::PathBuf;
use std::process::Stdio;

use image::Plan;
use profile::{APP, Platform, Profile};
use serde::Serialize;

use self::campaign::Campaign;
use self::life::Life;
use self::report::Report;
use super::build;
use crate::failure::Failure;
use crate::host::{self, Need};
use crate::output::{Format, diagnostic};
use crate::selection::Selection;

/// A C program that uses every shipped component, and goes on whatever they answer.
const WORKLOAD: &str = "xtask/src/verbs/fuzz/workload.toml";

/// The fuzzers that are host tests: what each is called here, its package, and its test.
const READERS: [(&str, &str, &str); 2] = [
    ("packets", "caisson-net", "mangled_traffic"),
    ("profiles", "caisson-profile", "mutated_profiles"),
];

const STATUS_FOUND: u8 = 1;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    format: Format,
    /// Hostile calls or answers for each component and role; steps for packets; texts for profiles
    #[arg(long, value_name = "COUNT", default_value_t = 20_000)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    calls: u64,
    /// Decides every choice that the fuzzer makes
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Play only this side [default: both]
    #[arg(long)]
    role: Option<Role>,
    /// Components, or `packets` or `profiles` [default: every component in the image]
    #[arg(value_name = "COMPONENT")]
    subjects: Vec<String>,
    /// Run one image, as `Life::run` asks
    #[arg(long, hide = true, value_parser = |text: &str| serde_json::from_str::<Life>(text))]
    life: Option<Life>,
}

/// The side that is hostile.
#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Role {
    Caller,
    Callee,
}

impl Role {
    fn name(self) -> &'static str {
        match self {
            Self::Caller => "caller",
            Self::Callee => "callee",
        }
    }
}

impl Arguments {
    pub fn execute(self, setup: bool) -> Result<u8, Failure> {
        if let Some(life) = &self.life {
            return life.launch();
        }
        let report = self.fuzz(setup);
        let found = report.as_ref().is_ok_and(Report::has_failure);
        self.format.report(report)?;
        Ok(if found { STATUS_FOUND } else { 0 })
    }

    fn fuzz(&self, setup: bool) -> Result<Report, Failure> {
        let workload = crate::root().join(WORKLOAD);
        let profile = self.selection.load_or(&workload.to_string_lossy(), Platform::Linux)?;
        if profile.machine.platform == Platform::Xen {
            let cause =
                "`fuzz` boots an image for every crash, so it runs on `linux` and `qemu` only";
            return Err(launch::Error::Usage(cause.into()).into());
        }
        let placed = profile.compartments.iter().filter(|home| home.name != APP);
        let all: Vec<_> = placed.flat_map(|home| &home.components).collect();
        let (mut components, mut readers) = (Vec::new(), Vec::new());
        for subject in &self.subjects {
            match all.iter().find(|name| ***name == subject.replace('_', "-")) {
                Some(&name) => components.push(name),
                None => readers.push(reader(subject, &all)?),
            }
        }
        if self.subjects.is_empty() {
            components = all;
        }

        let mut report = Report { seed: self.seed, campaigns: Vec::new(), passed: Vec::new() };
        // All are built first, so that they come from the same sources however long the fuzzing takes.
        let images = components.iter().map(|name| build_image(&profile, name, setup));
        let images = images.collect::<Result<Vec<_>, _>>()?;
        let roles = self.role.map_or(vec![Role::Caller, Role::Callee], |role| vec![role]);
        for (name, image) in components.into_iter().zip(images) {
            for &role in &roles {
                diagnostic(format_args!("Fuzzing `{name}` with a hostile {}", role.name()));
                let component = &profile.catalog.components[name];
                let campaign =
                    Campaign::run(&profile, component, role, &image, self.seed, self.calls)?;
                if let Some(failure) = &campaign.failure {
                    diagnostic(format_args!("Found: {}", failure.what));
                }
                report.campaigns.push(campaign);
            }
        }
        for (name, package, test) in readers {
            self.fuzz_on_host(name, package, test)?;
            report.passed.push(name);
        }
        Ok(report)
    }

    fn fuzz_on_host(&self, name: &str, package: &str, test: &str) -> Result<(), Failure> {
        let stage = format!("fuzzing {name} with seed {}", self.seed);
        let mut cargo = host::cargo();
        cargo.args(["test", "--package", package, "--tests", test, "--", "--nocapture"]);
        cargo.env("CAISSON_FUZZ_SEED", self.seed.to_string());
        cargo.env("CAISSON_FUZZ_RUNS", self.calls.to_string());
        cargo.current_dir(crate::root()).stdin(Stdio::null()).stdout(std::io::stderr());
        let status = cargo.status().map_err(Failure::during(format!("start {stage}")))?;
        if status.success() { Ok(()) } else { Err(Failure::Stage { stage, status }) }
    }
}

fn build_image(profile: &Profile, target: &str, setup: bool) -> Result<PathBuf, Failure> {
    let plan = Plan::for_fuzzing(profile, target)?;
    let mut needs = build::needs(profile);
    needs.extend((profile.machine.platform == Platform::Qemu).then_some(Need::Qemu));
    host::require(&needs, setup)?;
    build::image(&plan, false)
}

fn reader(
    subject: &str,
    components: &[&String],
) -> Result<(&'static str, &'static str, &'static str), launch::Error> {
    READERS.into_iter().find(|(name, ..)| *name == subject).ok_or_else(|| {
        let names = components.iter().map(|name| name.as_str());
        let names: Vec<_> = names.chain(READERS.map(|(name, ..)| name)).collect();
        launch::Error::Usage(format!("cannot fuzz {subject:?}: choose from {}", names.join(", ")))
    })
}

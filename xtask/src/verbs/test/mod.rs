//! `test`: a project's unit tests, or Caisson's own lints and tests, up to the first failure.

mod lints;

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use super::crates::Patches;
use super::new;
use crate::failure::Failure;
use crate::home;
use crate::host::{self, Need};
use crate::output::diagnostic;

const IMAGE_TESTS: &str = "caisson-tests";

#[derive(clap::Args)]
pub struct Arguments {
    /// Run the unit tests of this profile's own crates [default, in a project: caisson.toml]
    #[arg(long, value_name = "PATH", conflicts_with = "image")]
    profile: Option<String>,
    /// Run only the unit tests
    #[arg(long)]
    unit: bool,
    /// Run only the whole-image tests
    #[arg(long)]
    image: bool,
    /// Run only the tests whose names contain this, and no lints
    filter: Option<String>,
}

struct Stage {
    name: String,
    command: Command,
}

impl Arguments {
    pub fn execute(self, setup: bool) -> Result<(), Failure> {
        let is_in_project = match home::is_checkout() {
            true => !self.image && Path::new(new::SCHEMA_FILE).exists(),
            false => !self.image && !self.unit,
        };
        if self.profile.is_some() || is_in_project { self.project(setup) } else { self.own(setup) }
    }

    fn project(&self, setup: bool) -> Result<(), Failure> {
        let profile = profile::load(crate::root(), self.profile.as_deref(), &[])?;
        let (shipped, mut own) =
            (crate::root().join("crates"), Vec::from_iter(profile.components()));
        own.retain(|component| !component.folder.starts_with(&shipped));
        if own.is_empty() {
            return Err(Failure::Usage("the profile has no crate of its own to test".into()));
        }
        host::require(&[Need::Rust], setup)?;
        let write = || {
            let mut file = tempfile::Builder::new().suffix(".toml").tempfile()?;
            write!(file, "{}", Patches::of(&profile)).map(|()| file)
        };
        let patches = write().map_err(Failure::during("tell Cargo where Caisson's crates are"))?;
        own.into_iter().try_for_each(|component| {
            let mut stage =
                cargo(format!("the tests of `{}`", component.name), &["test", "--config"]);
            stage.command.arg(patches.path()).arg("--").args(&self.filter);
            stage.run(&component.folder)
        })
    }

    fn own(&self, setup: bool) -> Result<(), Failure> {
        let (unit, image) = (self.unit || !self.image, self.image || !self.unit);
        let lint = !self.unit && !self.image && self.filter.is_none();
        let mut needs = vec![Need::Rust, Need::C];
        if lint {
            // The proof is among the unit tests, which in a partial run say if they lack Dafny.
            needs.extend([Need::Lint, Need::Proof]);
        }
        if image {
            needs.extend([Need::Tcl, Need::Qemu, Need::NestedXen, Need::RedisClient]);
            needs.extend([Need::Baselines, Need::Nginx, Need::ImageTests]);
        }
        host::require(&needs, setup)?;

        let mut stages = if lint { lints::stages()? } else { Vec::new() };
        if unit {
            let mut stage = cargo("unit tests", &["test", "--workspace", "--exclude", IMAGE_TESTS]);
            stage.command.arg("--").args(&self.filter);
            stages.push(stage);
        }
        if image {
            let tool = std::env::current_exe().map_err(Failure::during("find this program"))?;
            let mut stage = cargo("whole-image tests", &["test", "--package", IMAGE_TESTS]);
            stage.command.env("CAISSON", tool).env("PATH", host::search_path());
            stage.command.arg("--").args(&self.filter);
            stages.push(stage);
        }
        stages.into_iter().try_for_each(|stage| stage.run(crate::root()))
    }
}

impl Stage {
    fn run(self, folder: &Path) -> Result<(), Failure> {
        let Self { name, mut command } = self;
        diagnostic(format_args!("==> {name}"));
        let start = Instant::now();
        let status = command.current_dir(folder).stdin(Stdio::null()).status();
        let status = status.map_err(Failure::during(format!("start {name}")))?;
        if !status.success() {
            return Err(Failure::Stage { stage: name, status });
        }
        diagnostic(format_args!("==> {name}: passed in {} s", start.elapsed().as_secs()));
        Ok(())
    }
}

fn cargo(name: impl Into<String>, arguments: &[&str]) -> Stage {
    let mut command = host::cargo();
    command.args(arguments);
    Stage { name: name.into(), command }
}

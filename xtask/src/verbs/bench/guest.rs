//! Builds an image once, and starts that same file as often as a benchmark likes.
//!
//! A launcher lends its guest its own streams, signals, CPU and network, so each guest gets a copy
//! of this program to itself. `run` would do, but that it builds again, and sources may have changed.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;

use image::Plan;
use launch::{Injection, Options, Subnet};
use profile::{Address, Platform, Profile};

use super::process::pinned;
use crate::failure::Failure;
use crate::verbs::build;

/// The device that a server expects in the namespace that it starts in.
pub const TAP: &str = "bench0";
pub const SUBNET: Subnet = Subnet::DEFAULT;

#[derive(Clone)]
pub struct Guest {
    launcher: PathBuf,
    profile: String,
    overrides: Vec<String>,
    image: PathBuf,
    injection: Option<&'static str>,
}

impl Guest {
    /// `profile` is a shipped profile's name, or a path.
    pub fn build(profile: &str) -> Result<Self, Failure> {
        Self::build_with(profile, Vec::new())
    }

    /// `overrides` are as for `--set`.
    pub fn build_with(profile: &str, overrides: Vec<String>) -> Result<Self, Failure> {
        let launcher = std::env::current_exe().map_err(Failure::during("find this program"))?;
        let image = build::image(&Plan::new(&load(profile, &overrides)?)?, false)?;
        Ok(Self { launcher, profile: profile.to_owned(), overrides, image, injection: None })
    }

    /// Has a compartment crashed as by `run --inject-fault`.
    pub fn injecting(self, injection: &'static str) -> Self {
        Self { injection: Some(injection), ..self }
    }

    /// Runs the image on `cpu`. Further arguments follow the profile's.
    pub fn command(&self, cpu: usize) -> Command {
        self.command_with(cpu, &[])
    }

    /// Like [`Self::command`], attached to [`TAP`].
    pub fn server(&self, cpu: usize) -> Command {
        self.command_with(cpu, &["--on-tap"])
    }

    fn command_with(&self, cpu: usize, options: &[&str]) -> Command {
        let mut command = pinned(&self.launcher, cpu);
        command.arg("bench").args(options);
        command.args(self.injection.iter().flat_map(|it| ["--inject-fault", it]));
        command.args(self.overrides.iter().flat_map(|it| ["--set", it]));
        command.args(["--launch", &self.profile]).arg(&self.image);
        command
    }
}

pub fn load(profile: &str, overrides: &[String]) -> Result<Profile, profile::Error> {
    let mut profile = profile::load(crate::root(), Some(profile), overrides)?;
    profile.machine.platform = Platform::Linux;
    Ok(profile)
}

/// What [`Guest::command`] does. Gives the run's exit status.
pub fn launch(
    profile: &OsStr,
    overrides: &[String],
    image: &OsStr,
    arguments: &[OsString],
    injections: &[Injection],
    on_tap: bool,
) -> Result<u8, Failure> {
    let mut options = Options::from_profile(&load(&profile.to_string_lossy(), overrides)?);
    options.images = vec![image.into()];
    options.arguments.extend_from_slice(arguments);
    options.injections = injections.into();
    options.ports.clear();
    if on_tap && let Some(network) = &mut options.network {
        network.address = Address::Static(SUBNET.guest, SUBNET.prefix);
        options.tap = Some(TAP.into());
    }
    Ok(launch::run(&options)?.status)
}

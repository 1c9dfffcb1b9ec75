//! Builds a system once, and starts those same files as often as a benchmark likes.
//!
//! A launcher lends its guest its own streams, signals, CPU and network, so each guest gets a copy
//! of this program to itself. `run` would do, but that it builds again, and sources may have changed.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use image::Plan;
use launch::{Injection, Options, Subnet};
use profile::{Address, Platform, Profile};

use super::machine::Machine;
use super::process::{Process, confined, tethered};
use super::{keyless, unexpected};
use crate::failure::Failure;
use crate::verbs::build;

/// The device that a server expects in the namespace that it starts in.
pub const TAP: &str = "bench0";
pub const SUBNET: Subnet = Subnet::DEFAULT;

/// The override that takes an image off the `linux` platform.
pub const ON_QEMU: &str = "machine.platform=qemu";

const BUILDING_LIMIT: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Guest {
    launcher: PathBuf,
    profile: String,
    overrides: Vec<String>,
    images: Vec<PathBuf>,
    injection: Option<&'static str>,
    /// What QEMU boots in the image's place: a kernel, and then the files of a Linux guest.
    foreign: Vec<PathBuf>,
}

impl Guest {
    /// `profile` is a shipped profile's name, or a path.
    pub fn build(profile: &str) -> Result<Self, Failure> {
        Self::build_with(profile, Vec::new())
    }

    /// `overrides` are as for `--set`.
    pub fn build_with(profile: &str, overrides: Vec<String>) -> Result<Self, Failure> {
        let launcher = std::env::current_exe().map_err(Failure::during("find this program"))?;
        let images = build::images(&Plan::new(&load(profile, &overrides)?)?, false)?;
        Ok(Self::new(launcher, profile.into(), overrides, images))
    }

    fn new(
        launcher: PathBuf,
        profile: String,
        overrides: Vec<String>,
        images: Vec<PathBuf>,
    ) -> Self {
        Self { launcher, profile, overrides, images, injection: None, foreign: Vec::new() }
    }

    /// Like [`Self::build`], in a process of its own, so that no compiler outlives this one.
    pub fn build_apart(profile: &OsStr) -> io::Result<Self> {
        #[derive(serde::Deserialize)]
        struct Built {
            images: Vec<PathBuf>,
        }
        let launcher = std::env::current_exe()?;
        // The report has the whole cause of a failure, where standard error has it amid progress.
        let mut quiet = Command::new("sh");
        quiet.args(["-c", "\"$@\" 2>/dev/null || :", "sh"]).arg(&launcher);
        quiet.args(["build", "--json", "--platform", "linux", "--profile"]).arg(profile);
        let report = Process::spawn(&mut tethered(&quiet))?.output(BUILDING_LIMIT)?;
        let report: serde_json::Value =
            serde_json::from_str(&report).map_err(|_| unexpected("the build's report", &report))?;
        if let Some(cause) = report["error"]["message"].as_str() {
            return Err(io::Error::other(cause));
        }
        let Built { images } = serde_json::from_value(report)?;
        let profile = profile.to_string_lossy().into_owned();
        Ok(Self::new(launcher, profile, Vec::new(), images))
    }

    pub fn images(&self) -> &[PathBuf] {
        &self.images
    }

    /// Has a compartment crashed as by `run --inject-fault`.
    pub fn injecting(self, injection: &'static str) -> Self {
        Self { injection: Some(injection), ..self }
    }

    /// Gives the same image that much memory.
    pub fn with_memory(mut self, mebibytes: u32) -> Self {
        self.overrides.push(format!("machine.memory={mebibytes}MiB"));
        self
    }

    /// Starts a copy of its one image.
    pub fn with_image(self, copy: &Path) -> Self {
        Self { images: vec![copy.into()], ..self }
    }

    /// Has QEMU boot another kernel on this image's machine: see [`launch::run_foreign`].
    pub fn replaced_by(self, kernel: &Path, linux_files: Option<&Path>) -> Self {
        Self {
            foreign: [kernel].into_iter().chain(linux_files).map(PathBuf::from).collect(),
            ..self
        }
    }

    /// Runs it on the server's CPU, or on the client's too if it is several VMs, which spin for each
    /// other. Further arguments follow the profile's.
    pub fn command(&self, machine: &Machine) -> Command {
        self.command_with(machine, &[])
    }

    /// Like [`Self::command`], attached to [`TAP`].
    pub fn server(&self, machine: &Machine) -> Command {
        self.command_with(machine, &["--on-tap".as_ref()])
    }

    /// Like [`Self::command`], and each run that succeeds appends its seconds to `record`.
    pub fn timed(&self, machine: &Machine, record: &Path) -> Command {
        self.command_with(machine, &["--time-to".as_ref(), record.as_ref()])
    }

    fn command_with(&self, machine: &Machine, options: &[&OsStr]) -> Command {
        let cpus = [machine.server_cpu, machine.client_cpu];
        let mut command = confined(&self.launcher, &cpus[..self.images.len().min(cpus.len())]);
        command.arg("bench").args(options);
        command.args(keyless::is_chosen().then_some("--without-keys"));
        command.args(self.injection.iter().flat_map(|it| ["--inject-fault", it]));
        command.args(self.overrides.iter().flat_map(|it| ["--set", it]));
        command.args(self.foreign.iter().flat_map(|it| ["--foreign".as_ref(), it.as_os_str()]));
        command.args(["--launch", &self.profile]).args(&self.images);
        command
    }
}

pub fn load(profile: &str, overrides: &[String]) -> Result<Profile, profile::Error> {
    let mut profile = profile::load(crate::root(), Some(profile), overrides)?;
    if !overrides.iter().any(|it| it == ON_QEMU) {
        profile.machine.platform = Platform::Linux;
    }
    if keyless::is_chosen() {
        keyless::strip(&mut profile);
    }
    Ok(profile)
}

/// What the arguments of [`Guest::command`] ask for.
pub fn options(
    profile: &OsStr,
    overrides: &[String],
    images_and_arguments: &[OsString],
    injections: &[Injection],
    on_tap: bool,
) -> Result<Options, Failure> {
    let profile = load(&profile.to_string_lossy(), overrides)?;
    let mut options = Options { cache: crate::home::cache(), ..Options::from_profile(&profile) };
    crate::binary::install(&mut options, &profile, None)?;
    let (images, arguments) = images_and_arguments
        .split_at_checked(options.vms.len())
        .ok_or_else(|| unexpected("an image for each VM", &format!("{images_and_arguments:?}")))
        .map_err(Failure::during("start a guest"))?;
    options.images = images.iter().map(PathBuf::from).collect();
    options.arguments.extend_from_slice(arguments);
    options.injections = injections.into();
    options.ports.clear();
    if on_tap && let Some(network) = &mut options.network {
        network.address = Address::Static(SUBNET.guest, SUBNET.prefix);
        options.tap = Some(TAP.into());
    }
    Ok(options)
}

/// What [`Guest::command`] does. Gives the run's exit status.
pub fn launch(
    options: &Options,
    foreign: &[PathBuf],
    record: Option<&Path>,
) -> Result<u8, Failure> {
    if let [kernel, files @ ..] = foreign {
        launch::run_foreign(options, kernel, files.first().map(PathBuf::as_path))?;
        return Ok(0);
    }
    let start = Instant::now();
    let status = launch::run(options)?.status;
    if let Some(record) = record.filter(|_| status == 0) {
        let line = format!("{}\n", start.elapsed().as_secs_f64());
        let file = File::options().append(true).open(record);
        file.and_then(|mut file| file.write_all(line.as_bytes()))
            .map_err(Failure::during("record the run's time"))?;
    }
    Ok(status)
}

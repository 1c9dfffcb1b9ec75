//! `run`: builds a system's images if needed, and runs them.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::num::NonZeroU64;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use image::Plan;
use launch::{Accelerator, Injection, Options, Outcome, Package};
use profile::{Address, Mount, Platform, Port, limits};

use super::build;
use super::restore::Changes;
use crate::failure::Failure;
use crate::host::{self, Need};
use crate::output::diagnostic;
use crate::selection::{self, Selection};
use crate::{binary, home};

/// Ten years, which keeps every deadline within reach of the host's clock.
const MAX_TIMEOUT_SECONDS: f64 = 315_360_000.0;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// Forward a port, from 127.0.0.1 by default; replaces the profile's ports
    #[arg(long = "port", value_name = "[ADDR:]HOST:GUEST[/udp]")]
    ports: Vec<Port>,
    /// Attach to an existing TAP device instead of forwarding ports
    #[arg(long, value_name = "NAME", conflicts_with = "ports")]
    tap: Option<String>,
    /// The guest's address, such as 10.0.0.2/24, or dhcp
    #[arg(long, value_name = "CIDR")]
    ip: Option<Address>,
    /// Show a host folder, read-only unless `:rw`; replaces the profile's mount at GUEST
    #[arg(long = "mount", value_name = "HOST:GUEST[:rw]")]
    #[arg(value_parser = OsStringValueParser::new().try_map(|text| Mount::from_argument(&text)))]
    mounts: Vec<Mount>,
    /// Run this unmodified Linux program as the application; a bare name is looked up on PATH
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Set a variable in the application's environment
    #[arg(long, value_name = "NAME=VALUE")]
    #[arg(value_parser = OsStringValueParser::new().try_map(variable))]
    env: Vec<(OsString, OsString)>,
    /// The machine's memory, such as 256MiB
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| limits::MEMORY.parse(text))]
    memory: Option<u64>,
    /// End the run with status 124 after this long, not counting the build
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// How QEMU runs the guest [default: kvm where it works]
    #[arg(long, value_name = "kvm|tcg")]
    accel: Option<Accelerator>,
    /// Write JSON that says who ended the run and why
    #[arg(long, value_name = "FILE")]
    result: Option<PathBuf>,
    /// Write the event log and the writes to write-logged regions, as lines of JSON
    #[arg(long, value_name = "FILE")]
    event_log: Option<PathBuf>,
    /// A name by which `checkpoint` finds this run
    #[arg(long, value_parser = launch::check_run_name)]
    name: Option<String>,
    /// Resume the system in this checkpoint, as `restore` does
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = [
        "profile", "overrides", "binary", "env", "gdb", "stats", "injections", "arguments"
    ])]
    restore: Option<PathBuf>,
    /// Run the images in this folder, which `package` wrote, and build nothing
    #[arg(long, value_name = "FOLDER")]
    #[arg(conflicts_with_all = ["profile", "overrides", "platform", "binary", "stats", "restore"])]
    package: Option<PathBuf>,
    /// Wait for a debugger
    #[arg(long)]
    gdb: bool,
    /// Log the application's system calls
    #[arg(long)]
    trace: bool,
    /// At exit, print the crossings and the copied bytes of each edge, and the use of each heap
    #[arg(long)]
    stats: bool,
    /// With --stats, the requests that the run will serve, to print the crossings for each
    #[arg(long, value_name = "COUNT", requires = "stats")]
    requests: Option<NonZeroU64>,
    /// Crash a compartment at this interval, to try `on-fault` [default: every second]
    #[arg(long = "inject-fault", value_name = "NAME[:SECONDS]")]
    injections: Vec<Injection>,
    /// The application's arguments, in place of the profile's
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,
}

impl Arguments {
    pub fn builds(&self) -> bool {
        self.package.is_none() && self.restore.is_none()
    }

    /// Gives the run's exit status.
    pub fn execute(self, setup: bool) -> Result<u8, Failure> {
        if let Some(file) = &self.restore {
            let changes = Changes {
                platform: self.selection.platform(),
                ports: self.ports,
                tap: self.tap,
                ip: self.ip,
                mounts: self.mounts,
                memory: self.memory,
                timeout: self.timeout,
                accel: self.accel,
                result: self.result,
                event_log: self.event_log,
                name: self.name,
                trace: self.trace,
            };
            return changes.restore(file, setup);
        }
        let prepared = match &self.package {
            Some(folder) => self.open(folder, setup).map(|options| (options, None)),
            None => self.prepare(setup).map(|(options, plan)| (options, Some(plan))),
        };
        let (options, plan) = prepared.inspect_err(|it| record(self.result.as_deref(), it))?;
        let outcome = launch::run(&options)?;
        if let Some(plan) = plan.filter(|_| self.stats && !outcome.crossings.is_empty()) {
            let table = outcome.edge_table(self.requests, |from, to| wall(&plan, from, to));
            diagnostic(format_args!("\n{}", table.trim_end()));
        }
        Ok(outcome.status)
    }

    /// Builds the images, once all that is quick to check has passed.
    fn prepare(&self, setup: bool) -> Result<(Options, Plan), Failure> {
        let swap = self.binary.as_ref().map(|_| format!("app.component={}", profile::BINARY));
        let profile = self.selection.load_with(swap.as_slice())?;
        let plan = selection::plan(&profile)?;
        for injection in &self.injections {
            profile.require_compartment(&injection.compartment)?;
        }
        let mut options = Options { cache: home::cache(), ..self.options(Package::of(&profile))? };
        binary::install(&mut options, &profile, self.binary.as_deref())?;
        launch::preflight(&options)?;

        let mut needs = [build::needs(&profile), needs(&options)].concat();
        // A client is a convenience: it is installed on request, and never demanded.
        needs.extend((setup && profile.app.component == "redis").then_some(Need::RedisClient));
        host::require(&needs, setup)?;
        Ok((Options { images: build::images(&plan, self.stats)?, ..options }, plan))
    }

    fn open(&self, folder: &Path, setup: bool) -> Result<Options, Failure> {
        let options =
            Options { cache: home::user_cache(), ..self.options(Package::open(folder)?)? };
        let known = options.vms.iter().flat_map(|vm| &vm.compartments).map(String::as_str);
        let known = Vec::from_iter(known);
        if let Some(stray) = self.injections.iter().find(|it| !known.contains(&&*it.compartment)) {
            return Err(profile::unknown("compartment", &stray.compartment, &known).into());
        }
        launch::preflight(&options)?;
        host::require(&needs(&options), setup)?;
        Ok(options)
    }

    /// The system's own options, as the command line changes them.
    fn options(&self, system: Package) -> Result<Options, launch::Error> {
        let mut options = Options {
            mounts: self.mounts(&system).map_err(launch::Error::Usage)?,
            tap: self.tap.clone(),
            timeout: self.timeout,
            accelerator: self.accel,
            result: self.result.clone(),
            event_log: self.event_log.clone(),
            name: self.name.clone(),
            gdb: self.gdb,
            trace: self.trace,
            stats: self.stats,
            injections: self.injections.clone(),
            ..system.options
        };
        if self.tap.is_some() || !self.ports.is_empty() {
            options.ports.clone_from(&self.ports);
        }
        if let Some(address) = self.ip {
            let Some(network) = &mut options.network else {
                let application = &system.application;
                let cause =
                    format!("`{application}` does not use the network, so it takes no --ip");
                return Err(launch::Error::Usage(cause));
            };
            network.address = address;
        }
        // The parser cannot tell a bare `--`, which asks for no arguments, from none at all.
        if std::env::args_os().any(|argument| argument == "--") {
            options.arguments.splice(1.., self.arguments.iter().cloned());
        }
        options.environment.extend_from_slice(&self.env);
        options.memory_bytes = self.memory.unwrap_or(options.memory_bytes);
        Ok(options)
    }

    fn mounts(&self, system: &Package) -> Result<Vec<Mount>, String> {
        if !self.mounts.is_empty() && !system.has_files {
            let application = &system.application;
            return Err(format!("`{application}` does not use files, so it takes no --mount"));
        }
        let mut places = BTreeSet::new();
        if let Some(again) = self.mounts.iter().find(|mount| !places.insert(&mount.guest)) {
            return Err(format!("--mount gives {} twice", again.guest));
        }
        let mut mounts = system.options.mounts.clone();
        mounts.retain(|mount| !places.contains(&mount.guest));
        mounts.extend_from_slice(&self.mounts);
        mounts.sort_by(|first, second| first.guest.cmp(&second.guest));
        places
            .extend(system.options.mounts.iter().map(|mount| &mount.guest).chain(&system.embedded));
        if places.len() > limits::MAX_MOUNTS {
            return Err(format!("more mounts than the limit of {}", limits::MAX_MOUNTS));
        }
        Ok(mounts)
    }
}

/// What it takes to run, once there are images.
fn needs(options: &Options) -> Vec<Need> {
    match options.platform {
        Platform::Qemu => vec![Need::Qemu],
        Platform::Xen if !launch::uses_local_xen(options) => vec![Need::Qemu, Need::NestedXen],
        Platform::Xen | Platform::Linux => Vec::new(),
    }
}

/// `None` for a call that is no edge of the plan, such as a driver's to the monitor.
fn wall(plan: &Plan, caller: &str, callee: &str) -> Option<String> {
    let name = |index: usize| &plan.compartments[index].name;
    let edge = plan.edges.iter().find(|it| name(it.caller) == caller && name(it.callee) == callee);
    edge.map(|edge| edge.mechanism.to_string())
}

/// Writes `--result` for a run that never began, so that an earlier run's is not believed.
pub(super) fn record(result: Option<&Path>, failure: &Failure) {
    let outcome = Outcome::not_launched(failure.status(), failure.to_string());
    if let Some(Err(error)) = result.map(|path| outcome.write(path))
        && error.to_string() != failure.to_string()
    {
        diagnostic(format_args!("warning: {error}"));
    }
}

fn variable(assignment: OsString) -> Result<(OsString, OsString), &'static str> {
    let mut parts = assignment.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    match (parts.next(), parts.next()) {
        (Some(name), Some(value)) if !name.is_empty() => Ok((name.into(), value.into())),
        _ => Err("expected NAME=VALUE"),
    }
}

pub(super) fn seconds(text: &str) -> Result<Duration, String> {
    match text.strip_suffix('s').unwrap_or(text).parse() {
        Ok(seconds) if seconds > 0.0 && seconds <= MAX_TIMEOUT_SECONDS => {
            Ok(Duration::from_secs_f64(seconds))
        }
        _ => Err(format!("expected a number of seconds above 0, up to {MAX_TIMEOUT_SECONDS}")),
    }
}

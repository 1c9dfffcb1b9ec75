//! The options of `explore`, and the scope and the workload that they come to.

use std::path::PathBuf;

use clap::ValueEnum;
use explore::{Budget, HardeningSet, Requirement, Scope};
use profile::{Error, Isolation, Profile, Protocol};

use crate::host;
use crate::output::{Format, diagnostic};
use crate::selection::Selection;
use crate::verbs::bench::Workload;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub(super) selection: Selection,
    /// Find the safest configurations that lose at most this much speed, such as 10%
    #[arg(long, value_name = "PERCENT", allow_hyphen_values = true)]
    pub(super) budget: Option<Budget>,
    /// Find the fastest that has separate=A,B[:MECHANISM], hardening=NAME:KIND[,KIND..] or specs
    #[arg(long, value_name = "REQUIREMENT")]
    pub(super) require: Vec<Requirement>,
    /// Components that move together, with commas between; `app` varies the application's isolation
    #[arg(long, value_name = "NAMES")]
    part: Vec<String>,
    /// The mechanisms to try [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = explore::mechanism)]
    mechanisms: Vec<Isolation>,
    /// A set of hardening to try, or `none` [default: asan,ubsan,cfi,stack-protector]
    #[arg(long, value_name = "KINDS")]
    hardening: Vec<HardeningSet>,
    /// Harden only the compartments that hold these
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    harden: Vec<String>,
    /// Whether the hardware that will run the image has protection keys [default: as this machine]
    #[arg(long, value_enum)]
    keys: Option<Keys>,
    /// A shipped workload [default: the application's own]
    #[arg(long, value_enum, conflicts_with = "command")]
    workload: Option<Shipped>,
    /// A shell command that loads the server at $CAISSON_ADDRESS or, with no port, runs the image as "$@"
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    command: Option<String>,
    /// The guest's TCP port that --command waits for [default: the profile's first]
    #[arg(long, requires = "command", value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// Where results go, and are resumed from [default: explore/NAME in the cache]
    #[arg(long, value_name = "FOLDER")]
    pub(super) output: Option<PathBuf>,
    /// Set the stored measurements aside, and take new ones
    #[arg(long)]
    pub(super) fresh: bool,
    /// List the configurations, and build nothing
    #[arg(long)]
    pub(super) list: bool,
    /// Only measure this other profile against the baseline, afresh
    #[arg(long, value_name = "NAME|PATH", conflicts_with_all = ["list", "require", "output", "fresh"])]
    pub(super) measure: Option<String>,
    #[command(flatten)]
    pub(super) format: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Keys {
    Yes,
    No,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Shipped {
    Redis,
    Nginx,
    Iperf,
    Sqlite,
    /// Time the application from boot to exit
    Run,
}

impl Arguments {
    pub(super) fn scope(&self, profile: &Profile) -> Result<Scope, Error> {
        let mut scope =
            Scope::new(crate::root(), profile, &self.part, &self.hardening, &self.require)?;
        scope.harden_only(profile, &self.harden)?;
        if !self.mechanisms.is_empty() {
            scope.mechanisms = self.mechanisms.iter().copied().collect();
        }
        for wall in [Isolation::MpkSharedStack, Isolation::MpkSwitchedStack] {
            let obstacle = match self.keys {
                Some(Keys::No) => Some("--keys is `no`".into()),
                Some(Keys::Yes) if self.list => None,
                _ => host::obstacle_to(wall).map(|it| format!("it cannot be measured here: {it}")),
            };
            let Some(obstacle) = obstacle else { continue };
            if self.keys == Some(Keys::Yes) || self.mechanisms.contains(&wall) {
                return Err(Error::new(format!("`{wall}` is asked for, but {obstacle}")));
            }
            if let Some(walled) = scope.fixed(profile).find(|it| it.isolation == wall) {
                let message =
                    format!("`{}` keeps `{wall}` throughout, but {obstacle}", walled.name);
                return Err(profile.error_at(&["compartment", &walled.name, "isolation"], message));
            }
            if scope.mechanisms.remove(&wall) && self.keys.is_none() {
                diagnostic(format_args!("Leaving out `{wall}`, as {obstacle}"));
            }
        }
        Ok(scope)
    }

    pub(super) fn workload(&self, profile: &Profile) -> Result<Workload, Error> {
        let application = &profile.app.component;
        let mut ports = profile.machine.ports.iter().filter(|it| it.protocol == Protocol::Tcp);
        let port = self.port.or(ports.next().map(|it| it.guest));
        if self.port.is_some() && !profile.has_network() {
            return Err(Error::new(format!(
                "`{application}` does not use the network, so it has no --port"
            )));
        }
        if let Some(command) = self.command.clone() {
            return Ok(match port {
                Some(port) => Workload::Client { command, port },
                None => Workload::Run { command: Some(command) },
            });
        }
        let own = Shipped::from_str(application, false).ok();
        let advice = "give --command, or `--workload run` if it runs and exits by itself";
        match self.workload.or(own) {
            Some(Shipped::Run) => Ok(Workload::Run { command: None }),
            None if port.is_none() => Ok(Workload::Run { command: None }),
            None => {
                Err(Error::new(format!("no shipped workload loads `{application}`")).help(advice))
            }
            chosen if chosen != own => {
                Err(Error::new(format!("that --workload is not for `{application}`")).help(advice))
            }
            Some(Shipped::Redis) => Ok(Workload::Redis),
            Some(Shipped::Nginx) => Ok(Workload::Nginx),
            Some(Shipped::Iperf) => Ok(Workload::Iperf),
            Some(Shipped::Sqlite) => Ok(Workload::Sqlite),
        }
    }
}

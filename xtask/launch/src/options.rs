//! What a run is asked to do.

use std::ffi::OsString;
use std::fs::File;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use abi::call::Rights;
use profile::{APP, Destination, Mount, MountKind, Network, Platform, Port, Profile, Vm};

use crate::error::{During, Error};

/// Everything that is decided at launch. Start from [`Options::from_profile`].
#[derive(Clone, Debug)]
pub struct Options {
    /// An ELF file for each of `vms`. [`preflight`](crate::preflight) does not look at them.
    pub images: Vec<PathBuf>,
    /// The application's comes first. One that is alone is given everything, whatever it says here.
    pub vms: Vec<Vm>,
    pub platform: Platform,
    /// The folder in which the files of a nested Xen are kept.
    pub cache: PathBuf,
    /// The application's arguments. The first is its name.
    pub arguments: Vec<OsString>,
    /// Names and values. A later entry replaces an earlier one of the same name.
    pub environment: Vec<(OsString, OsString)>,
    pub memory_bytes: u64,
    /// `None` if the image has no `net` component. `--ip` sets its `address`.
    pub network: Option<Network>,
    /// All that the guest may reach outside.
    pub allow: Vec<Destination>,
    /// The host folders that the guest sees, sorted by their place in it.
    pub mounts: Vec<Mount>,
    /// The symbolic links that the guest starts with: each one's path and its target.
    pub symlinks: Vec<(String, String)>,
    /// Must be empty when there is a `tap`.
    pub ports: Vec<Port>,
    /// An existing TAP device to use in place of a private network.
    pub tap: Option<String>,
    pub timeout: Option<Duration>,
    /// `None` picks KVM where it works.
    pub accelerator: Option<Accelerator>,
    /// Where to write the [`Outcome`](crate::Outcome) as JSON.
    pub result: Option<PathBuf>,
    /// Where to write the event log, as lines of JSON.
    pub event_log: Option<PathBuf>,
    /// What `checkpoint` can find the run by.
    pub name: Option<String>,
    pub gdb: bool,
    pub trace: bool,
    /// Prints the report's tables, which the image must have been built to give.
    pub stats: bool,
    /// Orders for the gate fuzzer, in an image that has it.
    pub fuzz: Vec<String>,
    /// A later entry replaces an earlier one for the same compartment.
    pub injections: Vec<Injection>,
}

impl Options {
    /// What the profile alone asks for, with no `images` yet.
    pub fn from_profile(profile: &Profile) -> Self {
        let app = &profile.app;
        let mut components = profile.compartments.iter().flat_map(|each| &each.components);
        Self {
            images: Vec::new(),
            vms: profile.vms(),
            platform: profile.machine.platform,
            cache: "target/caisson".into(),
            arguments: [&app.component].into_iter().chain(&app.args).map(Into::into).collect(),
            environment: app.env.iter().map(|(name, value)| (name.into(), value.into())).collect(),
            memory_bytes: profile.machine.memory_bytes,
            network: components.any(|name| name == "net").then_some(profile.network),
            allow: profile.allow.clone(),
            mounts: profile
                .mounts
                .iter()
                .filter(|it| it.kind == MountKind::Host)
                .cloned()
                .collect(),
            symlinks: Vec::new(),
            ports: profile.machine.ports.clone(),
            tap: None,
            timeout: None,
            accelerator: None,
            result: None,
            event_log: None,
            name: None,
            gdb: false,
            trace: false,
            stats: false,
            fuzz: Vec::new(),
            injections: Vec::new(),
        }
    }

    pub(crate) fn vm(&self, number: usize) -> Vm {
        if self.vms.len() > 1 {
            return self.vms[number].clone();
        }
        Vm {
            name: APP.into(),
            compartments: self.injections.iter().map(|it| it.compartment.clone()).collect(),
            rights: Rights::all(),
            max_restarts: 0,
            call_timeout: None,
            strangers: Vec::new(),
        }
    }

    /// Whether VM `number` is given the device or the settings that `right` stands for.
    pub(crate) fn grants(&self, number: usize, right: Rights) -> bool {
        self.vm(number).rights.contains(right)
    }

    /// A word for the command line of a VM's process, by which people can tell it from the others.
    pub(crate) fn label(&self, number: usize) -> String {
        format!("caisson-vm-{}", self.vm(number).name)
    }

    pub(crate) fn open_image(&self, number: usize) -> Result<File, Error> {
        let path = &self.images[number];
        File::open(path).during(format!("open {}", path.display()))
    }

    /// For reboots, as a build may put other images at the paths meanwhile.
    pub(crate) fn open_images(&self) -> Result<Vec<File>, Error> {
        (0..self.images.len()).map(|number| self.open_image(number)).collect()
    }
}

/// A compartment that the monitor is to crash again and again. Written `NAME[:SECONDS]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Injection {
    pub compartment: String,
    pub interval: Duration,
}

impl Injection {
    const DEFAULT_SECONDS: f64 = 1.0;
    /// From a few of the monitor's ticks, to ten years, which its clock can still count.
    const SECONDS: RangeInclusive<f64> = 0.01..=315_360_000.0;
}

impl FromStr for Injection {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, seconds) = match text.split_once(':') {
            Some((name, seconds)) => {
                (name, seconds.strip_suffix('s').unwrap_or(seconds).parse().ok())
            }
            None => (text, Some(Self::DEFAULT_SECONDS)),
        };
        let Some(seconds) = seconds.filter(|seconds| Self::SECONDS.contains(seconds)) else {
            let (least, most) = Self::SECONDS.into_inner();
            return Err(format!("expected a number of seconds from {least} to {most} after `:`"));
        };
        Ok(Self { compartment: name.into(), interval: Duration::from_secs_f64(seconds) })
    }
}

/// How QEMU runs the guest's instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accelerator {
    Kvm,
    Tcg,
}

impl FromStr for Accelerator {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "kvm" => Ok(Self::Kvm),
            "tcg" => Ok(Self::Tcg),
            _ => Err("expected `kvm` or `tcg`".into()),
        }
    }
}

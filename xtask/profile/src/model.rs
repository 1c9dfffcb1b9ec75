//! The values that a profile resolves to.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use abi::call::Rights;
use serde::{Serialize, Serializer};

use crate::{
    Allocator, Assertion, Catalog, Component, Destination, Error, Hardening, Isolation, Monitor,
    Mount, OnFault, Origins, Platform, Port, Sharing,
};

/// The name of the compartment that holds the application.
pub const APP: &str = "app";
/// The name of the compartment that holds every component that the profile does not place.
pub const SYSTEM: &str = "system";
/// The application that runs unmodified Linux programs.
pub const BINARY: &str = "binary";

/// A validated profile, with its ancestors and overrides merged in and its paths made absolute.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Profile {
    /// The file's name without its extension.
    pub name: String,
    pub app: App,
    pub machine: Machine,
    pub network: Network,
    /// All that the guest may reach outside.
    pub allow: Vec<Destination>,
    /// Sorted by their place in the guest, so a mount comes before those beneath it.
    pub mounts: Vec<Mount>,
    /// `app`, then `system`, then the rest by name. Only `system` may be empty.
    pub compartments: Vec<Compartment>,
    /// Every component that could be named, whether or not it is in the image.
    #[serde(skip)]
    pub catalog: Catalog,
    pub insecure: Insecure,
    /// What the linked image must bear out.
    pub assertions: Vec<Assertion>,
    /// A layout that breaks a component's requirement is refused.
    pub strict: bool,
    /// The components that are in `system` only because no compartment lists them.
    #[serde(skip)]
    pub unplaced: BTreeSet<String>,
    /// Where each key was written. The default knows of none.
    #[serde(skip)]
    pub origins: Origins,
}

impl Profile {
    /// An error that shows where `key_path`, or else its nearest written ancestor, was written.
    pub fn error_at(&self, key_path: &[&str], message: impl Into<String>) -> Error {
        self.origins.error_at(key_path, message.into())
    }

    /// Refuses a name that none of the compartments has, and suggests the one that was meant.
    pub fn require_compartment(&self, name: &str) -> Result<(), Error> {
        let names: Vec<_> = self.compartments.iter().map(|each| each.name.as_str()).collect();
        if names.contains(&name) {
            return Ok(());
        }
        let holds = |each: &&Compartment| each.components.iter().any(|member| member == name);
        Err(match self.compartments.iter().find(holds) {
            Some(home) => Error::new(format!("`{name}` is a component, not a compartment"))
                .help(format!("did you mean `{}`, which holds it?", home.name)),
            None => crate::words::unknown("compartment", name, &names),
        })
    }

    /// Whether anything in the image is C, and so needs a C toolchain to build.
    pub fn has_c(&self) -> bool {
        self.components().any(Component::has_c)
    }

    /// The components whose gates the C of `caller` may call.
    pub fn called_from_c<'a>(&'a self, caller: &'a Component) -> &'a [String] {
        match caller.c_library {
            Some(_) => &caller.calls,
            None if caller.name == self.app.component => &self.app.calls,
            None => &[],
        }
    }

    /// Whether the application is a C program, or stands for programs that behave as one does.
    pub fn app_is_c(&self) -> bool {
        let app = self.catalog.components.get(&self.app.component);
        app.is_some_and(|app| app.upstream.is_some() || app.loads_programs)
    }

    /// Whether the image runs unmodified Linux programs.
    pub fn has_loader(&self) -> bool {
        self.catalog.components.get(&self.app.component).is_some_and(|app| app.loads_programs)
    }

    /// The components that are in the image.
    pub fn components(&self) -> impl Iterator<Item = &Component> {
        let names = self.compartments.iter().flat_map(|compartment| &compartment.components);
        names.filter_map(|name| self.catalog.components.get(name))
    }

    pub fn is_nested(&self) -> bool {
        self.machine.monitor == Monitor::Nested
    }

    pub fn has_files(&self) -> bool {
        self.components().any(|component| component.name == "vfs")
    }

    /// Whether anything in the image drives a network device.
    pub fn has_network(&self) -> bool {
        self.components().any(|component| component.rights.contains(Rights::NET_DEVICE))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct App {
    /// The application's name in the catalog.
    pub component: String,
    /// C files, when `component` is `c-program`.
    pub sources: Vec<PathBuf>,
    pub cflags: Vec<String>,
    /// The components whose gates those files may call.
    pub calls: Vec<String>,
    /// The Linux program to run, when `component` is `binary`. Its symbolic links are not followed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub binary: Option<PathBuf>,
    /// The arguments after the program's name.
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Machine {
    pub platform: Platform,
    pub memory_bytes: u64,
    pub ports: Vec<Port>,
    pub monitor: Monitor,
    pub iommu: bool,
    /// The size of the log of gate crossings and system calls, if there is one.
    pub event_log_bytes: Option<u64>,
}

impl Default for Machine {
    fn default() -> Self {
        Self {
            platform: Platform::default(),
            memory_bytes: 128 << 20,
            ports: Vec::new(),
            monitor: Monitor::default(),
            iommu: false,
            event_log_bytes: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Network {
    pub address: Address,
    pub gateway: Option<Ipv4Addr>,
    pub dns: Option<Ipv4Addr>,
}

/// How the guest gets its address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Address {
    /// The launcher chooses.
    #[default]
    Default,
    Dhcp,
    /// An address and the length of its prefix.
    Static(Ipv4Addr, u8),
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "dhcp" {
            return Ok(Self::Dhcp);
        }
        let expected = || "expected `dhcp`, or an IPv4 address and prefix such as `10.0.2.15/24`";
        let (address, prefix) = text.split_once('/').ok_or_else(expected)?;
        let address: Ipv4Addr = address.parse().map_err(|_| expected())?;
        let prefix = prefix.parse().ok().filter(|bits| (1..=32).contains(bits));
        if !is_unicast(address) {
            return Err(format!("{address} cannot be a machine's own address"));
        }
        Ok(Self::Static(address, prefix.ok_or("the prefix must be a number from 1 to 32")?))
    }
}

pub(crate) fn is_unicast(address: Ipv4Addr) -> bool {
    !(address.is_unspecified()
        || address.is_multicast()
        || address.is_broadcast()
        || address.is_loopback())
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::Dhcp => f.write_str("dhcp"),
            Self::Static(address, prefix) => write!(f, "{address}/{prefix}"),
        }
    }
}

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Compartment {
    pub name: String,
    /// Exactly the components that it holds in the image, by name.
    pub components: Vec<String>,
    pub isolation: Isolation,
    pub heap_bytes: Option<u64>,
    pub stack_bytes: Option<u64>,
    pub allocator: Allocator,
    pub hardening: BTreeSet<Hardening>,
    /// That of its C library, if it is not the same.
    pub libc_hardening: Option<BTreeSet<Hardening>>,
    pub on_fault: OnFault,
    pub max_restarts: Option<u32>,
    pub call_timeout: Option<Duration>,
    pub sharing: Sharing,
    /// With [`Sharing::Window`], the size from which a slice is lent.
    pub window_threshold_bytes: Option<u64>,
}

impl Compartment {
    const DEFAULT_MAX_RESTARTS: u32 = 10;

    /// How often in a row it may be restarted. Zero if a fault ends the run.
    pub fn restart_limit(&self) -> u32 {
        match self.on_fault {
            OnFault::Halt => 0,
            OnFault::Restart => self.max_restarts.unwrap_or(Self::DEFAULT_MAX_RESTARTS),
        }
    }
}

/// The guarantees that the profile gives up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Insecure {
    pub allow_wrpkru: bool,
    pub keep_registers: bool,
    pub shared_exchange: bool,
    pub skip_conditions: bool,
    pub writable_code: bool,
}

//! What an audit needs and the monitor does not: JSON in a section that is never loaded.

use abi::link::{Channel, Link};
use abi::plan::{Compartment, Edge, Plan, Region, Stacks};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

pub const SECTION: &str = ".caisson.description";

/// What follows a kind of hardening that a compartment's own code and its C library do not both have.
pub const NOT_LIBC: &str = " (not libc)";
pub const LIBC_ONLY: &str = " (libc only)";

const VERSION: u32 = 1;

#[derive(PartialEq, Serialize, Deserialize)]
struct Format {
    version: u32,
    /// The size of a row of each table that is read, so that a changed table is not misread.
    row_bytes: Vec<usize>,
}

impl Format {
    fn current() -> Self {
        let row_bytes = vec![
            size_of::<Plan>(),
            size_of::<Compartment>(),
            size_of::<Region>(),
            size_of::<Stacks>(),
            size_of::<Edge>(),
            size_of::<Link>(),
            size_of::<Channel>(),
        ];
        Self { version: VERSION, row_bytes }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Description {
    #[serde(flatten)]
    format: Format,
    pub platform: String,
    /// The monitor is a nested kernel, and every compartment but `app` shares ring 0 with it.
    #[serde(default)]
    pub nested: bool,
    #[serde(default)]
    pub iommu: bool,
    /// In the order of the plan's table.
    pub compartments: Vec<Described>,
}

#[derive(Serialize, Deserialize)]
pub struct Described {
    pub components: Vec<String>,
    pub isolation: String,
    pub allocator: String,
    pub hardening: Vec<String>,
    /// How often in a row the host is asked to reboot its VM. Zero unless it has one to itself.
    pub max_reboots: u32,
}

impl Description {
    pub fn new(platform: &str, compartments: Vec<Described>) -> Self {
        let (format, platform) = (Format::current(), platform.into());
        Self { format, platform, nested: false, iommu: false, compartments }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("it holds only text and numbers")
    }

    pub(crate) fn from_json(json: &[u8]) -> Result<Self> {
        let damaged = |cause| Error::Damaged(format!("{SECTION}: {cause}"));
        if serde_json::from_slice::<Format>(json).map_err(damaged)? != Format::current() {
            return Err(Error::Version);
        }
        let description: Self = serde_json::from_slice(json).map_err(damaged)?;
        let words = description.compartments.iter().flat_map(|it| {
            it.components.iter().chain(&it.hardening).chain([&it.isolation, &it.allocator])
        });
        if words.chain([&description.platform]).any(|word| word.contains(char::is_control)) {
            return Err(Error::Damaged(format!("{SECTION} holds a control character")));
        }
        Ok(description)
    }

    /// Whether the monitor's code is out of the compartments' reach.
    pub(crate) fn monitor_is_in_ring_0(&self) -> bool {
        self.platform != "linux"
    }
}

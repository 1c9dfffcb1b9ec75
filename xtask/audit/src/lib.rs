//! Reads from a linked image what it really allows. Nothing here sees a profile or a plan.
//!
//! [`Image`] is one VM's file. [`scan`] searches its code for ways to change keys, [`Layout`] is the
//! VMs, compartments and gates of a system's images, and [`Audit`] is both, with what remains trusted.

#![forbid(unsafe_code)]

mod code;
pub mod description;
mod diff;
mod elf;
mod html;
mod layout;
pub mod nested;
mod picture;
mod protected;
pub mod scan;
pub mod sequence;
mod tables;
mod text;
mod trust;
mod vms;

pub use diff::{Change, Diff, Direction};
pub use elf::Image;
pub use html::{STYLE, escaped};
pub use layout::{Compartment, Edge, Gate, Layout, Region, Restart};
use serde::{Serialize, Serializer};
pub use trust::Trusted;
pub use vms::{Channel, Link, Vm};

/// The version of the JSON form. Adding a field does not change it.
pub const SCHEMA: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("it is not a Caisson image: {0}")]
    Foreign(String),
    #[error("it was built by another version of Caisson")]
    Version,
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("its system has more VMs: give the image of `{0}` too")]
    Incomplete(String),
    #[error("{0} is not the image of another VM of the same system")]
    Stranger(String),
}

type Result<T> = std::result::Result<T, Error>;

/// Everything that the `audit` verb prints. It displays as text.
#[derive(Serialize)]
pub struct Audit {
    pub schema: u32,
    /// That of the application's VM.
    pub image: String,
    #[serde(flatten)]
    pub layout: Layout,
    /// That of all the images that use keys. `None` if none does, and so has any to guard.
    pub scan: Option<scan::Scan>,
    /// `None` unless the monitor is nested.
    pub nested: Option<nested::Nested>,
    /// Whether an IOMMU confines the devices.
    pub iommu: bool,
    pub trusted: Vec<Trusted>,
}

impl Audit {
    /// `images` are all those of one system, in any order.
    pub fn of(images: &[Image]) -> Result<Self> {
        let parts = vms::parts(images)?;
        let layout = Layout::of_parts(&parts)?;
        let (mut scan, mut trusted) = (None::<scan::Scan>, Vec::new());
        for part in &parts {
            let own = (part.tables.keys != 0).then(|| scan::scan(part.image)).transpose()?;
            trusted.extend(trust::in_vm(part, &layout, own.as_ref()));
            if let Some(own) = own {
                scan.get_or_insert_default().add(own);
            }
        }
        trusted.extend(trust::between_vms(&parts, &layout));
        // A nested monitor's system has only one VM.
        let first = parts[0].image;
        let (nested, iommu) = (nested::scan(first)?, first.description.iommu);
        trusted.extend(nested.iter().flat_map(|nested| trust::in_ring_0(nested, iommu)));
        let image = first.name.clone();
        Ok(Self { schema: SCHEMA, image, layout, scan, nested, iommu, trusted })
    }
}

fn hex<S: Serializer>(
    value: &impl std::fmt::LowerHex,
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{value:#x}"))
}

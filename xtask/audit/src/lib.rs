//! Reads from a linked image what it really allows. Nothing here sees a profile or a plan.
//!
//! [`Image`] is the file. [`scan`] searches its code for ways to change keys, [`Layout`] is its
//! compartments and gates, and [`Audit`] is both, with what remains trusted.

#![forbid(unsafe_code)]

mod code;
pub mod description;
mod elf;
mod html;
mod layout;
mod picture;
pub mod scan;
mod tables;
mod text;
mod trust;

pub use elf::Image;
pub use layout::{Compartment, Edge, Gate, Layout, Region, Restart};
use serde::{Serialize, Serializer};
pub use trust::Trusted;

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
}

type Result<T> = std::result::Result<T, Error>;

/// Everything that the `audit` verb prints. It displays as text.
#[derive(Serialize)]
pub struct Audit {
    pub schema: u32,
    pub image: String,
    #[serde(flatten)]
    pub layout: Layout,
    /// `None` if the image uses no keys, and so has none to guard.
    pub scan: Option<scan::Scan>,
    pub trusted: Vec<Trusted>,
}

impl Audit {
    pub fn of(image: &Image) -> Result<Self> {
        let layout = Layout::of(image)?;
        let scan = (layout.keys != 0).then(|| scan::scan(image)).transpose()?;
        let trusted = trust::trusted(image, &layout, scan.as_ref())?;
        Ok(Self { schema: SCHEMA, image: image.name.clone(), layout, scan, trusted })
    }
}

fn hex<S: Serializer>(
    value: &impl std::fmt::LowerHex,
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{value:#x}"))
}

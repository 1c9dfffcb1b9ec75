//! Reads and validates profiles.
//!
//! A profile's files and overrides are parsed into `document`s that remember where each value was
//! written, stacked by `layers`, typed by `keys` and `schema`,
//! and checked against the `catalog` by `resolve`.
#![forbid(unsafe_code)]

mod assertions;
mod c_code;
mod catalog;
mod choices;
mod claims;
mod destination;
mod document;
mod error;
mod fuzz_limits;
mod infallible;
mod json_schema;
mod keys;
mod layers;
pub mod limits;
mod manifest;
mod model;
mod mount;
mod placement;
mod port;
mod protected;
mod resolve;
mod schema;
mod size;
mod source;
mod vm;
mod words;
mod writer;

use std::path::Path;

pub use assertions::{Assertion, Claim, Party};
pub use c_code::{CLibrary, INCLUDE_OPTIONS, Tarball};
pub use catalog::{Catalog, Component, Crate, Kind};
pub use choices::{
    Allocator, Device, Hardening, Isolation, Monitor, OnFault, Platform, Reach, Sharing,
};
pub use claims::{Callee, Calls, Claims, Entrances, Requirements};
pub use destination::{Destination, Hosts};
pub use document::Origins;
pub use error::Error;
pub use fuzz_limits::{Bound, FuzzLimit};
pub use json_schema::json_schema;
pub use layers::shipped;
pub use model::{
    APP, Address, App, BINARY, Compartment, Insecure, Machine, Network, Profile, SYSTEM,
};
pub use mount::{Mount, MountKind, guest_path};
pub use port::{Port, Protocol};
pub use protected::{PolicyCrate, Protected};
pub use resolve::find_infallible_gates;
pub use size::{SizeRange, format_size, parse_size};
pub use vm::Vm;
pub use words::unknown;

/// Reads a profile for the checkout at `root`.
///
/// `name_or_path` is a shipped profile's name or a file, by default `caisson.toml` in the current
/// folder. Each of `overrides` is a `KEY=VALUE`, applied in order as if by a child profile.
pub fn load(
    root: &Path,
    name_or_path: Option<&str>,
    overrides: &[String],
) -> Result<Profile, Error> {
    let (name, document) = layers::stack(root, name_or_path, overrides)?;
    resolve::profile(root, name, document)
}

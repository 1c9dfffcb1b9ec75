//! `crates`: prints the Cargo configuration with which `cargo test` and editors find Caisson's crates.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use profile::Profile;
use serde::Serialize;
use serde_json::Value;

use crate::failure::Failure;
use crate::output::Format;
use crate::selection::Selection;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
pub struct Patches {
    crates: BTreeMap<String, PathBuf>,
}

impl Arguments {
    pub fn execute(self) -> Result<(), Failure> {
        self.format.report(self.selection.load().map(|it| Patches::of(&it)).map_err(Into::into))
    }
}

impl Patches {
    pub fn of(profile: &Profile) -> Self {
        Self { crates: profile.components().flat_map(|it| it.patches.clone()).collect() }
    }
}

impl fmt::Display for Patches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "[patch.crates-io]")?;
        // TOML reads JSON's escapes.
        self.crates.iter().try_for_each(|(package, folder)| {
            writeln!(f, "{package} = {{ path = {} }}", Value::from(folder.to_string_lossy()))
        })
    }
}

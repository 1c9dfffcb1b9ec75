//! What Cargo says that it compiled for a link unit.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::tools::TARGET;

/// Cargo's messages, in the unit's folder.
pub const FILE: &str = "artifacts.json";

/// A crate that goes into the image, as macros and build scripts do not.
pub struct Library {
    pub name: String,
    pub manifest: PathBuf,
    pub root_file: PathBuf,
    pub archive: PathBuf,
}

pub fn libraries(unit_folder: &Path) -> Result<Vec<Library>> {
    #[derive(Deserialize)]
    struct Message {
        manifest_path: PathBuf,
        target: Target,
        filenames: Vec<PathBuf>,
    }
    #[derive(Deserialize)]
    struct Target {
        name: String,
        src_path: PathBuf,
    }

    let messages = fs::read_to_string(unit_folder.join(FILE))?;
    let mut libraries = Vec::new();
    for line in messages.lines().filter(|line| line.starts_with(r#"{"reason":"compiler-artifact""#))
    {
        let Message { manifest_path, target, filenames } =
            serde_json::from_str(line).context("cannot read Cargo's report")?;
        let is_for_image = |file: &PathBuf| file.iter().any(|part| part == TARGET);
        let is_library = |file: &PathBuf| file.extension().is_some_and(|it| it == "rlib");
        let archive = filenames.into_iter().find(|it| is_library(it) && is_for_image(it));
        libraries.extend(archive.map(|archive| Library {
            name: target.name,
            manifest: manifest_path,
            root_file: target.src_path,
            archive,
        }));
    }
    Ok(libraries)
}

//! The files beside an image that help to debug it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use backend::debugging::{GDB_SCRIPT, GDB_SCRIPT_FILE, SOURCES_EXTENSION};

use crate::artifacts::Library;
use crate::reproducible::CRATES;
use crate::store::update;

pub fn write(images: &[PathBuf], libraries: &[Library]) -> Result<()> {
    let mut folders = BTreeMap::<_, BTreeSet<_>>::new();
    for library in libraries {
        let folder = library.manifest.parent().and_then(Path::to_str);
        folders.entry(format!("{CRATES}/{}", library.name)).or_default().extend(folder);
    }
    // Two versions of a crate have one name, and no source is better than the wrong one.
    folders.retain(|_, found| found.len() == 1);
    let sources = BTreeMap::from_iter(folders.iter().map(|(name, found)| (name, found.first())));
    let sources = serde_json::to_string_pretty(&sources)?;
    for image in images {
        update(&image.with_added_extension(SOURCES_EXTENSION), &sources)?;
        update(&image.with_file_name(GDB_SCRIPT_FILE), GDB_SCRIPT)?;
    }
    Ok(())
}

//! Leads from an image's names for source files to the files.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use backend::debugging::SOURCES_EXTENSION;

/// Empty for an image that has left the place where it was built.
#[derive(Default)]
pub(crate) struct Sources(BTreeMap<PathBuf, PathBuf>);

impl Sources {
    pub fn of(image: &Path) -> Self {
        let record = fs::read(image.with_added_extension(SOURCES_EXTENSION)).unwrap_or_default();
        Self(serde_json::from_slice(&record).unwrap_or_default())
    }

    pub(super) fn locate(&self, file: &str) -> String {
        let real = Path::new(file).ancestors().find_map(|folder| {
            Some(self.0.get(folder)?.join(Path::new(file).strip_prefix(folder).ok()?))
        });
        // C is compiled with `.` for its folder, so that a build can be shared.
        real.map_or_else(|| file.trim_start_matches("./").into(), |it| it.display().to_string())
    }
}

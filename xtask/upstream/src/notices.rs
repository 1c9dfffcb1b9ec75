//! Finds the licences of the C that an image links in.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::cache::Cache;
use crate::recipes::{MUSL, PROGRAMS, Step};
use crate::{Package, Progress, unpacked};

/// Where an upstream project keeps its licences.
pub struct Notice {
    pub name: String,
    pub version: String,
    /// The top of its unpacked source.
    pub top: PathBuf,
    /// From there, the folders of the libraries that it bundles and that are compiled, and their parents.
    pub bundled: BTreeSet<PathBuf>,
}

/// Those of musl, and of the program `recipe` and its libraries if it is an upstream one.
pub fn notices_of_recipe(
    cache: &Path,
    recipe: Option<&str>,
    progress: Progress,
) -> Result<Vec<Notice>> {
    let mut notices = vec![notices_of_tarball(cache, &MUSL.package, progress)?];
    for recipe in PROGRAMS.iter().filter(|it| Some(it.package.name) == recipe) {
        let mut own = notices_of_tarball(cache, &recipe.package, progress)?;
        for step in recipe.steps {
            match step {
                Step::Unpack { package, .. } => {
                    notices.push(notices_of_tarball(cache, package, progress)?);
                }
                Step::Make { folder, .. } => {
                    own.bundled.extend(Path::new(folder).ancestors().map(PathBuf::from));
                }
                _ => {}
            }
        }
        notices.push(own);
    }
    Ok(notices)
}

pub fn notices_of_tarball(
    cache: &Path,
    package: &Package<&str>,
    progress: Progress,
) -> Result<Notice> {
    Ok(Notice {
        name: package.name.into(),
        version: package.version.into(),
        top: unpacked(&Cache::at(cache)?, package, progress)?,
        bundled: BTreeSet::new(),
    })
}

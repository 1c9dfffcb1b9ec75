//! Finds what, in a component's dependency tree, lies beyond the checks of Rust's compiler.

mod cache;
mod source;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use profile::{Catalog, Component, Profile};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use toml::{Table, Value};

use self::source::Findings;
use self::tree::{Crate, Tree};

/// The first hazard in the dependency tree of each component that has one.
#[derive(Default, Serialize, Deserialize)]
pub struct Survey(BTreeMap<String, String>);

impl Survey {
    pub fn hazard(&self, component: &str) -> Option<&str> {
        self.0.get(component).map(String::as_str)
    }

    /// Surveys `subjects` as the Cargo package in `folder` builds them. The caller has that folder
    /// to itself.
    pub fn of_package(
        root: &Path,
        folder: &Path,
        catalog: &Catalog,
        subjects: &[&Component],
    ) -> Result<Self> {
        let components = catalog.components.values();
        let boundaries = components.filter_map(|it| Some((it.root_file.canonicalize().ok()?, it)));
        let boundaries: BTreeMap<_, _> = boundaries.collect();
        // What is surveyed, and where it stops, are not written in any file that is read for it.
        let reached = subjects.iter().flat_map(|it| catalog.reachable_from(&it.name));
        let names = Vec::from_iter(subjects.iter().map(|it| &it.name));
        let question = format!("{names:?} {:?}", BTreeSet::from_iter(reached));
        cache::remembered(&folder.join("survey.json"), &question, |inputs| {
            let tree = Tree::resolve(root, folder, inputs)?;
            let mut walk = Walk { tree: &tree, boundaries, read: BTreeMap::new(), inputs };
            let mut hazards = BTreeMap::new();
            for subject in subjects {
                hazards.extend(walk.hazard(subject)?.map(|it| (subject.name.clone(), it)));
            }
            Ok(Self(hazards))
        })
    }

    /// Surveys `subjects` with every feature that any layout of the profile's components could give them.
    pub(crate) fn of_image(
        root: &Path,
        profile: &Profile,
        subjects: &[&Component],
    ) -> Result<Self> {
        let manifest = manifest(profile);
        let name = format!("{:.16x}", Sha256::digest(&manifest));
        let folder = root.join("target/caisson/surveys").join(name);
        let cannot_write = || format!("cannot write in {}", folder.display());
        fs::create_dir_all(&folder).with_context(cannot_write)?;
        let lock = File::create(folder.join("lock")).with_context(cannot_write)?;
        lock.lock()?;
        // Cargo prunes its copy of the lock file, so an untouched one shows when to copy it again.
        let versions = fs::read(root.join("Cargo.lock")).context("cannot read Cargo.lock")?;
        if fs::read(folder.join("checkout.lock")).ok().as_ref() != Some(&versions) {
            let files = [
                ("Cargo.toml", manifest.as_bytes()),
                ("lib.rs", &[]),
                ("Cargo.lock", &versions),
                ("checkout.lock", &versions),
            ];
            for (name, content) in files {
                fs::write(folder.join(name), content).with_context(cannot_write)?;
            }
        }
        Self::of_package(root, &folder, &profile.catalog, subjects)
    }
}

/// That of a package which depends on every component of the image.
fn manifest(profile: &Profile) -> String {
    let entry = |package: &str, folder: &Path| {
        let fields = [("package", package), ("path", &folder.to_string_lossy())];
        Value::from(Table::from_iter(fields.map(|(key, value)| (key.to_owned(), value.into()))))
    };
    let (mut dependencies, mut patches) = (Table::new(), Table::new());
    for it in profile.components() {
        dependencies.insert(format!("member_{}", it.crate_name()), entry(&it.package, &it.folder));
        patches.extend(it.patches.iter().map(|(name, folder)| (name.clone(), entry(name, folder))));
    }
    let manifest = toml::toml! {
        [workspace]
        [package]
        name = "caisson_survey"
        edition = "2024"
        [lib]
        path = "lib.rs"
    };
    let patches = Table::from_iter([("crates-io".to_owned(), patches.into())]);
    let tables =
        [("dependencies".to_owned(), dependencies.into()), ("patch".to_owned(), patches.into())];
    Table::from_iter(manifest.into_iter().chain(tables)).to_string()
}

struct Walk<'a> {
    tree: &'a Tree,
    /// The components, by their first source files.
    boundaries: BTreeMap<PathBuf, &'a Component>,
    /// What the source of each crate has shown.
    read: BTreeMap<usize, Findings>,
    inputs: &'a mut cache::Inputs,
}

impl Walk<'_> {
    /// The nearest hazard in the code that runs wherever `subject` does.
    fn hazard(&mut self, subject: &Component) -> Result<Option<String>> {
        let (tree, root_file) = (self.tree, subject.root_file.canonicalize()?);
        // An optional dependency that nothing turns on puts no code in the image.
        let Some(top) = tree.library(&root_file) else { return Ok(None) };
        let (mut queue, mut seen) = (vec![(top, String::new())], BTreeSet::from([top]));
        let mut position = 0;
        while let Some((index, route)) = queue.get(position).cloned() {
            position += 1;
            let Crate {
                name, is_trusted, is_macro, has_build_script, dependencies, root_file, ..
            } = &tree.crates[index];
            if *is_trusted {
                continue;
            }
            let who = match index == top {
                true => format!("`{}`", subject.name),
                false => format!("its dependency `{name}`{route}"),
            };
            if *is_macro {
                return Ok(Some(format!(
                    "{who} is a procedural macro, which could write any code"
                )));
            }
            let inputs = &mut *self.inputs;
            let findings =
                self.read.entry(index).or_insert_with(|| source::read(&tree.crates[index], inputs));
            // Another component's gates run in its own compartment, and its plain functions in the caller's.
            if index != top && self.boundaries.contains_key(root_file) && !findings.exports_code {
                continue;
            }
            if let Some(hazard) = &findings.hazard {
                return Ok(Some(format!("{who} {hazard}")));
            }
            if *has_build_script {
                return Ok(Some(format!("{who} has a build script, which could write any code")));
            }
            let onward = match (index == top, route.is_empty()) {
                (true, _) => String::new(),
                (false, true) => format!(", through `{name}`,"),
                (false, false) => route,
            };
            queue.extend(
                dependencies.iter().filter(|it| seen.insert(**it)).map(|it| (*it, onward.clone())),
            );
        }
        Ok(None)
    }
}

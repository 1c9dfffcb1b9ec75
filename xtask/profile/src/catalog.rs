//! The components that a profile can name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use abi::call::Rights;

use crate::limits::MAX_CRATES;
use crate::manifest::{Dependency, Manifest, Reader};
use crate::{CLibrary, Error};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    pub components: BTreeMap<String, Component>,
    /// The components' crates and those that they reach by path, by folder.
    pub crates: BTreeMap<PathBuf, Crate>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Crate {
    pub package: String,
    /// The first source file of its library.
    pub root_file: PathBuf,
    /// The folders of its dependencies, by the names that its source has for them.
    pub dependencies: BTreeMap<String, PathBuf>,
}

/// A crate that can be placed in a compartment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Component {
    /// What a profile calls it: the name of its library, with `-` for each `_`.
    pub name: String,
    /// Its Cargo package.
    pub package: String,
    /// The absolute folder of its manifest.
    pub folder: PathBuf,
    /// The first source file of its library.
    pub root_file: PathBuf,
    pub kind: Kind,
    /// The components that it depends on, directly or through library crates, by name.
    pub calls: Vec<String>,
    pub rights: Rights,
    /// A `fn() -> !` that runs in its own thread from boot.
    pub start: Option<String>,
    /// The function that hears of the application's traps.
    pub trap: Option<String>,
    /// A Rust application's `fn() -> i32`.
    pub main: Option<String>,
    /// A C application's recipe.
    pub upstream: Option<String>,
    /// It is an application with no program of its own, into which `posix` loads Linux programs.
    pub loads_programs: bool,
    /// The C that its Rust calls.
    pub c_library: Option<CLibrary>,
    /// The folders of the checkout's packages that it or its dependencies ask for by version.
    pub patches: BTreeMap<String, PathBuf>,
    /// Its write-protected regions, if it has any.
    pub protected: Option<crate::Protected>,
    /// How much its gates carry through exchange space, from 0 to 100.
    pub traffic: u32,
    /// Its crate is optimised for size, and not for speed.
    pub small: bool,
    /// Its code uses thread-local storage and the floating-point control words, as C does.
    pub tls: bool,
    /// Why its state cannot be thrown away, if it cannot.
    pub no_restart: Option<String>,
    /// It keeps objects for its callers, which nothing would free if one of them were restarted.
    pub handles: bool,
    /// Every VM that uses it has its own copy, so no call to it leaves a VM.
    pub per_vm: bool,
    /// Its gates that cannot return a fault. Empty unless the profile restarts it or gives it a VM.
    pub infallible_gates: Vec<String>,
    /// The calls that the fuzzer must not make.
    pub fuzz_limits: Vec<crate::FuzzLimit>,
    /// Its specification, as far as its manifest writes one.
    pub claims: crate::Claims,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Os,
    App,
}

impl Component {
    /// Whether it holds C, and so brings a C library into its compartment.
    pub fn has_c(&self) -> bool {
        self.upstream.is_some() || self.c_library.is_some()
    }

    /// The name of its library as Rust spells it.
    pub fn crate_name(&self) -> String {
        self.name.replace('-', "_")
    }
}

/// The catalog's spelling of a name. As in Cargo, `_` and `-` are the same letter.
pub(crate) fn component_name(name: &str) -> String {
    name.replace('_', "-")
}

impl Catalog {
    /// The components that come with the checkout at `root`.
    pub fn shipped(root: &Path) -> Result<Self, Error> {
        Builder::with_shipped(root)?.finish()
    }

    /// `name` and every component that it calls, directly or not.
    pub fn reachable_from<'a>(&'a self, name: &'a str) -> BTreeSet<&'a str> {
        let (mut reached, mut pending) = (BTreeSet::new(), vec![name]);
        while let Some(name) = pending.pop() {
            if let Some(component) = self.components.get(name)
                && reached.insert(name)
            {
                pending.extend(component.calls.iter().map(String::as_str));
            }
        }
        reached
    }

    pub(crate) fn names(&self, kind: Kind) -> Vec<&str> {
        let of_kind = self.components.values().filter(|component| component.kind == kind);
        of_kind.map(|component| component.name.as_str()).collect()
    }
}

/// Gathers components and the crates that they depend on.
pub(crate) struct Builder {
    reader: Reader,
    crates: BTreeMap<PathBuf, Manifest>,
    /// The folder of each component.
    folders: BTreeMap<String, PathBuf>,
}

impl Builder {
    pub fn with_shipped(root: &Path) -> Result<Self, Error> {
        let mut builder =
            Self { reader: Reader::new(root), crates: BTreeMap::new(), folders: BTreeMap::new() };
        for (parent, kind) in [("crates/os", Kind::Os), ("crates/apps", Kind::App)] {
            let parent = root.join(parent);
            let entries = parent.canonicalize().and_then(|parent| parent.read_dir());
            let entries = entries.map_err(|cause| {
                Error::new(format!("cannot list the components in {}: {cause}", parent.display()))
            })?;
            for folder in entries.flatten().filter_map(|entry| entry.path().canonicalize().ok()) {
                if folder.join("Cargo.toml").exists() {
                    builder.add(&folder, kind)?;
                }
            }
        }
        Ok(builder)
    }

    /// Adds the crate in the canonical `folder` as a component of `kind`, and gives its name.
    pub fn add(&mut self, folder: &Path, kind: Kind) -> Result<String, Error> {
        let manifest = self.reader.read(folder, kind)?;
        let name = manifest.component.name.clone();
        let held_as = self.crates.get(folder).map(|held| held.component.kind);
        if manifest.component.kind != kind || held_as.is_some_and(|held| held != kind) {
            return Err(Error::new(match kind {
                Kind::App => format!("`{name}` is an OS component, not an application"),
                Kind::Os => format!("`{name}` is an application, not an OS component"),
            }));
        }
        self.register(&manifest.component)?;
        self.remember(folder, manifest)?;
        Ok(name)
    }

    fn register(&mut self, component: &Component) -> Result<(), Error> {
        let Component { name, folder, .. } = component;
        let rival = self.folders.insert(name.clone(), folder.clone());
        // Nothing calls an application, so a user's crate may take the name of a shipped one.
        match rival.filter(|rival| rival != folder) {
            Some(rival) if self.crates[&rival].component.kind == Kind::Os => {
                let (first, second) = (rival.display(), folder.display());
                Err(Error::new(format!("two components are named `{name}`: {first} and {second}"))
                    .help("give one another `name` under [lib]"))
            }
            _ => Ok(()),
        }
    }

    fn remember(&mut self, folder: &Path, manifest: Manifest) -> Result<(), Error> {
        self.crates.insert(folder.to_owned(), manifest);
        if self.crates.len() > MAX_CRATES {
            return Err(Error::new(format!("more crates by path than the limit of {MAX_CRATES}")));
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Catalog, Error> {
        let mut pending: Vec<_> =
            self.crates.values().flat_map(Manifest::folders).cloned().collect();
        while let Some(folder) = pending.pop() {
            if !self.crates.contains_key(&folder) {
                let manifest = self.reader.read(&folder, Kind::Os)?;
                if manifest.declared == Some(Kind::Os) {
                    self.register(&manifest.component)?;
                }
                pending.extend(manifest.folders().cloned());
                self.remember(&folder, manifest)?;
            }
        }
        let components = self.folders.iter().map(|(name, folder)| {
            let manifest = &self.crates[folder];
            let (calls, patches) = (self.calls(manifest), self.patches(manifest));
            (name.clone(), Component { calls, patches, ..manifest.component.clone() })
        });
        let crates = self.crates.iter().map(|(folder, it)| (folder.clone(), self.describe(it)));
        let catalog = Catalog { components: components.collect(), crates: crates.collect() };
        catalog
            .components
            .values()
            .try_for_each(|it| crate::claims::check_callees(&catalog, it))?;
        Ok(catalog)
    }

    fn describe(&self, manifest: &Manifest) -> Crate {
        let named = manifest.dependencies.iter().map(|Dependency { folder, alias, .. }| {
            let name = alias.as_ref().unwrap_or(&self.crates[folder].component.name);
            (name.replace('-', "_"), folder.clone())
        });
        let Component { package, root_file, .. } = manifest.component.clone();
        Crate { package, root_file, dependencies: named.collect() }
    }

    fn patches(&self, top: &Manifest) -> BTreeMap<String, PathBuf> {
        let (mut seen, mut patches) = (BTreeSet::new(), BTreeMap::new());
        let mut pending: Vec<_> = top.dependencies.iter().collect();
        while let Some(Dependency { folder, by_version, .. }) = pending.pop() {
            let manifest = &self.crates[folder];
            if *by_version {
                patches.insert(manifest.component.package.clone(), folder.clone());
            }
            if seen.insert(folder) {
                pending.extend(&manifest.dependencies);
            }
        }
        patches
    }

    /// The first component on each path of dependencies that leads from `caller`.
    fn calls(&self, caller: &Manifest) -> Vec<String> {
        let mut seen = BTreeSet::from([&caller.component.folder]);
        let mut pending: Vec<_> = caller.folders().collect();
        let mut calls = Vec::new();
        while let Some(folder) = pending.pop() {
            if !seen.insert(folder) {
                continue;
            }
            let manifest = &self.crates[folder];
            let component = &manifest.component;
            if component.kind == Kind::Os && self.folders.get(&component.name) == Some(folder) {
                calls.push(component.name.clone());
            } else {
                pending.extend(manifest.folders());
            }
        }
        calls.sort();
        calls
    }
}

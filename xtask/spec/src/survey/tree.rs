//! The crates that Cargo would compile for a package, with their features.
//!
//! Cargo's unit graph is unstable, but it is the one report that is exactly a build's. `cargo metadata`
//! also lists, and downloads, dependencies that no enabled feature needs.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use toml::Table;

use super::cache::Inputs;

const TARGET: &str = "x86_64-unknown-linux-gnu";
const GRAPH_VERSION: u32 = 1;
const TRUSTED: &str = include_str!("../../trusted.toml");

pub struct Tree {
    pub crates: Vec<Crate>,
}

#[derive(Default)]
pub struct Crate {
    /// Its package, with the version if it comes from a registry or Git.
    pub name: String,
    pub root_file: PathBuf,
    pub features: Vec<String>,
    /// Indices into [`Tree::crates`], but for its build script.
    pub dependencies: Vec<usize>,
    pub has_build_script: bool,
    pub is_macro: bool,
    pub is_trusted: bool,
    /// It is a library that is compiled for the image, and not for a macro or a build script.
    pub is_linked: bool,
}

#[derive(Deserialize)]
struct Graph {
    version: u32,
    units: Vec<Unit>,
}

#[derive(Deserialize)]
struct Unit {
    /// `SOURCE#NAME@VERSION`, or `SOURCE#VERSION` if the source ends in the name.
    pkg_id: String,
    target: Target,
    platform: Option<String>,
    mode: String,
    features: Vec<String>,
    dependencies: Vec<Dependency>,
}

#[derive(Deserialize)]
struct Target {
    kind: Vec<String>,
    src_path: PathBuf,
}

#[derive(Deserialize)]
struct Dependency {
    index: usize,
}

impl Tree {
    pub fn resolve(root: &Path, folder: &Path, inputs: &mut Inputs) -> Result<Self> {
        // What a build has already fetched is enough, and needs no fresh index.
        let graph = graph(root, folder, &["--offline"]).or_else(|_| graph(root, folder, &[]))?;
        inputs.note(&folder.join("Cargo.lock"));
        let trusted: Table = TRUSTED.parse().expect("the list is TOML");
        let locked =
            fs::read_to_string(root.join("Cargo.lock")).context("cannot read Cargo.lock")?;
        let checkout = root.canonicalize()?;
        let is_script = |index: &usize| graph.units[*index].mode == "run-custom-build";

        let mut crates = Vec::new();
        for unit in &graph.units {
            let (source, name, version) = identity(&unit.pkg_id);
            let written = &unit.target.src_path;
            let root_file = written.canonicalize().unwrap_or(written.clone());
            let is_local = source.starts_with("path+");
            // A workspace's manifest, further up, may hold a package's dependencies.
            for folder in written.ancestors().skip(1).filter(|_| is_local) {
                ["Cargo.toml", "build.rs"].iter().for_each(|it| inputs.note(&folder.join(it)));
            }
            let is_known = match is_local {
                true => {
                    let is_shipped = |top| root_file.starts_with(checkout.join(top));
                    ["crates", "gates", "kernel"].into_iter().any(is_shipped)
                }
                false => locked.contains(&format!(
                    "name = \"{name}\"\nversion = \"{version}\"\nsource = \"{source}\"\n"
                )),
            };
            let (scripts, dependencies): (Vec<_>, _) =
                unit.dependencies.iter().map(|it| it.index).partition(is_script);
            crates.push(Crate {
                name: if is_local { name.to_owned() } else { format!("{name} {version}") },
                root_file,
                features: unit.features.clone(),
                dependencies,
                has_build_script: !scripts.is_empty(),
                is_macro: unit.target.kind.iter().any(|it| it == "proc-macro"),
                is_trusted: is_known && trusted.contains_key(name),
                is_linked: unit.platform.is_some() && unit.mode == "build",
            });
        }
        Ok(Self { crates })
    }

    /// The library in the image whose first source file is the canonical `root_file`.
    pub fn library(&self, root_file: &Path) -> Option<usize> {
        self.crates.iter().position(|it| it.is_linked && it.root_file == root_file)
    }
}

/// A package's source, name and version.
fn identity(id: &str) -> (&str, &str, &str) {
    let (source, rest) = id.rsplit_once('#').unwrap_or((id, ""));
    let last = source.split('?').next().and_then(|it| it.rsplit('/').next()).unwrap_or(source);
    let (name, version) = rest.split_once('@').unwrap_or((last, rest));
    (source, name, version)
}

fn graph(root: &Path, folder: &Path, options: &[&str]) -> Result<Graph> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["build", "--unit-graph", "-Zunstable-options", "--release", "--quiet"]);
    cargo.args(["--color=never", "--target", TARGET]).args(options);
    // Nothing is compiled. Cargo only keeps there what it has learnt about the compiler.
    let notes = root.join("target/caisson/surveys");
    fs::create_dir_all(&notes).with_context(|| format!("cannot create {}", notes.display()))?;
    cargo.arg("--target-dir").arg(notes).current_dir(folder).stdin(Stdio::null());
    cargo.env("RUSTC_BOOTSTRAP", "1").env("CARGO_ENCODED_RUSTFLAGS", "--cfg=caisson");
    let output = cargo.output().context("cannot run cargo")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim_end());
    let graph: Graph =
        serde_json::from_slice(&output.stdout).context("cannot read Cargo's unit graph")?;
    ensure!(graph.version == GRAPH_VERSION, "Cargo's unit graph has version {}", graph.version);
    Ok(graph)
}

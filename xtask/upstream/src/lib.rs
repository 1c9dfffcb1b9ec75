//! Fetches and builds C programs, unpatched, against musl, into a cache.

mod apt;
mod cache;
mod command;
mod fetch;
mod library;
mod notices;
mod recipes;
mod sources;
mod toolchain;
mod workshop;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cache::{Cache, Key};
pub use fetch::Package;
pub use library::{Library, Tarball, build_libraries, hidden_include};
pub use notices::{Notice, notices_of_recipe, notices_of_tarball};
use recipes::{MUSL, Recipe};
pub use toolchain::{MissingTool, Toolchain};
use workshop::Workshop;

/// The recipe that compiles [`Request::sources`].
const SOURCES_RECIPE: &str = "sources";

/// Told of each slow step as it starts. A build that is already in the cache reports nothing.
type Progress<'a> = &'a dyn Fn(&str);

/// A C program to build.
pub struct Request<'a> {
    /// A folder that any number of processes may share. It is created if need be.
    pub cache: &'a Path,
    /// `redis`, or `sources` for the files below.
    pub recipe: &'a str,
    pub sources: &'a [PathBuf],
    /// Flags for the program, which override the defaults. musl is built without them.
    pub cflags: &'a [String],
    /// Flags for musl.
    pub libc_flags: &'a [String],
    pub progress: &'a dyn Fn(&str),
}

/// A C program, ready to link.
#[derive(Debug, PartialEq, Eq)]
pub struct Built {
    /// Objects and archives, in link order. They leave three things to the Rust link unit:
    /// `__caisson_syscall`, the routines of `caisson-mem`, and the compiler's builtins.
    pub inputs: Vec<PathBuf>,
    /// Changes whenever the content of `inputs` does.
    pub key: String,
}

/// The folder that holds the verified, unpacked source of `name`, such as `redis` or `musl`.
/// Recipes do not read it, so a test suite may write there.
pub fn source(cache: &Path, name: &str, progress: &dyn Fn(&str)) -> Result<PathBuf> {
    let package = &Recipe::named(name, recipes::PROGRAMS.iter().chain([&MUSL]))?.package;
    unpacked(&Cache::at(cache)?, package, progress)
}

fn unpacked(cache: &Cache, package: &Package<&str>, progress: Progress) -> Result<PathBuf> {
    let key = Key::default().with(package.sha256);
    let entry = cache.entry(&format!("source-{package}"), &key, progress, |_, output| {
        fetch::unpack(&fetch::tarball(cache, package, progress)?, output)
    })?;
    Ok(entry.folder)
}

/// Builds what the cache lacks. A missing tool is an error that downcasts to [`MissingTool`].
pub fn build(request: &Request) -> Result<Built> {
    let Request { cflags, progress, .. } = *request;
    // A bad request is refused before musl is built.
    let recipe = if request.recipe == SOURCES_RECIPE {
        sources::check(request.sources)?;
        None
    } else {
        Some(Recipe::named(request.recipe, recipes::PROGRAMS.iter())?)
    };
    let cache = Cache::at(request.cache)?;
    let workshop = Workshop::new(&cache, Toolchain::find()?)?;

    let musl = workshop.build(&MUSL, None, request.libc_flags, progress)?;
    let (entries, program) = match recipe {
        Some(recipe) => {
            let entry = workshop.build(recipe, Some(&musl), cflags, progress)?;
            let program = recipe.outputs.iter().map(|output| entry.file(output)).collect();
            (vec![entry], program)
        }
        None => {
            let entries = sources::compile(&workshop, &musl, request.sources, cflags, progress)
                .context("cannot compile the application")?;
            let program: Vec<_> = entries.iter().map(|entry| entry.file(sources::OBJECT)).collect();
            (entries, program)
        }
    };

    let mut inputs = vec![musl.file("crt1.o"), musl.file("crti.o")];
    inputs.extend(program);
    inputs.extend([musl.file("libc.a"), musl.file("crtn.o")]);
    let key = Key::default().with(&musl.key).with_all(entries.iter().map(|entry| &entry.key));
    Ok(Built { inputs, key: key.finish() })
}

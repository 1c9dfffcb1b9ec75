//! Compiles the C libraries of one compartment, which have no `main`, against a musl of their own.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::cache::{Cache, Entry, Key};
use crate::recipes::MUSL;
use crate::workshop::Workshop;
use crate::{Built, Package, Progress, Toolchain, sources, unpacked};

/// The C of one component.
pub struct Library<'a> {
    /// What errors call it.
    pub name: &'a str,
    pub sources: &'a [PathBuf],
    pub cflags: Vec<String>,
    pub tarball: Option<Tarball<'a>>,
}

pub struct Tarball<'a> {
    pub package: Package<&'a str>,
    /// Files to compile and folders to search for headers, from the tarball's top folder.
    pub sources: &'a [PathBuf],
    pub include: &'a [PathBuf],
}

/// Builds what the cache lacks. Besides what a program leaves to the link unit, the result leaves it
/// musl's start-up and `malloc`.
pub fn build_libraries(
    cache: &Path,
    libraries: &[Library],
    libc_flags: &[String],
    progress: &dyn Fn(&str),
) -> Result<Built> {
    let cache = Cache::at(cache)?;
    let workshop = Workshop::new(&cache, Toolchain::find()?)?;
    let musl = workshop.build(&MUSL, None, libc_flags, progress)?;
    let mut entries = Vec::new();
    for library in libraries {
        let compiled = compile(&workshop, &musl, library, progress);
        entries.extend(
            compiled.with_context(|| format!("cannot compile the C of `{}`", library.name))?,
        );
    }
    let objects = entries.iter().map(|entry| entry.file(sources::OBJECT));
    let key = Key::default().with(&musl.key).with_all(entries.iter().map(|entry| &entry.key));
    Ok(Built { inputs: objects.chain([musl.file("libc.a")]).collect(), key: key.finish() })
}

/// The flag that keeps the path of a folder of headers out of an object.
pub fn hidden_include(folder: &str) -> String {
    format!("-ffile-prefix-map={folder}=include")
}

fn compile(
    workshop: &Workshop,
    musl: &Entry,
    library: &Library,
    progress: Progress,
) -> Result<Vec<Entry>> {
    let (mut cflags, mut fetched) = (library.cflags.clone(), Vec::new());
    if let Some(Tarball { package, sources, include }) = &library.tarball {
        let top = unpacked(workshop.cache, package, progress)?;
        for path in sources.iter().chain(*include) {
            let (shown, top_shown) = (path.display(), top.display());
            ensure!(
                top.join(path).exists(),
                "{package} has no {shown}; it is unpacked in {top_shown}"
            );
        }
        for folder in include.iter().map(|folder| top.join(folder).display().to_string()) {
            cflags.extend([format!("-I{folder}"), hidden_include(&folder)]);
        }
        fetched.extend(sources.iter().map(|file| top.join(file)));
    }
    // Apart, each group is named from its own folder.
    let mut entries = Vec::new();
    for files in [library.sources, &fetched].into_iter().filter(|files| !files.is_empty()) {
        sources::check(files)?;
        entries.extend(sources::compile(workshop, musl, files, &cflags, progress)?);
    }
    Ok(entries)
}

//! Gathers the licences of all that is linked into a package's images and its launcher.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use cargo_metadata::{MetadataCommand, Package};
use image::{Image, Plan};

use crate::draft::Draft;
use crate::failure::Failure;
use crate::host;
use crate::output::Progress;

pub const FOLDER: &str = "licenses";
const TARGET: &str = "x86_64-unknown-linux-gnu";
/// How the name of a licence's file starts, in capitals.
const PREFIXES: [&str; 6] = ["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE", "UNLICENSE"];
const IMAGES: &str = "images";
const LAUNCHER: &str = "launcher";

#[derive(Default)]
struct Work {
    /// An SPDX expression, where a manifest gives one.
    license: Option<String>,
    /// By their names in the package.
    files: BTreeMap<PathBuf, PathBuf>,
    linked_into: BTreeSet<&'static str>,
}

/// By name and version.
#[derive(Default)]
struct Works(BTreeMap<(String, String), Work>);

pub fn write_for_system(draft: &Draft, plan: &Plan, image: &Image) -> Result<(), Failure> {
    let spinner = Progress::new();
    let progress = &|step: &str| spinner.step(step);
    progress("Gathering licences");
    let mut works = Works::of_tool()?;
    for unit in &image.units {
        works.add_crates(unit, IMAGES)?;
    }
    works.add_rust(IMAGES)?;
    let request = image::Request { root: crate::root(), plan, stats: false, progress };
    for notice in image::notices(&request).map_err(Failure::Build)? {
        let work = works.entry(&notice.name, &notice.version, IMAGES);
        for folder in notice.bundled.iter().map(PathBuf::as_path).chain([Path::new("")]) {
            let found = files_in(&notice.top.join(folder));
            work.files.extend(found.map(|(name, file)| (folder.join(name), file)));
        }
    }
    works.write(draft)
}

pub fn write_for_tool(draft: &Draft) -> Result<(), Failure> {
    Works::of_tool()?.write(draft)
}

fn files_in(folder: &Path) -> impl Iterator<Item = (PathBuf, PathBuf)> + use<> {
    folder.read_dir().into_iter().flatten().flatten().filter_map(|entry| {
        let name = entry.file_name().to_string_lossy().to_uppercase();
        let is_license = PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        is_license.then(|| (entry.file_name().into(), entry.path()))
    })
}

fn printed(command: &mut Command) -> Result<String, Failure> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
    let printed = command.output().and_then(|it| match it.status.success() {
        true => Ok(text(&it.stdout)),
        false => Err(io::Error::other(text(&it.stderr))),
    });
    printed.map_err(Failure::during("list what is linked in"))
}

impl Works {
    fn of_tool() -> Result<Self, Failure> {
        let mut works = Self::default();
        works.add_caisson(LAUNCHER);
        works.add_crates(&crate::root().join("xtask"), LAUNCHER)?;
        works.add_rust(LAUNCHER).map(|()| works)
    }

    fn entry(&mut self, name: &str, version: &str, part: &'static str) -> &mut Work {
        let work = self.0.entry((name.into(), version.into())).or_default();
        work.linked_into.insert(part);
        work
    }

    fn add_caisson(&mut self, part: &'static str) {
        let work = self.entry("caisson", env!("CARGO_PKG_VERSION"), part);
        work.license = Some(env!("CARGO_PKG_LICENSE").into());
        work.files.extend(files_in(crate::root()));
    }

    /// Adds what the crate in `folder` links, which leaves out macros and build scripts.
    fn add_crates(&mut self, folder: &Path, part: &'static str) -> Result<(), Failure> {
        // The metadata also has optional dependencies that are not in use.
        let mut tree = host::cargo();
        tree.current_dir(folder).args(["tree", "--target", TARGET, "--prefix=none"]);
        let tree = printed(tree.args(["--edges=normal,no-proc-macro", "--color=never"]))?;
        let lines = tree.lines().skip(1).map(|line| Vec::from_iter(line.split(' ').take(2)));
        let linked = BTreeSet::from_iter(lines.map(|words| words.join(" ")));

        let mut command = MetadataCommand::new();
        command.current_dir(folder).other_options(["--filter-platform", TARGET].map(String::from));
        let metadata = command.exec().map_err(io::Error::other);
        for package in metadata.map_err(Failure::during("read the crates' licences"))?.packages {
            if linked.contains(&format!("{} v{}", package.name, package.version)) {
                self.add_crate(&package, part);
            }
        }
        Ok(())
    }

    fn add_crate(&mut self, package: &Package, part: &'static str) {
        let folder = package.manifest_path.parent().expect("it is a file").as_std_path();
        if package.source.is_none()
            && folder.starts_with(crate::root())
            && package.name.starts_with("caisson-")
        {
            return self.add_caisson(part);
        }
        let work = self.entry(&package.name, &package.version.to_string(), part);
        work.license.clone_from(&package.license);
        work.files.extend(files_in(folder));
        let named = package.license_file().map(PathBuf::from).filter(|file| file.is_file());
        work.files.extend(named.and_then(|file| Some((file.file_name()?.into(), file))));
    }

    fn add_rust(&mut self, part: &'static str) -> Result<(), Failure> {
        let ask = |arguments: &[&str]| printed(Command::new("rustc").args(arguments));
        let (version, sysroot) = (ask(&["--version"])?, ask(&["--print", "sysroot"])?);
        let work = self.entry("rust-library", version.split(' ').nth(1).unwrap_or_default(), part);
        work.license = Some("MIT OR Apache-2.0".into());
        let documents = Path::new(&sysroot).join("share/doc/rust");
        // COPYRIGHT.html is the compiler's.
        work.files
            .extend(files_in(&documents).filter(|(name, _)| name != Path::new("COPYRIGHT.html")));
        Ok(())
    }

    fn write(self, draft: &Draft) -> Result<(), Failure> {
        let mut index = "# Licences\n\n| Work | Version | Licence | Linked into | Files |\n\
                         | --- | --- | --- | --- | --- |\n"
            .to_owned();
        for ((name, version), Work { license, files, linked_into }) in self.0 {
            let folder = format!("{name}-{version}");
            for (name, file) in &files {
                draft.copy(Path::new(FOLDER).join(&folder).join(name), file)?;
            }
            let usual = if files.is_empty() { "Not stated" } else { "See its files" };
            let license = license.as_deref().unwrap_or(usual).replace(['|', '\n'], " ");
            let files =
                if files.is_empty() { "None came with it".into() } else { format!("`{folder}/`") };
            let parts = Vec::from_iter(linked_into).join(", ");
            index += &format!("| {name} | {version} | {license} | {parts} | {files} |\n");
        }
        draft.write(Path::new(FOLDER).join("README.md"), index)
    }
}

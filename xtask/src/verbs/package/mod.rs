//! `package`: writes what runs a system with no Rust toolchain, or the tool's own archive.

mod archive;
mod kubernetes;
mod licenses;
mod oci;
mod system;
mod tool;

use std::fmt;
use std::path::{Path, PathBuf};

use profile::{Platform, Profile};
use serde::Serialize;

use self::system::System;
use crate::draft::Draft;
use crate::failure::Failure;
use crate::host::{self, Need};
use crate::output::Format;
use crate::selection::{self, Selection};
use crate::verbs::build;

const USUAL_FOLDER: &str = "dist";
/// The longest name that Kubernetes gives a Service.
const MAX_NAME_BYTES: usize = 63;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// The folder to create [default: dist/NAME]
    #[arg(long, value_name = "FOLDER")]
    output: Option<PathBuf>,
    /// Where that folder will be on the host, for the paths in libvirt's and xl's files
    #[arg(long, value_name = "FOLDER", conflicts_with = "oci")]
    prefix: Option<PathBuf>,
    /// Also write an OCI image of the `linux` platform, and a Kubernetes Deployment and Service
    #[arg(long)]
    oci: bool,
    /// With --oci, the name under which the image will be pushed [default: NAME:latest]
    #[arg(long, value_name = "REFERENCE", requires = "oci")]
    tag: Option<String>,
    /// Package the `caisson` command itself
    #[arg(long, conflicts_with_all = ["profile", "overrides", "platform", "prefix", "oci"])]
    tool: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    /// The folder, or the tool's archive.
    package: PathBuf,
}

impl Arguments {
    pub fn execute(self, setup: bool) -> Result<(), Failure> {
        let package = match self.tool {
            true => tool::write(self.output.as_deref().unwrap_or(USUAL_FOLDER.as_ref()), setup),
            false => self.system(setup),
        };
        self.format.report(package.map(|package| Report { package }))
    }

    fn system(&self, setup: bool) -> Result<PathBuf, Failure> {
        let profile = self.profile()?;
        let (plan, name) = (selection::plan(&profile)?, name_of(&profile));
        let place = self.output.clone().unwrap_or_else(|| Path::new(USUAL_FOLDER).join(&name));
        Draft::check(&place)?;
        let mut system = System::new(name, &profile)?;
        if self.oci {
            oci::check(&system)?;
        }
        host::require(&[build::needs(&profile), vec![Need::Packaging]].concat(), setup)?;
        let image = build::built(&plan, false)?;

        let draft = Draft::new(&place)?;
        system.write(&draft, &image.paths)?;
        system.write_host_files(&draft, self.prefix.as_deref().unwrap_or(draft.place()))?;
        licenses::write_for_system(&draft, &plan, &image)?;
        if self.oci {
            oci::write(&draft, &system)?;
            let reference =
                self.tag.clone().unwrap_or_else(|| format!("{}:{}", system.name, oci::TAG));
            draft.write(kubernetes::FILE, kubernetes::manifests(&system, &reference))?;
        }
        draft.finish()
    }

    fn profile(&self) -> Result<Profile, Failure> {
        if self.prefix.as_ref().is_some_and(|it| it.is_relative()) {
            return Err(Failure::Usage("--prefix must be an absolute path".into()));
        }
        let mut profile = self.selection.load()?;
        if self.oci {
            if let Some(other) = self.selection.platform().filter(|&it| it != Platform::Linux) {
                let cause = format!("--oci is for the `linux` platform, and not for `{other}`");
                return Err(Failure::Usage(cause));
            }
            profile.machine.platform = Platform::Linux;
        }
        Ok(profile)
    }
}

/// The profile's name, or the project's for a `caisson.toml`.
fn name_of(profile: &Profile) -> String {
    let project = profile.origins.folder().and_then(Path::file_name);
    let project = project.filter(|_| profile.name == "caisson").map(|it| it.to_string_lossy());
    label(project.as_deref().unwrap_or(&profile.name))
}

/// A name that suits a folder, a domain, a container image and a Service (RFC 1035, section 2.3.1).
fn label(text: &str) -> String {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    let mut label = Vec::from_iter(words).join("-").to_ascii_lowercase();
    if !label.starts_with(|first: char| first.is_ascii_alphabetic()) {
        label.insert_str(0, "caisson-");
    }
    label.truncate(MAX_NAME_BYTES);
    label.trim_end_matches('-').into()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.package.display().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_folder_gives_a_label() {
        let labels = ["redis-mpk", "My service, v2", "2nd", "日本", "a: {b}\n"].map(label);
        assert_eq!(labels, ["redis-mpk", "my-service-v2", "caisson-2nd", "caisson", "a-b"]);
        assert_eq!(label(&format!("{}-b", "a".repeat(62))), "a".repeat(62));
    }
}

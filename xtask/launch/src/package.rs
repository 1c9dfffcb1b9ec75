//! The file that says how to run the images in a package.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use abi::call::Rights;
use profile::{MountKind, Profile};
use serde::{Deserialize, Serialize};

use crate::description::Description;
use crate::error::Error;
use crate::options::Options;

pub const PACKAGE_FILE: &str = "caisson-package.json";
/// Raised when a field changes its meaning or goes away. One may be added, with a default.
const SCHEMA: u64 = 1;
/// Several times what the largest profile gives.
const MAX_BYTES: u64 = 8 << 20;

/// A system, as far as `run` needs to know it.
#[derive(Clone)]
pub struct Package {
    pub options: Options,
    /// What messages call it.
    pub application: String,
    pub has_files: bool,
    /// The places in the guest of the folders that are in the image.
    pub embedded: Vec<String>,
}

/// Relative paths start at the package's folder.
#[derive(Serialize, Deserialize)]
struct Stored {
    schema: u64,
    application: String,
    has_files: bool,
    embedded: Vec<String>,
    symlinks: Vec<(String, String)>,
    vms: Vec<Vm>,
    options: Description,
}

#[derive(Serialize, Deserialize)]
struct Vm {
    name: String,
    image: PathBuf,
    compartments: Vec<String>,
    rights: u64,
    max_restarts: u32,
    call_timeout: Option<Duration>,
    strangers: Vec<usize>,
}

impl Package {
    /// With no `images` yet.
    pub fn of(profile: &Profile) -> Self {
        let embedded = profile.mounts.iter().filter(|mount| mount.kind == MountKind::Embed);
        Self {
            options: Options::from_profile(profile),
            application: profile.app.component.clone(),
            has_files: profile.has_files(),
            embedded: embedded.map(|mount| mount.guest.clone()).collect(),
        }
    }

    pub fn to_json(&self) -> String {
        let vms = self.options.vms.iter().cloned().zip(&self.options.images).map(|(vm, image)| {
            let profile::Vm { name, compartments, rights, max_restarts, call_timeout, strangers } =
                vm;
            let (image, rights) = (image.clone(), rights.bits());
            Vm { name, image, compartments, rights, max_restarts, call_timeout, strangers }
        });
        let stored = Stored {
            schema: SCHEMA,
            application: self.application.clone(),
            has_files: self.has_files,
            embedded: self.embedded.clone(),
            symlinks: self.options.symlinks.clone(),
            vms: vms.collect(),
            options: Description::of(&self.options),
        };
        serde_json::to_string_pretty(&stored).expect("images have names in ASCII") + "\n"
    }

    pub fn open(folder: &Path) -> Result<Self, Error> {
        let (path, mut json) = (folder.join(PACKAGE_FILE), Vec::new());
        let read = File::open(&path).and_then(|it| it.take(MAX_BYTES).read_to_end(&mut json));
        let parsed =
            read.map_err(|cause| cause.to_string()).and_then(|_| Self::parse(&json, folder));
        parsed.map_err(|cause| Error::Usage(format!("cannot read {}: {cause}", path.display())))
    }

    fn parse(json: &[u8], folder: &Path) -> Result<Self, String> {
        let value: serde_json::Value = serde_json::from_slice(json).map_err(|it| it.to_string())?;
        if value["schema"] != SCHEMA {
            return Err(format!("it is not in schema {SCHEMA}; run it with its own `run` script"));
        }
        let Stored { application, has_files, embedded, symlinks, vms, options, .. } =
            serde_json::from_value(value).map_err(|cause| cause.to_string())?;
        if !(1..=abi::layout::MAX_VMS).contains(&vms.len()) {
            return Err(format!("it has {} VMs", vms.len()));
        }
        let mut options = Options { symlinks, vms: Vec::new(), ..options.into_options(folder)? };
        if options.arguments.is_empty() {
            return Err("its arguments lack the application's name".into());
        }
        options.mounts.iter_mut().for_each(|mount| mount.folder = folder.join(&mount.folder));
        for Vm { name, image, compartments, rights, max_restarts, call_timeout, strangers } in vms {
            let rights = Rights::from_bits_truncate(rights);
            options.images.push(folder.join(image));
            options.vms.push(profile::Vm {
                name,
                compartments,
                rights,
                max_restarts,
                call_timeout,
                strangers,
            });
        }
        Ok(Self { options, application, has_files, embedded })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As the first release with packages wrote it.
    const VERSION_1: &str = include_str!("package-1.json");

    #[test]
    fn a_package_of_the_first_format_opens_whole() {
        let package = Package::parse(VERSION_1.as_bytes(), "".as_ref()).unwrap();
        let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(json(&package.to_json()), json(VERSION_1));
        let moved = Package::parse(VERSION_1.as_bytes(), "/opt/p".as_ref()).unwrap().options;
        assert!(moved.images.iter().all(|it| it.starts_with("/opt/p/images")));
        assert_eq!(moved.mounts[0].folder, Path::new("/opt/p/mounts/data"));
    }

    #[test]
    fn another_schema_and_a_cut_file_are_refused() {
        let error = |text: &str| Package::parse(text.as_bytes(), "".as_ref()).err().unwrap();
        assert!(error(&VERSION_1.replace("\"schema\": 1", "\"schema\": 2")).contains("schema 1"));
        assert!(error(&VERSION_1[..100]).contains("EOF"));
    }
}

//! A package as a container image, in the layout of the OCI Image Format Specification 1.0.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Seek};
use std::net::Ipv4Addr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use launch::PACKAGE_FILE;
use profile::{Port, Protocol};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::archive::Archive;
use super::licenses;
use super::system::{LAUNCHER, System};
use crate::binary::Needs;
use crate::draft::Draft;
use crate::failure::Failure;

pub const TAG: &str = "latest";
/// Where the package is in the container.
pub const HOME: &str = "/caisson";
/// The usual number for a container's user who is not root.
pub const USER: u64 = 65532;
const FOLDER: &str = "oci";
const MEDIA: &str = "application/vnd.oci.image";

/// Debian's notices for the libraries that the launcher loads, and the licences that those refer to.
const LIBRARY_LICENSES: [(&str, &str); 4] = [
    ("libc6", "/usr/share/doc/libc6/copyright"),
    ("libgcc-s1", "/usr/share/doc/libgcc-s1/copyright"),
    ("LGPL-2.1", "/usr/share/common-licenses/LGPL-2.1"),
    ("GPL-3", "/usr/share/common-licenses/GPL-3"),
];

/// A container has none of this machine's folders.
pub fn check(system: &System) -> Result<(), Failure> {
    match system.package.options.mounts.iter().find(|mount| mount.folder.is_absolute()) {
        None => Ok(()),
        Some(mount) => Err(Failure::Usage(format!(
            "a container cannot show {} at {}, as it lies outside the profile's folder",
            mount.folder.display(),
            mount.guest
        ))),
    }
}

/// The system's ports, on every address: a container's loopback is its own.
pub fn ports(system: &System) -> Vec<Port> {
    let mut seen = BTreeSet::new();
    let ports = system.package.options.ports.iter();
    let ports = ports.filter(|it| seen.insert((it.host, it.protocol == Protocol::Udp)));
    ports.map(|&port| Port { address: Ipv4Addr::UNSPECIFIED.into(), ..port }).collect()
}

pub fn protocol(port: &Port) -> &'static str {
    if port.protocol == Protocol::Udp { "udp" } else { "tcp" }
}

/// Makes an image of what the draft holds so far.
pub fn write(draft: &Draft, system: &System) -> Result<(), Failure> {
    draft.make(FOLDER.as_ref(), |layout| {
        let mut layer = layer(draft.path(), system)?;
        let content = digest(&mut layer)?;
        // In the layer, every file of the project's is open to the container's user.
        DirBuilder::new().mode(0o700).create(layout)?;
        let blobs = Blobs(layout.join("blobs/sha256"));
        fs::create_dir_all(&blobs.0)?;
        let layer = blobs.add("layer.v1.tar+gzip", |file| {
            let mut encoder = GzEncoder::new(file, Compression::default());
            io::copy(&mut layer, &mut encoder).and_then(|_| encoder.try_finish())
        })?;
        let configuration = blobs.add_json("config.v1+json", &configuration(system, &content))?;
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": format!("{MEDIA}.manifest.v1+json"),
            "config": configuration,
            "layers": [layer],
        });
        let mut manifest = blobs.add_json("manifest.v1+json", &manifest)?;
        manifest["annotations"] = json!({ "org.opencontainers.image.ref.name": TAG });
        let index = json!({ "schemaVersion": 2, "manifests": [manifest] });
        fs::write(layout.join("index.json"), index.to_string())?;
        fs::write(layout.join("oci-layout"), json!({ "imageLayoutVersion": "1.0.0" }).to_string())
    })
}

fn configuration(system: &System, layer: &str) -> Value {
    let ports =
        ports(system).into_iter().map(|it| (format!("{}/{}", it.host, protocol(&it)), json!({})));
    json!({
        "architecture": "amd64",
        "os": "linux",
        "config": {
            "User": format!("{USER}:{USER}"),
            "Entrypoint": [format!("{HOME}/{LAUNCHER}"), "run", "--package", HOME],
            "ExposedPorts": Map::from_iter(ports),
            "WorkingDir": "/",
        },
        "rootfs": { "type": "layers", "diff_ids": [layer] },
    })
}

/// The package, and the libraries that its launcher needs.
fn layer(folder: &Path, system: &System) -> io::Result<File> {
    let mut package = system.package.clone();
    package.options.ports = ports(system);
    let writable = package.options.mounts.iter().filter(|mount| mount.writable);
    let writable = Vec::from_iter(writable.map(|mount| mount.folder.as_path()));

    let (mut archive, home) = (Archive::new(tempfile::tempfile()?), Path::new(&HOME[1..]));
    // There is no shell for the script.
    let replaced = [&[Path::new(PACKAGE_FILE), "run".as_ref()], &writable[..]].concat();
    archive.add_tree(home, folder, |path| replaced.contains(&path))?;
    archive.add_bytes(&home.join(PACKAGE_FILE), package.to_json().as_bytes())?;
    writable.iter().try_for_each(|folder| archive.add_folder(&home.join(folder), USER))?;

    let needs =
        Needs::of(&folder.join(LAUNCHER), &|_| None, &|_| false).map_err(io::Error::other)?;
    for library in needs.files.iter().filter(|need| !need.is_program) {
        archive.add_file(&PathBuf::from_iter(library.path.components().skip(1)), &library.path)?;
    }
    for (name, file) in LIBRARY_LICENSES.iter().filter(|(_, file)| Path::new(file).is_file()) {
        archive.add_file(&home.join(licenses::FOLDER).join("system").join(name), file.as_ref())?;
    }
    archive.finish()
}

/// Leaves the file at its start.
fn digest(file: &mut File) -> io::Result<String> {
    let mut hasher = Sha256::new();
    file.rewind().and_then(|()| io::copy(file, &mut hasher)).and_then(|_| file.rewind())?;
    Ok(format!("sha256:{:x}", hasher.finalize()))
}

/// The folder of files that are named by their content.
struct Blobs(PathBuf);

impl Blobs {
    /// Gives its descriptor.
    fn add(
        &self,
        media: &str,
        write: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<Value> {
        let draft = self.0.join("draft");
        let mut file = File::create_new(&draft)?;
        write(&mut file)?;
        let (digest, size) = (digest(&mut file)?, file.metadata()?.len());
        fs::rename(draft, self.0.join(digest.trim_start_matches("sha256:")))?;
        Ok(json!({ "mediaType": format!("{MEDIA}.{media}"), "digest": digest, "size": size }))
    }

    fn add_json(&self, media: &str, value: &Value) -> io::Result<Value> {
        self.add(media, |file| io::Write::write_all(file, value.to_string().as_bytes()))
    }
}

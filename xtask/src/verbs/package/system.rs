//! The images of a package, their audit, and what starts them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use backend::debugging::{GDB_SCRIPT, GDB_SCRIPT_FILE};
use launch::{Options, PACKAGE_FILE, Package};
use profile::{Platform, Profile};

use crate::draft::Draft;
use crate::failure::Failure;
use crate::output::diagnostic;
use crate::verbs::audit;
use crate::{binary, home};

pub const LAUNCHER: &str = "bin/caisson";
const IMAGES: &str = "images";
const MOUNTS: &str = "mounts";

pub struct System {
    pub name: String,
    /// A folder that travels with it has a relative path here.
    pub package: Package,
    /// For each of those, where it is now.
    originals: Vec<PathBuf>,
}

impl System {
    /// The project's own folders travel. Any other is the host's, wherever the package runs.
    pub fn new(name: String, profile: &Profile) -> Result<Self, Failure> {
        let mut package = Package::of(profile);
        package.options.cache = home::cache();
        binary::install(&mut package.options, profile, None)?;
        let (copies, mut originals) = (home::cache().join(launch::PROGRAMS), Vec::new());
        let mut places = Vec::<PathBuf>::new();
        for mount in &mut package.options.mounts {
            let mut own = profile.origins.folder().into_iter().chain([&*copies]);
            if own.any(|folder| mount.folder.starts_with(folder)) {
                // Flat, so that a mount within another has a folder of its own.
                let mut place = Path::new(MOUNTS).join(mount.guest[1..].replace('/', "-"));
                while places.contains(&place) {
                    place.as_mut_os_string().push("-");
                }
                places.push(place.clone());
                originals.push(std::mem::replace(&mut mount.folder, place));
            }
        }
        Ok(Self { name, package, originals })
    }

    pub fn write(&mut self, draft: &Draft, images: &[PathBuf]) -> Result<(), Failure> {
        let options = &mut self.package.options;
        for (vm, image) in options.vms.iter().zip(images) {
            let suffix =
                if options.images.is_empty() { String::new() } else { format!(".{}", vm.name) };
            let name = Path::new(IMAGES).join(format!("{}{suffix}.elf", self.name));
            draft.copy(&name, image)?;
            options.images.push(name);
        }
        draft.write(Path::new(IMAGES).join(GDB_SCRIPT_FILE), GDB_SCRIPT)?;
        self.write_audit(draft)?;
        self.write_mounts(draft)?;
        draft.write(PACKAGE_FILE, self.package.to_json())?;
        draft.make(LAUNCHER.as_ref(), copy_launcher)?;
        draft.make("run".as_ref(), |path| {
            fs::write(path, include_str!("run.sh"))?;
            fs::set_permissions(path, Permissions::from_mode(0o755))
        })
    }

    /// Of the copies, which a later build cannot replace.
    fn write_audit(&self, draft: &Draft) -> Result<(), Failure> {
        let names = &self.package.options.images;
        let mut audit = audit::of_images(&self.options_in(draft).images)?;
        for (vm, name) in audit.layout.vms.iter_mut().zip(names) {
            vm.image = name.display().to_string();
        }
        audit.image = names[0].display().to_string();
        draft.write("audit.txt", audit.to_string())?;
        draft.write("audit.html", audit.html())?;
        draft.write("audit.json", format!("{:#}\n", serde_json::json!(audit)))
    }

    /// What a guest has written is data, and is not shipped.
    fn write_mounts(&self, draft: &Draft) -> Result<(), Failure> {
        let mut originals = self.originals.iter();
        for mount in &self.package.options.mounts {
            let (guest, folder) = (&mount.guest, mount.folder.display());
            match mount.folder.is_relative().then(|| originals.next()).flatten() {
                None => diagnostic(format_args!("{guest} is {folder} of the host that runs it")),
                Some(_) if mount.writable => {
                    diagnostic(format_args!(
                        "{guest} is {folder} in the package, and starts empty"
                    ));
                    draft.make(&mount.folder, |path| fs::create_dir(path))?;
                }
                Some(original) => draft.copy(&mount.folder, original)?,
            }
        }
        Ok(())
    }

    /// Writes the files for libvirt or xl. `prefix` is where the package will be.
    pub fn write_host_files(&self, draft: &Draft, prefix: &Path) -> Result<(), Failure> {
        let (options, folder) = (&self.options_in(draft), &prefix.join(IMAGES));
        let (host, written) = match options.platform {
            Platform::Linux => return Ok(()),
            Platform::Xen => ("xl", launch::write_xl_files_for(options, &self.name, folder)?),
            Platform::Qemu => match launch::write_libvirt_files(options, &self.name, folder) {
                Err(launch::Error::Usage(reason)) => {
                    diagnostic(format_args!("There is no file for libvirt, as {reason}."));
                    return Ok(());
                }
                written => ("libvirt", written?),
            },
        };
        if !written.is_empty() {
            crate::verbs::build::warn_of_bridge(host, options);
        }
        Ok(())
    }

    fn options_in(&self, draft: &Draft) -> Options {
        let mut options = self.package.options.clone();
        options.images.iter_mut().for_each(|image| *image = draft.path().join(&image));
        options
    }
}

/// This program is the launcher.
fn copy_launcher(to: &Path) -> io::Result<()> {
    let mut objcopy = Command::new("objcopy");
    let status = objcopy.arg("--strip-all").arg(env::current_exe()?).arg(to).status()?;
    status.success().then_some(()).ok_or_else(|| io::Error::other(format!("objcopy: {status}")))
}

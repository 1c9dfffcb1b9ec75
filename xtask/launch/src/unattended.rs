//! The files from which xl or libvirt starts a system, with no launcher.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use abi::boot::{Setting, records};
use profile::Address;

use crate::error::{During, Error};
use crate::options::Options;
use crate::settings::Settings;

const SETTINGS_EXTENSION: &str = "settings";

pub(crate) struct Unattended<'a> {
    options: Options,
    /// Where the images, and the files that are written beside them, will be when they are used.
    folder: &'a Path,
    pub written: Vec<PathBuf>,
}

impl<'a> Unattended<'a> {
    pub fn new(options: &Options, folder: &'a Path) -> Self {
        let mut options = options.clone();
        // The launcher's private subnet means nothing on a host's bridge.
        if let Some(network) = options.network.as_mut().filter(|it| it.address == Address::Default)
        {
            network.address = Address::Dhcp;
        }
        Self { options, folder, written: Vec::new() }
    }

    /// Where VM `number`'s image and settings will be. A reboot reads them from another working folder.
    pub fn boot_files(&self, number: usize) -> Result<[PathBuf; 2], Error> {
        let image = self.folder.join(self.options.images[number].file_name().unwrap_or_default());
        let image = std::path::absolute(&image).during(format!("find {}", image.display()))?;
        Ok([image.clone(), image.with_added_extension(SETTINGS_EXTENSION)])
    }

    /// All three streams are the domain's console, whatever this process's are, and the time is not known.
    pub fn write_settings(&mut self, number: usize) -> Result<(), Error> {
        let bytes = Settings::new(&self.options, number)?.to_module();
        let [terminal, time] =
            [Setting::Terminal, Setting::LaunchTime].map(|it| it.key().as_bytes());
        let others = records(&bytes).filter(|(key, _)| ![terminal, time].contains(key));
        let all = others.chain([b"0", b"1", b"2"].map(|stream| (terminal, &stream[..])));
        let bytes = Vec::from_iter(all.flat_map(|(key, value)| [key, b"=", value, b"\0"].concat()));
        // The environment may hold secrets.
        self.write(number, SETTINGS_EXTENSION, 0o600, &bytes)
    }

    /// Writes a file beside VM `number`'s image in one step, as another build, or xl, may be at it.
    pub fn write(
        &mut self,
        number: usize,
        extension: &str,
        mode: u32,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let path = self.options.images[number].with_added_extension(extension);
        let write = || {
            let path = std::path::absolute(&path)?;
            let mut builder = tempfile::Builder::new();
            builder.permissions(Permissions::from_mode(mode));
            let mut draft = builder.tempfile_in(path.parent().unwrap_or(&path))?;
            draft.write_all(bytes)?;
            draft.persist(&path)?;
            std::io::Result::Ok(path)
        };
        self.written.push(write().during(format!("write {}", path.display()))?);
        Ok(())
    }
}

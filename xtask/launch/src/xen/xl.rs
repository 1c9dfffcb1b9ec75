//! The files from which `xl` makes a system's domains (xl.cfg(5)).

use std::fmt::Write as _;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use abi::call::Rights;

use crate::error::Error;
use crate::network::ethernet_address;
use crate::options::Options;
use crate::unattended::Unattended;

const MAX_NAME_BYTES: usize = 64;

/// Who creates a domain.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Creator {
    Person,
    /// It applies `on-fault` itself, and connects the network device itself.
    Launcher {
        is_nested: bool,
    },
}

pub(super) struct Domain<'a> {
    pub options: &'a Options,
    pub number: usize,
    pub name: &'a str,
    pub image: &'a Path,
    pub settings: &'a Path,
    pub creator: Creator,
}

impl Domain<'_> {
    pub fn configuration(&self) -> String {
        let Self { options, number, creator, .. } = *self;
        let restarts = creator == Creator::Person && options.vm(number).max_restarts != 0;
        let mut text = String::new();
        let mut set = |key: &str, value: &str| _ = writeln!(text, "{key} = {value}");
        set("name", &quoted(self.name));
        set("type", &quoted("pvh"));
        set("kernel", &quoted(self.image.as_os_str().as_bytes()));
        set("ramdisk", &quoted(self.settings.as_os_str().as_bytes()));
        set("memory", &options.memory_bytes.div_ceil(1 << 20).to_string());
        set("vcpus", "1");
        set("on_crash", &quoted(if restarts { "restart" } else { "destroy" }));
        if creator != Creator::Person {
            set("cmdline", &quoted(abi::xen::LAUNCHER));
            set("on_reboot", &quoted("destroy"));
        }
        if creator == (Creator::Launcher { is_nested: true }) {
            // Xen would trap each reading of a counter that it does not know to be steady.
            set("tsc_mode", &quoted("native"));
        }
        if has_device(options, number) {
            let address = ethernet_address();
            let device = match creator {
                Creator::Person => "type=vif".into(),
                Creator::Launcher { .. } => format!("type=vif,mac={address},script=/bin/true"),
            };
            set("vif", &format!("[ {} ]", quoted(device)));
        }
        text
    }
}

pub(super) fn has_device(options: &Options, number: usize) -> bool {
    options.network.is_some() && options.grants(number, Rights::NET_DEVICE)
}

/// A string of xl's, whatever the bytes. Its reader refuses numeric escapes for some of them.
fn quoted(text: impl AsRef<[u8]>) -> String {
    let mut quoted = String::from('"');
    for chunk in text.as_ref().utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\\' => quoted.extend(['\\', character]),
                '\n' => quoted += "\\n",
                '\r' => quoted += "\\r",
                _ => quoted.push(character),
            }
        }
        chunk.invalid().iter().for_each(|byte| _ = write!(quoted, "\\x{byte:02x}"));
    }
    quoted + "\""
}

/// The name of each VM's domain, made of characters that mean nothing to xl or to a shell.
pub(crate) fn domain_names(options: &Options, system: &str) -> Vec<String> {
    let plain = |it: char| if it.is_ascii_alphanumeric() || it == '_' { it } else { '-' };
    let mut system: String = system.chars().map(plain).take(MAX_NAME_BYTES).collect();
    // xl takes digits for a domain's id, and a dash for an option.
    if !system.starts_with(|first: char| first.is_ascii_alphabetic()) {
        system.insert_str(0, "caisson-");
    }
    let name = |number| match number {
        0 => system.clone(),
        _ => format!("{system}.{}", options.vm(number).name),
    };
    (0..options.images.len()).map(name).collect()
}

pub(super) fn links_script(names: &[String]) -> String {
    include_str!("links.sh")
        .replace("@PEERS@", abi::xen::PEERS)
        .replace("@NAMES@", &names.join(" "))
}

/// Writes, beside each image, an xl file and the settings that it names, and for a system of
/// several VMs the script that introduces them. `system` names the domains. Returns every path.
pub fn write_xl_files(options: &Options, system: &str) -> Result<Vec<PathBuf>, Error> {
    let folder = options.images.first().and_then(|image| image.parent());
    write_xl_files_for(options, system, folder.unwrap_or(Path::new("")))
}

/// Like [`write_xl_files`], for images that will have been moved to `folder`.
pub fn write_xl_files_for(
    options: &Options,
    system: &str,
    folder: &Path,
) -> Result<Vec<PathBuf>, Error> {
    super::check_options(options)?;
    let (mut files, names) = (Unattended::new(options, folder), domain_names(options, system));
    for (number, name) in names.iter().enumerate() {
        let [image, settings] = &files.boot_files(number)?;
        let domain = Domain { options, number, name, image, settings, creator: Creator::Person };
        files.write(number, "cfg", 0o666, domain.configuration().as_bytes())?;
        files.write_settings(number)?;
    }
    if names.len() > 1 {
        files.write(0, "links.sh", 0o777, links_script(&names).as_bytes())?;
    }
    Ok(files.written)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_leave_its_string() {
        assert_eq!(quoted("a\"\nname = 'é\\"), r#""a\"\nname = 'é\\""#);
    }

    #[test]
    fn a_domain_s_name_is_never_a_number_an_option_or_shell() {
        let options = Options::from_profile(&Default::default());
        let options = Options { images: vec![PathBuf::new()], ..options };
        let name = |system| domain_names(&options, system).concat();
        assert_eq!(name("redis-ept"), "redis-ept");
        assert_eq!(["7", "-f", "a'; $(b)"].map(name), ["caisson-7", "caisson--f", "a-----b-"]);
    }
}

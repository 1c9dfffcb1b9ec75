//! The files from which `xl` makes a system's domains (xl.cfg(5)).

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use abi::boot::{Setting, TAP_MAC, records};
use abi::call::Rights;
use profile::Address;

use crate::error::{During, Error};
use crate::options::Options;
use crate::settings::Settings;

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
            let address = TAP_MAC.map(|byte| format!("{byte:02x}")).join(":");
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
pub(super) fn domain_names(options: &Options, system: &str) -> Vec<String> {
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

pub(super) fn bytes_of(settings: &Settings) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    File::from(settings.to_file()?).read_to_end(&mut bytes).during("read the image's settings")?;
    // xl cannot load an empty file, and an empty record means nothing.
    bytes.push(0);
    Ok(bytes)
}

/// Writes, beside each image, an xl file and the settings that it names, and for a system of
/// several VMs the script that introduces them. `system` names the domains. Returns every path.
pub fn write_xl_files(options: &Options, system: &str) -> Result<Vec<PathBuf>, Error> {
    super::check_options(options)?;
    let mut options = options.clone();
    // The launcher's private subnet means nothing on a host's bridge.
    if let Some(network) = options.network.as_mut().filter(|it| it.address == Address::Default) {
        network.address = Address::Dhcp;
    }
    let (options, mut written) = (&options, Vec::new());
    let mut write = |path: PathBuf, mode, bytes: &[u8]| {
        replace(&path, mode, bytes).during(format!("write {}", path.display()))?;
        written.push(path);
        Ok::<_, Error>(())
    };
    let names = domain_names(options, system);
    for (number, (image, name)) in options.images.iter().zip(&names).enumerate() {
        // xl reads these again at a reboot, from another working folder.
        let image = &std::path::absolute(image).during(format!("find {}", image.display()))?;
        let settings = &image.with_added_extension("settings");
        let domain = Domain { options, number, name, image, settings, creator: Creator::Person };
        write(image.with_added_extension("cfg"), 0o666, domain.configuration().as_bytes())?;
        // The environment may hold secrets.
        write(settings.clone(), 0o600, &on_a_terminal(&Settings::new(options, number)?)?)?;
    }
    if names.len() > 1 {
        let path = options.images[0].with_added_extension("links.sh");
        write(path, 0o777, links_script(&names).as_bytes())?;
    }
    Ok(written)
}

/// All three streams are `xl console`, whatever this process's are.
fn on_a_terminal(settings: &Settings) -> Result<Vec<u8>, Error> {
    let (bytes, terminal) = (bytes_of(settings)?, Setting::Terminal.key().as_bytes());
    let others = records(&bytes).filter(|(key, _)| *key != terminal);
    let all = others.chain([b"0", b"1", b"2"].map(|stream| (terminal, &stream[..])));
    Ok(all.flat_map(|(key, value)| [key, b"=", value, b"\0"].concat()).collect())
}

/// Another build, or xl, may be at the same file.
fn replace(path: &Path, mode: u32, bytes: &[u8]) -> io::Result<()> {
    let partial = path.with_added_extension(format!("{}.partial", std::process::id()));
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(mode).open(&partial)?;
    file.write_all(bytes)?;
    fs::rename(partial, path)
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

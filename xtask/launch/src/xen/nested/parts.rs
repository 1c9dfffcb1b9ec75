//! The three files that a nested Xen boots from, made once from Debian's packages and then cached.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::Command;

use object::elf::{DT_NEEDED, FileHeader64};
use object::read::elf::{Dyn, FileHeader};
use object::{Endianness, Object, ObjectSection};

use super::apt::{self, output};
use super::archive::Archive;

/// The number goes up whenever the contents would differ.
const FOLDER: &str = "xen-1";
pub(super) const HYPERVISOR: &str = "xen";
pub(super) const KERNEL: &str = "vmlinux";
pub(super) const PROGRAMS: &str = "dom0.cpio";

const COMMANDS: &str = "busybox xl xenstored xenconsoled xenconsole xen-init-dom0 xenstore-exists \
    xenstore-read xenstore-rm xenstore-watch xenstore-write";
/// The C library loads this to cancel a thread.
const UNDECLARED_LIBRARY: &str = "libgcc_s.so.1";
const INTERPRETER: &str = "ld-linux-x86-64.so.2";
/// `tun` lets the launcher itself run in dom0, as it does on a real host.
const MODULES: &str =
    "virtio_pci virtio_console virtio_net xenfs xen_evtchn xen_gntdev xen_netback bridge tun";

/// Where a bzImage says how many sectors precede its code, and where in that its payload starts
/// (Documentation/x86/boot.rst).
const SETUP_SECTORS: usize = 0x1f1;
const PAYLOAD_OFFSET: usize = 0x248;

/// The folder that holds them. Any number of processes may ask at once.
pub(super) fn find_or_make(cache: &Path) -> io::Result<PathBuf> {
    let cache = std::path::absolute(cache)?;
    let folder = cache.join(FOLDER);
    fs::create_dir_all(&cache)?;
    let lock = File::create(folder.with_extension("lock"))?;
    lock.lock()?;
    if !folder.exists() {
        crate::notice(format_args!(
            "fetching Xen and a dom0 from Debian's packages (about 80 MB, once)"
        ));
        let scratch = folder.with_extension("partial");
        // An earlier attempt may have been killed.
        let _ = fs::remove_dir_all(&scratch);
        let made = make(&scratch).and_then(|made| fs::rename(made, &folder));
        let _ = fs::remove_dir_all(&scratch);
        made?;
    }
    Ok(folder)
}

fn make(scratch: &Path) -> io::Result<PathBuf> {
    let (root, made) = (apt::unpack(scratch)?, scratch.join("made"));
    let mut files = Files::default();
    files.list(&root)?;
    fs::create_dir(&made)?;

    let hypervisor =
        files.matching(|name| name.starts_with("xen-") && name.ends_with("-amd64.gz"))?;
    fs::write(made.join(HYPERVISOR), output(Command::new("gzip").arg("-dc").arg(hypervisor))?)?;
    // Xen could unpack the kernel, but would take many seconds over it under emulation.
    fs::write(
        made.join(KERNEL),
        unpack_kernel(files.matching(|name| name.starts_with("vmlinuz-"))?)?,
    )?;

    let (mut archive, mut seen) = (Archive::default(), BTreeSet::new());
    for command in COMMANDS.split(' ') {
        files.add_program("/bin", command, &mut archive, &mut seen)?;
    }
    files.add_program("/lib", UNDECLARED_LIBRARY, &mut archive, &mut seen)?;
    let mut modules = Vec::new();
    MODULES.split(' ').try_for_each(|name| files.add_module(name, &mut modules))?;
    for (position, (name, bytes)) in modules.iter().enumerate() {
        archive.add(format!("/modules/{position:02}-{name}.ko"), bytes);
    }
    fs::write(made.join(PROGRAMS), archive.bytes)?;
    Ok(made)
}

fn unpack_kernel(path: &Path) -> io::Result<Vec<u8>> {
    let image = fs::read(path)?;
    let offset = image.get(PAYLOAD_OFFSET..).and_then(<[u8]>::first_chunk);
    let offset = u32::from_le_bytes(*offset.ok_or(io::ErrorKind::UnexpectedEof)?);
    let mut payload = File::open(path)?;
    payload
        .seek(SeekFrom::Start((u64::from(image[SETUP_SECTORS]) + 1) * 512 + u64::from(offset)))?;
    output(Command::new("xzcat").arg("--single-stream").stdin(payload))
}

/// The unpacked files, by name.
#[derive(Default)]
struct Files(BTreeMap<String, PathBuf>);

impl Files {
    fn list(&mut self, folder: &Path) -> io::Result<()> {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
            if entry.file_type()?.is_dir() {
                // Documentation and shell completions have the names of programs.
                if name != "share" {
                    self.list(&path)?;
                }
            // An absolute link would lead to this machine's own file.
            } else if !path.read_link().is_ok_and(|target| target.is_absolute()) && path.exists() {
                self.0.insert(name, path);
            }
        }
        Ok(())
    }

    fn matching(&self, wanted: impl Fn(&str) -> bool) -> io::Result<&Path> {
        let found = self.0.iter().find(|(name, _)| wanted(name)).map(|(_, path)| path.as_path());
        found.ok_or_else(|| io::Error::other("the packages lack the hypervisor or the kernel"))
    }

    /// Adds a program or a library, and the libraries that it needs.
    fn add_program(
        &self,
        folder: &str,
        name: &str,
        archive: &mut Archive,
        seen: &mut BTreeSet<String>,
    ) -> io::Result<()> {
        if !seen.insert(name.into()) {
            return Ok(());
        }
        let missing = || io::Error::other(format!("the packages lack {name}"));
        let bytes = fs::read(self.0.get(name).ok_or_else(missing)?)?;
        let folder = if name == INTERPRETER { "/lib64" } else { folder };
        archive.add(format!("{folder}/{name}"), &bytes);
        let libraries = libraries(&bytes).map_err(io::Error::other)?;
        libraries.iter().try_for_each(|library| self.add_program("/lib", library, archive, seen))
    }

    /// Adds a module after those that it depends on. One with no file is built into the kernel.
    fn add_module(&self, name: &str, modules: &mut Vec<(String, Vec<u8>)>) -> io::Result<()> {
        let name = name.replace('-', "_");
        let is_it =
            |file: &str| file.split_once(".ko").is_some_and(|(it, _)| it.replace('-', "_") == name);
        let bytes = match self.matching(is_it) {
            Ok(_) if modules.iter().any(|(added, _)| *added == name) => return Ok(()),
            Ok(path) if path.extension() == Some("xz".as_ref()) => {
                output(Command::new("xzcat").arg(path))?
            }
            Ok(path) => fs::read(path)?,
            Err(_) => return Ok(()),
        };
        let module = object::File::parse(&*bytes).map_err(io::Error::other)?;
        let facts = module.section_by_name(".modinfo").and_then(|it| it.data().ok());
        let needed =
            abi::boot::records(facts.unwrap_or_default()).find(|(key, _)| key == b"depends");
        let needed = String::from_utf8_lossy(needed.unwrap_or_default().1).into_owned();
        needed.split_terminator(',').try_for_each(|other| self.add_module(other, modules))?;
        modules.push((name, bytes));
        Ok(())
    }
}

fn libraries(program: &[u8]) -> object::Result<Vec<String>> {
    let endian = Endianness::Little;
    let sections = FileHeader64::<Endianness>::parse(program)?.sections(endian, program)?;
    let Some((entries, link)) = sections.dynamic(endian, program)? else { return Ok(Vec::new()) };
    let strings = sections.strings(endian, program, link)?;
    let needed = entries.iter().filter(|entry| entry.tag32(endian) == Some(DT_NEEDED));
    needed.map(|entry| Ok(String::from_utf8_lossy(entry.string(endian, strings)?).into())).collect()
}

//! Picks a kernel, its modules, and programs with their libraries out of a heap of files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use object::elf::{DT_NEEDED, FileHeader64};
use object::read::elf::{Dyn, FileHeader};
use object::{Endianness, Object, ObjectSection};

use super::{Archive, output};

const INTERPRETER: &str = "ld-linux-x86-64.so.2";

/// Where a bzImage says how many sectors precede its code, and where in that its payload lies
/// (Documentation/x86/boot.rst).
const SETUP_SECTORS: usize = 0x1f1;
const PAYLOAD_OFFSET: usize = 0x248;
const PAYLOAD_LENGTH: usize = 0x24c;
const LZ4_MAGIC: &[u8] = &[0x02, 0x21];

/// Files by name.
#[derive(Default)]
pub(crate) struct Files(BTreeMap<String, PathBuf>);

impl Files {
    /// One of this machine's programs, under `name`, and the libraries that it loads.
    pub fn of_program(name: &str, path: &Path) -> io::Result<Self> {
        let listing = output(Command::new("ldd").arg(path))?;
        let listing = String::from_utf8_lossy(&listing);
        let paths = listing.split_whitespace().map(Path::new).filter(|it| it.is_absolute());
        let named = paths.filter_map(|it| Some((it.file_name()?.to_str()?.into(), it.into())));
        Ok(Self(named.chain([(name.into(), path.into())]).collect()))
    }

    pub(super) fn list(&mut self, folder: &Path) -> io::Result<()> {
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

    pub fn matching(&self, wanted: impl Fn(&str) -> bool) -> io::Result<&Path> {
        let found = self.0.iter().find(|(name, _)| wanted(name)).map(|(_, path)| path.as_path());
        found.ok_or_else(|| io::Error::other("the packages lack the hypervisor or the kernel"))
    }

    /// The kernel as an ELF file. Under emulation it would take seconds to unpack itself.
    pub fn kernel(&self) -> io::Result<Vec<u8>> {
        let image = fs::read(self.matching(|name| name.starts_with("vmlinuz-"))?)?;
        let payload = payload(&image).ok_or(io::ErrorKind::UnexpectedEof)?;
        let mut packed = tempfile::tempfile()?;
        packed.write_all(payload)?;
        packed.rewind()?;
        let unpacker = if payload.starts_with(LZ4_MAGIC) { "lz4cat" } else { "xzcat" };
        output(Command::new(unpacker).stdin(packed))
    }

    /// Adds a program or a library, and the libraries that it needs.
    pub fn add_program(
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

    /// Adds modules under `/modules`, with names that sort in the order to load them in.
    pub fn add_modules(&self, names: &str, archive: &mut Archive) -> io::Result<()> {
        let mut modules = Vec::new();
        names.split(' ').try_for_each(|name| self.add_module(name, &mut modules))?;
        for (position, (name, bytes)) in modules.iter().enumerate() {
            archive.add(format!("/modules/{position:02}-{name}.ko"), bytes);
        }
        Ok(())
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

/// The compressed kernel in a bzImage, less the unpacked size that the kernel's build appends.
fn payload(image: &[u8]) -> Option<&[u8]> {
    let field = |at: usize| Some(u32::from_le_bytes(*image.get(at..)?.first_chunk()?) as usize);
    let start = (usize::from(*image.get(SETUP_SECTORS)?) + 1) * 512 + field(PAYLOAD_OFFSET)?;
    image.get(start..)?.get(..field(PAYLOAD_LENGTH)?.checked_sub(size_of::<u32>())?)
}

fn libraries(program: &[u8]) -> object::Result<Vec<String>> {
    let endian = Endianness::Little;
    let sections = FileHeader64::<Endianness>::parse(program)?.sections(endian, program)?;
    let Some((entries, link)) = sections.dynamic(endian, program)? else { return Ok(Vec::new()) };
    let strings = sections.strings(endian, program, link)?;
    let needed = entries.iter().filter(|entry| entry.tag32(endian) == Some(DT_NEEDED));
    needed.map(|entry| Ok(String::from_utf8_lossy(entry.string(endian, strings)?).into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_payload_follows_the_setup_code_and_loses_its_size() {
        let mut image = vec![0; 1024];
        (image[SETUP_SECTORS], image[PAYLOAD_OFFSET], image[PAYLOAD_LENGTH]) = (1, 2, 10);
        image.extend(b"..kernelSIZE..");
        assert_eq!(payload(&image), Some(&b"kernel"[..]));
        assert_eq!(payload(&image[..1030]), None);
        assert_eq!(payload(&[]), None);
    }

    #[test]
    fn a_program_of_this_machine_brings_its_loader_and_libraries() {
        let files = Files::of_program("test", &std::env::current_exe().unwrap()).unwrap();
        let mut seen = BTreeSet::new();
        files.add_program("/bin", "test", &mut Archive::default(), &mut seen).unwrap();
        assert!(["test", "libc.so.6", INTERPRETER].iter().all(|it| seen.contains(*it)), "{seen:?}");
    }
}

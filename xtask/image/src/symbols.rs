//! Reads what objects define and what they ask for.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use object::read::archive::ArchiveFile;
use object::read::elf::ElfFile64;
use object::{
    Endianness, Object, ObjectSection, ObjectSymbol, SectionFlags, SectionKind, SymbolKind, elf,
};

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// The symbols that an archive defines.
pub fn defined_in_archive(path: &Path) -> Result<Vec<String>> {
    let bytes = read(path)?;
    let index = ArchiveFile::parse(&*bytes)?.symbols()?.into_iter().flatten();
    index.map(|symbol| Ok(String::from_utf8_lossy(symbol?.name()).into_owned())).collect()
}

/// What matters about a link unit's object when it is placed in an image.
#[derive(Default)]
pub struct Summary {
    pub undefined: BTreeSet<String>,
    pub exported: BTreeSet<String>,
    /// The demangled names of its writable statics.
    pub writable: Vec<String>,
}

pub fn summarize(path: &Path) -> Result<Summary> {
    let bytes = read(path)?;
    let object = ElfFile64::<Endianness>::parse(&*bytes)?;
    let mut summary = Summary::default();
    for symbol in object.symbols() {
        if symbol.is_global() && !symbol.is_undefined() {
            summary.exported.insert(symbol.name()?.to_owned());
        }
        if symbol.is_undefined() {
            summary.undefined.insert(symbol.name()?.to_owned());
        } else if let (SymbolKind::Data | SymbolKind::Tls, Some(index)) =
            (symbol.kind(), symbol.section_index())
        {
            let section = object.section_by_index(index)?;
            let constant =
                matches!(section.kind(), SectionKind::ReadOnlyData | SectionKind::ReadOnlyString);
            if !constant && !section.name()?.starts_with(".data.rel.ro") {
                summary.writable.push(format!("{:#}", rustc_demangle::demangle(symbol.name()?)));
            }
        }
    }
    Ok(summary)
}

/// The names of the sections that a linked image loads.
pub fn loaded_sections(path: &Path) -> Result<Vec<String>> {
    let bytes = read(path)?;
    let image = ElfFile64::<Endianness>::parse(&*bytes)?;
    let loaded = image.sections().filter(|section| {
        section.size() != 0 && matches!(section.flags(), SectionFlags::Elf { sh_flags } if sh_flags & u64::from(elf::SHF_ALLOC) != 0)
    });
    loaded.map(|section| Ok(section.name()?.to_owned())).collect()
}

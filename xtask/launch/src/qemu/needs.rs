//! What an image asks of its machine. It says so itself, so a restored one asks for the same.

use std::fs::File;

use abi::device::note;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache, elf};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Needs {
    pub iommu: bool,
    /// Compartments have port I/O, so no port may lead to memory.
    pub safe_ports: bool,
}

impl Needs {
    /// A file that is no image needs nothing, and QEMU says what is wrong with it.
    pub(crate) fn of(image: &File) -> Self {
        let kinds = notes(image).unwrap_or_default();
        Self { iommu: kinds.contains(&note::IOMMU), safe_ports: kinds.contains(&note::SAFE_PORTS) }
    }
}

fn notes(image: &File) -> object::Result<Vec<u32>> {
    let (data, mut kinds) = (&ReadCache::new(image), Vec::new());
    for segment in elf::FileHeader64::parse(data)?.program_headers(LittleEndian, data)? {
        for found in segment.notes(LittleEndian, data)?.into_iter().flatten() {
            let found = found?;
            kinds.extend(
                (found.name() == note::NAME.as_bytes()).then(|| found.n_type(LittleEndian)),
            );
        }
    }
    Ok(kinds)
}

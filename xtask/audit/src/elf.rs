//! A linked image: its memory as it will be loaded, and its symbols.

use std::fs;
use std::ops::Range;
use std::path::Path;

use abi::layout::PAGE_BYTES;
use object::elf::{PF_X, PT_LOAD};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SymbolKind, SymbolSection};

use crate::description::{self, Description};
use crate::{Error, Result};

/// The largest file that is read.
const MAX_FILE_BYTES: u64 = 4 << 30;

pub struct Image {
    pub(crate) name: String,
    pub(crate) description: Description,
    file: Vec<u8>,
    segments: Vec<Segment>,
    /// By address.
    symbols: Vec<Symbol>,
    /// Those in no section, such as the ends of regions.
    absolute: Vec<Symbol>,
}

struct Segment {
    memory: Range<u64>,
    /// The part of the file that the start of `memory` is loaded from.
    file: Range<usize>,
    executable: bool,
}

pub(crate) struct Symbol {
    pub name: String,
    pub range: Range<u64>,
    pub function: bool,
}

/// Keeps a file's control characters from reaching a terminal.
pub(crate) fn printable(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace(char::is_control, "\u{fffd}")
}

impl Image {
    pub fn read(path: &Path) -> Result<Self> {
        let metadata = path.metadata()?;
        if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
            return Err(Error::Foreign(format!(
                "expected a file of at most {MAX_FILE_BYTES} bytes"
            )));
        }
        let file = fs::read(path)?;
        let elf = ElfFile64::<LittleEndian>::parse(&*file)
            .map_err(|cause| Error::Foreign(cause.to_string()))?;
        let section = elf.section_by_name(description::SECTION).and_then(|it| it.data().ok());
        let section = section
            .ok_or_else(|| Error::Foreign(format!("it has no section {}", description::SECTION)))?;
        let description = Description::from_json(section)?;

        let headers = elf.elf_program_headers().iter();
        let segments =
            headers.filter(|header| header.p_type(LittleEndian) == PT_LOAD).map(|header| {
                let (start, (offset, bytes)) =
                    (header.p_vaddr(LittleEndian), header.file_range(LittleEndian));
                let end = start.checked_add(header.p_memsz(LittleEndian))?;
                let file_end = offset.checked_add(bytes).filter(|&end| end <= file.len() as u64)?;
                (end <= abi::layout::ARENA_END).then_some(Segment {
                    memory: start..end,
                    file: offset as usize..file_end as usize,
                    executable: header.p_flags(LittleEndian) & PF_X != 0,
                })
            });
        let segments = segments.collect::<Option<_>>();
        let segments =
            segments.ok_or_else(|| Error::Damaged("a segment is out of bounds".into()))?;

        let (mut symbols, mut absolute) = (Vec::new(), Vec::new());
        for symbol in elf.symbols().filter(|symbol| symbol.kind() != SymbolKind::Section) {
            let list = match symbol.section() {
                SymbolSection::Section(_) => &mut symbols,
                SymbolSection::Absolute => &mut absolute,
                _ => continue,
            };
            list.push(Symbol {
                name: String::from_utf8_lossy(symbol.name_bytes().unwrap_or_default()).into(),
                range: symbol.address()..symbol.address().saturating_add(symbol.size()),
                function: symbol.kind() == SymbolKind::Text,
            });
        }
        symbols.sort_by_key(|symbol| (symbol.range.start, symbol.function, symbol.range.end));
        let name = printable(path.as_os_str().as_encoded_bytes());
        Ok(Self { name, description, file, segments, symbols, absolute })
    }

    /// The initialised bytes at `range`, which lie in one segment.
    pub(crate) fn bytes(&self, range: Range<u64>) -> Result<&[u8]> {
        let found = self.segments.iter().find_map(|segment| {
            let offset = |address: u64| Some(address.checked_sub(segment.memory.start)? as usize);
            self.file[segment.file.clone()].get(offset(range.start)?..offset(range.end)?)
        });
        found.ok_or_else(|| Error::Damaged(format!("nothing is loaded at {range:#x?}")))
    }

    pub(crate) fn executable_segments(&self) -> impl Iterator<Item = Range<u64>> {
        self.segments.iter().filter(|it| it.executable).map(|it| it.memory.clone())
    }

    /// What `pages` hold once loaded. Linux maps whole pages of the file, so what lies around a
    /// segment there is loaded with it.
    pub(crate) fn mapped(&self, pages: Range<u64>) -> Result<Vec<u8>> {
        if pages.end - pages.start > self.file.len() as u64 + PAGE_BYTES {
            return Err(Error::Damaged("it has more code than the file holds".into()));
        }
        let mut memory = vec![0; (pages.end - pages.start) as usize];
        for Segment { memory: at, file, .. } in
            self.segments.iter().filter(|it| !it.file.is_empty())
        {
            let before = file.start.min((at.start % PAGE_BYTES) as usize);
            let end = file.end.next_multiple_of(PAGE_BYTES as usize).min(self.file.len());
            let (bytes, address) = (&self.file[file.start - before..end], at.start - before as u64);
            let (first, last) =
                (address.max(pages.start), (address + bytes.len() as u64).min(pages.end));
            if first < last {
                let from = |base: u64| (first - base) as usize..(last - base) as usize;
                memory[from(pages.start)].copy_from_slice(&bytes[from(address)]);
            }
        }
        Ok(memory)
    }

    /// The symbols that start in `range`.
    pub(crate) fn symbols_in(&self, range: Range<u64>) -> &[Symbol] {
        let index = |address| self.symbols.partition_point(|symbol| symbol.range.start < address);
        self.symbols.get(index(range.start)..index(range.end)).unwrap_or_default()
    }

    pub(crate) fn address_of(&self, name: &str) -> Result<u64> {
        let symbol = self.symbols.iter().chain(&self.absolute).find(|symbol| symbol.name == name);
        Ok(symbol.ok_or_else(|| Error::Damaged(format!("it has no symbol `{name}`")))?.range.start)
    }

    /// From the symbol `NAME.start` to `NAME.end`.
    pub(crate) fn span(&self, name: &str) -> Result<Range<u64>> {
        let [start, end] =
            ["start", "end"].map(|which| self.address_of(&format!("{name}.{which}")));
        let span = start?..end?;
        let valid = span.start <= span.end && span.end <= abi::layout::ARENA_END;
        valid.then_some(span).ok_or_else(|| Error::Damaged(format!("`{name}` is out of bounds")))
    }

    /// The function that holds `address`, or else the label before it, and the offset from there.
    pub(crate) fn function_at(&self, address: u64) -> Option<(String, u64)> {
        /// How many labels inside a function are passed over in search of it.
        const MAX_LABELS: usize = 64;
        let before = self.symbols_in(0..address + 1);
        let mut near = before.iter().rev().take(MAX_LABELS);
        let symbol = near.find(|symbol| symbol.range.contains(&address)).or(before.last())?;
        let name = format!("{:#}", rustc_demangle::demangle(&symbol.name));
        Some((printable(name.as_bytes()), address - symbol.range.start))
    }
}

//! Looks addresses up in an image's symbol table and debugging information.

use addr2line::Context;
use addr2line::gimli::{Dwarf, EndianSlice, LittleEndian, SectionId};
use backend::symbol;
use object::read::elf::{ElfFile64, ElfSymbol64};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::Sources;
use super::backtrace::Location;

type Endian = object::LittleEndian;

pub(super) struct Symbols<'image> {
    image: ElfFile64<'image, Endian>,
    /// Address, size and name, in that order.
    table: Vec<(u64, u64, &'image str)>,
    lines: Context<EndianSlice<'image, LittleEndian>>,
    sources: Sources,
}

impl<'image> Symbols<'image> {
    pub fn parse(
        bytes: &'image [u8],
        sources: Sources,
    ) -> Result<Self, Box<dyn std::error::Error>> {
        let image = ElfFile64::<Endian>::parse(bytes)?;
        let placed = |symbol: &ElfSymbol64<Endian>| {
            symbol.size() != 0
                && symbol.section_index().is_some()
                && symbol.kind() != SymbolKind::Tls
        };
        let mut table: Vec<_> = (image.symbols().filter(placed))
            .filter_map(|symbol| Some((symbol.address(), symbol.size(), symbol.name().ok()?)))
            .collect();
        table.sort_unstable();
        let section = |id: SectionId| {
            let data = image.section_by_name(id.name()).map(|section| section.data()).transpose();
            data.map(|data| EndianSlice::new(data.unwrap_or_default(), LittleEndian))
        };
        let lines = Context::from_dwarf(Dwarf::load(section)?)?;
        Ok(Self { image, table, lines, sources })
    }

    /// The raw name of the function or static that holds `address`, and the offset within it.
    fn holder(&self, address: u64) -> Option<(&'image str, u64)> {
        let before = self.table.partition_point(|&(start, ..)| start <= address);
        let &(start, bytes, name) = self.table[..before].last()?;
        (address - start < bytes).then_some((name, address - start))
    }

    /// Such as `net::STACK+0x18`.
    pub fn name(&self, address: u64) -> Option<String> {
        self.holder(address).map(|(name, offset)| match offset {
            0 => demangle(name),
            _ => format!("{}+{offset:#x}", demangle(name)),
        })
    }

    /// What the instruction at `address` belongs to, innermost first. Never empty.
    pub fn locate(&self, address: u64) -> Vec<Location> {
        let holder = self.holder(address).map(|(name, _)| name);
        if let Some(gate) = holder.and_then(|name| self.trampoline(name)) {
            return vec![gate];
        }
        let mut found = Vec::new();
        if let Ok(mut frames) = self.lines.find_frames(address).skip_all_loads() {
            while let Ok(Some(frame)) = frames.next() {
                let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
                let (file, line) = frame.location.map_or((None, None), |at| (at.file, at.line));
                found.push((name.as_deref().or(holder).map(demangle), file, line));
            }
        }
        if found.is_empty() {
            found.push((holder.map(demangle), None, None));
        }
        let outermost = found.len() - 1;
        let source = |(depth, (function, file, line)): (_, (_, Option<&str>, _))| {
            let (file, inlined) = (file.map(|it| self.sources.locate(it)), depth != outermost);
            Location::Source { function, file, line, inlined }
        };
        found.into_iter().enumerate().map(source).collect()
    }

    fn trampoline(&self, name: &str) -> Option<Location> {
        let (from, gate) = symbol::split_trampoline(name)?;
        // A gate's entry lies in the section `.COMPARTMENT.text`.
        let entries = [symbol::entry(gate), symbol::trusting_entry(gate)];
        let entry = entries.iter().find_map(|name| self.image.symbol_by_name(name))?;
        let section = self.image.section_by_index(entry.section_index()?).ok()?;
        let to = section.name().ok()?.strip_prefix('.')?.strip_suffix(".text")?.into();
        Some(Location::Gate { gate: gate.replace('.', "::"), from, to })
    }
}

fn demangle(name: &str) -> String {
    format!("{:#}", rustc_demangle::demangle(name))
}

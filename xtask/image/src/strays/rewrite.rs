//! Has [`scrub`] rewrite the code of a linked image in which the scan found sequences.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use audit::nested::{MONITOR_GATES, PRIVILEGED};
use audit::scan::Stray;
use object::elf::{PF_X, PT_LOAD};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, ObjectSymbol, SymbolKind};
use scrub::{Author, Code, Data, Obstacle, Symbol};

use crate::generate::script::{self, Part};
use crate::hardening::cfi::HASH_PREFIX;
use crate::plan::Plan;

/// Removes what it can of `strays`, and says of each other why it is still there.
pub fn rewrite(plan: &Plan, image: &Path, strays: &[Stray]) -> Result<BTreeMap<u64, Obstacle>> {
    let bytes = fs::read(image)?;
    let elf = ElfFile64::<LittleEndian>::parse(&*bytes)?;
    let (mut executable, mut data) = (Vec::new(), Vec::new());
    for header in elf.elf_program_headers().iter().filter(|it| it.p_type(LittleEndian) == PT_LOAD) {
        let loaded = header.data(LittleEndian, &*bytes).ok().context("a segment is cut short")?;
        let segment = Data { start: header.p_vaddr(LittleEndian), bytes: loaded };
        match header.p_flags(LittleEndian) & PF_X {
            0 => data.push(segment),
            _ => executable.push((segment, header.p_offset(LittleEndian))),
        }
    }
    let mut symbols = Vec::new();
    for it in elf.symbols().filter(|it| it.is_definition() || it.kind() == SymbolKind::Unknown) {
        let range = it.address()..it.address() + it.size();
        symbols.push((it.name_bytes()?, range, it.kind() == SymbolKind::Text));
    }
    symbols.sort_by_key(|(_, range, _)| (range.start, range.end));
    let between = |bounds: [String; 2]| {
        let [start, end] = bounds.map(|name| symbols.iter().find(|it| it.0 == name.as_bytes()));
        Some(start?.1.start..end?.1.start)
    };
    let exempt = [PRIVILEGED, MONITOR_GATES]
        .map(|name| between(["start", "end"].map(|which| format!("{name}.{which}"))));

    let (file, mut left) = (fs::File::options().write(true).open(image)?, BTreeMap::new());
    for script::Segment { group, .. } in
        script::segments(plan).iter().filter(|it| it.part == Part::Code)
    {
        let place = between(script::bounds(group, Part::Code)).context("a symbol is missing")?;
        let sites = strays.iter().map(|stray| stray.address).filter(|it| place.contains(it));
        let sites = Vec::from_iter(sites);
        let loaded = executable.iter().find(|(it, _)| it.start == place.start);
        let room = between(script::table_bounds(group, script::PATCHES));
        let (Some((segment, offset)), Some(room), [_, ..]) = (loaded, room, &*sites) else {
            continue;
        };
        let own = || symbols.iter().filter(|(_, range, _)| place.contains(&range.start));
        // The hash before a function is read, and never run.
        let hashes = own().filter(|(name, ..)| name.starts_with(HASH_PREFIX.as_bytes()));
        let frozen = hashes.map(|it| it.1.clone()).chain(exempt.iter().flatten().cloned());
        let mut code = Code {
            start: place.start,
            bytes: segment.bytes.to_vec(),
            author: match &**group {
                script::MONITOR => Author::Monitor,
                name if plan.compartments.iter().any(|it| it.name == name) => Author::Compartment,
                _ => Author::Gates,
            },
            symbols: own()
                .map(|&(_, ref range, function)| Symbol { range: range.clone(), function })
                .collect(),
            room,
            frozen: frozen.collect(),
        };
        left.extend(code.scrub(&data, &sites));
        file.write_all_at(&code.bytes, *offset)?;
    }
    Ok(left)
}

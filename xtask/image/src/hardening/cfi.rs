//! Turns the compilers' inline checks of indirect calls into calls to the runtime's stubs.
//!
//! An inline check can only trap, and would do so for any function that carries no hash of its type.
//! A stub reports a finding, and accepts those of such functions whose address the compartment takes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use backend::symbol;
use iced_x86::{Code, Decoder, DecoderOptions};
use object::read::elf::ElfFile64;
use object::{
    Endianness, Object, ObjectSection, ObjectSegment, ObjectSymbol, RelocationFlags,
    RelocationTarget, SectionKind, SymbolKind, elf,
};

use xxhash_rust::xxh64::xxh64;

type Elf<'a> = ElfFile64<'a, Endianness>;

/// A stub's name ends in the register that holds the target.
pub const STUB_PREFIX: &str = "caisson.cfi.";
/// A compartment's list of the addresses that need no hash. It ends with a zero.
pub const UNTYPED_FUNCTIONS: &str = "caisson.untyped_functions";
/// Where the linker puts a compartment's `.kcfi_traps`.
pub const TRAPS: &str = "cfi_traps";

/// What the compilers name the hash before a function.
pub const HASH_PREFIX: &str = "__cfi_";
/// `je` over `ud2`, with which each check ends (LLVM's `X86AsmPrinter::LowerKCFI_CHECK`).
const SKIP_TRAP: [u8; 4] = [0x74, 0x02, 0x0f, 0x0b];
const CALL_OPCODE: u8 = 0xe8;
const CALL_BYTES: usize = 5;
/// The `add` before it takes one more byte when the target is in r12.
const ADD_BYTES: [usize; 2] = [4, 5];
const NOPS: [&[u8]; 2] = [&[0x0f, 0x1f, 0x00], &[0x0f, 0x1f, 0x40, 0x00]];

const HASH_BYTES: usize = 4;

/// Void, pointers, floats and integers, as clang mangles them for a hash.
const SCALARS: [&str; 14] = [
    "v", "Pv", "PKv", "f", "d", "e", "u2i8", "u2u8", "u3i16", "u3u16", "u3i32", "u3u32", "u3i64",
    "u3u64",
];

/// For each scalar `T`, the hashes of C's `T f()` and `T f(void)`. Programs take them for one type.
fn empty_parameter_lists() -> BTreeMap<u32, u32> {
    let hash = |result, parameters| {
        xxh64(format!("_ZTSF{result}{parameters}E.normalized.generalized").as_bytes(), 0) as u32
    };
    SCALARS.into_iter().map(|result| (hash(result, ""), hash(result, "v"))).collect()
}

fn functions<'a>(file: &'a Elf) -> impl Iterator<Item = impl ObjectSymbol<'a>> {
    file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition())
}

/// The names of the functions of a link unit that have no hash and whose address it takes.
pub fn untyped_functions(object: &Path) -> Result<Vec<String>> {
    let bytes = fs::read(object)?;
    let file = Elf::parse(&*bytes)?;
    let (mut entries, mut hashed) = (BTreeMap::new(), BTreeSet::new());
    for function in functions(&file) {
        let section = function.section_index().map(|index| index.0);
        match function.name()? {
            name if name.starts_with(HASH_PREFIX) => {
                hashed.insert((section, function.address() + function.size()));
            }
            name => _ = entries.insert((section, function.address()), name),
        }
    }
    // A program declares `main` as it likes, and libc calls it in one way.
    entries.retain(|place, &mut name| name == "main" || !hashed.contains(place));

    let mut taken = BTreeMap::<_, &str>::new();
    for section in file.sections() {
        let in_code = section.kind() == SectionKind::Text;
        let is_data = [".data", ".rodata", ".tdata", ".init_array", ".fini_array"]
            .iter()
            .any(|prefix| section.name().is_ok_and(|name| name.starts_with(prefix)));
        for (_, relocation) in section.relocations().filter(|_| in_code || is_data) {
            let (RelocationTarget::Symbol(index), RelocationFlags::Elf { r_type }) =
                (relocation.target(), relocation.flags())
            else {
                continue;
            };
            let target = file.symbol_by_index(index)?;
            // In code, an address is relative to the end of its own four bytes.
            let offset =
                relocation.addend() + if in_code && r_type != elf::R_X86_64_64 { 4 } else { 0 };
            let place = (
                target.section_index().map(|it| it.0),
                target.address().wrapping_add_signed(offset),
            );
            if r_type != elf::R_X86_64_PLT32 {
                taken.extend(entries.get(&place).map(|&name| (place, name)));
            }
        }
    }
    Ok(taken.into_values().map(str::to_owned).collect())
}

/// Rewrites the checks in `compartment`'s code, and fills its list with the `untyped` functions.
/// Each hash becomes what `rename` makes of it.
pub fn patch(
    image: &Path,
    compartment: &str,
    untyped: &[String],
    rename: fn(u32) -> u32,
) -> Result<()> {
    let original = fs::read(image)?;
    let (file, mut patched) = (Elf::parse(&*original)?, original.clone());
    let bytes_at = |address: u64, length: usize| -> Result<Range<usize>> {
        let within = |segment: object::read::elf::ElfSegment64<_>| {
            let (start, bytes) = segment.file_range();
            let offset = address.checked_sub(segment.address())?;
            (offset + length as u64 <= bytes).then_some((start + offset) as usize)
        };
        let start = file.segments().find_map(within).context("an address is not in the image")?;
        Ok(start..start + length)
    };
    let named = |what: &str| {
        let name = symbol::within(compartment, what);
        file.symbol_by_name(&name).map(|it| it.address()).with_context(|| format!("no `{name}`"))
    };
    let code = named("text.start")?..named("text.end")?;
    let own: Vec<_> =
        functions(&file).filter(|function| code.contains(&function.address())).collect();

    let prototyped = empty_parameter_lists();
    let settled = |hash| rename(prototyped.get(&hash).copied().unwrap_or(hash));
    let stubs = own
        .iter()
        .filter_map(|it| Some((it.name().ok()?.strip_prefix(STUB_PREFIX)?, it.address())));
    let stubs: BTreeMap<_, _> = stubs.collect();
    for entry in (named(&format!("{TRAPS}.start"))?..named(&format!("{TRAPS}.end"))?).step_by(4) {
        let distance = i32::from_le_bytes(original[bytes_at(entry, 4)?].try_into()?);
        let skip = entry.wrapping_add_signed(distance.into()) - 2;
        let is_check =
            code.contains(&skip) && original[bytes_at(skip, SKIP_TRAP.len())?] == SKIP_TRAP;
        let rewrite = |(add_bytes, nop): (usize, &[u8])| {
            let start = skip - add_bytes as u64;
            let place = bytes_at(start, add_bytes + SKIP_TRAP.len()).ok()?;
            let add = Decoder::new(64, &original[place.clone()], DecoderOptions::NONE).decode();
            let register = format!("{:?}", add.memory_base()).to_lowercase();
            let fits = is_check && add.code() == Code::Add_r32_rm32 && add.len() == add_bytes;
            let stub = stubs.get(&*register).filter(|_| fits)?;
            let distance = stub.wrapping_sub(start + CALL_BYTES as u64) as i32;
            Some((place, [&[CALL_OPCODE][..], &distance.to_le_bytes(), nop].concat()))
        };
        let (place, call) =
            (ADD_BYTES.into_iter().zip(NOPS).find_map(rewrite)).with_context(|| {
                format!("the check of an indirect call at {skip:#x} has an unknown form")
            })?;
        // The instruction before ends in the hash that the caller expects, negated.
        let expected = place.start - HASH_BYTES..place.start;
        let hash = u32::from_le_bytes(original[expected.clone()].try_into()?).wrapping_neg();
        patched[expected].copy_from_slice(&settled(hash).wrapping_neg().to_le_bytes());
        patched[place].copy_from_slice(&call);
    }

    let hashes = own.iter().filter(|it| it.name().is_ok_and(|name| name.starts_with(HASH_PREFIX)));
    let hashed: BTreeSet<_> = hashes.map(|hash| hash.address() + hash.size()).collect();
    for function in &hashed {
        let place = bytes_at(function - HASH_BYTES as u64, HASH_BYTES)?;
        let hash = u32::from_le_bytes(original[place.clone()].try_into()?);
        patched[place].copy_from_slice(&settled(hash).to_le_bytes());
    }

    // Static functions may share a name, and then only a hash tells them apart.
    let wanted: BTreeSet<_> = untyped.iter().map(String::as_str).collect();
    let listed = own.iter().filter(|function| {
        let name = function.name().unwrap_or_default();
        wanted.contains(name) && (name == "main" || !hashed.contains(&function.address()))
    });
    let list: Vec<_> = listed.flat_map(|function| function.address().to_le_bytes()).collect();
    ensure!(list.len() < list_bytes(untyped), "too many functions with no type share a name");
    if let Ok(address) = named(UNTYPED_FUNCTIONS.trim_start_matches("caisson.")) {
        patched[bytes_at(address, list.len())?].copy_from_slice(&list);
    }
    Ok(fs::write(image, patched)?)
}

/// Room for each name twice over, as static functions may share one, and for the zero at the end.
fn list_bytes(untyped: &[String]) -> usize {
    (2 * untyped.len() + 64) * size_of::<u64>()
}

/// Assembly that reserves the list among the image's constants.
pub fn reserve(compartment: &str, untyped: &[String]) -> String {
    let (label, bytes) = (symbol::bound(compartment, UNTYPED_FUNCTIONS), list_bytes(untyped));
    format!(
        "\n.section .rodata.{label}, \"a\"\n.p2align 3\n.globl {label}\n{label}: .zero {bytes}\n"
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_hashes_are_those_that_clang_22_gives_int_f() {
        assert_eq!(super::empty_parameter_lists()[&384_217_647], 248_362_640);
    }
}

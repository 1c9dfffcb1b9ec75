//! The rewriter on the host's own programs and libraries, whole and damaged.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use abi::plan::Exports;
use abi::scan::key_writes;
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, ObjectSection, elf};
use rewriter::{Rewrite, STUB_DISTANCE_BYTES};

const TARGETS: Exports =
    Exports { system_call: 0x2000_0000_1000, restore_vectors: 0x2000_0000_2000, vdso: 0 };
const LIBC: &str = "/usr/lib/x86_64-linux-gnu/libc.so.6";
const LINKER: &str = "/lib64/ld-linux-x86-64.so.2";

struct Bytes<'a>(&'a [u8]);

impl rewriter::File for Bytes<'_> {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> bool {
        let part = self.0.get(offset as usize..).and_then(|it| it.get(..buffer.len()));
        part.map(|part| buffer.copy_from_slice(part)).is_some()
    }
}

fn code_of(file: &[u8]) -> Option<Range<usize>> {
    let parsed = ElfFile64::<LittleEndian>::parse(file).ok()?;
    let mut segments = parsed.elf_program_headers().iter();
    let segment = segments.find(|it| it.p_flags(LittleEndian) & elf::PF_X != 0)?;
    let (start, bytes) = segment.file_range(LittleEndian);
    Some(start as usize..(start + bytes) as usize)
}

/// Rewrites, checks what must hold whatever the file is, and gives the patched code too.
fn rewrite(file: &[u8], code: Range<usize>) -> (Rewrite, Vec<u8>) {
    let (original, mut end) = (&file[code.clone()], 0);
    let rewrite = rewriter::rewrite(&Bytes(file), code.start as u64, original, &TARGETS);
    let mut patched = original.to_vec();
    rewrite.apply(&mut patched);
    assert!(rewrite.stubs.len() <= original.len());
    assert_eq!(key_writes(&rewrite.stubs).next(), None);
    for patch in &rewrite.patches {
        assert!(patch.offset >= end);
        end = patch.offset + patch.bytes().len();
        let around = &patched[patch.offset.saturating_sub(2)..patched.len().min(end + 2)];
        assert_eq!(key_writes(around).next(), None);
    }
    (rewrite, patched)
}

fn decode(bytes: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).into_iter()
}

/// By its own sweep of all `.text`, which knows nothing of unwind tables.
fn instructions(file: &[u8], code: &Range<usize>) -> Vec<Instruction> {
    let parsed = ElfFile64::<LittleEndian>::parse(file).unwrap();
    let Some(text) = parsed.section_by_name(".text") else { return Vec::new() };
    let start = text.file_range().unwrap().0.wrapping_sub(code.start as u64);
    decode(text.data().unwrap(), start).collect()
}

fn system_calls_in_stubs(rewrite: &Rewrite) -> usize {
    let routine = TARGETS.system_call.to_le_bytes();
    rewrite.stubs.windows(routine.len()).filter(|it| *it == routine).count()
}

#[test]
fn nearly_every_system_call_of_libc_is_diverted() {
    let file = fs::read(LIBC).unwrap();
    let code = code_of(&file).unwrap();
    let all = instructions(&file, &code);
    let sites = all.iter().filter(|it| it.mnemonic() == Mnemonic::Syscall).count();
    let diverted = system_calls_in_stubs(&rewrite(&file, code).0);
    println!("{diverted} of {sites}");
    assert!(sites > 300 && diverted * 100 >= sites * 95, "{diverted} of {sites}");
}

#[test]
fn no_sequence_remains_in_files_that_are_known_to_have_some() {
    let compilers = fs::read_dir("/usr/lib/gcc/x86_64-linux-gnu").into_iter().flatten();
    let mut paths = Vec::from_iter(compilers.map(|it| it.unwrap().path().join("cc1plus")));
    paths.extend([LIBC, LINKER, "/usr/lib/x86_64-linux-gnu/libnettle.so.8"].map(PathBuf::from));
    for path in paths {
        let Ok(file) = fs::read(&path) else {
            eprintln!("NOT RUN for {}, which is missing", path.display());
            continue;
        };
        let code = code_of(&file).unwrap();
        let had_some = || key_writes(&file[code.clone()]).next().is_some();
        assert!(![LIBC, LINKER].map(Path::new).contains(&&*path) || had_some());
        assert_eq!(key_writes(&rewrite(&file, code.clone()).1).next(), None, "{}", path.display());
    }
}

#[test]
fn tables_are_found_without_section_headers() {
    let mut file = fs::read(LINKER).unwrap();
    let code = code_of(&file).unwrap();
    let expected = rewrite(&file, code.clone()).1;
    assert!(expected != file[code.clone()]);
    // `e_shoff`, and then `e_shnum` and `e_shstrndx`.
    file[40..48].fill(0);
    file[60..64].fill(0);
    assert!(rewrite(&file, code).1 == expected);
}

/// Each patch covers whole instructions, no jump leads into one, and its stub starts with the same.
fn check_against_a_sweep(path: &Path, file: &[u8], code: Range<usize>) -> usize {
    let (rewrite, _) = rewrite(file, code.clone());
    if rewrite.patches.is_empty() {
        return 0;
    }
    let all = instructions(file, &code);
    let branches = all.iter().filter(|it| it.op0_kind() == OpKind::NearBranch64);
    let mut targets = Vec::from_iter(branches.map(Instruction::near_branch64));
    targets.sort_unstable();
    for patch in &rewrite.patches {
        let (start, place) =
            (patch.offset as u64, format!("{}+{:#x}", path.display(), patch.offset));
        // The sweep loses step after data, and does not cover every section.
        let Ok(index) = all.binary_search_by_key(&start, Instruction::ip) else { continue };
        let end = start + patch.bytes().len() as u64;
        let next_target = targets.get(targets.partition_point(|&it| it <= start));
        assert!(next_target.is_none_or(|&it| it >= end), "{place}");
        assert!(all[index..].iter().take(8).any(|it| it.next_ip() == end), "{place}");
        let (jump, original) = (decode(patch.bytes(), start).next().unwrap(), &all[index]);
        if jump.mnemonic() == Mnemonic::Jmp && original.mnemonic() != Mnemonic::Xrstor {
            let stub = &rewrite.stubs[(jump.near_branch64() - STUB_DISTANCE_BYTES) as usize..];
            let moved = decode(stub, jump.near_branch64()).next().unwrap();
            let meaning = |it: &Instruction| (it.mnemonic(), it.memory_displacement64());
            assert_eq!(meaning(&moved), meaning(original), "{place}");
        }
    }
    rewrite.patches.len()
}

/// `REWRITER_MAX_BYTES` takes in larger files, which is slow without `--release`.
#[test]
fn patches_agree_with_a_sweep_of_the_hosts_files() {
    let most = std::env::var("REWRITER_MAX_BYTES").map_or(128 << 10, |it| it.parse().unwrap());
    let folders = ["/usr/bin", "/usr/sbin", "/usr/lib/x86_64-linux-gnu"];
    let entries = folders.into_iter().flat_map(fs::read_dir).flatten().flatten();
    let files = entries.filter(|it| it.metadata().is_ok_and(|it| it.is_file() && it.len() <= most));
    let mut patches = 0;
    for path in files.map(|it| it.path()).chain([LIBC.into(), LINKER.into()]) {
        let file = fs::read(&path).unwrap_or_default();
        patches += code_of(&file).map_or(0, |code| check_against_a_sweep(&path, &file, code));
    }
    assert!(patches > 300, "{patches}");
}

#[test]
fn a_damaged_file_is_survived() {
    let whole = fs::read(LINKER).unwrap();
    let code = code_of(&whole).unwrap();
    let parsed = ElfFile64::<LittleEndian>::parse(&*whole).unwrap();
    let section = |name| {
        let (start, bytes) = parsed.section_by_name(name).unwrap().file_range().unwrap();
        start as usize..(start + bytes) as usize
    };
    let parts =
        [0..64, 64..700, section(".eh_frame"), code.clone(), whole.len() - 2048..whole.len()];
    let plants: [&[u8]; 5] =
        [&[0x0f, 0x05], &[0x0f, 0x01, 0xef], &[0x0f, 0xae, 0x2c], &[0xff; 8], &[0]];
    let rounds = std::env::var("REWRITER_ROUNDS").map_or(100, |it| it.parse().unwrap());
    let mut patched_rounds = 0;
    for seed in 0..rounds {
        let (mut dice, mut file) = (fastrand::Rng::with_seed(seed), whole.clone());
        let part = dice.choice(&parts).unwrap();
        for _ in 0..dice.usize(1..part.len() / 64 + 3) {
            let (noise, at) = ([dice.u8(..)], dice.usize(part.start..part.end - 8));
            let bytes = if dice.bool() { &noise } else { dice.choice(plants).unwrap() };
            file[at..at + bytes.len()].copy_from_slice(bytes);
        }
        if dice.u8(..8) == 0 {
            file.truncate(dice.usize(code.end..file.len()));
        }
        patched_rounds += u64::from(!rewrite(&file, code.clone()).0.patches.is_empty());
    }
    assert!(patched_rounds > rounds / 2);
}

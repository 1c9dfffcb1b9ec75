//! What one program or library says that it needs. Nothing is run to find out.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::elf::{self, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache, ReadRef};

/// As much of a script as Linux reads to find its interpreter.
const HEAD_BYTES: u64 = 256;

pub enum Kind {
    Script { interpreter: PathBuf, argument: Option<OsString> },
    Elf(Elf),
}

#[derive(Default)]
pub struct Elf {
    pub interpreter: Option<PathBuf>,
    pub soname: Option<OsString>,
    pub needed: Vec<OsString>,
    pub rpath: Option<OsString>,
    pub runpath: Option<OsString>,
}

/// An error completes a sentence that starts with the file's name.
pub fn read(path: &Path) -> Result<Kind, String> {
    let unreadable = |cause: std::io::Error| match cause.kind() {
        ErrorKind::NotFound => "does not exist".into(),
        _ => format!("cannot be read: {cause}"),
    };
    if !path.metadata().map_err(unreadable)?.is_file() {
        return Err("is not a file".into());
    }
    let (file, mut head) = (File::open(path).map_err(unreadable)?, Vec::new());
    (&file).take(HEAD_BYTES).read_to_end(&mut head).map_err(unreadable)?;
    match head[..] {
        [b'#', b'!', ref rest @ ..] => script(rest),
        [0x7f, b'E', b'L', b'F', elf::ELFCLASS32, ..] => {
            Err("is a 32-bit program, and only x86-64 ones run".into())
        }
        [0x7f, b'E', b'L', b'F', _, order, ..] => {
            let machine = head.get(18..20);
            if machine
                .is_some_and(|it| order != elf::ELFDATA2LSB || it != elf::EM_X86_64.to_le_bytes())
            {
                return Err("is for another processor, and only x86-64 programs run".into());
            }
            let parsed = parse(&ReadCache::new(file));
            parsed.map(Kind::Elf).ok_or("is a damaged ELF file, or not a program".into())
        }
        _ => Err("is neither an ELF program nor a script that starts with `#!`".into()),
    }
}

fn script(text: &[u8]) -> Result<Kind, String> {
    let line = text.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let is_blank = |byte: &u8| b" \t".contains(byte);
    let mut words = line[line.iter().take_while(|it| is_blank(it)).count()..].splitn(2, is_blank);
    let interpreter = words.next().filter(|it| !it.is_empty()).ok_or("names nothing after `#!`")?;
    let argument = words.next().map(|it| OsStr::from_bytes(it.trim_ascii()).into());
    Ok(Kind::Script { interpreter: OsStr::from_bytes(interpreter).into(), argument })
}

/// Reads segments, as the dynamic linker does: a program may have no sections.
fn parse<'a>(data: impl ReadRef<'a>) -> Option<Elf> {
    let (header, order) = (FileHeader64::<LittleEndian>::parse(data).ok()?, LittleEndian);
    let segments = header.program_headers(order, data).ok()?;
    let loaded = || segments.iter().filter(|it| it.p_type(order) == elf::PT_LOAD);
    let length = data.len().ok()?;
    let is_whole =
        loaded().all(|it| it.p_offset(order).saturating_add(it.p_filesz(order)) <= length);
    if ![elf::ET_EXEC, elf::ET_DYN].contains(&header.e_type(order)) || !is_whole {
        return None;
    }
    let (mut found, mut entries) = (Elf::default(), &[][..]);
    for segment in segments {
        if let Some(path) = segment.interpreter(order, data).ok()? {
            found.interpreter = Some(OsStr::from_bytes(path).into());
        }
        entries = segment.dynamic(order, data).ok()?.unwrap_or(entries);
    }
    let entries = entries.iter().map(|it| (it.tag32(order), it.d_val(order)));
    let entries = entries.take_while(|(tag, _)| *tag != Some(elf::DT_NULL));
    let strings = entries.clone().find(|(tag, _)| *tag == Some(elf::DT_STRTAB));
    let text = |offset: u64| {
        let address = strings?.1.checked_add(offset)?;
        let start = loaded().find_map(|it| {
            let within = address.checked_sub(it.p_vaddr(order))?;
            (within < it.p_filesz(order)).then(|| it.p_offset(order) + within)
        })?;
        Some(OsStr::from_bytes(data.read_bytes_at_until(start..length, 0).ok()?).to_owned())
    };
    for (tag, value) in entries {
        match tag {
            Some(elf::DT_NEEDED) => found.needed.push(text(value)?),
            Some(elf::DT_SONAME) => found.soname = Some(text(value)?),
            Some(elf::DT_RPATH) => found.rpath = Some(text(value)?),
            Some(elf::DT_RUNPATH) => found.runpath = Some(text(value)?),
            _ => {}
        }
    }
    loaded().next().map(|_| found)
}

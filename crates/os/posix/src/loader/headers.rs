//! What an ELF file's headers ask for, checked so that loading it cannot overflow.

use alloc::vec::Vec;
use core::ops::Range;

use abi::layout::PAGE_BYTES;
use elf::abi as known;
use elf::endian::LittleEndian;
use elf::file::{Class, FileHeader, parse_ident};
use elf::segment::{ProgramHeader, SegmentTable};
use monitor::app::{APP_SPACE, Protection};

use crate::errno::{ENOEXEC, ENOMEM, Result, require};

pub const HEADER_BYTES: u64 = size_of::<elf::segment::Elf64_Phdr>() as u64;

/// Linux's limit on the table of program headers.
const MAX_TABLE_BYTES: u64 = 64 << 10;

/// A `PT_LOAD`. Its addresses are relative to where the file is loaded.
pub struct Segment {
    /// The whole pages that show the file, from `offset` on.
    pub filled: Range<u64>,
    pub offset: u64,
    /// Where the file's bytes end, and zeros start.
    pub zeros: u64,
    /// The end of its last page.
    pub end: u64,
    pub has_zeros: bool,
    pub protection: Protection,
}

pub struct Headers {
    pub is_movable: bool,
    pub entry: u64,
    /// There is at least one.
    pub segments: Vec<Segment>,
    /// The pages from the lowest segment to the highest.
    pub span: Range<u64>,
    /// The pages of the file that segments show.
    pub offsets: Range<u64>,
    /// A power of two, and at least a page.
    pub align_bytes: u64,
    /// Where the program headers are once loaded, and how many.
    pub table: (u64, u64),
    /// The bytes of the file that name its interpreter.
    pub interpreter: Option<Range<u64>>,
    pub wants_executable_stack: bool,
}

fn page_of(address: u64) -> u64 {
    address & !(PAGE_BYTES - 1)
}

impl Segment {
    fn new(header: &ProgramHeader, file_bytes: u64) -> Result<Self> {
        let &ProgramHeader { p_offset, p_vaddr, p_filesz, p_memsz, p_flags, .. } = header;
        require(p_filesz <= p_memsz, ENOEXEC)?;
        require(p_vaddr.saturating_add(p_memsz) <= APP_SPACE.end, ENOMEM)?;
        if p_filesz > 0 {
            require(p_offset % PAGE_BYTES == p_vaddr % PAGE_BYTES, ENOEXEC)?;
            require(p_offset.saturating_add(p_filesz) <= file_bytes, ENOEXEC)?;
        }
        let mut protection = Protection::empty();
        protection.set(Protection::READ, p_flags & (known::PF_R | known::PF_W | known::PF_X) != 0);
        protection.set(Protection::WRITE, p_flags & known::PF_W != 0);
        protection.set(Protection::EXECUTE, p_flags & known::PF_X != 0);
        let (start, zeros) = (page_of(p_vaddr), p_vaddr + p_filesz);
        Ok(Self {
            filled: start..if p_filesz > 0 { zeros.next_multiple_of(PAGE_BYTES) } else { start },
            offset: page_of(p_offset),
            zeros,
            end: (p_vaddr + p_memsz).next_multiple_of(PAGE_BYTES),
            has_zeros: p_filesz < p_memsz,
            protection,
        })
    }
}

fn hull(ranges: impl Iterator<Item = Range<u64>>) -> Result<Range<u64>> {
    ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).ok_or(ENOEXEC)
}

impl Headers {
    /// `head` is the start of a file of `file_bytes`, and `read` gives all of any other range of it.
    pub fn parse(
        head: &[u8],
        file_bytes: u64,
        read: impl FnOnce(Range<u64>) -> Result<Vec<u8>>,
    ) -> Result<Self> {
        let (identity, rest) = head.split_at_checked(known::EI_NIDENT).ok_or(ENOEXEC)?;
        let file = parse_ident::<LittleEndian>(identity)
            .and_then(|identity| FileHeader::parse_tail(identity, rest))
            .map_err(|_| ENOEXEC)?;
        require(file.class == Class::ELF64 && file.e_machine == known::EM_X86_64, ENOEXEC)?;
        require([known::ET_EXEC, known::ET_DYN].contains(&file.e_type), ENOEXEC)?;
        let table_bytes = u64::from(file.e_phnum) * HEADER_BYTES;
        require(
            u64::from(file.e_phentsize) == HEADER_BYTES && table_bytes <= MAX_TABLE_BYTES,
            ENOEXEC,
        )?;
        let place = file.e_phoff..file.e_phoff.saturating_add(table_bytes);
        require(place.end <= file_bytes, ENOEXEC)?;
        let elsewhere;
        let table = match head.get(place.start as usize..place.end as usize) {
            Some(bytes) => bytes,
            None => {
                elsewhere = read(place)?;
                &elsewhere
            }
        };
        let table = SegmentTable::new(LittleEndian, Class::ELF64, table);
        let of_kind = |kind| table.iter().filter(move |header| header.p_type == kind);

        let mut segments = Vec::new();
        segments.try_reserve_exact(of_kind(known::PT_LOAD).count())?;
        for header in of_kind(known::PT_LOAD).filter(|header| header.p_memsz > 0) {
            segments.push(Segment::new(&header, file_bytes)?);
        }
        let filled = segments.iter().filter(|it| !it.filled.is_empty());
        let table_address = of_kind(known::PT_LOAD).find_map(|it| {
            let skipped =
                file.e_phoff.checked_sub(it.p_offset).filter(|&bytes| bytes < it.p_filesz)?;
            Some(it.p_vaddr.wrapping_add(skipped))
        });
        let aligns = of_kind(known::PT_LOAD).map(|it| it.p_align).filter(|it| it.is_power_of_two());
        Ok(Self {
            is_movable: file.e_type == known::ET_DYN,
            entry: file.e_entry,
            span: hull(segments.iter().map(|it| it.filled.start..it.end))?,
            offsets: hull(
                filled.map(|it| it.offset..it.offset + (it.filled.end - it.filled.start)),
            )?,
            align_bytes: aligns.fold(PAGE_BYTES, u64::max),
            table: (table_address.unwrap_or(0), file.e_phnum.into()),
            interpreter: of_kind(known::PT_INTERP)
                .next()
                .map(|it| it.p_offset..it.p_offset.saturating_add(it.p_filesz)),
            wants_executable_stack: of_kind(known::PT_GNU_STACK)
                .any(|it| it.p_flags & known::PF_X != 0),
            segments,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The headers of this very program.
    fn own_head() -> (Vec<u8>, u64) {
        use std::io::Read;
        let mut file = std::fs::File::open("/proc/self/exe").unwrap();
        let mut head = alloc::vec![0; 1024];
        file.read_exact(&mut head).unwrap();
        (head, file.metadata().unwrap().len())
    }

    fn parse(head: &[u8], file_bytes: u64) -> Result<Headers> {
        Headers::parse(head, file_bytes, |range| {
            Ok(alloc::vec![1; (range.end - range.start) as usize])
        })
    }

    #[test]
    fn a_real_program_is_accepted_unless_it_is_cut_short() {
        let (head, file_bytes) = own_head();
        let headers = parse(&head, file_bytes).unwrap();
        assert!(headers.span.contains(&headers.entry) && headers.interpreter.is_some());
        assert_eq!(parse(&head, headers.offsets.end - PAGE_BYTES).err(), Some(ENOEXEC));
        assert!((0..64).all(|length| parse(&head[..length], file_bytes).err() == Some(ENOEXEC)));
    }

    proptest! {
        #[test]
        fn damaged_headers_are_refused_or_stay_within_bounds(
            damage in prop::collection::vec(
                (0..128usize, prop_oneof![any::<u64>(), 0..1u64 << 24, u64::MAX - 8192..=u64::MAX]),
                1..4,
            ),
        ) {
            let (mut head, file_bytes) = own_head();
            for (word, value) in damage {
                head[word * 8..][..8].copy_from_slice(&value.to_le_bytes());
            }
            if let Ok(Headers { segments, span, offsets, .. }) = parse(&head, file_bytes) {
                prop_assert!(span.end <= APP_SPACE.end && offsets.end < file_bytes + PAGE_BYTES);
                for it in segments {
                    let bounds = [span.start, it.filled.start, it.filled.end, it.end, span.end];
                    prop_assert!(bounds.is_sorted() && it.zeros <= it.end);
                }
            }
        }
    }
}

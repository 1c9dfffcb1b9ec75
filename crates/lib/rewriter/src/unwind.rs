//! Finds functions through an ELF file's `.eh_frame` (Linux Standard Base Core, section 10.6).

use alloc::vec::Vec;

use gimli::{BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset, UnwindSection};
use object::LittleEndian as Order;
use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, SectionHeader64};
use object::pod::{self, Pod};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader};

use crate::{File, MAX_CANDIDATES, push, zeros};

const MAX_TABLE_BYTES: u64 = 32 << 20;
/// Of headers, section names and dynamic entries. Each is a few KiB in a real file.
const MAX_LIST_BYTES: u64 = 256 << 10;
const MAX_CODE_SEGMENTS: usize = 16;
/// Each function's entry has its common entry parsed anew, so a long one would cost much.
const MAX_COMMON_ENTRY_BYTES: u32 = 256;
/// The start of `.eh_frame_hdr`, up to its table.
const INDEX_HEAD_BYTES: u64 = 20;

type Segment = ProgramHeader64<Order>;

/// A function, by its offsets in the code.
#[derive(Clone, Copy)]
pub struct Extent {
    pub start: usize,
    pub end: usize,
    /// The unwinder enters it, at places that no instruction names.
    pub has_landing_pads: bool,
}

struct Table {
    address: u64,
    offset: u64,
    bytes: u64,
}

/// The wanted ones among those that lie wholly in the code, sorted.
pub fn functions(
    file: &impl File,
    code_offset: u64,
    code_bytes: usize,
    is_wanted: impl Fn(usize, usize) -> bool,
) -> Option<Vec<Extent>> {
    let head = read(file, 0, size_of::<FileHeader64<Order>>() as u64, MAX_LIST_BYTES)?;
    let header = FileHeader64::<Order>::parse(&*head).ok().filter(|it| it.is_little_endian())?;
    let segments = list::<Segment>(file, header.e_phoff(Order), header.e_phnum(Order))?;
    let segments = items::<Segment>(&segments);
    if header.e_machine(Order) != elf::EM_X86_64 || has_text_relocations(file, segments)? {
        return None;
    }
    let table = by_section(file, header).or_else(|| by_segment(file, segments))?;
    let bytes = read(file, table.offset, table.bytes, MAX_TABLE_BYTES)?;
    let is_code = |it: &&Segment| it.p_flags(Order) & (elf::PF_X | elf::PF_W) == elf::PF_X;
    let code = Vec::from_iter(segments.iter().filter(is_code).take(MAX_CODE_SEGMENTS));

    let frames = EhFrame::new(&bytes, gimli::LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(table.address);
    let common_entry = |frames: &EhFrame<_>, bases: &_, at: EhFrameOffset| match bytes
        .get(at.0..)
        .and_then(|it| it.first_chunk())
        .map(|it| u32::from_le_bytes(*it))
    {
        Some(..=MAX_COMMON_ENTRY_BYTES) => frames.cie_from_offset(bases, at),
        _ => Err(gimli::Error::BadLength),
    };
    let (mut entries, mut found) = (frames.entries(&bases), Vec::new());
    while let Some(entry) = entries.next().ok().flatten().filter(|_| found.len() < MAX_CANDIDATES) {
        let CieOrFde::Fde(entry) = entry else { continue };
        // Unwinders know the return from a signal by its very bytes.
        let Some(entry) = entry.parse(common_entry).ok().filter(|it| !it.is_signal_trampoline())
        else {
            continue;
        };
        let extent = code.iter().find_map(|segment| {
            let (offset, room) = place_in(segment, entry.initial_address())?;
            let start = offset.checked_sub(code_offset)? as usize;
            let end = start.checked_add(entry.len() as usize)?;
            let has_landing_pads = entry.lsda().is_some();
            (entry.len() <= room && end <= code_bytes).then_some(Extent {
                start,
                end,
                has_landing_pads,
            })
        });
        if let Some(extent) = extent.filter(|it| is_wanted(it.start, it.end)) {
            push(&mut found, extent)?;
        }
    }
    found.sort_unstable_by_key(|it| it.start);
    Some(found)
}

/// The offset in the file of `address`, and how much of the segment is left there.
fn place_in(segment: &Segment, address: u64) -> Option<(u64, u64)> {
    let within = address.checked_sub(segment.p_vaddr(Order))?;
    let room = segment.p_filesz(Order).checked_sub(within).filter(|&room| room > 0)?;
    let offset = segment.p_offset(Order).checked_add(within)?;
    (segment.p_type(Order) == elf::PT_LOAD).then_some((offset, room))
}

/// If so, the dynamic linker writes into instructions, and they have to stay where they are.
fn has_text_relocations(file: &impl File, segments: &[Segment]) -> Option<bool> {
    let Some(dynamic) = segments.iter().find(|it| it.p_type(Order) == elf::PT_DYNAMIC) else {
        return Some(false);
    };
    let entries = read(file, dynamic.p_offset(Order), dynamic.p_filesz(Order), MAX_LIST_BYTES)?;
    Some(items::<Dyn64<Order>>(&entries).iter().any(|entry| match entry.tag32(Order) {
        Some(elf::DT_FLAGS) => entry.d_val(Order) & u64::from(elf::DF_TEXTREL) != 0,
        tag => tag == Some(elf::DT_TEXTREL),
    }))
}

/// A static program has no other way to its tables.
fn by_section(file: &impl File, header: &FileHeader64<Order>) -> Option<Table> {
    type Section = SectionHeader64<Order>;
    let sections = list::<Section>(file, header.e_shoff(Order), header.e_shnum(Order))?;
    let sections = items::<Section>(&sections);
    let (offset, bytes) = sections.get(usize::from(header.e_shstrndx(Order)))?.file_range(Order)?;
    let names = read(file, offset, bytes, MAX_LIST_BYTES)?;
    let section = sections.iter().find(|it| {
        names.get(it.sh_name(Order) as usize..).is_some_and(|it| it.starts_with(b".eh_frame\0"))
    })?;
    let (offset, bytes) = section.file_range(Order)?;
    Some(Table { address: section.sh_addr(Order), offset, bytes })
}

/// The index does not say how long the tables are. They end in a zero, within their segment.
fn by_segment(file: &impl File, segments: &[Segment]) -> Option<Table> {
    let index = segments.iter().find(|it| it.p_type(Order) == elf::PT_GNU_EH_FRAME)?;
    let head = read(file, index.p_offset(Order), INDEX_HEAD_BYTES, INDEX_HEAD_BYTES)?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(index.p_vaddr(Order));
    let head = EhFrameHdr::new(&head, gimli::LittleEndian).parse(&bases, 8).ok()?;
    let address = head.eh_frame_ptr().direct().ok()?;
    let (offset, room) = segments.iter().find_map(|it| place_in(it, address))?;
    Some(Table { address, offset, bytes: room.min(MAX_TABLE_BYTES) })
}

fn read(file: &impl File, offset: u64, bytes: u64, most: u64) -> Option<Vec<u8>> {
    offset.checked_add(bytes).filter(|_| bytes <= most)?;
    let mut buffer = zeros(bytes as usize)?;
    file.read_at(offset, &mut buffer).then_some(buffer)
}

fn list<T>(file: &impl File, offset: u64, count: u16) -> Option<Vec<u8>> {
    read(file, offset, u64::from(count) * size_of::<T>() as u64, MAX_LIST_BYTES)
}

fn items<T: Pod>(bytes: &[u8]) -> &[T] {
    pod::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(items, _)| items)
}

//! Mapping memory.

use abi::layout::PAGE_BYTES;
use linux_raw_sys::general as linux;
use monitor::app::Protection;

use crate::errno::*;
use crate::file::{Node, OpenFile};
use crate::memory::{
    Area, Backing, Placement, SharedMemory, Zone, page_range, require_not_writable_code,
    total_bytes, whole_pages,
};
use crate::thread::Thread;

/// The flags that `MAP_SHARED_VALIDATE` accepts.
const KNOWN_FLAGS: u32 = linux::MAP_TYPE
    | linux::MAP_FIXED
    | linux::MAP_ANONYMOUS
    | linux::MAP_32BIT
    | linux::MAP_GROWSDOWN
    | linux::MAP_DENYWRITE
    | linux::MAP_EXECUTABLE
    | linux::MAP_LOCKED
    | linux::MAP_NORESERVE
    | linux::MAP_POPULATE
    | linux::MAP_NONBLOCK
    | linux::MAP_STACK;

const ACCESS_BITS: u32 = linux::PROT_READ | linux::PROT_WRITE | linux::PROT_EXEC;

fn protection_of(bits: u32) -> Result<Protection> {
    let mut protection = Protection::empty();
    // The CPU has no page that can be written or run but not read.
    protection.set(Protection::READ, bits & ACCESS_BITS != 0);
    protection.set(Protection::WRITE, bits & linux::PROT_WRITE != 0);
    protection.set(Protection::EXECUTE, bits & linux::PROT_EXEC != 0);
    require_not_writable_code(protection).map(|()| protection)
}

fn placement(address: u64, bytes: u64, protection: Protection, flags: u32) -> Placement {
    const MAX_LIBRARY_BYTES: u64 = 256 << 20;
    let has = |flag: u32| flags & flag != 0;
    // For a library with a large alignment, a dynamic linker first reserves plain, empty pages.
    let may_be_library = if has(linux::MAP_ANONYMOUS) {
        protection.is_empty()
            && !has(linux::MAP_NORESERVE | linux::MAP_STACK)
            && bytes <= MAX_LIBRARY_BYTES
    } else {
        flags & linux::MAP_TYPE == linux::MAP_PRIVATE
    };
    match () {
        () if has(linux::MAP_FIXED_NOREPLACE) => Placement::Exactly(address),
        () if has(linux::MAP_FIXED) => Placement::Replacing(address),
        () if has(linux::MAP_32BIT) => Placement::Near(address, Zone::Low),
        () if may_be_library => Placement::Near(address, Zone::Code),
        () => Placement::Near(address, Zone::General),
    }
}

fn is_zero_device(file: &OpenFile) -> bool {
    const ZERO: u64 = crate::file::device::ZERO as u64;
    file.object
        .status()
        .is_ok_and(|it| it.mode & linux::S_IFMT == linux::S_IFCHR && it.special_device == ZERO)
}

pub fn mmap(
    thread: &Thread,
    address: u64,
    bytes: u64,
    bits: u32,
    flags: u32,
    descriptor: i32,
    offset: u64,
) -> Result<u64> {
    require(offset.is_multiple_of(PAGE_BYTES), EINVAL)?;
    let file = (flags & linux::MAP_ANONYMOUS == 0).then(|| thread.file(descriptor)).transpose()?;
    require(!file.as_ref().is_some_and(|file| file.has(linux::O_PATH)), EBADF)?;
    require(bytes > 0, EINVAL)?;
    // As on a Linux that has set no huge pages aside.
    require(flags & linux::MAP_HUGETLB == 0, if file.is_some() { EINVAL } else { ENOMEM })?;
    let is_shared = match flags & linux::MAP_TYPE {
        linux::MAP_PRIVATE => false,
        linux::MAP_SHARED => true,
        linux::MAP_SHARED_VALIDATE if file.is_some() => {
            require(flags & !KNOWN_FLAGS == 0, EOPNOTSUPP).map(|()| true)?
        }
        _ => return Err(EINVAL),
    };
    require(flags & linux::MAP_GROWSDOWN == 0 || file.is_none() && !is_shared, EINVAL)?;
    let protection = protection_of(bits)?;
    let overcommit = flags & (linux::MAP_NORESERVE | linux::MAP_STACK) != 0;
    let mut memory = thread.memory();
    let range = memory.place(placement(address, bytes, protection, flags), bytes)?;
    let (start, bytes) = (range.start, range.end - range.start);

    if let Some(file) = &file {
        file.require_readable().map_err(|_| EACCES)?;
    }
    let is_regular = |file: &OpenFile| file.downcast::<Node>().is_some_and(Node::is_regular);
    match file {
        Some(file) if is_regular(&file) => {
            require(offset.saturating_add(bytes) <= vfs::MAX_FILE_BYTES, EOVERFLOW)?;
            if is_shared {
                memory.map_shared_file(range.clone(), protection, file, offset)?;
            } else {
                memory.map_file(range.clone(), protection, file, offset)?;
            }
        }
        Some(file) if !is_zero_device(&file) => return Err(ENODEV),
        _ if is_shared => {
            require(overcommit || bytes <= total_bytes()?, ENOMEM)?;
            let backing = Backing::Shared(SharedMemory::new(bytes, b"/dev/zero (deleted)")?);
            memory.map(range.clone(), Area::showing(backing, 0, start, protection), true)?;
        }
        _ => memory.map(range.clone(), Area::anonymous(protection), overcommit)?,
    }
    // On Linux too, a failure of either goes unreported.
    if flags & linux::MAP_LOCKED != 0 {
        let _ = super::paging::lock(&mut memory, range, true);
    } else if flags & (linux::MAP_POPULATE | linux::MAP_ANONYMOUS | linux::MAP_NONBLOCK)
        == linux::MAP_POPULATE | linux::MAP_ANONYMOUS
    {
        let _ = memory.populate(range);
    }
    Ok(start)
}

pub fn munmap(thread: &Thread, address: u64, bytes: u64) -> Result<()> {
    use monitor::app::APP_SPACE;
    require(bytes > 0 && address.is_multiple_of(PAGE_BYTES), EINVAL)?;
    let end = whole_pages(bytes).ok().and_then(|bytes| address.checked_add(bytes)).ok_or(EINVAL)?;
    require(end <= APP_SPACE.end, EINVAL)?;
    let range = address.max(APP_SPACE.start)..end;
    if range.is_empty() { Ok(()) } else { thread.memory().unmap(range) }
}

pub fn mprotect(thread: &Thread, address: u64, bytes: u64, bits: u32) -> Result<()> {
    require(address.is_multiple_of(PAGE_BYTES), EINVAL)?;
    if bytes == 0 {
        return Ok(());
    }
    require(bits & !(ACCESS_BITS | linux::PROT_SEM | linux::PROT_GROWSDOWN) == 0, EINVAL)?;
    let (protection, mut range) = (protection_of(bits)?, page_range(address, bytes)?);
    let mut memory = thread.memory();
    if bits & linux::PROT_GROWSDOWN != 0 {
        let (found, _) = memory.areas().at(address).ok_or(ENOMEM)?;
        require(memory.main_stack().contains(&address), EINVAL)?;
        range.start = found.start;
    }
    memory.protect(range, protection)
}

pub fn pkey_mprotect(thread: &Thread, address: u64, bytes: u64, bits: u32, key: i32) -> Result<()> {
    require(key == -1, EINVAL)?;
    mprotect(thread, address, bytes, bits)
}

/// The keys are the walls' own.
pub fn pkey_alloc(_: &Thread, flags: u64, rights: u64) -> Result<i32> {
    let is_valid = flags == 0 && rights & !u64::from(linux::PKEY_ACCESS_MASK) == 0;
    Err(if is_valid { ENOSPC } else { EINVAL })
}

pub fn pkey_free(_: &Thread) -> Result<()> {
    Err(EINVAL)
}

pub fn mremap(
    thread: &Thread,
    address: u64,
    old_bytes: u64,
    new_bytes: u64,
    flags: u32,
    new_address: u64,
) -> Result<u64> {
    let has = |flag: u32| flags & flag != 0;
    let must_move = has(linux::MREMAP_FIXED | linux::MREMAP_DONTUNMAP);
    require(
        !has(!(linux::MREMAP_MAYMOVE | linux::MREMAP_FIXED | linux::MREMAP_DONTUNMAP)),
        EINVAL,
    )?;
    require(has(linux::MREMAP_MAYMOVE) || !must_move, EINVAL)?;
    require(!has(linux::MREMAP_DONTUNMAP) || old_bytes == new_bytes, EINVAL)?;
    let new_bytes = whole_pages(new_bytes).ok().filter(|&bytes| bytes > 0).ok_or(EINVAL)?;
    let whole = page_range(address, old_bytes)
        .map_err(|error| if error == ENOMEM { EFAULT } else { error })?;
    let old = whole.start..whole.end.min(whole.start.saturating_add(new_bytes));
    let mut memory = thread.memory();
    if !must_move && old.end - old.start == new_bytes {
        memory.areas().at(old.start).ok_or(EFAULT)?;
        if old.end < whole.end {
            memory.unmap(old.end..whole.end)?;
        }
        return Ok(old.start);
    }
    let area = memory.single_mapping(&old)?;
    // With no old size, the call makes a second mapping of the same pages.
    require(!old.is_empty() || area.is_shared(), EINVAL)?;
    if !must_move
        && !old.is_empty()
        && let Ok(grown) = page_range(old.start, new_bytes)
        && memory.areas().is_free(old.end..grown.end)
    {
        return memory.extend(old.end..grown.end, area).map(|()| old.start);
    }
    require(has(linux::MREMAP_MAYMOVE), ENOMEM)?;
    memory.require_movable(old.clone())?;
    let new = if has(linux::MREMAP_FIXED) {
        let new = page_range(new_address, new_bytes).map_err(|_| EINVAL)?;
        require(new.end <= whole.start || whole.end.max(whole.start + 1) <= new.start, EINVAL)?;
        memory.unmap(new.clone())?;
        new
    } else {
        // Whatever grows once grows again. Room above it spares most of those moves.
        let free = |bytes| memory.areas().find_free(Zone::General, bytes);
        let start = free(new_bytes.saturating_mul(2)).or_else(|| free(new_bytes)).ok_or(ENOMEM)?;
        start..start + new_bytes
    };
    memory.copy_mapping(old, new.clone())?;
    if has(linux::MREMAP_DONTUNMAP) {
        memory.discard(whole)?;
    } else if !whole.is_empty() {
        memory.unmap(whole)?;
    }
    Ok(new.start)
}

pub fn brk(thread: &Thread, wanted: u64) -> Result<u64> {
    Ok(thread.memory().set_break(wanted))
}

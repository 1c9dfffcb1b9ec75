//! Mapping memory.

use core::ops::Range;

use abi::layout::PAGE_BYTES;
use linux_raw_sys::general as linux;
use monitor::app::Protection;

use crate::errno::*;
use crate::file::{Node, Object};
use crate::memory::{
    AddressSpace, Area, Backing, CHUNK_BYTES, Pointer, READ_WRITE, page_range, views, whole_pages,
};
use crate::thread::Thread;

fn protection_of(bits: u32) -> Result<Protection> {
    require(bits & !(linux::PROT_READ | linux::PROT_WRITE | linux::PROT_EXEC) == 0, EINVAL)?;
    let mut protection = Protection::empty();
    // The CPU has no page that can be written or run but not read.
    protection.set(Protection::READ, bits != 0);
    protection.set(Protection::WRITE, bits & linux::PROT_WRITE != 0);
    protection.set(Protection::EXECUTE, bits & linux::PROT_EXEC != 0);
    require(!protection.contains(Protection::WRITE | Protection::EXECUTE), EACCES)?;
    Ok(protection)
}

/// Chooses the pages for a new mapping.
fn place(memory: &AddressSpace, address: u64, bytes: u64, flags: u32) -> Result<Range<u64>> {
    if flags & (linux::MAP_FIXED | linux::MAP_FIXED_NOREPLACE) != 0 {
        let range = page_range(address, bytes)?;
        require(
            flags & linux::MAP_FIXED_NOREPLACE == 0 || memory.areas().is_free(range.clone()),
            EEXIST,
        )?;
        return Ok(range);
    }
    match page_range(address & !(PAGE_BYTES - 1), bytes) {
        Ok(hint) if memory.areas().is_free(hint.clone()) => Ok(hint),
        _ => page_range(memory.areas().find_free(whole_pages(bytes)?).ok_or(ENOMEM)?, bytes),
    }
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
    require(bytes > 0 && offset.is_multiple_of(PAGE_BYTES), EINVAL)?;
    require(flags & (linux::MAP_HUGETLB | linux::MAP_32BIT | linux::MAP_GROWSDOWN) == 0, EINVAL)?;
    let protection = protection_of(bits)?;
    let is_shared = match flags & linux::MAP_TYPE {
        linux::MAP_PRIVATE => false,
        linux::MAP_SHARED | linux::MAP_SHARED_VALIDATE => true,
        _ => return Err(EINVAL),
    };
    let overcommit = flags & (linux::MAP_NORESERVE | linux::MAP_STACK) != 0;
    let mut memory = thread.memory();
    let range = place(&memory, address, bytes, flags)?;
    if flags & linux::MAP_ANONYMOUS != 0 {
        let backing = if is_shared { Backing::Shared } else { Backing::Anonymous };
        memory.map(range.clone(), Area { protection, backing }, overcommit)?;
        return Ok(range.start);
    }

    let file = thread.file(descriptor)?;
    let node = file.downcast::<Node>().filter(|it| it.kind == vfs::Kind::File).ok_or(ENODEV)?;
    file.require_readable().map_err(|_| EACCES)?;
    require(offset.saturating_add(range.end - range.start) <= vfs::MAX_FILE_BYTES, EOVERFLOW)?;
    if is_shared {
        views::allow(&file, protection)?;
    }
    // Only the part that the file fills takes memory now, so only that has to fit.
    let filled_bytes = node.status()?.bytes.saturating_sub(offset).min(range.end - range.start);
    require(filled_bytes <= monitor::memory()?.free_bytes, ENOMEM)?;
    let backing = if is_shared { Backing::SharedFile } else { Backing::File };
    memory.map(range.clone(), Area { protection: READ_WRITE, backing }, true)?;
    let loaded = (0..filled_bytes).step_by(CHUNK_BYTES).try_for_each(|done| {
        let step_bytes = CHUNK_BYTES.min((filled_bytes - done) as usize);
        node.read_at(offset + done, memory.bytes_mut(Pointer::new(range.start + done), step_bytes)?)
            .map(drop)
    });
    let mut ready = loaded.and_then(|()| memory.protect(range.clone(), protection));
    if is_shared {
        ready = ready.and_then(|()| memory.share(range.clone(), file, offset));
    }
    match ready {
        Ok(()) => Ok(range.start),
        Err(error) => memory.unmap(range).and(Err(error)),
    }
}

pub fn munmap(thread: &Thread, address: u64, bytes: u64) -> Result<()> {
    require(bytes > 0, EINVAL)?;
    thread.memory().unmap(page_range(address, bytes).map_err(|_| EINVAL)?)
}

pub fn mprotect(thread: &Thread, address: u64, bytes: u64, bits: u32) -> Result<()> {
    let (protection, range) = (protection_of(bits)?, page_range(address, bytes)?);
    if range.is_empty() { Ok(()) } else { thread.memory().protect(range, protection) }
}

pub fn mremap(
    thread: &Thread,
    address: u64,
    old_bytes: u64,
    new_bytes: u64,
    flags: u32,
) -> Result<u64> {
    require(flags & !linux::MREMAP_MAYMOVE == 0 && old_bytes > 0 && new_bytes > 0, EINVAL)?;
    let old = page_range(address, old_bytes)
        .map_err(|error| if error == ENOMEM { EFAULT } else { error })?;
    let new_bytes = whole_pages(new_bytes)?;
    let mut memory = thread.memory();
    let (_, area) =
        memory.areas().at(old.start).filter(|(found, _)| old.end <= found.end).ok_or(EFAULT)?;
    let in_place = page_range(old.start, new_bytes).map(|range| range.end);
    match in_place {
        Ok(end) if end == old.end => {}
        Ok(end) if end < old.end => memory.unmap(end..old.end)?,
        // The file that would supply the new pages is not remembered.
        _ if matches!(area.backing, Backing::File | Backing::SharedFile) => return Err(ENOMEM),
        Ok(end) if memory.areas().is_free(old.end..end) => memory.map(old.end..end, area, false)?,
        _ if flags == linux::MREMAP_MAYMOVE => return memory.relocate(old, area, new_bytes),
        _ => return Err(ENOMEM),
    }
    Ok(old.start)
}

fn mapped_range(memory: &AddressSpace, address: u64, bytes: u64) -> Result<Range<u64>> {
    let range = page_range(address, bytes)?;
    require(memory.areas().all(range.clone(), |_| true), ENOMEM)?;
    Ok(range)
}

pub fn madvise(thread: &Thread, address: u64, bytes: u64, advice: u32) -> Result<()> {
    let mut memory = thread.memory();
    let mut range = mapped_range(&memory, address, bytes)?;
    match advice {
        linux::MADV_DONTNEED | linux::MADV_FREE => {
            require(
                memory.areas().all(range.clone(), |area| area.backing != Backing::File),
                EINVAL,
            )?;
            while !range.is_empty()
                && let Some((found, area)) = memory.areas().at(range.start)
            {
                if area.backing == Backing::Anonymous {
                    memory.discard(range.start..found.end.min(range.end))?;
                }
                range.start = found.end;
            }
            Ok(())
        }
        linux::MADV_NORMAL
        | linux::MADV_RANDOM
        | linux::MADV_SEQUENTIAL
        | linux::MADV_WILLNEED
        | linux::MADV_NOHUGEPAGE
        | linux::MADV_DONTDUMP
        | linux::MADV_DODUMP => Ok(()),
        _ => Err(EINVAL),
    }
}

pub fn msync(thread: &Thread, address: u64, bytes: u64, flags: u32) -> Result<()> {
    require(flags & !(linux::MS_ASYNC | linux::MS_INVALIDATE | linux::MS_SYNC) == 0, EINVAL)?;
    require(flags & linux::MS_ASYNC == 0 || flags & linux::MS_SYNC == 0, EINVAL)?;
    let memory = thread.memory();
    memory.write_back(&mapped_range(&memory, address, bytes)?, flags & linux::MS_SYNC != 0)
}

pub fn brk(thread: &Thread, wanted: u64) -> Result<u64> {
    Ok(thread.memory().set_break(wanted))
}

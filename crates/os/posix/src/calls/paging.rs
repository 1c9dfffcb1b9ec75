//! Advice on mapped pages, and copies between processes.

use core::ops::Range;

use abi::layout::PAGE_BYTES;
use linux_raw_sys::general as linux;
use monitor::app::Protection;

use crate::credentials::Credentials;
use crate::errno::*;
use crate::layouts::IoVector;
use crate::memory::{AddressSpace, Area, Backing, Buffers, Pointer, Traits, whole_pages};
use crate::process;
use crate::thread::Thread;

/// Whole pages, which may be the linked program's or nobody's.
fn pages(address: u64, bytes: u64) -> Result<Range<u64>> {
    require(address.is_multiple_of(PAGE_BYTES), EINVAL)?;
    Ok(address..address.checked_add(whole_pages(bytes)?).ok_or(ENOMEM)?)
}

fn require_mapped(memory: &AddressSpace, range: &Range<u64>) -> Result<()> {
    let mut next = range.start;
    for (part, _) in memory.areas().within(range.clone()) {
        // The linked program's parts need not start or end with a page.
        require(part.start - part.start % PAGE_BYTES <= next, ENOMEM)?;
        next = whole_pages(part.end)?;
    }
    require(next == range.end, ENOMEM)
}

pub fn madvise(thread: &Thread, address: u64, bytes: u64, advice: u32) -> Result<()> {
    let range = pages(address, bytes).map_err(|_| EINVAL)?;
    let mut memory = thread.memory();
    let all = |accept: fn(&Area) -> bool, error| {
        require(memory.areas().within(range.clone()).all(|(_, area)| accept(area)), error)
    };
    let is_unlocked = |area: &Area| !area.traits.contains(Traits::LOCKED);
    // As on Linux, the advice is applied to what is mapped, and a hole is reported afterwards.
    match advice {
        linux::MADV_DONTNEED => {
            all(is_unlocked, EINVAL)?;
            memory.discard(range.clone())?;
        }
        linux::MADV_DONTNEED_LOCKED => memory.discard(range.clone())?,
        linux::MADV_FREE => {
            all(is_unlocked, EINVAL).and(all(Area::is_anonymous, EINVAL))?;
            memory.discard(range.clone())?;
        }
        linux::MADV_REMOVE => {
            all(is_unlocked, EINVAL).and(all(|area| !area.is_anonymous(), EINVAL))?;
            all(|area| area.is_shared() && area.allows(Protection::WRITE), EACCES)?;
            for (part, area) in memory.areas().within(range.clone()) {
                let offsets = area.offsets_of(&part);
                match &area.backing {
                    Backing::Shared(it) => {
                        it.object.discard(offsets.start, part.end - part.start)?
                    }
                    Backing::SharedFile(mapping) => mapping.erase(offsets)?,
                    _ => {}
                }
            }
        }
        linux::MADV_DONTFORK | linux::MADV_DOFORK => {
            all(|area| area.backing != Backing::Image, EINVAL)?;
            memory.set_traits(range.clone(), Traits::NOT_FORKED, advice == linux::MADV_DONTFORK)?;
        }
        linux::MADV_WIPEONFORK => {
            all(Area::is_anonymous, EINVAL)?;
            memory.set_traits(range.clone(), Traits::WIPED_ON_FORK, true)?;
        }
        linux::MADV_KEEPONFORK => memory.set_traits(range.clone(), Traits::WIPED_ON_FORK, false)?,
        linux::MADV_POPULATE_READ => all(|area| !area.protection.is_empty(), EINVAL)?,
        linux::MADV_POPULATE_WRITE => {
            all(|area| area.protection.contains(Protection::WRITE), EINVAL)?;
            memory.populate(range.clone())?;
        }
        linux::MADV_HUGEPAGE | linux::MADV_NOHUGEPAGE => {
            let is_wanted = advice == linux::MADV_HUGEPAGE;
            for (part, _) in memory.areas().within(range.clone()).filter(|it| it.1.is_anonymous()) {
                // It is only advice, which a host may have no way to take.
                let _ =
                    memory.space().prefer_large_pages(part.start, part.end - part.start, is_wanted);
            }
        }
        linux::MADV_NORMAL
        | linux::MADV_RANDOM
        | linux::MADV_SEQUENTIAL
        | linux::MADV_WILLNEED
        | linux::MADV_COLD
        | linux::MADV_PAGEOUT
        | linux::MADV_DONTDUMP
        | linux::MADV_DODUMP => {}
        _ => return Err(EINVAL),
    }
    require_mapped(&memory, &range)
}

pub fn msync(thread: &Thread, address: u64, bytes: u64, flags: u32) -> Result<()> {
    require(flags & !(linux::MS_ASYNC | linux::MS_INVALIDATE | linux::MS_SYNC) == 0, EINVAL)?;
    require(flags & linux::MS_ASYNC == 0 || flags & linux::MS_SYNC == 0, EINVAL)?;
    let (memory, range) = (thread.memory(), pages(address, bytes)?);
    let is_locked =
        memory.areas().within(range.clone()).any(|(_, area)| area.traits.contains(Traits::LOCKED));
    require(flags & linux::MS_INVALIDATE == 0 || !is_locked, EBUSY)?;
    memory.write_back(range.clone(), flags & linux::MS_SYNC != 0)?;
    require_mapped(&memory, &range)
}

/// No page is ever paged out, so a lock only has to give pages their memory.
pub fn lock(memory: &mut AddressSpace, range: Range<u64>, populate: bool) -> Result<()> {
    memory.set_traits(range.clone(), Traits::LOCKED, true)?;
    if populate { memory.populate(range).map_err(|_| EAGAIN) } else { Ok(()) }
}

/// The mapped pages that hold these bytes.
fn holding(memory: &AddressSpace, address: u64, bytes: u64) -> Result<Range<u64>> {
    let skipped = address % PAGE_BYTES;
    let range = pages(address - skipped, bytes.saturating_add(skipped)).map_err(|_| EINVAL)?;
    require_mapped(memory, &range).map(|()| range)
}

pub fn mlock(thread: &Thread, address: u64, bytes: u64) -> Result<()> {
    mlock2(thread, address, bytes, 0)
}

pub fn mlock2(thread: &Thread, address: u64, bytes: u64, flags: u32) -> Result<()> {
    require(flags & !linux::MLOCK_ONFAULT == 0, EINVAL)?;
    let mut memory = thread.memory();
    let range = holding(&memory, address, bytes)?;
    lock(&mut memory, range, flags == 0)
}

pub fn munlock(thread: &Thread, address: u64, bytes: u64) -> Result<()> {
    let mut memory = thread.memory();
    let range = holding(&memory, address, bytes)?;
    memory.set_traits(range, Traits::LOCKED, false)
}

pub fn mlockall(thread: &Thread, flags: u32) -> Result<()> {
    const WHICH: u32 = linux::MCL_CURRENT | linux::MCL_FUTURE;
    require(flags & WHICH != 0 && flags & !(WHICH | linux::MCL_ONFAULT) == 0, EINVAL)?;
    let mut memory = thread.memory();
    if flags & linux::MCL_CURRENT != 0 {
        lock(&mut memory, 0..u64::MAX, false)?;
    }
    memory.locks_new_areas = flags & linux::MCL_FUTURE != 0;
    Ok(())
}

pub fn munlockall(thread: &Thread) -> Result<()> {
    let mut memory = thread.memory();
    memory.locks_new_areas = false;
    memory.set_traits(0..u64::MAX, Traits::LOCKED, false)
}

pub fn mincore(thread: &Thread, address: u64, bytes: u64, vector: Pointer<u8>) -> Result<()> {
    let (mut memory, range) = (thread.memory(), pages(address, bytes)?);
    require_mapped(&memory, &range)?;
    memory.bytes_mut(vector, ((range.end - range.start) / PAGE_BYTES) as usize)?.fill(1);
    Ok(())
}

type Vectors = Pointer<IoVector>;

pub fn process_vm_readv(
    thread: &Thread,
    id: i32,
    own: Vectors,
    own_count: usize,
    other: Vectors,
    other_count: usize,
    flags: u64,
) -> Result<usize> {
    copy_between(thread, id, (own, own_count), (other, other_count), flags, false)
}

pub fn process_vm_writev(
    thread: &Thread,
    id: i32,
    own: Vectors,
    own_count: usize,
    other: Vectors,
    other_count: usize,
    flags: u64,
) -> Result<usize> {
    copy_between(thread, id, (own, own_count), (other, other_count), flags, true)
}

/// The check that ptrace(2) calls `PTRACE_MODE_ATTACH_REALCREDS`.
fn may_inspect(own: &Credentials, other: &Credentials) -> bool {
    own.is_privileged() || own.owns(other)
}

fn copy_between(
    thread: &Thread,
    id: i32,
    (own, own_count): (Vectors, usize),
    (other, other_count): (Vectors, usize),
    flags: u64,
    is_write: bool,
) -> Result<usize> {
    require(flags == 0, EINVAL)?;
    let mut own = Buffers::vectors(&thread.memory(), own, own_count)?;
    Buffers::vectors(&thread.memory(), other, other_count)?;
    let process = process::find(&thread.process, id)?;
    let target = process.memory().ok_or(ESRCH)?;
    require(may_inspect(&thread.credentials.borrow(), &process.credentials()), EPERM)?;

    // The two may be one space, so each is borrowed only while a page passes through here.
    let mut page = [0; PAGE_BYTES as usize];
    let mut total = 0;
    let result = (0..other_count).try_for_each(|index| {
        let IoVector { mut address, mut bytes } = thread.read(other.at(index))?;
        while bytes > 0 && own.remaining_bytes() > 0 {
            let step = bytes.min(PAGE_BYTES - address % PAGE_BYTES) as usize;
            let piece = &mut page[..step.min(own.remaining_bytes())];
            let length = piece.len();
            if is_write {
                own.take_exactly(&mut thread.memory(), piece)?;
                target.borrow().poke(address, piece)?;
            } else {
                target.borrow().peek(address, piece)?;
                own.give_exactly(&mut thread.memory(), piece)?;
            }
            (address, bytes, total) =
                (address + length as u64, bytes - length as u64, total + length);
        }
        Ok(())
    });
    if total > 0 { Ok(total) } else { result.map(|()| 0) }
}

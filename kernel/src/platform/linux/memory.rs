//! Mappings, and which of them the processes of one system share.
//!
//! In an image that can fork, the monitor and the components keep their memory in shared mappings.
//! Those are made or changed only until the first fork. It opens what could yet have been opened,
//! so that no later change has to be repeated in every process.

use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use abi::call::{Error, Protection};
use abi::hardening::Shadow;
use abi::layout::{APP_SPACE, ARENA_END, PAGE_BYTES};
use abi::plan::RegionKind;
use linux_raw_sys::errno::ENOMEM;
use linux_raw_sys::general::{
    __NR_madvise, __NR_mmap, __NR_mprotect, __NR_mremap, __NR_munmap, __NR_pkey_mprotect,
    MADV_DOFORK, MADV_DONTFORK, MADV_DONTNEED, MADV_HUGEPAGE, MADV_NOHUGEPAGE, MADV_POPULATE_READ,
    MADV_POPULATE_WRITE, MADV_REMOVE, MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE,
    MAP_SHARED, MREMAP_FIXED, MREMAP_MAYMOVE, PROT_EXEC, PROT_READ, PROT_WRITE,
};

use super::{host, usage};
use crate::memory::{READ_WRITE, region_of};
use crate::{plan, spaces};

static HAS_FORKED: AtomicBool = AtomicBool::new(false);

/// What a fork does with a mapping.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Copied,
    Shared,
    /// A thread's own, which only its process has any use for.
    Dropped,
}

fn scope(address: u64, protection: Protection) -> Scope {
    if !(APP_SPACE.end..ARENA_END).contains(&address) || !spaces::can_fork() {
        return Scope::Copied;
    }
    let roams = || {
        let last = plan().starts.len() - 1;
        plan().stacks.iter().any(|it| (it.of(0).start..it.of(last).end).contains(&address))
    };
    match (region_of(address).map(|region| region.kind), spaces::is_private(address)) {
        (Some(RegionKind::Stack), false) if roams() => Scope::Shared,
        (Some(RegionKind::Stack), _) | (Some(RegionKind::Exchange), true) => Scope::Dropped,
        (_, true) => Scope::Copied,
        // Reading a shared page takes memory, and nobody writes these.
        _ if Shadow::BOTH.contains(&address) && protection == Protection::READ => Scope::Copied,
        _ => Scope::Shared,
    }
}

/// Moves the statics that all processes will use to shared mappings. `unused` is all zeros.
///
/// # Safety
///
/// The stack must not be among them, and no signal may have a handler.
pub unsafe fn share_statics(unused: Range<u64>) {
    use RegionKind::{GateState, Public, Statics};
    let regions =
        plan().regions.iter().filter(|it| matches!(it.kind, Statics | GateState | Public));
    for region in regions.filter(|it| scope(it.span.start, READ_WRITE) == Scope::Shared) {
        let (start, bytes) = (region.span.start, region.span.bytes());
        let owner = plan().compartments.iter().find(|it| it.statics == region.span);
        let initialised = start..owner.map_or(region.span.end, |it| it.data_end);
        let (kind, place) = (MAP_SHARED | MAP_ANONYMOUS, MREMAP_MAYMOVE | MREMAP_FIXED);
        // SAFETY: the copy replaces the region with the same bytes, and nothing writes it meanwhile.
        unsafe {
            let made = host::call(__NR_mmap, [0, bytes, flags(READ_WRITE), kind.into(), u64::MAX]);
            let copy = host::require("shared memory", made);
            for page in initialised.step_by(PAGE_BYTES as usize) {
                type Page = [u8; PAGE_BYTES as usize];
                let is_unused = unused.start <= page && page + PAGE_BYTES <= unused.end;
                if region.kind == Statics && !is_unused && *(page as *const Page) != [0; _] {
                    ((copy + (page - start)) as *mut Page).copy_from(page as *const Page, 1);
                }
            }
            let moved = host::call(__NR_mremap, [copy, bytes, bytes, place.into(), start]);
            host::require("shared memory", moved);
        }
    }
}

/// The code and constants that a new process will run in the OS.
fn system_text() -> impl Iterator<Item = (Range<u64>, Protection)> {
    let app = &plan().app;
    let others = plan().regions.iter().filter(|it| ![app.code, app.constants].contains(&it.span));
    others.filter_map(|region| match region.kind {
        RegionKind::Code => Some((region.span.range(), Protection::READ | Protection::EXECUTE)),
        RegionKind::Constants => Some((region.span.range(), Protection::READ)),
        _ => None,
    })
}

/// Has each fork copy the page tables of [`system_text`], which is cheaper than the faults that
/// would fill them. Linux does so for a mapping in which a page has ever been copied.
pub fn pass_on_text() {
    for (range, protection) in system_text() {
        let set = |it| change(__NR_mprotect, range.clone(), [flags(it), 0, 0]);
        // If the host forbids writable code, forks are only slower.
        if set(protection | Protection::WRITE).is_ok() {
            let first_page = range.start..range.start + PAGE_BYTES;
            let _ = change(__NR_madvise, first_page, [MADV_POPULATE_WRITE.into(), 0, 0]);
            set(protection).expect("a whole mapping can be protected");
        }
    }
}

/// Spares each fork what Linux mapped for this process at its start, such as its first stack. The
/// monitor must have nothing of its own up there. Later processes then show no command line.
pub fn keep_host_mappings_back() {
    const TOP: Range<u64> = 0x7000_0000_0000..0x7fff_ffff_f000;
    // Linux gives the advice to all that is mapped, and then complains of the holes.
    let _ = change(__NR_madvise, TOP, [MADV_DONTFORK.into(), 0, 0]);
}

pub fn has_forked() -> bool {
    HAS_FORKED.load(Relaxed)
}

/// Runs `fork`, after which the new process has the mappings that it should.
pub fn for_fork<T>(with_memory: bool, fork: impl FnOnce() -> T) -> Result<T, Error> {
    if !has_forked() {
        let opening = |kind| matches!(kind, RegionKind::Heap | RegionKind::Exchange);
        for region in plan().regions.iter().filter(|region| opening(region.kind)) {
            if scope(region.span.start, READ_WRITE) == Scope::Shared {
                protect(region.span.range(), READ_WRITE, region.key)?;
            }
        }
        for (range, _) in system_text() {
            let _ = change(__NR_madvise, range, [MADV_POPULATE_READ.into(), 0, 0]);
        }
        HAS_FORKED.store(true, Relaxed);
    }
    if with_memory {
        return Ok(fork());
    }
    // Linux gives the advice to all that is mapped, and then complains of the holes.
    let advise = |advice: u32| _ = change(__NR_madvise, APP_SPACE, [advice.into(), 0, 0]);
    advise(MADV_DONTFORK);
    let result = fork();
    advise(MADV_DOFORK);
    Ok(result)
}

/// Applies a call to a range that holds none of the monitor's own memory, or only changes its key.
fn change(number: u32, range: Range<u64>, [a, b, c]: [u64; 3]) -> Result<(), Error> {
    // SAFETY: the monitor holds no reference into a range whose contents or protection change.
    outcome(unsafe { host::call(number, [range.start, range.end - range.start, a, b, c]) })
}

fn outcome(result: Result<u64, u32>) -> Result<(), Error> {
    match result {
        Ok(_) => Ok(()),
        Err(ENOMEM) => Err(Error::OutOfMemory),
        Err(_) => Err(Error::Invalid),
    }
}

/// For code that is not readable Linux would spend a key, unless it is told which to use.
fn flags(protection: Protection) -> u64 {
    let flag = |wanted, flag: u32| if protection.intersects(wanted) { u64::from(flag) } else { 0 };
    flag(Protection::READ, PROT_READ)
        | flag(Protection::WRITE, PROT_WRITE)
        | flag(Protection::EXECUTE, PROT_EXEC)
}

pub fn map(range: Range<u64>, protection: Protection, key: u64) -> Result<(), Error> {
    let scope = scope(range.start, protection);
    let sharing = match scope {
        Scope::Shared if has_forked() => return discard(range),
        Scope::Dropped if protection.is_empty() && spaces::ends_with_thread() => return Ok(()),
        // A reservation would only be one more thing for each fork to copy.
        Scope::Dropped if protection.is_empty() => return unmap(range),
        Scope::Shared => MAP_SHARED,
        Scope::Copied | Scope::Dropped => MAP_PRIVATE,
    };
    let kind = sharing | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE;
    change(__NR_mmap, range.clone(), [flags(protection), kind.into(), u64::MAX])?;
    if scope == Scope::Dropped {
        change(__NR_madvise, range.clone(), [MADV_DONTFORK.into(), 0, 0])
            .inspect_err(|_| remove(range.clone()))?;
    }
    give_key(range, protection, key)
}

/// Replaces a range of the application's with part of a file.
pub fn map_file(
    range: Range<u64>,
    protection: Protection,
    key: u64,
    (fd, offset): (u64, u64),
    shared: bool,
) -> Result<(), Error> {
    let kind = MAP_FIXED | MAP_NORESERVE | if shared { MAP_SHARED } else { MAP_PRIVATE };
    let arguments =
        [range.start, range.end - range.start, flags(protection), kind.into(), fd, offset];
    // SAFETY: the monitor keeps nothing in the application's memory.
    outcome(unsafe { host::map_file(arguments) })?;
    give_key(range, protection, key)
}

/// A new mapping must not be left under key 0, which every compartment can read.
fn give_key(range: Range<u64>, protection: Protection, key: u64) -> Result<(), Error> {
    if plan().keys == 0 {
        return Ok(());
    }
    protect(range.clone(), protection, key).inspect_err(|_| remove(range))
}

fn remove(mapping: Range<u64>) {
    unmap(mapping).expect("a whole mapping can be removed");
}

pub fn protect(range: Range<u64>, protection: Protection, key: u64) -> Result<(), Error> {
    if has_forked() && scope(range.start, protection) == Scope::Shared {
        return Ok(());
    }
    change(
        if plan().keys == 0 { __NR_mprotect } else { __NR_pkey_mprotect },
        range,
        [flags(protection), key, 0],
    )
}

pub fn retag(range: Range<u64>, protection: Protection, key: u64) -> Result<(), Error> {
    change(__NR_pkey_mprotect, range, [flags(protection), key, 0])
}

/// Linux tells of a mapping's protection only by refusing to back it, and of a hole by `ENOMEM`.
pub fn check_writable(range: Range<u64>) -> Result<(), Error> {
    if !usage::has_room_for(range.end - range.start) {
        return Err(Error::OutOfMemory);
    }
    change(__NR_madvise, range, [MADV_POPULATE_WRITE.into(), 0, 0]).or(Err(Error::Invalid))
}

pub fn populate(range: Range<u64>) -> Result<(), Error> {
    if !usage::has_room_for(range.end - range.start) {
        return Err(Error::OutOfMemory);
    }
    change(__NR_madvise, range, [MADV_POPULATE_WRITE.into(), 0, 0])
}

pub fn unmap(range: Range<u64>) -> Result<(), Error> {
    change(__NR_munmap, range, [0; 3])
}

/// Whether all processes have the same writable page there.
pub fn is_shared(address: u64) -> bool {
    scope(address, READ_WRITE) == Scope::Shared
}

pub fn discard(range: Range<u64>) -> Result<(), Error> {
    let scope = scope(range.start, READ_WRITE);
    let advice = if scope == Scope::Shared { MADV_REMOVE } else { MADV_DONTNEED };
    match change(__NR_madvise, range, [advice.into(), 0, 0]) {
        // Only the first process has what the plan's threads would use to call from the application.
        Err(Error::OutOfMemory) if scope == Scope::Dropped => Ok(()),
        result => result,
    }
}

pub fn prefer_large_pages(range: Range<u64>, is_wanted: bool) -> Result<(), Error> {
    let advice = if is_wanted { MADV_HUGEPAGE } else { MADV_NOHUGEPAGE };
    change(__NR_madvise, range, [advice.into(), 0, 0])
}

pub fn is_readable(address: u64) -> bool {
    let page = address / PAGE_BYTES * PAGE_BYTES;
    change(__NR_madvise, page..page + PAGE_BYTES, [MADV_POPULATE_READ.into(), 0, 0]).is_ok()
}

//! Lets the application's pages become code, and keeps `WRPKRU` and `XRSTOR` out of it.
//!
//! Code is a private copy or a frozen object, so nothing can change it once it has been scanned. A
//! page in which the scan finds anything is not made executable, but left to [`crate::stepping`].

use core::ops::Range;
use core::slice;

use abi::call::{Error, Protection};
use abi::layout::{APP_SPACE, PAGE_BYTES};
use abi::scan::key_writes;
use spin::Mutex;

use crate::memory::READ_WRITE;
use crate::platform::{Machine, Platform};
use crate::{memory, plan, spaces};

const READ_EXECUTE: Protection = Protection::READ.union(Protection::EXECUTE);

/// In one space. Debian's largest programs have a few.
const MAX_STEPPED_PAGES: usize = 256;

/// How far an unwanted sequence can reach past its first byte.
const OVERHANG_BYTES: u64 = 2;

const COPY_BYTES: usize = 64 << 10;

static COPY: Mutex<[u8; COPY_BYTES]> = Mutex::new([0; COPY_BYTES]);

/// Checks a protection for the application's memory.
pub fn protection(bits: u64) -> Result<Protection, Error> {
    let protection = Protection::from_bits(bits).ok_or(Error::Invalid)?;
    let both = protection.contains(Protection::WRITE | Protection::EXECUTE);
    if both && plan().app.writable_code == 0 {
        return Err(Error::Denied);
    }
    Ok(if protection.is_empty() { protection } else { protection | Protection::READ })
}

/// An image with no walls has no keys to guard, and one with writable code cannot guard them.
pub fn needs_scan(protection: Protection) -> bool {
    protection.contains(Protection::EXECUTE) && plan().keys != 0 && plan().app.writable_code == 0
}

/// # Safety
///
/// The range must be the application's and readable, and stay so while the bytes are in use.
unsafe fn bytes<'a>(range: Range<u64>) -> &'a [u8] {
    // SAFETY: the caller vouches for the range, and no compartment is running.
    unsafe { slice::from_raw_parts(range.start as *const u8, (range.end - range.start) as usize) }
}

pub fn protect(range: Range<u64>, protection: Protection) -> Result<(), Error> {
    let key = plan().app.key;
    let scanned = needs_scan(protection);
    if scanned {
        // That also bounds the time for which nothing else runs.
        memory::draw_allowance(range.end - range.start)?;
    }
    forget(&range);
    Machine::protect(range.clone(), if scanned { Protection::READ } else { protection }, key)?;
    if !scanned {
        return Ok(());
    }
    copy_in_place(range.clone()).and_then(|()| admit(range.clone())).map(drop).inspect_err(|_| {
        // The supervisor will go on as if the pages were what they had been, whatever that was.
        forget(&range);
        let _ = Machine::protect(range.clone(), READ_WRITE, key);
    })
}

/// Replaces readable pages with private ones that hold the same, so that they have no alias.
fn copy_in_place(range: Range<u64>) -> Result<(), Error> {
    let mut copy = COPY.lock();
    for start in range.clone().step_by(COPY_BYTES) {
        let part = start..range.end.min(start + COPY_BYTES as u64);
        let copy = &mut copy[..(part.end - start) as usize];
        // SAFETY: the caller has made the range readable.
        copy.copy_from_slice(unsafe { bytes(part.clone()) });
        Machine::map(part, READ_WRITE, plan().app.key)?;
        // SAFETY: the pages have just been mapped, and the monitor keeps nothing in them.
        unsafe { (start as *mut u8).copy_from_nonoverlapping(copy.as_ptr(), copy.len()) };
    }
    Ok(())
}

/// Makes readable pages that nothing else can write executable. Returns whether they were clean.
/// After a failure they are only readable.
pub fn admit(range: Range<u64>) -> Result<bool, Error> {
    let key = plan().app.key;
    Machine::protect(range.clone(), Protection::READ, key)?;
    let (mut clean_start, mut clean) = (range.start, true);
    let open = |run: Range<u64>| match run.is_empty() {
        true => Ok(()),
        false => Machine::protect(run, READ_EXECUTE, key),
    };
    let mut scan = || {
        for page in range.clone().step_by(PAGE_BYTES as usize) {
            let end = range.end.min(page + PAGE_BYTES + OVERHANG_BYTES);
            // SAFETY: the range is readable throughout.
            if key_writes(unsafe { bytes(page..end) }).next().is_some() {
                note_stepped(page)?;
                open(clean_start..page)?;
                (clean_start, clean) = (page + PAGE_BYTES, false);
            }
        }
        open(clean_start..range.end)
    };
    scan().inspect_err(|_| close(&range))?;
    guard_ends(range).map(|()| clean)
}

/// Deals with a sequence that lies partly in new code and partly beside it. Whatever is beside it
/// and is not readable now will be checked against it on becoming code.
pub fn guard_ends(range: Range<u64>) -> Result<(), Error> {
    let ends = [
        (range.start, range.start, range.start - 1),
        (range.end, range.end - PAGE_BYTES, range.end),
    ];
    for (boundary, own_page, outside) in ends {
        let around = boundary - OVERHANG_BYTES..boundary + OVERHANG_BYTES;
        let has_neighbour = APP_SPACE.contains(&outside) && Machine::is_readable(outside);
        // SAFETY: both sides of the boundary are readable, though a window may have one of them.
        let spans = || key_writes(unsafe { bytes(around) }).next().is_some();
        if has_neighbour && Machine::with_all_keys(spans) {
            let page = own_page..own_page + PAGE_BYTES;
            Machine::protect(page, Protection::READ, plan().app.key)
                .and_then(|()| note_stepped(own_page))
                .inspect_err(|_| close(&range))?;
        }
    }
    Ok(())
}

/// Takes back the right to run pages. That only joins mappings, unless the platform had joined
/// these to their neighbours, and if it cannot be done the run must not go on.
fn close(range: &Range<u64>) {
    forget(range);
    Machine::protect(range.clone(), Protection::READ, plan().app.key)
        .expect("code that has not passed the scan can be closed");
}

fn number(address: u64) -> u32 {
    const { assert!(APP_SPACE.end / PAGE_BYTES <= u32::MAX as u64) };
    (address / PAGE_BYTES) as u32
}

fn note_stepped(page: u64) -> Result<(), Error> {
    spaces::with_current(|space| {
        let Err(place) = space.stepped.binary_search(&number(page)) else { return Ok(()) };
        if space.stepped.len() == MAX_STEPPED_PAGES || space.stepped.try_reserve(1).is_err() {
            return Err(Error::OutOfMemory);
        }
        space.stepped.insert(place, number(page));
        Ok(())
    })
}

pub fn is_stepped(address: u64) -> bool {
    APP_SPACE.contains(&address)
        && spaces::with_current(|space| space.stepped.binary_search(&number(address)).is_ok())
}

/// For pages that are no longer code.
pub fn forget(range: &Range<u64>) {
    let numbers = number(range.start)..number(range.end);
    spaces::with_current(|space| space.stepped.retain(|page| !numbers.contains(page)));
}

//! Who owns each address, and the calls that hand out memory.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use abi::call::{Error, Protection};
use abi::layout::{APP_SPACE, EXCHANGE_SLOT_BYTES, MAX_COMPARTMENTS, PAGE_BYTES};
use abi::plan::{Compartment, MONITOR_KEY, Region, RegionKind};
use spin::Mutex;
use zerocopy::FromBytes;

use crate::platform::{Machine, Platform};
use crate::stacks::exchange_slot;
use crate::{code, hardening, plan, report, spaces, threads};

pub const READ_WRITE: Protection = Protection::READ.union(Protection::WRITE);

/// PKRU's two bits for each key (Intel SDM volume 3, section 4.6.2).
const ACCESS_DISABLED: u64 = 1;
const WRITE_DISABLED: u64 = 2;

static HEAP_BYTES: Mutex<[u64; MAX_COMPARTMENTS]> = Mutex::new([0; MAX_COMPARTMENTS]);

/// What the application may map before the platform is asked again how much is free.
static ALLOWANCE_BYTES: AtomicU64 = AtomicU64::new(0);

/// Maps the regions that are not in the ELF file. All but the pool open as they are needed.
pub fn reserve_arena() {
    for region in plan().regions.iter() {
        let protection = match region.kind {
            RegionKind::Heap | RegionKind::Stack | RegionKind::Exchange => Protection::empty(),
            RegionKind::Packets => READ_WRITE,
            _ => continue,
        };
        if let Err(error) = Machine::map(region.span.range(), protection, region.key) {
            report::refuse(format_args!(
                "cannot reserve {}'s {:?}: {error:?}",
                region.owner.as_str(),
                region.kind
            ));
        }
    }
}

pub fn region_of(address: u64) -> Option<&'static Region> {
    plan().regions.iter().find(|region| region.span.contains(address))
}

/// Checks that `caller` could itself reach a range. Outside the application's address space that also
/// proves it mapped, so that no compartment can make the monitor fault with a lock held.
fn check(caller: &Compartment, address: u64, bytes: u64, write: bool) -> Result<(), Error> {
    let end = address.checked_add(bytes).ok_or(Error::Denied)?;
    crate::windows::admit(caller, address..end, write, check_own(caller, address, end, write))
}

/// What [`check`] finds if no page is in a window.
fn check_own(caller: &Compartment, address: u64, end: u64, write: bool) -> Result<(), Error> {
    let key = if APP_SPACE.contains(&address) && end <= APP_SPACE.end && plan().vm == 0 {
        plan().app.key
    } else {
        let region =
            region_of(address).filter(|region| end <= region.span.end).ok_or(Error::Denied)?;
        let constant =
            matches!(region.kind, RegionKind::Code | RegionKind::Constants | RegionKind::Public);
        let constant = constant || region.kind == RegionKind::Protected;
        let within = |open: Range<u64>| open.start <= address && end <= open.end;
        let open = match region.kind {
            RegionKind::Heap => plan().compartments.iter().any(|owner| within(open_heap(owner))),
            RegionKind::Stack => {
                plan().stacks.iter().any(|stacks| within(stacks.of(threads::current())))
            }
            RegionKind::Exchange => within(exchange_slot(region.span.start, threads::current())),
            // The monitor counts on what it has borrowed staying as it is.
            RegionKind::Shared => false,
            _ => true,
        };
        if region.key == MONITOR_KEY || write && constant || !open {
            return Err(Error::Denied);
        }
        region.key
    };
    if has_key(caller, key, write) { Ok(()) } else { Err(Error::Denied) }
}

pub fn has_key(holder: &Compartment, key: u64, write: bool) -> bool {
    let forbidden = if write { ACCESS_DISABLED | WRITE_DISABLED } else { ACCESS_DISABLED };
    holder.pkru >> (2 * key) & forbidden == 0
}

fn locate<T>(
    caller: &Compartment,
    address: u64,
    count: u64,
    write: bool,
) -> Result<*mut [T], Error> {
    if count == 0 {
        return Ok(&mut []);
    }
    check(caller, address, count.checked_mul(size_of::<T>() as u64).ok_or(Error::Denied)?, write)?;
    let first = address as *mut T;
    first
        .is_aligned()
        .then(|| core::ptr::slice_from_raw_parts_mut(first, count as usize))
        .ok_or(Error::Invalid)
}

/// The caller's own elements. No compartment runs, and so none can change them, until the call ends.
pub fn borrow<T: FromBytes>(caller: &Compartment, address: u64, count: u64) -> Result<&[T], Error> {
    // SAFETY: the range is aligned and is the caller's, not the monitor's, and any bytes are a `T`.
    Ok(unsafe { &*locate(caller, address, count, false)? })
}

/// Like [`borrow`], for at most a page of bytes, which may lie in pages that the application has
/// not mapped.
pub fn borrow_mapped(caller: &Compartment, address: u64, bytes: u64) -> Result<&[u8], Error> {
    let borrowed = borrow(caller, address, bytes)?;
    let mapped = |at: u64| !APP_SPACE.contains(&at) || Machine::is_readable(at);
    let whole = bytes == 0 || mapped(address) && mapped(address + bytes - 1);
    whole.then_some(borrowed).ok_or(Error::Denied)
}

/// Like [`borrow`]. A call borrows one range at a time.
pub fn borrow_mut<'call, T: FromBytes>(
    caller: &Compartment,
    address: u64,
    count: u64,
) -> Result<&'call mut [T], Error> {
    let items = locate::<T>(caller, address, count, true)?;
    Machine::prepare_write(address..address + count * size_of::<T>() as u64);
    // SAFETY: the range is aligned and is the caller's, not the monitor's, and any bytes are a `T`.
    Ok(unsafe { &mut *items })
}

/// Lends how far a heap has grown. The application has one in each space.
fn with_heap_bytes<T>(owner: &Compartment, visit: impl FnOnce(&mut u64) -> T) -> T {
    if spaces::can_fork() && owner.index == plan().app.compartment {
        spaces::with_current(|space| visit(&mut space.heap_bytes))
    } else {
        visit(&mut HEAP_BYTES.lock()[owner.index as usize])
    }
}

/// What the heaps that all spaces share have taken.
#[cfg(feature = "linux")]
pub fn common_heap_bytes() -> u64 {
    HEAP_BYTES.lock().iter().sum()
}

pub fn open_heap(owner: &Compartment) -> Range<u64> {
    owner.heap.start..owner.heap.start + with_heap_bytes(owner, |bytes| *bytes)
}

/// Gives a heap's memory back to the machine.
pub fn release_heap(owner: &Compartment) {
    let (open, whole) = (open_heap(owner), owner.heap.range());
    if let Some(region) = region_of(whole.start) {
        // A platform may have opened all of it, to have the same mappings in every space.
        let opened = Machine::protect(whole.clone(), READ_WRITE, region.key).is_ok();
        Machine::discard(if opened { whole.clone() } else { open })
            .expect("a heap that is mapped can be emptied");
        // If the host has no room for another mapping, the heap stays open, and empty.
        let _ = Machine::protect(whole, Protection::empty(), region.key);
    }
    with_heap_bytes(owner, |bytes| *bytes = 0);
}

pub fn grow_heap(caller: &Compartment, bytes: u64) -> Result<u64, Error> {
    let start = open_heap(caller).end;
    if bytes == 0 || !bytes.is_multiple_of(PAGE_BYTES) {
        return Err(Error::Invalid);
    }
    if bytes > caller.heap.end - start
        || caller.heap_halved != 0
            && start - caller.heap.start + bytes > Machine::memory().total_bytes / 2
    {
        return Err(Error::OutOfMemory);
    }
    let (range, key) = (start..start + bytes, region_of(start).ok_or(Error::Invalid)?.key);
    Machine::protect(range.clone(), READ_WRITE, key)?;
    if let Err(error) = Machine::populate(range.clone()) {
        Machine::map(range, Protection::empty(), key)?;
        return Err(error);
    }
    with_heap_bytes(caller, |grown| *grown += bytes);
    Ok(start)
}

/// Copies part of the running thread's slot between the two sides of one of the caller's edges.
pub fn relay(
    caller: &Compartment,
    edge: u64,
    offset: u64,
    bytes: u64,
    back: bool,
) -> Result<(), Error> {
    let edge = plan()
        .edges
        .get(edge as usize)
        .filter(|edge| edge.caller == caller.index)
        .ok_or(Error::Denied)?;
    if edge.caller_exchange == edge.callee_exchange
        || offset.saturating_add(bytes) > EXCHANGE_SLOT_BYTES
    {
        return Err(Error::Invalid);
    }
    let [near, far] = [edge.caller_exchange, edge.callee_exchange]
        .map(|area| (exchange_slot(area, threads::current()).start + offset) as *mut u8);
    let (from, to) = if back { (far, near) } else { (near, far) };
    // SAFETY: both ranges lie in this thread's slots, which are mapped and distinct.
    Machine::with_all_keys(|| unsafe { from.copy_to_nonoverlapping(to, bytes as usize) });
    Ok(())
}

/// Checks a range of the application's address space, and runs `change` on it in that space.
pub fn change_app_range(
    place: [u64; 3],
    change: impl FnOnce(Range<u64>) -> Result<(), Error>,
) -> Result<(), Error> {
    in_app_range(place, |range| {
        crate::windows::release_app_range(range.clone())?;
        change(range)
    })
}

/// Like [`change_app_range`], for a change that leaves content and rights, and so windows, alone.
pub fn in_app_range(
    [space, address, bytes]: [u64; 3],
    change: impl FnOnce(Range<u64>) -> Result<(), Error>,
) -> Result<(), Error> {
    if bytes == 0 || !(address | bytes).is_multiple_of(PAGE_BYTES) {
        return Err(Error::Invalid);
    }
    if !APP_SPACE.contains(&address) || bytes > APP_SPACE.end - address {
        return Err(Error::Denied);
    }
    spaces::within(spaces::find(space)?, || change(address..address + bytes))
}

/// Fails unless the machine has that much free for the application.
pub fn draw_allowance(bytes: u64) -> Result<(), Error> {
    let left = ALLOWANCE_BYTES.load(Relaxed).checked_sub(bytes).or_else(|| {
        // Half is kept back, as heaps and stacks grow without drawing on the allowance.
        Machine::memory().free_bytes.checked_sub(bytes).map(|left| left / 2)
    });
    ALLOWANCE_BYTES.store(left.ok_or(Error::OutOfMemory)?, Relaxed);
    Ok(())
}

/// Pages of zeros need no scan, and no unwanted sequence has a zero in it.
pub fn map_for_app(
    range: Range<u64>,
    protection: Protection,
    overcommit: bool,
) -> Result<(), Error> {
    if protection.contains(Protection::WRITE) && !overcommit {
        draw_allowance(range.end - range.start)?;
    }
    Machine::map(range.clone(), protection, plan().app.key)?;
    note_replaced(range);
    Ok(())
}

pub fn unmap_for_app(range: Range<u64>) -> Result<(), Error> {
    Machine::unmap(range.clone())?;
    note_replaced(range);
    Ok(())
}

/// Forgets what was known of pages of the application's that have been mapped afresh or unmapped.
pub fn note_replaced(range: Range<u64>) {
    code::forget(&range);
    hardening::clear_app_range(range);
}

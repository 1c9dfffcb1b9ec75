//! Address spaces: one for each process, alike in all but the application's memory.

pub mod checkpoint;

use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use abi::call::Error;
use abi::hardening::Shadow;
use abi::layout::{APP_SPACE, MAX_SPACES};
use abi::plan::{Compartment, Region, RegionKind};
use spin::Mutex;

use crate::memory::{self, borrow, borrow_mut};
use crate::platform::{Machine, Spaces};
use crate::{compartment, plan, windows};

/// The space that exists at boot, and for as long as the run.
pub const INITIAL: usize = 0;

/// How much is copied between two spaces in one visit.
const BOUNCE_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Space {
    threads: usize,
    /// Whether the supervisor still has its handle.
    held: bool,
    /// How far the application's heap has grown.
    pub heap_bytes: u64,
    /// The numbers of the pages that [`crate::stepping`] runs, in order.
    pub stepped: Vec<u32>,
}

impl Space {
    fn is_unused(&self) -> bool {
        !self.held && self.threads == 0
    }
}

/// By number, up to the highest so far. It has room for [`MAX_SPACES`] from the start.
static SPACES: Mutex<Vec<Option<Space>>> = Mutex::new(Vec::new());
static CURRENT: AtomicUsize = AtomicUsize::new(INITIAL);

pub fn start() {
    SPACES.lock().reserve_exact(MAX_SPACES);
    insert(INITIAL, Space { held: true, ..Space::default() });
}

/// `number` is below [`MAX_SPACES`].
fn insert(number: usize, space: Space) {
    let mut spaces = SPACES.lock();
    let length = spaces.len().max(number + 1);
    spaces.resize_with(length, || None);
    spaces[number] = Some(space);
}

fn exists(number: usize) -> bool {
    SPACES.lock().get(number).is_some_and(Option::is_some)
}

/// Whether this image can ever have a second space.
pub fn can_fork() -> bool {
    plan().supervised != 0 && plan().vm == 0
}

/// The memory of which each space has its own.
///
/// An application that is not behind a switched gate shares its stacks and gate state with other
/// compartments. One that calls another VM has threads that take each other's replies.
pub fn private_ranges() -> impl Iterator<Item = Range<u64>> {
    let app = compartment(plan().app.compartment);
    let for_gates = move |region: &&Region| {
        matches!(region.kind, RegionKind::GateState | RegionKind::Stack | RegionKind::Exchange)
            && app.switched != 0
            && app.links == 0
            && memory::has_key(app, region.key, true)
    };
    let shadowed = plan().hardened.iter().any(|it| it.shadow == Shadow::OF_C_PROGRAM);
    [APP_SPACE, app.statics.range(), app.heap.range()]
        .into_iter()
        .chain(plan().regions.iter().filter(for_gates).map(|region| region.span.range()))
        .chain(shadowed.then_some(Shadow::OF_C_PROGRAM.offset..Shadow::BOTH.end))
}

pub fn is_private(address: u64) -> bool {
    can_fork() && private_ranges().any(|range| range.contains(&address))
}

#[inline]
pub fn current() -> usize {
    CURRENT.load(Relaxed)
}

fn with<T>(space: usize, change: impl FnOnce(&mut Space) -> T) -> T {
    change(SPACES.lock()[space].as_mut().expect("the space exists"))
}

pub fn with_current<T>(change: impl FnOnce(&mut Space) -> T) -> T {
    with(current(), change)
}

/// The space that the supervisor calls `number`.
pub fn find(number: u64) -> Result<usize, Error> {
    let spaces = SPACES.lock();
    let held = spaces.get(number as usize).and_then(Option::as_ref).is_some_and(|it| it.held);
    held.then_some(number as usize).ok_or(Error::Invalid)
}

/// Goes on in another space. The one that is left ends if nothing needs it any more.
#[inline]
pub fn enter(space: usize) {
    let from = current();
    if from != space {
        let ended = SPACES.lock()[from].take_if(|it| it.is_unused());
        windows::leave_space();
        CURRENT.store(space, Relaxed);
        Machine::enter(from, space, ended.is_some());
        windows::enter_space(ended.map(|_| from));
    }
}

/// Lets a space that nothing needs end now, and not when a thread of another next runs.
pub fn leave_if_unused() {
    if current() != INITIAL && with_current(|it| it.is_unused()) {
        enter(INITIAL);
    }
}

/// Whether only one thread still keeps the current space.
#[cfg(feature = "linux")]
pub fn ends_with_thread() -> bool {
    with_current(|it| !it.held && it.threads == 1)
}

/// Runs `visit` in `space`, and comes back.
#[inline]
pub fn within<T>(space: usize, visit: impl FnOnce() -> T) -> T {
    let home = current();
    if space != home {
        windows::leave_space();
        CURRENT.store(space, Relaxed);
        Machine::enter(home, space, false);
    }
    let result = visit();
    enter(home);
    result
}

pub fn within_each(mut visit: impl FnMut()) {
    for space in (0..MAX_SPACES).filter(|&space| exists(space)) {
        within(space, &mut visit);
    }
}

pub fn add_thread(space: usize) {
    with(space, |it| it.threads += 1);
}

pub fn remove_thread(space: usize) {
    with(space, |it| it.threads -= 1);
}

/// Copies the current space, and returns the copy's number.
pub fn fork(with_memory: bool) -> Result<usize, Error> {
    if !can_fork() {
        return Err(Error::Absent);
    }
    let number = (0..MAX_SPACES).find(|&space| !exists(space)).ok_or(Error::OutOfMemory)?;
    let mut child = Space { held: true, ..Space::default() };
    with_current(|parent| {
        let stepped = if with_memory { &parent.stepped[..] } else { &[] };
        child.heap_bytes = parent.heap_bytes;
        child.stepped.try_reserve_exact(stepped.len()).or(Err(Error::OutOfMemory))?;
        child.stepped.extend_from_slice(stepped);
        Ok(())
    })?;
    windows::leave_space();
    let forked = Machine::fork(number, with_memory);
    windows::enter_space(None);
    forked?;
    insert(number, child);
    Ok(number)
}

pub fn release(space: usize) -> Result<(), Error> {
    if space == INITIAL {
        return Err(Error::Denied);
    }
    let unused = with(space, |it| {
        it.held = false;
        it.is_unused()
    });
    if unused {
        within(space, || ());
    }
    Ok(())
}

/// Copies between the application's memory in `space` and the caller's `own`, which `space` may
/// not have.
pub fn copy(
    caller: &Compartment,
    (space, address): (usize, u64),
    (own, bytes): (u64, u64),
    inward: bool,
) -> Result<(), Error> {
    let app = compartment(plan().app.compartment);
    let linked = [app.code, plan().app.constants, app.statics].map(|span| span.range());
    let mut bounce = [0u8; BOUNCE_BYTES];
    for done in (0..bytes).step_by(BOUNCE_BYTES) {
        let (length, there) = ((bytes - done).min(BOUNCE_BYTES as u64), address.wrapping_add(done));
        let (bounce, own) = (&mut bounce[..length as usize], own.wrapping_add(done));
        if !linked.iter().chain([&APP_SPACE]).any(|range| range.contains(&there)) {
            return Err(Error::Denied);
        }
        if inward {
            bounce.copy_from_slice(borrow(caller, own, length)?);
            within(space, || {
                borrow_mut(caller, there, length).map(|it| it.copy_from_slice(bounce))
            })?;
        } else {
            within(space, || borrow(caller, there, length).map(|it| bounce.copy_from_slice(it)))?;
            borrow_mut(caller, own, length)?.copy_from_slice(bounce);
        }
    }
    Ok(())
}

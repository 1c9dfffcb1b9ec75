//! Write-protected regions, which their owner reads and only the monitor writes.
//!
//! Each compartment that has any has one area, which is read-only from boot to the end of the run
//! and the same in every space. So nothing is ever protected or unprotected later.

mod policy;

use alloc::vec::Vec;
use core::fmt::{self, Display};
use core::ops::Range;

use abi::call::Error;
use abi::plan::Compartment;
use abi::protected::{
    ALIGN_BYTES, Area, Declaration, MAX_ALLOCATED, MAX_DECLARED_BYTES, MAX_WRITE_BYTES, Operation,
    Shape, TAIL, Tables,
};
use spin::Mutex;

use self::policy::{Policy, Written};
use crate::memory::{borrow, borrow_mapped, borrow_mut};
use crate::platform::{Machine, Platform, ProtectedMemory};
use crate::{compartment, event_log, report};

static ZEROS: [u8; MAX_WRITE_BYTES] = [0; MAX_WRITE_BYTES];

/// In the order of [`Tables::areas`].
pub static HOLDINGS: Mutex<Vec<Holding>> = Mutex::new(Vec::new());

/// What the monitor knows of one area.
pub struct Holding {
    pub area: &'static Area,
    /// In order of address. It has room for as many as there can be.
    pub regions: Vec<Region>,
    pub written: Written,
    /// How many regions have ever been allocated. The count is the latest one's descriptor.
    pub allocations: u64,
}

#[derive(Clone, Copy)]
pub struct Region {
    descriptor: u64,
    start: u64,
    bytes: u64,
    policy: Policy,
    /// `None` if it was allocated.
    name: Option<&'static str>,
}

impl Display for Region {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.name {
            Some(name) => formatter.write_str(name),
            None => write!(formatter, "#{}", self.descriptor),
        }
    }
}

pub fn tables() -> &'static Tables {
    unsafe extern "C" {
        #[link_name = "caisson.protected"]
        safe static TABLES: Tables;
    }
    &TABLES
}

/// Takes every declaration from the image, before any compartment has run.
pub fn start() {
    let hold = |area: &'static Area| {
        Holding::new(area).unwrap_or_else(|cause| {
            let owner = compartment(area.owner).name.as_str();
            report::refuse(format_args!("cannot protect the regions of {owner}: {cause}"))
        })
    };
    *HOLDINGS.lock() = Machine::with_all_keys(|| tables().areas.iter().map(hold).collect());
    event_log::start();
}

/// Frees what a compartment that is being restarted had allocated. What it declared stays as it is,
/// or crashing would be a way to shed a policy.
pub fn reset(crashed: &Compartment) {
    let _ = with_holding(crashed, |holding| {
        while let Some(region) = holding.regions.pop_if(|it| it.name.is_none()) {
            region.policy.note_freed(crashed, &region);
        }
        Ok(())
    });
}

pub fn serve(caller: &'static Compartment, words: [u64; 5]) -> Result<u64, Error> {
    let [operation, a, b, c, d] = words;
    let done = |()| 0;
    match Operation::from_number(operation).ok_or(Error::Invalid)? {
        Operation::Allocate => {
            let shape = borrow(caller, a, 1)?[0];
            let room = &mut borrow_mut::<u64>(caller, b, 1)?[0];
            let region = with_holding(caller, |holding| holding.allocate(caller, &shape))?;
            *room = region.start;
            Ok(region.descriptor)
        }
        Operation::Free => with_holding(caller, |holding| holding.free(caller, a)).map(done),
        Operation::Write => write(caller, a, b, [c, d]),
        Operation::LogCrossing => event_log::crossing(caller, a).map(done),
        Operation::LogSystemCall => event_log::system_call(caller, a, b, c).map(done),
        Operation::LogResult => event_log::result(caller, a, b, c).map(done),
    }
}

/// A compartment can name no region but its own, as no other's is ever looked at.
fn with_holding<T>(
    owner: &Compartment,
    change: impl FnOnce(&mut Holding) -> Result<T, Error>,
) -> Result<T, Error> {
    change(HOLDINGS.lock().iter_mut().find(|it| it.area.owner == owner.index).ok_or(Error::Absent)?)
}

/// Apart, so that no other call has its buffer on the stack.
#[inline(never)]
fn write(
    caller: &Compartment,
    descriptor: u64,
    offset: u64,
    [source, count]: [u64; 2],
) -> Result<u64, Error> {
    let mut copy = [0; MAX_WRITE_BYTES];
    let copy = copy.get_mut(..count as usize).ok_or(Error::Invalid)?;
    let theirs = borrow_mapped(caller, source, count)?;
    // The source could be a buffer that a device is filling, or the region itself.
    copy.copy_from_slice(theirs);
    let bytes = &*core::hint::black_box(copy);
    with_holding(caller, |holding| holding.write(caller, descriptor, offset, bytes))
}

impl Holding {
    /// Needs all keys.
    fn new(area: &'static Area) -> Result<Self, &'static str> {
        const NO_ROOM: &str = "the monitor has no room to keep track of them";
        if area.pool.start - area.span.start > MAX_DECLARED_BYTES {
            return Err("it declares more than 4 MiB");
        }
        let first = area.declarations.start as *const Declaration;
        let count = area.declarations.bytes() as usize / size_of::<Declaration>();
        let mut regions = Vec::new();
        let most_allocated = MAX_ALLOCATED.min((area.pool.bytes() / ALIGN_BYTES) as usize);
        regions.try_reserve_exact(count + most_allocated).or(Err(NO_ROOM))?;
        // SAFETY: the linker gathers these among the compartment's constants.
        for declaration in unsafe { core::slice::from_raw_parts(first, count) } {
            let (start, bytes) = (declaration.start as u64, declaration.shape.bytes);
            if start < area.span.start || start.saturating_add(bytes) > area.pool.start {
                return Err("one is declared outside its protected memory");
            }
            let policy = Policy::of(&declaration.shape, area)
                .ok_or("one is declared with a policy that no manifest there names")?;
            let (descriptor, name) = (&raw const *declaration as u64, declaration.name.as_str());
            regions.push(Region { descriptor, start, bytes, policy, name: Some(name) });
        }
        regions.sort_unstable_by_key(|region| region.start);
        let written = Written::new(area.span.range()).ok_or(NO_ROOM)?;
        Ok(Self { area, regions, written, allocations: 0 })
    }

    fn find(&self, descriptor: u64) -> Result<usize, Error> {
        self.regions.iter().position(|it| it.descriptor == descriptor).ok_or(Error::Invalid)
    }

    /// The first gap in the pool that holds `bytes`: the index of the region after it, and its start.
    fn gap_for(&self, bytes: u64) -> Option<(usize, u64)> {
        let declared = self.regions.partition_point(|it| it.name.is_some());
        let allocated = &self.regions[declared..];
        let ends = allocated.iter().map(|it| (it.start + it.bytes).next_multiple_of(ALIGN_BYTES));
        let starts = [self.area.pool.start].into_iter().chain(ends);
        let gaps = starts.zip(allocated.iter().map(|it| it.start).chain([self.area.pool.end]));
        let (index, (start, _)) =
            (declared..).zip(gaps).find(|(_, (start, end))| end - start >= bytes)?;
        (allocated.len() < MAX_ALLOCATED).then_some((index, start))
    }

    fn allocate(&mut self, owner: &Compartment, shape: &Shape) -> Result<Region, Error> {
        let bytes = shape.bytes;
        let policy = Policy::of(shape, self.area).filter(|_| bytes != 0).ok_or(Error::Invalid)?;
        let (index, start) = self.gap_for(bytes).ok_or(Error::OutOfMemory)?;
        clear(start..start + bytes)?;
        self.written.forget(start..start + bytes);
        self.allocations += 1;
        let region = Region { descriptor: self.allocations, start, bytes, policy, name: None };
        self.regions.insert(index, region);
        policy.note_allocated(owner, &region);
        Ok(region)
    }

    fn free(&mut self, owner: &Compartment, descriptor: u64) -> Result<(), Error> {
        let index = self.find(descriptor)?;
        if self.regions[index].name.is_some() {
            return Err(Error::Denied);
        }
        let region = self.regions.remove(index);
        region.policy.note_freed(owner, &region);
        Ok(())
    }

    fn write(
        &mut self,
        owner: &Compartment,
        descriptor: u64,
        offset: u64,
        bytes: &[u8],
    ) -> Result<u64, Error> {
        let index = self.find(descriptor)?;
        let region = &mut self.regions[index];
        let offset = match region.policy {
            Policy::AppendOnly { tail } if offset == TAIL => tail,
            _ => offset,
        };
        if offset.checked_add(bytes.len() as u64).is_none_or(|end| end > region.bytes) {
            return Err(Error::Invalid);
        }
        if !region.allows(&self.written, offset, bytes) {
            return Err(Error::Denied);
        }
        Machine::store(region.start + offset, bytes)?;
        region.note_written(owner, &mut self.written, offset, bytes);
        Ok(offset)
    }
}

fn clear(range: Range<u64>) -> Result<(), Error> {
    range.clone().step_by(ZEROS.len()).try_for_each(|start| {
        Machine::store(start, &ZEROS[..ZEROS.len().min((range.end - start) as usize)])
    })
}

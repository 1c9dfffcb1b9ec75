//! The virtual MMU of a nested monitor: page tables of a component's own, and control registers.
//!
//! Every call needs `mmu`. Pages are named by their physical address. Whatever would weaken the
//! monitor or a wall is refused with [`Error::Denied`], and changes nothing.

use abi::call::Call;
use abi::mmu::Operation;
pub use abi::mmu::{MAX_BATCH, OUTER_SPACE, PageKind, Update, entry, msr};

use crate::raw::call;
use crate::{Error, compartment, plan};

fn operate(operation: Operation, a: u64, b: u64) -> Result<u64, Error> {
    call(Call::Mmu, [operation as u64, a, b]).map(|value| value as u64)
}

/// A physical page of zeros, which is mapped nowhere yet.
pub fn allocate() -> Result<u64, Error> {
    operate(Operation::Allocate, 0, 0)
}

/// The page must be data, and be mapped nowhere.
pub fn free(frame: u64) -> Result<(), Error> {
    operate(Operation::Free, frame, 0).map(drop)
}

pub fn kind(frame: u64) -> Result<PageKind, Error> {
    PageKind::from_number(operate(Operation::Kind, frame, 0)?).ok_or(Error::Invalid)
}

/// Zeroes a page of data, write-protects every mapping of it, and makes it a table of `level`: 1 for
/// the last, up to 4 for a root.
pub fn declare_table(frame: u64, level: u32) -> Result<(), Error> {
    operate(Operation::DeclareTable, frame, level.into()).map(drop)
}

/// Makes a table a page of zeros again. No table may point to it, and it must not be in CR3.
pub fn remove_table(frame: u64) -> Result<(), Error> {
    operate(Operation::RemoveTable, frame, 0).map(drop)
}

/// The entry of a table above the last level that points to `table`.
pub fn table_entry(table: u64) -> u64 {
    table | entry::PRESENT | entry::USER | entry::WRITABLE
}

/// The entry of a last-level table that maps `frame`, under the calling compartment's key.
pub fn page_entry(frame: u64, writable: bool) -> u64 {
    let statics = compartment().map(|own| own.statics);
    let region = plan().and_then(|plan| plan.regions.iter().find(|it| Some(it.span) == statics));
    let key = region.map_or(0, |region| region.key) << entry::KEY_SHIFT;
    let rights = entry::PRESENT | entry::USER | entry::NO_EXECUTE;
    frame | rights | key | if writable { entry::WRITABLE } else { 0 }
}

/// `value` is zero, a [`table_entry`] or a [`page_entry`]. In a root, only the entries for
/// [`OUTER_SPACE`] can be written.
pub fn write_entry(table: u64, index: u64, value: u64) -> Result<(), Error> {
    write_entries(&[Update { table, index, value }])
}

/// Writes up to [`MAX_BATCH`] entries, or none of them, for one call and at most one flush of the TLB.
pub fn write_entries(updates: &[Update]) -> Result<(), Error> {
    operate(Operation::WriteEntries, updates.as_ptr() as u64, updates.len() as u64).map(drop)
}

/// Only AM may differ from what CR0 holds.
pub fn load_cr0(value: u64) -> Result<(), Error> {
    operate(Operation::LoadCr0, value, 0).map(drop)
}

/// `root` is a table of level 4, or the one that was in CR3 at the start. It stays in use, for every
/// thread, until the next call.
pub fn load_cr3(root: u64) -> Result<(), Error> {
    operate(Operation::LoadCr3, root, 0).map(drop)
}

/// Only PCE may differ from what CR4 holds.
pub fn load_cr4(value: u64) -> Result<(), Error> {
    operate(Operation::LoadCr4, value, 0).map(drop)
}

/// `number` is one of [`msr`]. EFER has no bit that may change.
pub fn load_msr(number: u32, value: u64) -> Result<(), Error> {
    operate(Operation::LoadMsr, number.into(), value).map(drop)
}

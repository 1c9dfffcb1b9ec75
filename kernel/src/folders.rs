//! The host folders of this run, and the checks on a request about them that every platform needs.

use core::ops::Range;

use abi::boot::Setting;
use abi::call::{Error, Rights};
use abi::folder::{MAX_FOLDERS, Operation, Request};
use abi::layout::APP_SPACE;
use abi::plan::Compartment;

use crate::memory::{borrow, borrow_mut};
use crate::platform::{Machine, Platform};
use crate::{plan, settings};

/// Whether each folder is writable, in the order of their numbers. Every VM is told of the
/// mounts, and only one is given the folders.
#[cfg_attr(feature = "xen", expect(dead_code, reason = "a domain has no host folders"))]
pub fn writable() -> impl Iterator<Item = bool> {
    let most = if plan().grants(Rights::HOST_FILES) { MAX_FOLDERS } else { 0 };
    let mounts = (0..most).map_while(|index| settings::get(Setting::Mount, index));
    mounts.map(|mount| mount.starts_with(b"rw:"))
}

/// The input and the output are each an address and a length.
pub fn serve(
    caller: &Compartment,
    request: u64,
    input: [u64; 2],
    output: [u64; 2],
) -> Result<u64, Error> {
    let request: Request = borrow(caller, request, 1)?[0];
    let operation = Operation::from_number(request.operation).ok_or(Error::Invalid)?;
    let [from, to] = [input, output].map(|[start, bytes]| start..start.saturating_add(bytes));
    // The application's memory may be unmapped, and the platform copies with a lock held.
    if overlap(&from, &to) || overlap(&from, &APP_SPACE) || overlap(&to, &APP_SPACE) {
        return Err(Error::Denied);
    }
    let input = borrow(caller, input[0], input[1])?;
    Machine::folder(operation, &request, input, borrow_mut(caller, output[0], output[1])?)
}

fn overlap(first: &Range<u64>, second: &Range<u64>) -> bool {
    first.start.max(second.start) < first.end.min(second.end)
}

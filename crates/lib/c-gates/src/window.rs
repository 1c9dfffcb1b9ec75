//! The functions of caisson-window.h, which documents them.

use core::ffi::{CStr, c_char};

use gates::{Compartment, WindowError};
use monitor::window::{Operation, operate};

use crate::{OK, Status};

const PAGE_BYTES: u64 = 4096;
const EXPOSE_NEIGHBOURS: u32 = 1;
const WRITE: u32 = 1;

fn status<T>(result: Result<T, WindowError>) -> Status {
    result.map_or_else(|error| error as Status, |_| OK)
}

fn ask<const N: usize>(operation: Operation, words: [u64; N]) -> Result<u64, WindowError> {
    // SAFETY: it is for C to say what may be in its windows.
    unsafe { operate(operation, words) }
}

fn is_write(access: u32) -> Result<u64, WindowError> {
    if access <= WRITE { Ok(access.into()) } else { Err(WindowError::Invalid) }
}

/// # Safety
/// `name` is null or a C string.
unsafe fn find(
    name: *const c_char,
    found: Option<&mut u32>,
    by: fn(&str) -> Result<Compartment, WindowError>,
) -> Status {
    // SAFETY: the caller's promise.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
    match (name.and_then(|name| name.to_str().ok()), found) {
        (Some(name), Some(found)) => status(by(name).map(|it| *found = it.index())),
        _ => WindowError::Invalid as Status,
    }
}

#[unsafe(no_mangle)]
extern "C" fn caisson_window_status_text(status: Status) -> *const c_char {
    let other = if status == OK { c"success" } else { c"not a status" };
    WindowError::from_number(status.into()).map_or(other, WindowError::text).as_ptr()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn caisson_compartment_named(
    name: *const c_char,
    found: Option<&mut u32>,
) -> Status {
    // SAFETY: the header asks for a string.
    unsafe { find(name, found, Compartment::named) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn caisson_compartment_holding(
    name: *const c_char,
    found: Option<&mut u32>,
) -> Status {
    // SAFETY: the header asks for a string.
    unsafe { find(name, found, Compartment::holding) }
}

#[unsafe(no_mangle)]
extern "C" fn caisson_window_init(made: Option<&mut u64>) -> Status {
    let Some(made) = made else { return WindowError::Invalid as Status };
    status(ask(Operation::Create, []).map(|number| *made = number))
}

#[unsafe(no_mangle)]
extern "C" fn caisson_window_add(window: u64, start: u64, bytes: u64, flags: u32) -> Status {
    status(match flags {
        0 if !(start | bytes).is_multiple_of(PAGE_BYTES) => Err(WindowError::SharesPages),
        0 | EXPOSE_NEIGHBOURS => ask(Operation::Add, [window, start, bytes]),
        _ => Err(WindowError::Invalid),
    })
}

#[unsafe(no_mangle)]
extern "C" fn caisson_window_remove(window: u64, start: u64) -> Status {
    status(ask(Operation::Remove, [window, start]))
}

#[unsafe(no_mangle)]
extern "C" fn caisson_window_open(window: u64, to: u32, access: u32) -> Status {
    status(is_write(access).and_then(|write| ask(Operation::Open, [window, to.into(), write])))
}

#[unsafe(no_mangle)]
extern "C" fn caisson_window_close(window: u64, to: u32) -> Status {
    status(ask(Operation::Close, [window, to.into()]))
}

#[unsafe(no_mangle)]
extern "C" fn caisson_window_close_all(window: u64) -> Status {
    status(ask(Operation::CloseAll, [window]))
}

#[unsafe(no_mangle)]
extern "C" fn caisson_window_revoke(window: u64) -> Status {
    status(ask(Operation::Revoke, [window]))
}

#[unsafe(no_mangle)]
extern "C" fn caisson_window_destroy(window: u64) -> Status {
    status(ask(Operation::Destroy, [window]))
}

#[unsafe(no_mangle)]
extern "C" fn caisson_window_check(from: u32, start: u64, bytes: u64, access: u32) -> Status {
    let visit = |write| ask(Operation::Visit, [start, bytes, write, from.into()]);
    status(is_write(access).and_then(visit).and_then(|_| ask(Operation::Leave, [start, bytes])))
}

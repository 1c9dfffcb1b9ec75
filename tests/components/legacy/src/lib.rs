//! Gates in front of C that uses much of its C library, and fails on request.

#![no_std]

use gates::{Cross, Fault, gate};

/// In the order of the cases in `legacy_fail`.
#[derive(Cross)]
pub enum Failure {
    Abort,
    Assert,
    Exit,
    DoubleFree,
    NullPointer,
}

unsafe extern "C" {
    safe fn legacy_exercise();
    safe fn legacy_fail(how: u32);
    safe fn legacy_count() -> u32;
    safe fn legacy_hoard() -> usize;
    safe fn legacy_shares_locale() -> bool;
}

#[gate]
pub fn exercise() -> Result<(), Fault> {
    legacy_exercise();
    Ok(())
}

#[gate]
pub fn fail(how: Failure) -> Result<(), Fault> {
    legacy_fail(how as u32);
    Ok(())
}

/// Counts up from what the constructors left.
#[gate]
pub fn count() -> Result<u32, Fault> {
    Ok(legacy_count())
}

/// Leaks all that `malloc` will give, and returns how many bytes that is.
#[gate]
pub fn hoard() -> Result<usize, Fault> {
    Ok(legacy_hoard())
}

/// Whether a change of locale in `antique` is seen here.
#[gate]
pub fn shares_locale() -> Result<bool, Fault> {
    Ok(legacy_shares_locale())
}

//! A gate in front of C that changes its locale.

#![no_std]

use gates::{Fault, gate};

unsafe extern "C" {
    safe fn choose_utf8() -> usize;
}

/// Returns `MB_CUR_MAX`.
#[gate]
pub fn use_utf8() -> Result<usize, Fault> {
    Ok(choose_utf8())
}

//! The supervisor's entries in the event log. Each needs `supervise`.

use abi::call::{Call, Error};
use abi::protected::Operation;

use crate::raw::call;

/// Whether the profile has `event-log`. It reads a constant, and enters nothing.
#[inline]
pub fn is_kept() -> bool {
    cfg_select! {
        caisson => {
            unsafe extern "C" {
                #[link_name = "caisson.protected"]
                safe static TABLES: abi::protected::Tables;
            }
            TABLES.log.end != 0
        }
        _ => false,
    }
}

pub fn system_call(process: u32, number: u64, arguments: &[u64; 6]) -> Result<(), Error> {
    let words =
        [Operation::LogSystemCall as u64, process.into(), number, arguments.as_ptr() as u64];
    call(Call::Region, words).map(drop)
}

pub fn result(process: u32, number: u64, result: i64) -> Result<(), Error> {
    call(Call::Region, [Operation::LogResult as u64, process.into(), number, result as u64])
        .map(drop)
}

//! The table through which calls are dispatched, in a write-once region.

use monitor::protected::{MAX_WRITE_BYTES, Policy};
use zerocopy::IntoBytes;

use super::{BY_NUMBER, NUMBER_LIMIT, Plain, Run, Trapped};

/// The address of a call's plain handler and that of its trapped one. At most one is not zero.
type Row = [usize; 2];

monitor::declare!(static SYSTEM_CALLS: [Row; NUMBER_LIMIT] = Policy::WriteOnce);

/// Writes every row, so that not even a missing call can be given a handler later.
pub fn install() {
    const ROWS: usize = MAX_WRITE_BYTES / size_of::<Row>();
    for (part, calls) in BY_NUMBER.as_chunks::<ROWS>().0.iter().enumerate() {
        let rows = calls.map(|call| match call {
            Some(Run::Plain(handler)) => [handler as usize, 0],
            Some(Run::Trapped(handler)) => [0, handler as usize],
            None => [0, 0],
        });
        let written = SYSTEM_CALLS.region().write(part * MAX_WRITE_BYTES, rows.as_bytes());
        written.expect("the table is written once, before any call");
    }
    const { assert!(NUMBER_LIMIT.is_multiple_of(ROWS)) };
}

#[inline]
pub fn find(number: u64) -> Option<Run> {
    // A host test has no monitor to write the region.
    if cfg!(not(caisson)) || number >= NUMBER_LIMIT as u64 {
        return *BY_NUMBER.get(number as usize)?;
    }
    let [plain, trapped]: Row = SYSTEM_CALLS.region().get(number as usize * size_of::<Row>())?;
    // SAFETY: each word is zero, or what `install` made of a function of that type.
    unsafe {
        let plain = core::mem::transmute::<usize, Option<Plain>>(plain).map(Run::Plain);
        plain.or(core::mem::transmute::<usize, Option<Trapped>>(trapped).map(Run::Trapped))
    }
}

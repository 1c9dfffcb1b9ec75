//! What a hostile caller does through libc, when it takes the place of a C program.

use core::ffi::{c_int, c_uint};
use core::slice;

use super::caller::{Target, play};
use super::values::Values;

const SIGPIPE: c_int = 13;
const SIGALRM: c_int = 14;
const PROT_READ_WRITE: c_int = 0x3;
const MAP_PRIVATE_FIXED_ANONYMOUS: c_int = 0x32;

/// Far from the program's own memory, so that a call with a wild length harms only this.
const SCRATCH_ADDRESS: u64 = 1 << 37;
const SCRATCH_BYTES: usize = 4096;
const SCRATCH_RECORD_BYTES: usize = 32;

/// The longest that a system call can block.
const ALARM_MICROSECONDS: c_uint = 200;

unsafe extern "C" {
    fn mmap(at: u64, bytes: usize, protection: c_int, flags: c_int, fd: c_int, offset: i64) -> u64;
    fn signal(number: c_int, handler: extern "C" fn(c_int)) -> usize;
    safe fn ualarm(first_microseconds: c_uint, interval_microseconds: c_uint) -> c_uint;
    safe fn sched_yield() -> c_int;
}

extern "C" fn ignore(_: c_int) {}

/// Like [`before_rust_main`](super::before_rust_main), as one of a C program's constructors.
///
/// # Safety
///
/// The same.
#[inline]
pub unsafe fn before_c_main(targets: &[Target]) {
    let pause = |values: &mut Values| {
        if values.addresses.is_empty() {
            values.addresses = SCRATCH_ADDRESS..SCRATCH_ADDRESS + SCRATCH_BYTES as u64;
            for number in [SIGPIPE, SIGALRM] {
                // SAFETY: the handler does nothing.
                unsafe { signal(number, ignore) };
            }
            ualarm(ALARM_MICROSECONDS, ALARM_MICROSECONDS);
        }
        sched_yield();
        refill_scratch(values);
    };
    // SAFETY: the caller vouches for the targets.
    unsafe { play(targets, pause) }
}

/// Puts numbers, addresses and paths where arguments point. A call may have unmapped the last ones.
#[inline]
fn refill_scratch(values: &mut Values) {
    let (protection, flags) = (PROT_READ_WRITE, MAP_PRIVATE_FIXED_ANONYMOUS);
    // SAFETY: nothing else lives at that address.
    if unsafe { mmap(SCRATCH_ADDRESS, SCRATCH_BYTES, protection, flags, -1, 0) } != SCRATCH_ADDRESS
    {
        return;
    }
    // SAFETY: it has just been mapped.
    let scratch = unsafe { slice::from_raw_parts_mut(SCRATCH_ADDRESS as *mut u8, SCRATCH_BYTES) };
    for record in scratch.chunks_mut(SCRATCH_RECORD_BYTES) {
        if values.dice.one_in(3) {
            values.dice.path(record);
        } else {
            values.fill(record);
        }
    }
}

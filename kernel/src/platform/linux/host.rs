//! System calls to the host.
//!
//! Keys do not govern instruction fetch, so a compartment can jump to any `syscall` here. Each call
//! therefore carries a secret from the monitor's memory as its sixth argument, and the filter in
//! [`super::seal`] traps a call without it.

use core::arch::asm;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::__NR_mmap;

use crate::report;

/// A multiple of the page size, because `mmap` takes its sixth argument as an offset. An anonymous
/// mapping ignores it, as does every other call that the monitor makes but [`map_file`].
pub static PASSWORD: AtomicU64 = AtomicU64::new(0);

const MAX_ERRNO: u64 = 4095;

/// Makes a call, and returns its result or its `errno`.
///
/// # Safety
///
/// The arguments must be valid for the call.
#[inline]
pub unsafe fn call<const N: usize>(number: u32, arguments: [u64; N]) -> Result<u64, u32> {
    let [a, b, c, d, e] = core::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: the caller vouches for the arguments.
    unsafe { raw(number, [a, b, c, d, e, PASSWORD.load(Relaxed)]) }
}

/// `mmap` of a file, whose offset takes the password's place. The password goes in the upper halves
/// of the protection and the descriptor, which Linux ignores (`ksys_mmap_pgoff` and `do_mmap`).
///
/// # Safety
///
/// Nothing may refer to what the range held.
pub unsafe fn map_file(
    [start, bytes, protection, flags, fd, offset]: [u64; 6],
) -> Result<u64, u32> {
    let password = PASSWORD.load(Relaxed);
    let (protection, fd) = (protection | password << 32, fd | password >> 32 << 32);
    // SAFETY: the caller vouches for the range.
    unsafe { raw(__NR_mmap, [start, bytes, protection, flags, fd, offset]) }
}

#[inline]
unsafe fn raw(number: u32, [a, b, c, d, e, f]: [u64; 6]) -> Result<u64, u32> {
    let result: u64;
    // SAFETY: the caller vouches for the arguments, and these are the registers that Linux uses.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") u64::from(number) => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    decode(result)
}

pub fn decode(result: u64) -> Result<u64, u32> {
    if result >= MAX_ERRNO.wrapping_neg() { Err(result.wrapping_neg() as u32) } else { Ok(result) }
}

/// The result of a call that the platform cannot do without.
pub fn require(what: &str, result: Result<u64, u32>) -> u64 {
    result.unwrap_or_else(|errno| {
        report::refuse(format_args!("the host refused {what}: error {errno}"))
    })
}

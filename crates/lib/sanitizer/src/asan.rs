//! The functions that AddressSanitizer's instrumentation calls, and checked string routines.

use core::arch::global_asm;

use abi::hardening::{GRANULE_BYTES, poison};
use monitor::finding::{Access, Finding, report};

use crate::home::SHADOW;
use crate::shadow::bug;

/// The redzone that the compilers leave before a variable-length array, and round its end up to.
const ALLOCA_REDZONE_BYTES: u64 = 32;

unsafe extern "C" {
    fn caisson_memmove(to: u64, from: u64, bytes: u64) -> u64;
    fn caisson_memset(to: u64, value: i32, bytes: u64) -> u64;
    fn caisson_memcmp(first: u64, second: u64, bytes: u64) -> i32;
    fn caisson_strlen(text: u64) -> u64;
}

#[cold]
#[inline(never)]
fn stop(start: u64, bytes: u64, writes: bool) -> ! {
    let address = SHADOW.first_forbidden(start, bytes).unwrap_or(start);
    let (bug, verb) = (bug(SHADOW.reason(address)), if writes { "write" } else { "read" });
    let plural = if bytes == 1 { "" } else { "s" };
    let message = format_args!("{bug}: {verb} of {bytes} byte{plural} at {start:#x}");
    report(Finding::Asan, Some(Access { address, writes }), message)
}

#[inline]
pub fn check(start: u64, bytes: u64, writes: bool) {
    if !SHADOW.allows(start, bytes) {
        stop(start, bytes, writes);
    }
}

/// A failed inline check calls `report`. A very large function calls `check` in its place.
macro_rules! accesses {
    ($($verb:literal $size:literal $writes:literal),*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("__asan_report_", $verb, $size))]
            extern "C" fn failed(address: u64) -> ! {
                stop(address, $size, $writes)
            }

            #[unsafe(export_name = concat!("__asan_", $verb, $size))]
            extern "C" fn checked(address: u64) {
                check(address, $size, $writes)
            }
        };
    )*};
}

accesses!("load" 1 false, "load" 2 false, "load" 4 false, "load" 8 false, "load" 16 false);
accesses!("store" 1 true, "store" 2 true, "store" 4 true, "store" 8 true, "store" 16 true);

#[unsafe(no_mangle)]
extern "C" fn __asan_report_load_n(address: u64, bytes: u64) -> ! {
    stop(address, bytes, false)
}

#[unsafe(no_mangle)]
extern "C" fn __asan_report_store_n(address: u64, bytes: u64) -> ! {
    stop(address, bytes, true)
}

#[unsafe(export_name = "__asan_loadN")]
extern "C" fn load(address: u64, bytes: u64) {
    check(address, bytes, false);
}

#[unsafe(export_name = "__asan_storeN")]
extern "C" fn store(address: u64, bytes: u64) {
    check(address, bytes, true);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __asan_memmove(to: u64, from: u64, bytes: u64) -> u64 {
    check(from, bytes, false);
    check(to, bytes, true);
    // SAFETY: the caller's promise, as for `memmove`.
    unsafe { caisson_memmove(to, from, bytes) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __asan_memcpy(to: u64, from: u64, bytes: u64) -> u64 {
    // SAFETY: the caller's promise, as for `memcpy`.
    unsafe { __asan_memmove(to, from, bytes) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __asan_memset(to: u64, value: i32, bytes: u64) -> u64 {
    check(to, bytes, true);
    // SAFETY: the caller's promise, as for `memset`.
    unsafe { caisson_memset(to, value, bytes) }
}

unsafe extern "C" fn compare(first: u64, second: u64, bytes: u64) -> i32 {
    check(first, bytes, false);
    check(second, bytes, false);
    // SAFETY: the caller's promise, as for `memcmp`.
    unsafe { caisson_memcmp(first, second, bytes) }
}

unsafe extern "C" fn length(text: u64) -> u64 {
    // SAFETY: the caller's promise, as for `strlen`.
    let bytes = unsafe { caisson_strlen(text) };
    check(text, bytes + 1, false);
    bytes
}

// The build renames each to the standard name, once this unit's own calls are bound to the plain one.
global_asm!(
    ".macro checked name, target",
    ".pushsection .text.caisson.checked.\\name, \"ax\"",
    ".globl caisson.checked.\\name",
    ".type caisson.checked.\\name, @function",
    "caisson.checked.\\name: jmp \\target",
    ".popsection",
    ".endm",
    "checked memcpy, {copy}",
    "checked memmove, {copy}",
    "checked memset, {set}",
    "checked memcmp, {compare}",
    "checked bcmp, {compare}",
    "checked strlen, {length}",
    copy = sym __asan_memmove,
    set = sym __asan_memset,
    compare = sym compare,
    length = sym length,
);

/// A large frame's shadow is written by a call. Its argument is an address in the shadow itself.
macro_rules! shadow_fills {
    ($($name:literal $value:literal),*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("__asan_set_shadow_", $name))]
            unsafe extern "C" fn fill(shadow: *mut u8, bytes: usize) {
                // SAFETY: the compiler passes the shadow of the caller's own frame.
                unsafe { shadow.write_bytes($value, bytes) }
            }
        };
    )*};
}

shadow_fills!("00" 0, "01" 1, "02" 2, "03" 3, "04" 4, "05" 5, "06" 6, "07" 7);
shadow_fills!("f1" 0xf1, "f2" 0xf2, "f3" 0xf3, "f5" 0xf5, "f8" 0xf8);

#[unsafe(no_mangle)]
extern "C" fn __asan_alloca_poison(array: u64, bytes: u64) {
    let end = array + bytes;
    let redzone_end = end.next_multiple_of(ALLOCA_REDZONE_BYTES) + ALLOCA_REDZONE_BYTES;
    SHADOW.fill(array - ALLOCA_REDZONE_BYTES, array, poison::ALLOCA_LEFT);
    SHADOW.fill(end - end % GRANULE_BYTES, redzone_end, poison::ALLOCA_RIGHT);
    SHADOW.cut(end);
}

#[unsafe(no_mangle)]
extern "C" fn __asan_allocas_unpoison(lowest: u64, end: u64) {
    if lowest != 0 && lowest <= end {
        SHADOW.fill(lowest, end - end % GRANULE_BYTES, 0);
    }
}

#[unsafe(no_mangle)]
extern "C" fn __asan_poison_stack_memory(variable: u64, bytes: u64) {
    SHADOW.fill(variable, variable + bytes, poison::STACK_OUT_OF_SCOPE);
}

#[unsafe(no_mangle)]
extern "C" fn __asan_unpoison_stack_memory(variable: u64, bytes: u64) {
    SHADOW.open(variable, bytes);
}

/// For programs with allocators of their own. It forbids only the whole granules in the range.
#[unsafe(no_mangle)]
extern "C" fn __asan_poison_memory_region(start: u64, bytes: u64) {
    let (first, end) = (start.next_multiple_of(GRANULE_BYTES), start + bytes);
    SHADOW.fill(first, first.max(end - end % GRANULE_BYTES), poison::BY_PROGRAM);
}

/// Opens every granule that the range touches.
#[unsafe(no_mangle)]
extern "C" fn __asan_unpoison_memory_region(start: u64, bytes: u64) {
    if bytes != 0 {
        SHADOW.fill(start - start % GRANULE_BYTES, start + bytes, 0);
    }
}

/// The compiler brackets each constructor with these two, to check the order in which C++ initialises
/// statics. Those of C and Rust have their values from the start.
#[unsafe(no_mangle)]
extern "C" fn __asan_before_dynamic_init(_module: u64) {}

#[unsafe(no_mangle)]
extern "C" fn __asan_after_dynamic_init() {}

//! The ways in which C ends a process. Here each is a fault of the compartment.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::fmt::Arguments;

use crate::lines::Lossy;
use crate::system_calls;

unsafe extern "C" {
    fn fflush(stream: *mut c_void) -> c_int;
}

fn fail(message: Arguments) -> ! {
    system_calls::flush();
    monitor::panic(message)
}

#[unsafe(no_mangle)]
extern "C" fn abort() -> ! {
    fail(format_args!("C code called abort()"))
}

/// musl's would run the application's destructors, since the image has one list of them.
#[unsafe(no_mangle)]
extern "C" fn exit(status: c_int) -> ! {
    // SAFETY: a null stream stands for all streams.
    unsafe { fflush(core::ptr::null_mut()) };
    exited(status)
}

pub fn exited(status: c_int) -> ! {
    fail(format_args!("C code called exit({status})"))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __assert_fail(
    condition: *const c_char,
    file: *const c_char,
    line: c_int,
    function: *const c_char,
) -> ! {
    // SAFETY: the `assert` macro passes string literals.
    let text = |text| Lossy(unsafe { CStr::from_ptr(text) }.to_bytes());
    let [condition, file, function] = [condition, file, function].map(text);
    fail(format_args!("assertion `{condition}` failed in {function}, at {file}:{line}"))
}

//! Clears the redzones of stack frames that never return, which later frames would run into.

use crate::home::SHADOW;

/// Frames are left for good only by `longjmp`, by a thread that ends and through the monitor, and
/// each of those clears their shadow. So the redzones of the frames that live on can stay.
#[unsafe(no_mangle)]
extern "C" fn __asan_handle_no_return() {}

/// musl's `jmp_buf`: rbx, rbp, r12 to r15, rsp and rip.
type JumpBuffer = [u64; 8];

unsafe extern "C" {
    fn __real_longjmp(buffer: *const JumpBuffer, value: i32) -> !;
    fn __real_pthread_create(thread: u64, attributes: u64, function: u64, argument: u64) -> i32;
    fn pthread_attr_getstack(attributes: u64, start: &mut u64, bytes: &mut u64) -> i32;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_longjmp(buffer: &JumpBuffer, value: i32) -> ! {
    let (here, [.., target, _]) = (&raw const value as u64, *buffer);
    crate::home::leave_frames(here, target);
    // SAFETY: the caller's promise, as for `longjmp`.
    unsafe { __real_longjmp(buffer, value) }
}

#[unsafe(export_name = "__wrap__longjmp")]
unsafe extern "C" fn wrap_bsd_longjmp(buffer: &JumpBuffer, value: i32) -> ! {
    // SAFETY: in musl the two are one function.
    unsafe { __wrap_longjmp(buffer, value) }
}

/// A stack that musl maps is cleared with its mapping. One that the program supplies may have been used.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_pthread_create(
    thread: u64,
    attributes: u64,
    function: u64,
    argument: u64,
) -> i32 {
    let (mut start, mut bytes) = (0, 0);
    // SAFETY: the caller's promise, as for `pthread_create`.
    unsafe {
        if attributes != 0 && pthread_attr_getstack(attributes, &mut start, &mut bytes) == 0 {
            SHADOW.forget_frames(start, start + bytes);
        }
        __real_pthread_create(thread, attributes, function, argument)
    }
}

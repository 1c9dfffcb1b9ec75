//! The handlers that clang's checks for undefined behaviour call. Rust's own end in a panic.

use core::ffi::{CStr, c_char};

use monitor::finding::{Finding, report};

/// UBSan's `SourceLocation`, with which the first argument of every handler but one begins.
#[repr(C)]
struct Location {
    file: *const c_char,
    line: u32,
    column: u32,
}

fn stop(what: &str, &Location { file, line, column }: &Location) -> ! {
    // SAFETY: the compiler leaves null there, or a constant string.
    let file = if file.is_null() { c"" } else { unsafe { CStr::from_ptr(file) } };
    let file = file.to_bytes().escape_ascii();
    report(Finding::Ubsan, None, format_args!("{what}, at {file}:{line}:{column}"))
}

macro_rules! handlers {
    ($($name:literal: $what:literal,)*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("__ubsan_handle_", $name))]
            extern "C" fn handle(location: &Location) -> ! {
                stop($what, location)
            }
        };
    )*};
}

handlers! {
    "add_overflow_abort": "signed addition overflows",
    "sub_overflow_abort": "signed subtraction overflows",
    "mul_overflow_abort": "signed multiplication overflows",
    "negate_overflow_abort": "negation overflows",
    "divrem_overflow_abort": "division by zero, or one that overflows",
    "shift_out_of_bounds_abort": "shift out of range",
    "out_of_bounds_abort": "index out of bounds",
    "pointer_overflow_abort": "pointer arithmetic overflows, or starts from null",
    "float_cast_overflow_abort": "floating-point value out of its new type's range",
    "load_invalid_value_abort": "load of a value that its type cannot hold",
    "vla_bound_not_positive_abort": "variable-length array of no positive length",
    "invalid_builtin_abort": "invalid argument to a builtin",
    "nonnull_arg_abort": "null passed where it is declared not to be",
    "alignment_assumption_abort": "pointer less aligned than it is declared to be",
    "builtin_unreachable": "code that is declared unreachable was reached",
}

#[unsafe(no_mangle)]
extern "C" fn __ubsan_handle_nonnull_return_v1_abort(_: u64, location: &Location) -> ! {
    stop("null returned where it is declared not to be", location)
}

/// UBSan's `TypeMismatchData`.
#[repr(C)]
struct Mismatch {
    location: Location,
    _type: u64,
    align_log2: u8,
}

#[unsafe(no_mangle)]
extern "C" fn __ubsan_handle_type_mismatch_v1_abort(mismatch: &Mismatch, pointer: u64) -> ! {
    let what = match pointer {
        0 => "use of a null pointer",
        _ if pointer.trailing_zeros() < mismatch.align_log2.into() => "use of a misaligned pointer",
        _ => "use of an object that is too small for its type",
    };
    stop(what, &mismatch.location)
}

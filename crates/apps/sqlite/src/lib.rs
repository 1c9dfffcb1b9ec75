//! SQLite's shell, unpatched. The `sqlite3` recipe in `xtask/upstream` builds its C.

#![no_std]

// Only C calls the glue, and a crate that no Rust names is left out of the link.
use libc_glue as _;

/// Picks this one of the recipe's two programs.
#[cfg(caisson)]
#[unsafe(no_mangle)]
unsafe extern "C" fn main(count: i32, arguments: *mut *mut u8) -> i32 {
    unsafe extern "C" {
        fn sqlite_shell_main(count: i32, arguments: *mut *mut u8) -> i32;
    }
    // SAFETY: it is a C program's `main`, and these are what libc gives one.
    unsafe { sqlite_shell_main(count, arguments) }
}

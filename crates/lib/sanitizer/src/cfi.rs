//! Checks the target of each indirect call.
//!
//! The compilers put a hash of its type before each function, and compare it inline before a call.
//! Rust's prebuilt `core`, assembly, and C built without `cfi` have no hashes. So the build turns each
//! inline check into a call to a stub here, which also accepts those of them whose address is taken.

use monitor::finding::{Finding, report};

core::arch::global_asm!(include_str!("cfi.s"), refuse = sym refuse);

extern "C" fn refuse(target: u64) -> ! {
    let message =
        format_args!("indirect call to {target:#x}, which is no function of the expected type");
    report(Finding::Cfi, None, message)
}

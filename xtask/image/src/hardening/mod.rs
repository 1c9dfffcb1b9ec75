//! Builds the compilers' checks into a compartment, with the runtime that they call.

pub mod cfi;
mod flags;

use std::path::Path;

pub use flags::{CFlags, rust_flags};
use profile::Hardening;

use crate::generate::unit::{self, Unit};
use crate::plan::Compartment;

/// What the runtime calls its checked `memcpy` and kin, until it has been linked to the plain ones.
pub const CHECKED_PREFIX: &str = "caisson.checked.";

/// The symbols through which checked code reaches its compartment's own state.
pub const UNSAFE_TOPS: &str = "caisson.unsafe_tops";
pub const CANARY: &str = "__wrap___stack_chk_guard";
pub const BOUND: [&str; 3] = [UNSAFE_TOPS, CANARY, cfi::UNTYPED_FUNCTIONS];

const MALLOC: [&str; 6] =
    ["malloc", "calloc", "realloc", "free", "aligned_alloc", "malloc_usable_size"];
/// The symbols of musl's that checked C is led past.
const WRAPPED: [(Hardening, &str); 4] = [
    (Hardening::Asan, "longjmp"),
    (Hardening::Asan, "_longjmp"),
    (Hardening::Asan, "pthread_create"),
    (Hardening::StackProtector, "__stack_chk_guard"),
];

/// The link unit of a compartment's runtime, if it needs one.
pub fn runtime(root: &Path, compartment: &Compartment) -> Option<Unit> {
    let exports = compartment.any_hardening().flat_map(|hardening| match hardening {
        Hardening::Asan => {
            let for_c = MALLOC.into_iter().chain(["__wrap_"]).filter(|_| compartment.has_c);
            ["__asan_", "caisson.asan.", CHECKED_PREFIX].into_iter().chain(for_c).collect()
        }
        Hardening::Ubsan => vec!["__ubsan_"],
        Hardening::Cfi => vec![cfi::STUB_PREFIX],
        Hardening::SafeStack => vec!["__safestack_pointer_address"],
        Hardening::StackProtector => vec!["__stack_chk_", "__init_ssp"],
    });
    let exports: Vec<_> = exports.map(str::to_owned).collect();
    let features =
        [("program", compartment.is_c_program), ("cfi", compartment.has(Hardening::Cfi))];
    let features: Vec<_> = features.into_iter().filter(|it| it.1).map(|it| it.0).collect();
    (!exports.is_empty()).then(|| unit::sanitizer(root, &features, exports))
}

/// Options for linking a compartment's C to its runtime.
pub fn link_flags(compartment: &Compartment) -> Vec<String> {
    let wrapped = WRAPPED.iter().filter(|it| compartment.has_c && compartment.has(it.0));
    wrapped.map(|(_, name)| format!("--wrap={name}")).collect()
}

//! The monitor as a nested kernel (Dautenhahn et al., ASPLOS 2015), which shares ring 0 with every
//! compartment but the application's.
//!
//! Whatever is the monitor's is mapped read-only, and the monitor alone runs with CR0.WP clear. Its
//! data is under its key as well, since it holds the compartments' registers and secrets.

pub mod gates;
pub mod privileged;
pub mod registers;

use abi::plan::{Compartment, Region, RegionKind};

use super::memory;
use crate::plan;

/// Whether a region is code that runs in ring 0. The application's side of its gates comes last
/// among the gate code.
pub fn is_code_of_ring_0(region: &Region) -> bool {
    region.kind == RegionKind::Code
        && region.span != plan().app.code
        && region.span.end != plan().gate_code.end
}

fn runs_in_ring_0(compartment: &Compartment) -> bool {
    compartment.index != plan().app.compartment
}

/// Call it once the monitor has made its own mappings, and before any compartment runs.
#[inline(never)]
pub fn seal() {
    memory::validation::catch_unpaged_gates();
    if let Err((address, flaw)) = memory::validation::check_mappings() {
        crate::report::refuse(format_args!("the page at {address:#x} {flaw}"));
    }
}

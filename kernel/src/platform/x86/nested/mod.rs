//! The monitor as a nested kernel (Dautenhahn et al., ASPLOS 2015), which shares ring 0 with every
//! compartment but the application's.
//!
//! Whatever is the monitor's is mapped read-only, and the monitor alone runs with CR0.WP clear. Its
//! data is under its key as well, since it holds the compartments' registers and secrets.

pub mod gates;
pub mod privileged;
pub mod registers;

use abi::layout::PAGE_BYTES;
use abi::plan::{Compartment, Region, RegionKind};
use x86_64::VirtAddr;
use x86_64::instructions::tables::sidt;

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

/// Gives the IDT an address whose low half is in the page at `low_half`.
pub fn alias_interrupt_table(low_half: u32) {
    /// No other mapping of the monitor's is near.
    const HIGH_HALF: u64 = 0xffff_a000_0000_0000;
    let (mut table, alias) = (sidt(), HIGH_HALF + u64::from(low_half));
    let page = table.base.align_down(PAGE_BYTES);
    memory::early::alias_for_ring_0(page.as_u64(), alias);
    table.base = VirtAddr::new(alias) + (table.base - page);
    // SAFETY: it is the same table.
    unsafe { registers::load_interrupt_table(&table) };
}

/// Call it once the monitor has made its own mappings, and before any compartment runs.
#[inline(never)]
pub fn seal() {
    if let Err((address, flaw)) = memory::validation::check_mappings() {
        crate::report::refuse(format_args!("the page at {address:#x} {flaw}"));
    }
}

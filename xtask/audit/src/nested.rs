//! Searches all that ring 0 can execute beside a nested monitor for ways to take the machine from it.

use std::ops::Range;

use abi::layout::PAGE_BYTES;
use backend::symbol;
use serde::Serialize;

use crate::code::Function;
use crate::scan::{Stray, executable_pages};
use crate::tables::Tables;
use crate::{Image, Result, sequence};

/// The compartment that stays in ring 3, and the group of its halves of its trampolines.
pub(crate) const APP: &str = "app";
const APP_GATES: &str = "caisson_app_gates";

/// The monitor's pages that are not executable while a compartment runs.
pub const PRIVILEGED: &str = "caisson.privileged";
/// The monitor's entry, exit and trap gates.
pub const MONITOR_GATES: &str = "caisson.nested_gates";

#[derive(Serialize)]
pub struct Nested {
    /// The compartments that share ring 0 with the monitor.
    pub ring_0: Vec<String>,
    pub searched_bytes: u64,
    /// How many writes of CR0 and PKRU the monitor's gates hold on purpose.
    pub intended: usize,
    /// Key writes outside the monitor are not among these, but in [`crate::scan::Scan`].
    pub strays: Vec<Stray>,
}

/// `None` unless the image's monitor is nested.
pub fn scan(image: &Image) -> Result<Option<Nested>> {
    if !image.description.nested {
        return Ok(None);
    }
    let tables = Tables::of(image)?;
    let code_of = |group| image.span(&symbol::within(group, "text"));
    let monitor = code_of("monitor")?;
    let exempt = [code_of(APP)?, code_of(APP_GATES)?, image.span(PRIVILEGED)?];
    let gates = Function::at(image, image.span(MONITOR_GATES)?)?;
    let intended = Vec::from_iter(gates.protection_writes());

    let names = tables.compartments.iter().map(|it| it.name.clone());
    let ring_0 = names.filter(|name| name != APP).collect();
    let mut nested = Nested { ring_0, searched_bytes: 0, intended: 0, strays: Vec::new() };
    for pages in exempt.iter().fold(executable_pages(image, &tables, |_| true), without) {
        nested.searched_bytes += pages.end - pages.start;
        for (offset, found) in sequence::all(&image.mapped(pages.clone())?) {
            let address = pages.start + offset as u64;
            let counts = match found.instruction {
                sequence::WRPKRU => monitor.contains(&address),
                // The monitor keeps PKRU out of XCR0.
                sequence::XRSTOR => false,
                _ => true,
            };
            if intended.contains(&address) {
                nested.intended += 1;
            } else if counts {
                nested.strays.push(Stray::at(image, &tables, address, found));
            }
        }
    }
    Ok(Some(nested))
}

/// Takes the pages that lie wholly in `hole` out of `runs`.
fn without(runs: Vec<Range<u64>>, hole: &Range<u64>) -> Vec<Range<u64>> {
    let (start, end) = (hole.start.next_multiple_of(PAGE_BYTES), hole.end - hole.end % PAGE_BYTES);
    if start >= end {
        return runs;
    }
    let sides = runs.iter().flat_map(|it| [it.start..it.end.min(start), it.start.max(end)..it.end]);
    sides.filter(|side| !side.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_pages_are_exempt() {
        let runs = vec![0x1000..0x6000, 0x8000..0x9000];
        let left = without(runs.clone(), &(0x2001..0x5fff));
        assert_eq!(left, [0x1000..0x3000, 0x5000..0x6000, 0x8000..0x9000]);
        assert_eq!(without(runs.clone(), &(0x2001..0x2fff)), runs);
        assert_eq!(without(runs, &(0..0x9000)), []);
    }
}

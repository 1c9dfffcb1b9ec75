//! Searches all that a compartment can execute for the bytes of an instruction that loads PKRU.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;

use abi::layout::PAGE_BYTES;
use abi::plan::{MONITOR_KEY, RegionKind};
use abi::scan::{KeyWrite, key_writes};
use serde::Serialize;

use crate::code::Function;
use crate::sequence::{self, Sequence};
use crate::tables::Tables;
use crate::{Image, Result};

/// The length of what [`key_writes`] finds.
pub const SEQUENCE_BYTES: u64 = 3;

/// Where Linux enters the monitor for a signal. It ends at the next symbol.
const SIGNAL_ENTRY: &str = "caisson_signal_entry";

#[derive(Default, Serialize)]
pub struct Scan {
    pub searched_bytes: u64,
    /// How many WRPKRU the gates and the monitor hold on purpose, each followed by its check.
    pub checked: usize,
    pub strays: Vec<Stray>,
}

/// Bytes with which whoever jumps to them can open every key, or take over from a nested monitor.
#[derive(Serialize)]
pub struct Stray {
    pub instruction: &'static str,
    #[serde(serialize_with = "crate::hex")]
    pub address: u64,
    /// A compartment's name, `monitor` or `the gates`.
    pub owner: String,
    pub function: String,
    pub offset: u64,
    /// The function in which it ends, if that is another.
    pub next_function: Option<String>,
    #[serde(skip)]
    pub bytes: usize,
}

pub fn scan(image: &Image) -> Result<Scan> {
    let tables = Tables::of(image)?;
    let code = || tables.regions.iter().filter(|region| region.kind == RegionKind::Code);
    let monitor = code().find(|region| u64::from(region.key) == MONITOR_KEY);
    let monitor = monitor.map_or(0..0, |region| region.range.clone());
    let ring_0 = image.description.monitor_is_in_ring_0();

    let mut intended = BTreeSet::new();
    for symbol in image.symbols_in(tables.gate_code.clone()).iter().filter(|it| it.function) {
        intended.extend(Function::at(image, symbol.range.clone())?.switches().map(|it| it.address));
    }
    let labels = image.symbols_in(monitor.clone());
    if let Some(entry) = labels.iter().find(|label| label.name == SIGNAL_ENTRY) {
        let mut starts = labels.iter().map(|label| label.range.start);
        let end = starts.find(|&start| start > entry.range.start).unwrap_or(monitor.end);
        let switch = Function::at(image, entry.range.start..end)?.signal_switch();
        intended.extend(switch.map(|it| it.address));
    }

    let mut scan = Scan::default();
    for pages in executable_pages(image, &tables, |range| !(ring_0 && *range == monitor)) {
        scan.searched_bytes += pages.end - pages.start;
        for (offset, write) in key_writes(&image.mapped(pages.clone())?) {
            let instruction = match write {
                KeyWrite::Wrpkru => sequence::WRPKRU,
                KeyWrite::Xrstor => sequence::XRSTOR,
            };
            let found = Sequence { instruction, bytes: SEQUENCE_BYTES as usize };
            match pages.start + offset as u64 {
                address if intended.contains(&address) => scan.checked += 1,
                address => scan.strays.push(Stray::at(image, &tables, address, found)),
            }
        }
    }
    Ok(scan)
}

/// The pages of the code that is `wanted`. The loader goes by the segments, and the monitor by the regions.
pub(crate) fn executable_pages(
    image: &Image,
    tables: &Tables,
    wanted: impl Fn(&Range<u64>) -> bool,
) -> Vec<Range<u64>> {
    let code = tables.regions.iter().filter(|region| region.kind == RegionKind::Code);
    let code = code.map(|region| region.range.clone());
    runs_of_pages(image.executable_segments().chain(code).filter(wanted))
}

/// The whole pages that `ranges` touch. Neighbours are joined, as an instruction can span them.
fn runs_of_pages(ranges: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut ranges: Vec<_> = ranges
        .map(|it| it.start - it.start % PAGE_BYTES..it.end.next_multiple_of(PAGE_BYTES))
        .collect();
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, run| {
        let joins = next.start <= run.end;
        if joins {
            run.end = run.end.max(next.end);
        }
        joins
    });
    ranges
}

impl Scan {
    pub(crate) fn add(&mut self, other: Self) {
        self.searched_bytes += other.searched_bytes;
        self.checked += other.checked;
        self.strays.extend(other.strays);
    }
}

impl Stray {
    pub(crate) fn at(image: &Image, tables: &Tables, address: u64, found: Sequence) -> Self {
        let Sequence { instruction, bytes } = found;
        let (function, offset) = image.function_at(address).unwrap_or(("?".into(), address));
        let last = image.function_at(address + bytes as u64 - 1);
        Self {
            instruction,
            bytes,
            address,
            owner: tables.region_at(address).map_or("?".into(), |region| region.owner.clone()),
            next_function: last.map(|(name, _)| name).filter(|name| *name != function),
            function,
            offset,
        }
    }
}

impl fmt::Display for Stray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at `{}`+{:#x}", self.instruction, self.function, self.offset)?;
        if let Some(next) = &self.next_function {
            write!(f, ", running into `{next}`")?;
        }
        match &*self.owner {
            "monitor" => write!(f, ", in the monitor"),
            "the gates" => write!(f, ", in the gates"),
            name => write!(f, ", in compartment `{name}`"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_grow_to_whole_pages_and_neighbours_are_searched_as_one() {
        let ranges = [0x5010..0x5020, 0x2000..0x2001, 0x1800..0x1900, 0x1000..0x1100];
        assert_eq!(runs_of_pages(ranges.into_iter()), [0x1000..0x3000, 0x5000..0x6000]);
    }
}

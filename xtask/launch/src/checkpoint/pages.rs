//! Which pages a process of the guest's has written, by Linux's admin-guide/mm/pagemap.rst.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use abi::checkpoint::{Pages, Probe};
use abi::layout::PAGE_BYTES;
use rustix::process::{Pid, getsid};
use zerocopy::IntoBytes;

const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const OF_A_FILE: u64 = 1 << 61;

/// From this length it is quicker to ask about a range's mappings first than about each page.
const LONG_BYTES: u64 = 1 << 30;

pub(super) fn none(probe: Probe) -> Pages {
    Pages { start: probe.end, bits: [0; _] }
}

/// `guest` leads the session that all the guest's processes are in.
pub(super) fn find(guest: Pid, probe: Probe) -> io::Result<Pages> {
    let id = i32::try_from(probe.process).map_err(io::Error::other)?;
    let process = Pid::from_raw(id).unwrap_or(guest);
    if getsid(Some(process))? != guest {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let map = File::open(format!("/proc/{}/pagemap", process.as_raw_pid()))?;
    let mut entries = vec![0_u64; Pages::COUNT];
    for start in (probe.start..probe.end).step_by(Pages::COUNT * PAGE_BYTES as usize) {
        let count = Pages::COUNT.min((probe.end - start).div_ceil(PAGE_BYTES) as usize);
        let entries = &mut entries[..count];
        map.read_exact_at(entries.as_mut_bytes(), start / PAGE_BYTES * size_of::<u64>() as u64)?;
        // A long reservation is passed over by one comparison for each part of it.
        if entries[1..] == entries[..count - 1] && !is_own(entries[0]) {
            // `smaps` walks all of the process's page tables, so it is kept for where nothing was found.
            if start == probe.start
                && probe.end - start >= LONG_BYTES
                && let Ok(listing) = fs::read(format!("/proc/{}/smaps", process.as_raw_pid()))
                && is_untouched(&String::from_utf8_lossy(&listing), start..probe.end)
            {
                break;
            }
            continue;
        }
        let mut found = Pages { start, bits: [0; _] };
        for (index, &entry) in entries.iter().enumerate() {
            found.bits[index / 8] |= u8::from(is_own(entry)) << (index % 8);
        }
        return Ok(found);
    }
    Ok(none(probe))
}

fn is_own(entry: u64) -> bool {
    entry & (PRESENT | SWAPPED) != 0 && entry & OF_A_FILE == 0
}

/// Whether `smaps` lists mappings in `range`, none of which has a page of its own.
fn is_untouched(smaps: &str, range: Range<u64>) -> bool {
    let (mut overlaps, mut is_listed) = (false, false);
    for (name, rest) in smaps.lines().filter_map(|line| line.split_once(' ')) {
        let address = |digits| u64::from_str_radix(digits, 16).ok();
        let bounds = name.split_once('-').and_then(|(start, end)| address(start).zip(address(end)));
        if let Some((start, end)) = bounds {
            overlaps = start < range.end && range.start < end;
        } else if overlaps && matches!(name, "Anonymous:" | "Swap:") {
            if rest.trim() != "0 kB" {
                return false;
            }
            is_listed = true;
        }
    }
    is_listed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_untouched_only_if_each_mapping_in_it_is() {
        let smaps = "1000-2000 rw-p 0\nAnonymous:  4 kB\nSwap:  0 kB\n\
                     2000-5000 ---p 0\nAnonymous:  0 kB\nSwap:  0 kB\n\
                     5000-6000 ---p 0\nAnonymous:  0 kB\nSwap:  4 kB\n";
        assert!(is_untouched(smaps, 0x2000..0x5000));
        for range in [0x1000..0x3000, 0x4000..0x6000, 0x7000..0x8000] {
            assert!(!is_untouched(smaps, range));
        }
    }
}

//! Which pages a process of the guest's has written, by Linux's admin-guide/mm/pagemap.rst.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use abi::checkpoint::{Pages, Probe};
use abi::layout::PAGE_BYTES;
use rustix::process::{Pid, getsid};
use zerocopy::IntoBytes;

const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const OF_A_FILE: u64 = 1 << 61;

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

//! The host's count of the memory that processes take.

use std::{fs, io};

use super::machine::field;
use super::unexpected;

pub const MEBIBYTE: f64 = (1 << 20) as f64;

/// Every page that is mapped and resident, code and shared memory included.
pub const RESIDENT: &[&str] = &["Rss"];
/// Without the pages of files, which the host may take back at any time, and so hide a leak.
pub const DATA: &[&str] = &["Pss_Anon", "Pss_Shmem"];

/// The sum of `kinds` over `processes`.
pub fn bytes_of(processes: &[u32], kinds: &[&str]) -> io::Result<u64> {
    // The counts in `status` are approximate, where this walks the page tables.
    let of = |id| {
        let text = fs::read_to_string(format!("/proc/{id}/smaps_rollup"))?;
        let sum: Option<u64> = kinds.iter().map(|kind| bytes(&text, kind)).sum();
        sum.ok_or_else(|| unexpected("sizes of memory", &text))
    };
    processes.iter().map(of).sum()
}

fn bytes(text: &str, name: &str) -> Option<u64> {
    Some(field(text, name)?.strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_counts_in_kibibytes() {
        assert_eq!(bytes("Rss:     12 kB\nPss:  4 kB\n", "Rss"), Some(12 << 10));
        for kinds in [RESIDENT, DATA] {
            assert!(bytes_of(&[std::process::id()], kinds).unwrap() > 0);
        }
    }
}

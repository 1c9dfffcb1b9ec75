//! The host's count of the memory that processes take.

use std::{fs, io};

use super::machine::field;
use super::unexpected;

pub const MEBIBYTE: f64 = (1 << 20) as f64;

/// Every page that they have mapped and resident, code and shared memory included.
pub fn resident_bytes(processes: &[u32]) -> io::Result<u64> {
    // The counts in `status` are approximate, where this walks the page tables.
    let of = |id| {
        let text = fs::read_to_string(format!("/proc/{id}/smaps_rollup"))?;
        bytes(&text, "Rss").ok_or_else(|| unexpected("a resident size", &text))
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
        assert!(resident_bytes(&[std::process::id()]).unwrap() > 1 << 20);
    }
}

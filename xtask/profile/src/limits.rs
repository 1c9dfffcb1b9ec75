//! What a profile may ask for, and how much the reader takes in.

use crate::SizeRange;

pub use abi::layout::MAX_COMPARTMENTS;

/// The size of one profile or Cargo manifest.
pub const MAX_FILE_BYTES: u64 = 1 << 20;
/// How deep tables and lists nest.
pub const MAX_NESTING: usize = 16;
/// How many ancestors a profile has through `extends`.
pub const MAX_ANCESTORS: usize = 32;
/// The length of a compartment's name.
pub const MAX_NAME_BYTES: usize = 48;
pub const MAX_PORTS: usize = 256;
pub const MAX_MOUNTS: usize = 64;
pub const MAX_DESTINATIONS: usize = 1024;
/// Enough to say of each pair of compartments that neither can call the other.
pub const MAX_ASSERTED_NAMES: usize = 2 * MAX_COMPARTMENTS * MAX_COMPARTMENTS;
/// The length of a list in a specification.
pub const MAX_SPEC_NAMES: usize = 1024;
/// How many crates are read in search of components.
pub const MAX_CRATES: usize = 1024;
/// How much Rust is searched for infallible gates, in each component that is to be restarted.
pub const MAX_SOURCE_BYTES: u64 = 16 << 20;
pub const MAX_SOURCE_FILES: usize = 4096;

pub const MEMORY: SizeRange = SizeRange { least: 8 << 20, most: 64 << 30, step: 1 << 20 };
pub const HEAP: SizeRange = SizeRange { least: 64 << 10, most: 64 << 30, step: 4 << 10 };
pub const STACK: SizeRange = SizeRange { least: 64 << 10, most: 1 << 30, step: 4 << 10 };
pub const EVENT_LOG: SizeRange = SizeRange { least: 4 << 10, most: 1 << 30, step: 4 << 10 };
pub const WINDOW_THRESHOLD: SizeRange = SizeRange { least: 4 << 10, most: 64 << 20, step: 4 << 10 };

pub const MAX_RESTARTS: u32 = 1_000_000;

/// Calls are timed in ticks of 4 ms, so a shorter timeout could not be kept.
pub const CALL_TIMEOUT: std::ops::RangeInclusive<std::time::Duration> =
    std::time::Duration::from_millis(20)..=std::time::Duration::from_secs(3600);

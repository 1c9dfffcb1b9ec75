//! Units of time. The stack's clock is monotonic nanoseconds.

pub(crate) const MILLISECOND_NS: u64 = 1_000_000;
pub(crate) const SECOND_NS: u64 = 1_000 * MILLISECOND_NS;

/// The deadline that never comes.
pub(crate) const NEVER: u64 = u64::MAX;

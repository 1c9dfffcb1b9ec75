//! When something that has crashed comes back: a compartment by its monitor, or a VM by the launcher.

/// What runs this long between crashes is not in a crash loop.
pub const HEALTHY_NS: u64 = 50_000_000;

/// The pause before a loop's second restart. It doubles with each one after that.
const FIRST_PAUSE_NS: u64 = 10_000_000;
const LONGEST_PAUSE_NS: u64 = 1_000_000_000;

/// The pause before the `streak`th restart in a row with no healthy run between them.
pub fn pause_ns(streak: u64) -> u64 {
    let doublings = streak.checked_sub(2);
    doublings.map_or(0, |doublings| (FIRST_PAUSE_NS << doublings.min(16)).min(LONGEST_PAUSE_NS))
}

//! Calls between compartments that no wall separates.

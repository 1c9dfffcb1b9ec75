//! Reads and validates profiles.

//! Walls made of memory protection keys.

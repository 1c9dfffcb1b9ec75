//! A C program built from the `sources` that a profile lists. `xtask/upstream` compiles them.

#![no_std]
#![forbid(unsafe_code)]

// Only C calls the glue, and a crate that no Rust names is left out of the link.
use libc_glue as _;

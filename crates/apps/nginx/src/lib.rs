//! Upstream nginx, unpatched. The `nginx` recipe in `xtask/upstream` builds its C.

#![no_std]
#![forbid(unsafe_code)]

// Only C calls the glue, and a crate that no Rust names is left out of the link.
use libc_glue as _;

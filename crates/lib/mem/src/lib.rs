//! The C symbols that compiled Rust expects to find.

#![no_std]

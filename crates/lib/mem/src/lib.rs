//! The C symbols that compiled Rust expects to find, for link units that have no libc.
//!
//! A link unit says `use mem as _;`. In a C application they also stand in for musl's. They are
//! assembly because LLVM turns a copying loop into a call to `memcpy`, and because link-time
//! optimisation drops a Rust function whose callers appear only during code generation.
//!
//! The standard names exist only in an image. They are weak, so that a C program may define its
//! own, as it may with any libc.

#![no_std]

#[cfg(test)]
mod tests;

core::arch::global_asm!(
    include_str!("copy.s"),
    include_str!("scan.s"),
    #[cfg(caisson)]
    include_str!("names.s"),
    #[cfg(any(feature = "text", test))]
    include_str!("search.s"),
    #[cfg(all(feature = "text", caisson))]
    include_str!("text_names.s"),
);

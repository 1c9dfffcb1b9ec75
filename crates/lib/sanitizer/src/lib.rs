//! What the compilers' hardening calls at run time.
//!
//! This crate is a link unit of its own, built with no hardening, since it works on the very memory
//! that the checks forbid. Each hardened compartment gets a copy of the parts that it uses.

#![no_std]

pub mod allocator;
pub mod shadow;

#[cfg(caisson)]
mod abandoned;
#[cfg(caisson)]
mod asan;
#[cfg(all(caisson, feature = "cfi"))]
mod cfi;
#[cfg(caisson)]
mod malloc;
#[cfg(caisson)]
mod stack;
#[cfg(caisson)]
mod ubsan;

#[cfg(caisson)]
#[cfg_attr(feature = "program", path = "home/program.rs")]
#[cfg_attr(not(feature = "program"), path = "home/component.rs")]
mod home;

#[cfg(test)]
mod tests;

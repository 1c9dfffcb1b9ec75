//! A compartment's heap, with a choice of allocator.

#![no_std]

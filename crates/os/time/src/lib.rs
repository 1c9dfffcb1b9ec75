//! Monotonic and wall clocks.

#![no_std]

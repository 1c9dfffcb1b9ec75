//! A policy by which no byte of a region may get smaller.

#![no_std]
#![forbid(unsafe_code)]

pub fn allows(region: &[u8], offset: usize, new: &[u8]) -> bool {
    region[offset..].iter().zip(new).all(|(old, new)| old <= new)
}

//! The monitor, the only privileged code in an image.

#![no_std]

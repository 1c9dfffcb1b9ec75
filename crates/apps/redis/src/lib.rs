//! Upstream Redis, unpatched.

#![no_std]

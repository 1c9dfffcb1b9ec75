//! Cryptographically secure random bytes.

#![no_std]

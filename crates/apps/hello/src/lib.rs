//! Prints a greeting and exits.

#![no_std]

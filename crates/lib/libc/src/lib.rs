//! Binds musl's system calls to the posix component.

#![no_std]

//! Paths, mounts and open files.

#![no_std]

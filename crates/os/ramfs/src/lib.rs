//! A file system in memory.

#![no_std]

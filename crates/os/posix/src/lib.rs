//! Linux system calls, on top of the other components.

#![no_std]

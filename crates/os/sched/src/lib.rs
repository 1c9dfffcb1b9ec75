//! Chooses which thread runs.

#![no_std]

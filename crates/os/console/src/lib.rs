//! Standard input, output and error.

#![no_std]

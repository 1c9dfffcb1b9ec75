//! Gates between compartments, and the types that may cross them.

#![no_std]

//! What each hardening asks of the compilers.

use crate::plan::Compartment;

/// Flags for a compartment's C. They follow the user's own.
pub struct CFlags {
    pub program: Vec<String>,
    pub libc: Vec<String>,
}

impl CFlags {
    pub fn of(_compartment: &Compartment) -> Self {
        Self { program: Vec::new(), libc: Vec::new() }
    }
}

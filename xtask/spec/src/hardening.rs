//! Each hardening as a transformation of a specification.

use std::collections::BTreeSet;

use profile::{Calls, Compartment, Hardening};

use crate::Spec;

/// What a layout takes on trust when it counts on `hardening`. There is nothing if it narrows nothing.
pub fn assumption(hardening: Hardening) -> Option<&'static str> {
    match hardening {
        Hardening::Asan => Some(
            "a stray access starts in a redzone or in freed memory, and is not made in assembly",
        ),
        Hardening::Cfi => Some("no return address is overwritten, and no jump is made in assembly"),
        Hardening::Ubsan | Hardening::SafeStack | Hardening::StackProtector => None,
    }
}

impl Spec {
    /// What is left of it once all of its code, and any C library, has that check.
    pub fn hardened(mut self, hardening: Hardening) -> Self {
        match hardening {
            Hardening::Asan => {
                self.reads = self.reads.min(self.intended_reach);
                self.writes = self.writes.min(self.intended_reach);
            }
            Hardening::Cfi if self.calls == Calls::Anything => {
                self.calls = Calls::Only(self.intended_calls.clone());
            }
            Hardening::Cfi => {}
            // It checks an index only where the array's type gives its length, and no pointer's target.
            Hardening::Ubsan => {}
            // These guard return addresses, and leave every function pointer and all data open.
            Hardening::SafeStack | Hardening::StackProtector => {}
        }
        self
    }

    /// What is left of it under a compartment's lists. C can do its harm through an unchecked libc, so
    /// there a check counts only if both lists have it.
    pub(crate) fn under(
        &self,
        own: &BTreeSet<Hardening>,
        libc: Option<&BTreeSet<Hardening>>,
    ) -> Self {
        let covers = |it: &Hardening| !self.has_c || libc.is_none_or(|list| list.contains(it));
        own.iter().copied().filter(covers).fold(self.clone(), Self::hardened)
    }

    pub(crate) fn within(&self, compartment: &Compartment) -> Self {
        self.under(&compartment.hardening, compartment.libc_hardening.as_ref())
    }
}

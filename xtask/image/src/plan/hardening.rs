//! Which hardening a compartment has, and the combinations that cannot work.

use abi::hardening::Shadow;
use audit::description::{LIBC_ONLY, NOT_LIBC};
use profile::{Allocator, Error, Hardening, Isolation};

use super::{Compartment, Plan};

impl Compartment {
    /// The hardening of its own code and of its C library, together.
    pub(crate) fn any_hardening(&self) -> impl Iterator<Item = Hardening> {
        self.hardening.union(&self.libc_hardening).copied()
    }

    pub(crate) fn has(&self, hardening: Hardening) -> bool {
        self.any_hardening().any(|it| it == hardening)
    }

    /// The shadow that it uses, if it has `asan`.
    pub(crate) fn shadow(&self) -> Shadow {
        if self.is_c_program { Shadow::OF_C_PROGRAM } else { Shadow::OF_COMPONENTS }
    }

    /// Its hardening as words, with that of its C library where it differs.
    pub(crate) fn hardening_words(&self) -> Vec<String> {
        let word =
            |it: Hardening| match (self.hardening.contains(&it), self.libc_hardening.contains(&it))
            {
                (true, false) if self.has_c => format!("{it}{NOT_LIBC}"),
                (false, _) => format!("{it}{LIBC_ONLY}"),
                _ => it.to_string(),
            };
        self.any_hardening().map(word).collect()
    }
}

impl Plan {
    pub(super) fn check_hardening(&self) -> Result<(), Error> {
        for (compartment, chosen) in self.compartments.iter().zip(&self.profile.compartments) {
            let name = &compartment.name;
            let error = |key, message| self.profile.error_at(&["compartment", name, key], message);
            if chosen.libc_hardening.is_some() && !compartment.has_c {
                let message = format!("`{name}` holds no C, so it has no libc to harden");
                return Err(error("libc-hardening", message));
            }
            if compartment.components.is_empty() && !compartment.hardening.is_empty() {
                return Err(error(
                    "hardening",
                    format!("`{name}` is empty, so it has nothing to harden"),
                ));
            }
            if !compartment.has(Hardening::Asan) {
                continue;
            }
            let in_own = compartment.hardening.contains(&Hardening::Asan);
            let key = if in_own { "hardening" } else { "libc-hardening" };
            if compartment.has(Hardening::SafeStack) {
                let message =
                    "`asan` and `safestack` each lay out the stack in their own way".into();
                return Err(error(key, message).help("keep one of them"));
            }
            if compartment.allocator != Allocator::default() {
                return Err(error("allocator", "`asan` brings an allocator of its own".into()));
            }
            if let Some(walled) = self.shares_stack_across_wall(compartment) {
                let message = format!(
                    "`asan` cannot guard a shared stack: `{}` is `mpk-shared-stack`, so the other side \
                     of that wall could rewrite the redzones of `{name}`",
                    walled.name
                );
                return Err(error(key, message)
                    .help(format!("give `{name}` `isolation = \"mpk-switched-stack\"`")));
            }
        }
        Ok(())
    }

    /// The compartment with `mpk-shared-stack` whose stack `compartment` runs on, if there is one.
    fn shares_stack_across_wall<'a>(
        &'a self,
        compartment: &'a Compartment,
    ) -> Option<&'a Compartment> {
        let shares = |it: &&Compartment| it.isolation == Isolation::MpkSharedStack;
        match compartment.isolation {
            Isolation::MpkSharedStack => Some(compartment),
            Isolation::None if !compartment.is_c_program => {
                self.compartments.iter().filter(|it| !it.is_c_program).find(shares)
            }
            _ => None,
        }
    }
}

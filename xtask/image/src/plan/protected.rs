//! Which compartments have write-protected memory, and what they may not ask of it.

use std::collections::BTreeMap;

use abi::protected::MAX_POOL_BYTES;
use profile::{Component, Error, PolicyCrate, format_size};

use super::{Compartment, Plan};

/// The size of the pool of a compartment with these members, if it has protected memory at all.
pub(super) fn pool_bytes<'a>(members: impl Iterator<Item = &'a Component>) -> Option<u64> {
    members.filter_map(|it| Some(it.protected.as_ref()?.pool_bytes)).reduce(|sum, it| sum + it)
}

impl Plan {
    /// The policies that a compartment's members bring, each with its member and its name.
    pub(crate) fn policies<'a>(
        &'a self,
        of: &'a Compartment,
    ) -> impl Iterator<Item = (&'a Component, &'a str, &'a PolicyCrate)> {
        self.members(of).flat_map(|member| {
            let own = member.protected.iter().flat_map(|it| &it.policies);
            own.map(move |(name, source)| (member, name.as_str(), source))
        })
    }

    pub(crate) fn logs_events(&self) -> bool {
        self.profile.machine.event_log_bytes.is_some()
    }

    pub(super) fn check_protected(&self) -> Result<(), Error> {
        for compartment in &self.compartments {
            let Some(pool_bytes) = compartment.protected_pool_bytes else { continue };
            let name = &compartment.name;
            let refuse = |cause| Err(self.profile.error_at(&["compartment", name], cause));
            if compartment.is_c_program {
                return refuse(format!(
                    "`{}` cannot have protected regions, since all its processes would share them",
                    self.app().name
                ));
            }
            if pool_bytes > MAX_POOL_BYTES {
                let [sum, most] = [pool_bytes, MAX_POOL_BYTES].map(format_size);
                return refuse(format!(
                    "the protected pools in `{name}` come to {sum}, and the limit is {most}"
                ));
            }
            let mut known = BTreeMap::new();
            for (member, policy, _) in self.policies(compartment) {
                if let Some(other) = known.insert(policy, &member.name) {
                    return refuse(format!(
                        "`{other}` and `{}` share `{name}`, and each has a policy called `{policy}`",
                        member.name
                    ));
                }
            }
        }
        Ok(())
    }
}

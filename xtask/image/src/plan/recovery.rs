//! Refuses a restart or a timeout that could not be carried out safely.

use abi::call::Rights;
use profile::{APP, Component, Error, Isolation, OnFault};

use super::Plan;

impl Plan {
    pub(super) fn check_recovery(&self) -> Result<(), Error> {
        for (index, chosen) in self.profile.compartments.iter().enumerate() {
            let name = &chosen.name;
            let refuse = |key, message: String| {
                Err(self.profile.error_at(&["compartment", name, key], message))
            };
            if chosen.on_fault == OnFault::Restart {
                if let Some(obstacle) = self.obstacle(index) {
                    return refuse("on-fault", format!("`{name}` cannot be restarted: {obstacle}"));
                }
            } else if chosen.max_restarts.is_some() {
                return refuse(
                    "max-restarts",
                    "`max-restarts` needs `on-fault = \"restart\"`".into(),
                );
            }
            if chosen.call_timeout.is_none() {
                continue;
            }
            let blocks = |member: &&Component| {
                member.rights.intersects(Rights::SCHEDULE | Rights::SUPERVISE)
            };
            let obstacle = match self.shared_members(index).find(blocks) {
                _ if name == APP => "nothing calls the application".into(),
                _ if chosen.isolation < Isolation::MpkSwitchedStack => {
                    "only `mpk-switched-stack` and `ept` record them".into()
                }
                Some(member) => {
                    format!("those to `{}` wait for as long as they are asked to", member.name)
                }
                None => continue,
            };
            return refuse(
                "call-timeout",
                format!("calls to `{name}` cannot be timed: {obstacle}"),
            );
        }
        Ok(())
    }

    /// The members that other compartments may depend on, which leaves out a VM's own copies.
    fn shared_members(&self, index: usize) -> impl Iterator<Item = &Component> {
        let compartment = &self.compartments[index];
        self.members(compartment)
            .filter(|it| !(it.per_vm && compartment.isolation == Isolation::Ept))
    }

    /// Why a compartment cannot be restarted, if it cannot.
    fn obstacle(&self, index: usize) -> Option<String> {
        let compartment = &self.compartments[index];
        if compartment.name == APP {
            return Some("the application has no caller to return to".into());
        }
        if compartment.isolation < Isolation::MpkSwitchedStack {
            return Some(
                "only `mpk-switched-stack` and `ept` keep a crash from damaging its callers' stacks".into(),
            );
        }
        let inside = |name: &str| compartment.components.iter().any(|member| member == name);
        for member in self.shared_members(index) {
            let name = &member.name;
            if let Some(reason) = &member.no_restart {
                return Some(format!("`{name}` cannot start afresh, since {reason}"));
            }
            if member.rights.intersects(Rights::SCHEDULE | Rights::SUPERVISE) {
                return Some(format!("`{name}` runs other compartments' threads"));
            }
            if let Some(gate) = member.infallible_gates.first() {
                return Some(format!(
                    "`{name}::{gate}` is `infallible`, so its callers could not be told"
                ));
            }
            for callee in member.calls.iter().filter(|callee| !inside(callee)) {
                if self.component(callee).handles {
                    return Some(format!("`{name}` would leave its handles in `{callee}` behind"));
                }
                if let Some(back) =
                    self.profile.catalog.reachable_from(callee).into_iter().find(|it| inside(it))
                {
                    return Some(format!(
                        "`{name}` calls `{callee}`, which is outside it and calls back into `{back}`"
                    ));
                }
            }
        }
        let shares_pool = |(home, other): &(usize, &Component)| {
            *home != index
                && other.rights.intersection(compartment.rights).contains(Rights::PACKETS)
        };
        self.placed()
            .find(shares_pool)
            .map(|(_, other)| format!("it shares the packet pool with `{}`", other.name))
    }
}

#[cfg(test)]
mod tests;

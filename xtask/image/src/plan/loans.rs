//! Which edges lend large slices, and from what size.

use std::collections::BTreeSet;

use abi::call::Rights;
use profile::{Error, Hardening, Sharing};

use super::{Edge, Plan};

/// Where lending a slice of whole pages starts to pay on `linux`, by `bench lending`.
pub(super) const DEFAULT_THRESHOLD_BYTES: u64 = 256 << 10;

impl Plan {
    /// Needs the keys. An edge lends if either end asks, from the lower of their thresholds.
    pub(super) fn choose_loans(&mut self) -> Result<(), Error> {
        for (index, chosen) in self.profile.compartments.iter().enumerate() {
            let name = &chosen.name;
            let error =
                |key, message: String| self.profile.error_at(&["compartment", name, key], message);
            if chosen.sharing != Sharing::Window {
                if chosen.window_threshold_bytes.is_some() {
                    let message = "`window-threshold` needs `sharing = \"window\"`";
                    return Err(error("window-threshold", message.into()));
                }
                continue;
            }
            let edges = self.edges.iter().enumerate();
            let edges =
                edges.filter(|(_, it)| it.walled() && [it.caller, it.callee].contains(&index));
            let edges: Vec<_> =
                edges.map(|(at, edge)| (at, self.obstacle_to_lending(edge))).collect();
            if edges.iter().all(|(_, obstacle)| obstacle.is_some()) {
                let reason = edges.into_iter().find_map(|(_, obstacle)| obstacle);
                let reason =
                    reason.unwrap_or("none of its calls crosses a wall of protection keys".into());
                return Err(error("sharing", format!("`{name}` can lend nothing: {reason}")));
            }
            let threshold = chosen.window_threshold_bytes.unwrap_or(DEFAULT_THRESHOLD_BYTES);
            for (at, _) in edges.into_iter().filter(|(_, obstacle)| obstacle.is_none()) {
                let bytes = &mut self.edges[at].lend_bytes;
                *bytes = Some(bytes.map_or(threshold, |other| other.min(threshold)));
            }
        }
        Ok(())
    }

    fn obstacle_to_lending(&self, edge: &Edge) -> Option<String> {
        let [caller, callee] = [edge.caller, edge.callee].map(|index| &self.compartments[index]);
        let (from, to) = (&caller.name, &callee.name);
        let acts_for_caller = |&index: &usize| {
            let other = &self.compartments[index];
            other.key == caller.key || edge.caller == 0 && other.rights.contains(Rights::SUPERVISE)
        };
        let both_checked = [caller, callee].iter().all(|it| it.has(Hardening::Asan));
        Some(if edge.caller == 0 && callee.rights.contains(Rights::SUPERVISE) {
            format!("`{to}` works on the application's memory as it is")
        } else if caller.restarts_in_place() != 0 {
            format!("a restart of `{from}` would take its memory from `{to}` in mid-call")
        } else if both_checked && caller.shadow() == callee.shadow() {
            format!("`{to}` cannot read the shadow that `asan` keeps for `{from}`")
        } else if self.reached_from(edge.callee).iter().any(acts_for_caller) {
            format!(
                "`{to}` can call back into `{from}`, which could then take a slice away in mid-call"
            )
        } else {
            return None;
        })
    }

    /// The compartments that can run on a thread while it is in `start`, were any of them hijacked.
    fn reached_from(&self, start: usize) -> BTreeSet<usize> {
        let (mut reached, mut wanted) = (BTreeSet::new(), vec![start]);
        while let Some(at) = wanted.pop() {
            if !reached.insert(at) {
                continue;
            }
            let key = self.compartments[at].key;
            wanted.extend(self.edges.iter().filter(|it| it.caller == at).map(|it| it.callee));
            wanted.extend(
                (0..self.compartments.len()).filter(|&it| self.compartments[it].key == key),
            );
        }
        reached
    }
}

#[cfg(test)]
mod tests;

//! Splits a profile with `ept` compartments into a plan for each VM.

use std::collections::{BTreeMap, BTreeSet};

use abi::call::Rights;
use abi::layout::MAX_VMS;
use profile::{APP, Error, Isolation, Profile, Vm};

use super::links::Ties;
use super::{Edge, Plan};

pub const SCHEDULER: &str = "sched";

impl Plan {
    /// Gives the plan of a whole system its VMs' plans, and makes it the sum of them.
    pub(super) fn split(&mut self) -> Result<(), Error> {
        let vms = self.profile.vms();
        self.check_vms(&vms)?;
        let parts: Vec<_> = vms.iter().map(|vm| part(&self.profile, vm, vms.len() > 1)).collect();
        let ties = Ties::between(&self.profile, &vms, &parts)?;
        let plans = parts.iter().zip(ties).map(|(part, ties)| Self::sketch(part, ties).complete());
        self.vms = plans.collect::<Result<_, _>>()?;
        self.sum_up();
        Ok(())
    }

    fn check_vms(&self, vms: &[Vm]) -> Result<(), Error> {
        let profile = &self.profile;
        let error = |name, message| profile.error_at(&["compartment", name, "isolation"], message);
        let alone = || profile.compartments.iter().filter(|it| it.isolation == Isolation::Ept);
        if let Some(last) = alone().next_back().filter(|_| vms.len() > MAX_VMS) {
            let message =
                format!("this layout needs {} VMs, and the limit is {MAX_VMS}", vms.len());
            return Err(error(&last.name, message));
        }
        for compartment in alone().filter(|it| it.name != APP) {
            let name = &compartment.name;
            if !profile.has_work(compartment) {
                let message = match &compartment.components[..] {
                    [] => format!("`{name}` is empty, so its VM would do nothing"),
                    [first, ..] => {
                        format!("every VM has its own `{first}`, so nothing would call `{name}`")
                    }
                };
                return Err(error(name, message));
            }
            let members = compartment.components.iter().map(|member| self.component(member));
            for member in members.filter(|member| !member.per_vm) {
                if let Some(gate) = member.infallible_gates.first() {
                    let message = format!(
                        "`{}::{gate}` is `infallible`, so its callers could not be told if its VM stopped",
                        member.name
                    );
                    return Err(error(name, message));
                }
            }
        }
        let apart = |(home, member): &(usize, &profile::Component)| {
            let name = &self.compartments[*home].name;
            member.rights.contains(Rights::SUPERVISE) && !vms[0].compartments.contains(name)
        };
        if let Some((home, supervisor)) = self.placed().find(apart) {
            let home = &self.compartments[home];
            let culprit = if home.isolation == Isolation::Ept { &home.name } else { APP };
            let name = &supervisor.name;
            let message =
                format!("`{name}` works on the application's memory, so the two must share a VM");
            return Err(error(culprit, message).help(
                "wall them apart with `mpk-switched-stack`, and give `ept` to the services",
            ));
        }
        Ok(())
    }

    /// Lists every VM's compartments and edges, with the profile's compartments first.
    fn sum_up(&mut self) {
        let place = |name: &str| self.profile.compartments.iter().position(|it| it.name == name);
        let mut compartments: Vec<_> =
            self.vms.iter().flat_map(|vm| vm.compartments.clone()).collect();
        compartments.sort_by_key(|it| place(&it.name).unwrap_or(usize::MAX));
        let index: BTreeMap<_, _> =
            compartments.iter().map(|it| it.name.as_str()).zip(0..).collect();

        let mut edges = BTreeMap::new();
        for vm in &self.vms {
            for edge in vm.edges.iter().filter(|it| it.caller != it.callee) {
                let [caller, callee] =
                    [edge.caller, edge.callee].map(|it| index[&*vm.compartments[it].name]);
                edges.insert([caller, callee], Edge { caller, callee, ..edge.clone() });
            }
            for channel in vm.ties.channels.iter().filter(|it| it.is_caller) {
                let [caller, callee] =
                    [&channel.caller, &channel.callee].map(|it| index[it.as_str()]);
                let edge = edges.entry([caller, callee]);
                let edge = edge.or_insert_with(|| Edge::new(caller, callee, Isolation::Ept));
                edge.components.push(channel.component.clone());
            }
        }
        self.edges = edges.into_values().collect();
        self.keys = self.vms.iter().map(|vm| vm.keys).max().unwrap_or(0);
        self.compartments = compartments;
    }
}

/// The profile of one VM: its own compartments, and one more for any copies of `per-vm` components.
fn part(whole: &Profile, vm: &Vm, has_peers: bool) -> Profile {
    let mut part = whole.clone();
    part.compartments.retain(|it| vm.compartments.contains(&it.name));
    if vm.name != APP {
        part.app = profile::App::default();
    }

    let held: BTreeSet<_> = part.components().map(|it| it.name.as_str()).collect();
    let called = part.components().flat_map(|it| &it.calls).map(String::as_str);
    let mut wanted: Vec<_> = called.chain(has_peers.then_some(SCHEDULER)).collect();
    let mut copies = BTreeSet::new();
    while let Some(name) = wanted.pop() {
        let component = &whole.catalog.components[name];
        if component.per_vm && !held.contains(name) && copies.insert(name.to_owned()) {
            wanted.extend(component.calls.iter().map(String::as_str));
        }
    }
    if !copies.is_empty() {
        let mut name = format!("{}-base", vm.name);
        while whole.compartments.iter().any(|it| it.name == name) {
            name += "-1";
        }
        let components = copies.into_iter().collect();
        part.compartments.push(profile::Compartment { name, components, ..Default::default() });
    }
    part
}

#[cfg(test)]
mod tests;

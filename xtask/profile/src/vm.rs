//! The VMs that a profile's compartments run in.

use std::time::Duration;

use abi::call::Rights;

use crate::{APP, Compartment, Isolation, Profile};

/// One image's machine: a compartment with `isolation = "ept"`, or all the others together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vm {
    /// That of its first compartment.
    pub name: String,
    pub compartments: Vec<String>,
    /// Those of all its components, which say what devices and settings it is given.
    pub rights: Rights,
    /// How often in a row it may be rebooted. Zero if its end ends the run.
    pub max_restarts: u32,
    /// After how long another VM may take it for dead.
    pub call_timeout: Option<Duration>,
    /// The numbers of the VMs that neither call it nor are called by it.
    pub strangers: Vec<usize>,
}

impl Profile {
    /// The application's VM, and then any others.
    pub fn vms(&self) -> Vec<Vm> {
        let alone = |it: &&Compartment| it.isolation == Isolation::Ept;
        let rest: Vec<_> = self.compartments.iter().filter(|it| !alone(it)).collect();
        let mut groups: Vec<_> =
            self.compartments.iter().filter(alone).map(|it| vec![it]).collect();
        // With the application in a VM of its own, the rest may be nothing that it could not run itself.
        if rest.iter().any(|it| it.name == APP || self.has_work(it)) {
            groups.push(rest);
        }
        groups.sort_by_key(|group| group[0].name != APP);
        groups.iter().map(|group| self.vm(group, &groups)).collect()
    }

    /// Whether `compartment` holds a component other than those that every VM has its own copy of.
    pub fn has_work(&self, compartment: &Compartment) -> bool {
        compartment.components.iter().any(|name| !self.catalog.components[name].per_vm)
    }

    fn calls_into(&self, callers: &[&Compartment], callees: &[&Compartment]) -> bool {
        let components = &self.catalog.components;
        let members = callers.iter().flat_map(|it| &it.components);
        let called = members.flat_map(|name| &components[name].calls);
        called
            .filter(|name| !components[*name].per_vm)
            .any(|name| callees.iter().any(|it| it.components.contains(name)))
    }

    fn vm(&self, group: &[&Compartment], all: &[Vec<&Compartment>]) -> Vm {
        let is_stranger = |other: &[&Compartment]| {
            other != group && !self.calls_into(group, other) && !self.calls_into(other, group)
        };
        let (first, members) = (group[0], group.iter().flat_map(|it| &it.components));
        let own = if first.name == APP { Rights::APPLICATION } else { Rights::empty() };
        let alone = first.isolation == Isolation::Ept;
        Vm {
            name: first.name.clone(),
            compartments: group.iter().map(|it| it.name.clone()).collect(),
            rights: members.fold(own, |rights, name| rights | self.catalog.components[name].rights),
            max_restarts: if alone { first.restart_limit() } else { 0 },
            call_timeout: first.call_timeout.filter(|_| alone),
            strangers: (0..all.len()).filter(|&number| is_stranger(&all[number])).collect(),
        }
    }
}

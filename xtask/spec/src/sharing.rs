//! Which components of a layout have no wall between them that would hold a hijacker.

use std::collections::BTreeSet;

use abi::call::Rights;
use profile::{APP, Compartment, Isolation, Profile, Reach};

use crate::breach::{self, Breach};
use crate::{Spec, Specs};

/// The component that calls between VMs wait in, so that each VM has a copy.
const SCHEDULER: &str = "sched";

/// All that lies within one wall.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Domain {
    /// What the VM of this name leaves unwalled, or on a shared stack, which a hijacker can rewrite.
    Open(String),
    /// One compartment on switched stacks.
    Walled(String),
}

/// The domain of `compartment`, which runs in the VM called `vm`.
pub(crate) fn domain(profile: &Profile, compartment: &Compartment, vm: &str) -> Domain {
    let is_switched = |it: &Compartment| it.isolation == Isolation::MpkSwitchedStack;
    let supervises =
        |name: &String| profile.catalog.components[name].rights.contains(Rights::SUPERVISE);
    // The build walls the application off along with its supervisor.
    let follows = |it: &Compartment| is_switched(it) && it.components.iter().any(supervises);
    if is_switched(compartment)
        || compartment.name == APP && profile.compartments.iter().any(follows)
    {
        return Domain::Walled(compartment.name.clone());
    }
    Domain::Open(vm.to_owned())
}

/// One running copy of a component, with its hardening applied.
pub(crate) struct Tenant<'a> {
    pub name: &'a str,
    pub spec: Spec,
    domain: Domain,
    is_app: bool,
    copy_in: Option<String>,
}

pub(crate) fn tenants<'a>(specs: &Specs, profile: &'a Profile) -> Vec<Tenant<'a>> {
    let (vms, mut tenants) = (profile.vms(), Vec::new());
    for vm in &vms {
        let mut held = BTreeSet::new();
        for home in profile.compartments.iter().filter(|it| vm.compartments.contains(&it.name)) {
            let (domain, is_app) = (domain(profile, home, &vm.name), home.name == APP);
            for name in &home.components {
                held.insert(name.as_str());
                let spec = specs.0[name].within(home);
                tenants.push(Tenant { name, spec, domain: domain.clone(), is_app, copy_in: None });
            }
        }
        // A VM's own copies have no wall and no hardening.
        for name in copies(profile, &held, vms.len() > 1) {
            let (domain, copy_in) = (Domain::Open(vm.name.clone()), Some(vm.name.clone()));
            // The scheduler is copied even if no component depends on it.
            let unsurveyed = || Spec::new(&profile.catalog.components[name], None);
            let spec = specs.get(name).cloned().unwrap_or_else(unsurveyed);
            tenants.push(Tenant { name, spec, domain, is_app: false, copy_in });
        }
    }
    tenants
}

/// The `per-vm` components that a VM needs besides those that it `held`.
fn copies<'a>(
    profile: &'a Profile,
    held: &BTreeSet<&'a str>,
    has_peers: bool,
) -> BTreeSet<&'a str> {
    let components = &profile.catalog.components;
    let called = |name: &str| components[name].calls.iter().map(String::as_str);
    let mut wanted: Vec<_> = held.iter().flat_map(|name| called(name)).collect();
    wanted.extend(has_peers.then_some(SCHEDULER));
    let mut copies = BTreeSet::new();
    while let Some(name) = wanted.pop() {
        if components[name].per_vm && !held.contains(name) && copies.insert(name) {
            wanted.extend(called(name));
        }
    }
    copies
}

impl Spec {
    /// What it may do to the application. No hardening stops a supervisor doing its job.
    pub(crate) fn towards_app(&self) -> Self {
        match self.supervises {
            true => Self { reads: Reach::Anything, writes: Reach::Anything, ..self.clone() },
            false => self.clone(),
        }
    }
}

impl Tenant<'_> {
    /// Its requirements that `other`, one of `all`, breaks.
    pub fn suffers(&self, other: &Self, all: &[Self]) -> Vec<Breach> {
        let holds_app_key = || all.iter().any(|it| it.spec.supervises && it.domain == other.domain);
        let is_exposed = self.domain == other.domain || self.is_app && holds_app_key();
        if self.name == other.name || !is_exposed {
            return Vec::new();
        }
        let threat = if self.is_app { &other.spec.towards_app() } else { &other.spec };
        let found = breach::between((self.name, &self.spec), (other.name, threat));
        found.into_iter().map(|it| Breach { copy_in: self.copy_in.clone(), ..it }).collect()
    }
}

//! The plan: every decision about an image, as a plain value computed from a profile.

mod arena;
mod compartment;
mod display;
mod edges;
mod expanded;
mod hardening;
mod iommu;
mod links;
mod loans;
mod nested;
mod protected;
mod recovery;
#[cfg(test)]
pub mod tests;
mod vms;

use std::ops::Range;

use abi::call::Rights;
use abi::layout::{LARGE_POOL_BYTES, SMALL_POOL_BYTES};
use abi::plan::RegionKind;
use arena::Arena;
pub use arena::{Region, Stacks};
use backend_mpk::keys::{self, Exchange, Keys, Tenant, Traffic};
pub use compartment::Compartment;
pub use edges::Edge;
pub use links::Channel;
use links::Ties;
use profile::{Component, Error, Hardening, Isolation, MountKind, Platform, Profile};
use serde::Serialize;
pub use vms::SCHEDULER;

/// About what it costs to sleep and be woken, which makes it the longest spin that is never a bad bet.
const SPIN_NS: u64 = 20_000;
/// There a wake-up passes through QEMU's main loop.
const QEMU_SPIN_NS: u64 = 100_000;

/// The plan of one image or, if it has [`Plan::images`] other than itself, the sum of theirs.
#[derive(Clone, Debug, Serialize)]
pub struct Plan {
    #[serde(skip)]
    pub(crate) profile: Profile,
    /// How many protection keys the image uses, counting those of public memory and the monitor.
    pub keys: u8,
    /// In the profile's order, so `app` is first.
    pub compartments: Vec<Compartment>,
    pub edges: Vec<Edge>,
    #[serde(skip)]
    pub(crate) stacks: Vec<Stacks>,
    /// Everything that is not in the ELF file.
    #[serde(skip)]
    pub(crate) regions: Vec<Region>,
    #[serde(skip)]
    pub(crate) packets: Range<u64>,
    #[serde(skip)]
    pub(crate) event_log: Range<u64>,
    /// The network device's rings, if its driver may own them.
    #[serde(skip)]
    pub(crate) queues: Range<u64>,
    /// Its link units hold the gate fuzzer.
    #[serde(skip)]
    pub(crate) fuzzed: bool,
    #[serde(skip)]
    pub(crate) ties: Ties,
    #[serde(skip)]
    pub(crate) vms: Vec<Plan>,
}

impl Plan {
    pub fn new(profile: &Profile) -> Result<Self, Error> {
        let mut plan = Self::sketch(profile, Ties::default());
        plan.check_mounts()?;
        plan.check_threads()?;
        plan.check_protected()?;
        plan.check_monitor()?;
        plan.check_iommu()?;
        plan.check_recovery()?;
        if profile.compartments.iter().all(|it| it.isolation != Isolation::Ept) {
            return plan.complete();
        }
        plan.split()?;
        Ok(plan)
    }

    /// The plan of each VM's image, in the order of [`Profile::vms`].
    pub fn images(&self) -> &[Self] {
        if self.vms.is_empty() { std::slice::from_ref(self) } else { &self.vms }
    }

    /// What follows from each compartment's own settings.
    fn sketch(profile: &Profile, ties: Ties) -> Self {
        let compartments = profile.compartments.iter();
        let mut plan = Self {
            profile: profile.clone(),
            keys: 0,
            compartments: compartments.map(|it| Compartment::new(profile, it, ties.vm)).collect(),
            edges: Vec::new(),
            stacks: Vec::new(),
            regions: Vec::new(),
            packets: 0..0,
            event_log: 0..0,
            queues: 0..0,
            fuzzed: false,
            ties,
            vms: Vec::new(),
        };
        plan.wall_off_supervised_app();
        plan.wall_off_ring_3();
        plan
    }

    fn check_mounts(&self) -> Result<(), Error> {
        let on_xen = self.profile.machine.platform == Platform::Xen;
        let mut mounts = self.profile.mounts.iter();
        let Some(mount) = mounts.find(|it| on_xen && it.kind == MountKind::Host) else {
            return Ok(());
        };
        let cause = format!(
            "the `xen` platform cannot mount a host folder at {}, as a domain has no device for one",
            mount.guest
        );
        let advice = "copy the folder into the image with `embed`, or use the `qemu` platform";
        Err(self.profile.error_at(&["mount"], cause).help(advice))
    }

    /// Decides the rest, for one image.
    fn complete(mut self) -> Result<Self, Error> {
        self.connect();
        self.check_hardening()?;
        let keys = self.assign_keys()?;
        self.choose_loans()?;
        self.lay_out(&keys).ok_or_else(|| {
            self.profile.error_at(
                &["compartment"],
                "the heaps, stacks and exchange areas do not fit in the address space",
            )
        })?;
        Ok(self)
    }

    pub(crate) fn spin_ns(&self) -> u64 {
        if self.profile.machine.platform == Platform::Qemu { QEMU_SPIN_NS } else { SPIN_NS }
    }

    pub(crate) fn members<'a>(
        &'a self,
        of: &'a Compartment,
    ) -> impl Iterator<Item = &'a Component> {
        of.components.iter().map(|name| self.component(name))
    }

    /// The compartments that call or serve other VMs, with their indices.
    pub(crate) fn with_runtimes(&self) -> impl Iterator<Item = (usize, &Compartment)> {
        self.compartments.iter().enumerate().filter(|(home, _)| self.ties.has_runtime(*home))
    }

    pub(crate) fn component(&self, name: &str) -> &Component {
        &self.profile.catalog.components[name]
    }

    pub(crate) fn app(&self) -> &Component {
        self.component(&self.profile.app.component)
    }

    /// Each component in the image, with the index of its compartment.
    pub(crate) fn placed(&self) -> impl Iterator<Item = (usize, &Component)> {
        let compartments = self.compartments.iter().enumerate();
        compartments.flat_map(|(index, home)| self.members(home).map(move |member| (index, member)))
    }

    /// The components with a thread from boot, in the order of their threads.
    pub(crate) fn starts(&self) -> Vec<(usize, &Component)> {
        let mut starts: Vec<_> =
            self.placed().filter(|(_, it)| it.start.is_some() || it.main.is_some()).collect();
        starts.sort_by_key(|(_, it)| (!it.rights.contains(Rights::SCHEDULE), it.main.is_some()));
        starts
    }

    /// The component that hears of the application's traps. Only a C program has signals.
    pub(crate) fn trap_handler(&self) -> Option<(usize, &Component)> {
        let right = if self.profile.app_is_c() { Rights::SUPERVISE } else { Rights::SCHEDULE };
        self.placed()
            .find(|(_, it)| it.trap.is_some() && it.rights.contains(right) && self.ties.vm == 0)
    }

    pub(crate) fn scheduler(&self) -> Option<(usize, &Component)> {
        self.placed().find(|(_, it)| it.trap.is_some() && it.rights.contains(Rights::SCHEDULE))
    }

    fn check_threads(&self) -> Result<(), Error> {
        let refuse = |message: String| Err(self.profile.error_at(&["app"], message));
        let supervisor = self
            .placed()
            .find(|(_, it)| it.rights.contains(Rights::SUPERVISE) && it.start.is_some());
        match (&self.starts()[..], supervisor) {
            (_, Some((_, supervisor))) if !self.profile.app_is_c() => refuse(format!(
                "`{}` starts a C program, and `{}` is not one",
                supervisor.name,
                self.app().name
            )),
            ([(_, first), _, ..], _) if !first.rights.contains(Rights::SCHEDULE) => {
                refuse(format!(
                    "`{}` has a thread of its own, so something must depend on `sched`",
                    first.name
                ))
            }
            _ => Ok(()),
        }
    }

    /// A supervisor can touch the application's memory and resume it anywhere. So one that is walled
    /// off would reach every compartment that shared a key or a stack with the application.
    fn wall_off_supervised_app(&mut self) {
        let switched = |it: &Compartment| it.isolation == Isolation::MpkSwitchedStack;
        if self.compartments.iter().any(|it| it.rights.contains(Rights::SUPERVISE) && switched(it))
        {
            let app = &mut self.compartments[0];
            app.isolation = app.isolation.max(Isolation::MpkSwitchedStack);
        }
    }

    fn assign_keys(&mut self) -> Result<Keys, Error> {
        let tenant = |compartment: &Compartment| Tenant {
            isolation: compartment.wall_in_vm(),
            supervises: compartment.rights.contains(Rights::SUPERVISE),
            packets: compartment.rights.contains(Rights::PACKETS),
        };
        let traffic = |edge: &Edge| {
            let weight = edge.components.iter().map(|name| self.component(name).traffic).sum();
            Traffic { caller: edge.caller, callee: edge.callee, weight }
        };
        let tenants: Vec<_> = self.compartments.iter().map(tenant).collect();
        let traffic: Vec<_> = self.edges.iter().map(traffic).collect();
        let keys = keys::assign(&tenants, &traffic, self.profile.insecure.shared_exchange).map_err(|error| {
            let name = &self.compartments[error.compartment].name;
            let advice = "merge some compartments, or give some `isolation = \"none\"`: those share one key";
            self.profile.error_at(&["compartment", name, "isolation"], error.to_string()).help(advice)
        })?;
        self.keys = keys.count;
        for (index, compartment) in self.compartments.iter_mut().enumerate() {
            (compartment.key, compartment.pkru) = (keys.own[index], keys.pkru[index]);
            if self.profile.is_nested() {
                compartment.pkru = crate::strays::constants::harmless_pkru(compartment.pkru);
            }
        }
        Ok(keys)
    }

    /// Gives every heap, stack and shared area its addresses.
    fn lay_out(&mut self, keys: &Keys) -> Option<()> {
        let mut arena = Arena::default();
        for compartment in &mut self.compartments {
            compartment.heap = arena.take(
                compartment.heap_bytes,
                RegionKind::Heap,
                compartment.key,
                &compartment.name,
            )?;
        }

        // A C program runs on stacks of its own making, wherever it is placed.
        let app_is_c = self.profile.app_is_c();
        let (mut alone, mut sharing): (Vec<_>, Vec<_>) =
            self.compartments.iter_mut().partition(|compartment| {
                compartment.isolation == Isolation::MpkSwitchedStack
                    || app_is_c && compartment.name == profile::APP
            });
        let mut groups: Vec<_> = alone.chunks_mut(1).map(|group| (group[0].key, group)).collect();
        groups.extend((!sharing.is_empty()).then_some((keys.shared_stack, &mut sharing[..])));
        for (key, group) in groups {
            let owner =
                group.iter().map(|member| member.name.as_str()).collect::<Vec<_>>().join(" and ");
            let bytes = group.iter().map(|member| member.stack_bytes).sum();
            let tls =
                group.iter().any(|member| member.needs_tls) && !(app_is_c && owner == profile::APP);
            group.iter_mut().for_each(|member| member.stacks = self.stacks.len());
            self.stacks.push(arena.stacks(bytes, key, tls, owner)?);
        }

        for safe in self.compartments.iter_mut().filter(|it| it.has(Hardening::SafeStack)) {
            safe.unsafe_stacks = Some(self.stacks.len());
            self.stacks.push(arena.stacks(safe.stack_bytes, safe.key, false, safe.name.clone())?);
        }

        for (edge, &exchange) in self.edges.iter_mut().zip(&keys.exchange) {
            let [caller, callee] =
                [edge.caller, edge.callee].map(|index| &self.compartments[index]);
            edge.relayed = exchange == Exchange::Relayed;
            edge.exchange = match exchange {
                Exchange::Unneeded => [0; 2],
                Exchange::Keyed(key) => {
                    [arena.exchange(key, &format!("{} and {}", caller.name, callee.name))?; 2]
                }
                Exchange::Relayed => [
                    arena.exchange(caller.key, &caller.name)?,
                    arena.exchange(callee.key, &callee.name)?,
                ],
            };
        }

        let holders = self
            .compartments
            .iter()
            .filter(|compartment| compartment.rights.contains(Rights::PACKETS));
        let holders: Vec<_> = holders.map(|compartment| compartment.name.as_str()).collect();
        if !holders.is_empty() {
            // Only a TAP device fills large buffers, and a ring between VMs has no room for one.
            let has_large = self.profile.machine.platform == Platform::Linux
                && !self.ties.channels.iter().any(|channel| channel.carries_packets);
            let bytes = if has_large { LARGE_POOL_BYTES } else { SMALL_POOL_BYTES } as u64;
            self.packets =
                arena.take(bytes, RegionKind::Packets, keys.packets, &holders.join(" and "))?;
        }
        self.lay_out_queues(&mut arena)?;
        for channel in &mut self.ties.channels {
            let home = &self.compartments[channel.home];
            channel.exchange = arena.exchange(home.key, &home.name)?;
        }
        if let Some(bytes) = self.profile.machine.event_log_bytes {
            let key = abi::plan::MONITOR_KEY as u8;
            self.event_log = arena.take(bytes, RegionKind::Protected, key, "monitor")?;
        }
        self.regions = arena.regions;
        self.regions.extend(self.ties.regions(&self.compartments));
        Some(())
    }
}

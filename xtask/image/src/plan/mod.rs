//! The plan: every decision about an image, as a plain value computed from a profile.

mod arena;
mod display;
mod hardening;
mod links;
mod recovery;
#[cfg(test)]
pub mod tests;
mod vms;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use abi::call::Rights;
use abi::layout::{PACKET_BYTES, PACKET_COUNT};
use abi::plan::RegionKind;
use arena::Arena;
pub use arena::{Region, Stacks};
use backend_mpk::keys::{self, Exchange, Keys, Tenant, Traffic};
pub use links::Channel;
use links::Ties;
use profile::{Allocator, Component, Error, Hardening, Isolation, Platform, Profile};
use serde::Serialize;
pub use vms::SCHEDULER;

/// Heaps are backed as they grow, so a generous limit costs nothing.
const DEFAULT_HEAP_BYTES: u64 = 1 << 30;
const DEFAULT_STACK_BYTES: u64 = 256 << 10;
/// As on Linux.
const DEFAULT_APP_STACK_BYTES: u64 = 8 << 20;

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
    /// Its link units hold the gate fuzzer.
    #[serde(skip)]
    pub(crate) fuzzed: bool,
    #[serde(skip)]
    pub(crate) ties: Ties,
    #[serde(skip)]
    pub(crate) vms: Vec<Plan>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Compartment {
    pub name: String,
    pub components: Vec<String>,
    pub isolation: Isolation,
    /// The number of its VM, which is that of its image.
    pub vm: usize,
    pub allocator: Allocator,
    pub hardening: BTreeSet<Hardening>,
    /// That of its C library. Empty if it has none.
    pub libc_hardening: BTreeSet<Hardening>,
    pub key: u8,
    pub pkru: u32,
    pub heap_bytes: u64,
    pub stack_bytes: u64,
    /// How often in a row it may be restarted. Zero if a fault halts the image.
    pub max_restarts: u32,
    pub call_timeout_ms: Option<u64>,
    /// It is behind a wall and has no `heap` of its own, so it may take half of the machine's memory.
    #[serde(skip)]
    pub(crate) heap_halved: bool,
    #[serde(skip)]
    pub(crate) heap: Range<u64>,
    #[serde(skip)]
    pub(crate) rights: Rights,
    /// An index into [`Plan::stacks`].
    #[serde(skip)]
    pub(crate) stacks: usize,
    /// With `safestack`, the index of its second stacks.
    #[serde(skip)]
    pub(crate) unsafe_stacks: Option<usize>,
    #[serde(skip)]
    pub(crate) has_c: bool,
    /// It is `app`, and the application is C.
    #[serde(skip)]
    pub(crate) is_c_program: bool,
    #[serde(skip)]
    pub(crate) needs_tls: bool,
    #[serde(skip)]
    pub(crate) holds_tls: bool,
}

/// The calls that one compartment may make to another. Both are indices into [`Plan::compartments`].
#[derive(Clone, Debug, Serialize)]
pub struct Edge {
    pub caller: usize,
    pub callee: usize,
    /// The callee's components that the caller's depend on.
    pub components: Vec<String>,
    /// The stronger of the two ends' isolation.
    pub mechanism: Isolation,
    /// No key is left for its exchange space, so the monitor copies what it carries.
    pub relayed: bool,
    /// The caller may use it while the callee waits on the caller, so the monitor counts its calls.
    pub calls_back: bool,
    /// Where the caller and the callee see its exchange space.
    #[serde(skip)]
    pub(crate) exchange: [u64; 2],
}

impl Edge {
    fn new(caller: usize, callee: usize, mechanism: Isolation) -> Self {
        let components = Vec::new();
        Self {
            caller,
            callee,
            components,
            mechanism,
            relayed: false,
            calls_back: false,
            exchange: [0; 2],
        }
    }

    pub(crate) fn walled(&self) -> bool {
        self.mechanism != Isolation::None
    }
}

impl Plan {
    pub fn new(profile: &Profile) -> Result<Self, Error> {
        let mut plan = Self::sketch(profile, Ties::default());
        plan.check_threads()?;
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
            fuzzed: false,
            ties,
            vms: Vec::new(),
        };
        plan.wall_off_supervised_app();
        plan
    }

    /// Decides the rest, for one image.
    fn complete(mut self) -> Result<Self, Error> {
        self.connect();
        self.check_hardening()?;
        let keys = self.assign_keys()?;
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

    /// Finds the edges, and which compartments have TLS to keep across a call.
    fn connect(&mut self) {
        let homes: BTreeMap<_, _> =
            self.placed().map(|(home, component)| (component.name.as_str(), home)).collect();
        let mut called = BTreeMap::<_, BTreeSet<&str>>::new();
        for (caller, component) in self.placed() {
            for name in &component.calls {
                if let Some(&callee) = homes.get(name.as_str()).filter(|&&callee| callee != caller)
                {
                    called.entry((caller, callee)).or_default().insert(name);
                }
            }
        }
        // A runtime is a link unit of its own, so even the scheduler beside it takes an edge.
        for (caller, _) in self.with_runtimes() {
            called.entry((caller, homes[SCHEDULER])).or_default().insert(SCHEDULER);
            self.ties
                .neighbours(caller)
                .into_iter()
                .for_each(|it| _ = called.entry((caller, it)).or_default());
        }
        let edges = called.into_iter().map(|((caller, callee), components)| {
            let [own, other] = [caller, callee].map(|index| self.compartments[index].wall_in_vm());
            let mechanism = if caller == callee { Isolation::None } else { own.max(other) };
            let components = components.into_iter().map(str::to_owned).collect();
            Edge { components, ..Edge::new(caller, callee, mechanism) }
        });
        self.edges = edges.collect();
        for index in 0..self.edges.len() {
            self.edges[index].calls_back = self.calls_back(&self.edges[index]);
        }

        // A switched gate restores its caller's TLS itself. Past any other, that falls to the callee.
        while let Some(edge) = self.edges.iter().find(|edge| {
            let holds = |index: usize| self.compartments[index].holds_tls;
            edge.mechanism != Isolation::MpkSwitchedStack
                && holds(edge.caller)
                && !holds(edge.callee)
        }) {
            self.compartments[edge.callee].holds_tls = true;
        }
    }

    /// Whether a switched callee can be entered by `edge` in the course of a call that it made, and
    /// has another caller, which it could then answer out of turn.
    fn calls_back(&self, edge: &Edge) -> bool {
        let [caller, callee] = [edge.caller, edge.callee].map(|index| &self.compartments[index]);
        let reached =
            callee.components.iter().flat_map(|member| self.profile.catalog.reachable_from(member));
        let mut reached =
            reached.filter(|name| caller.components.iter().any(|member| member == name));
        // A thread that waits for another VM serves its calls, which can lead anywhere.
        let serves_meanwhile = self.ties.channels.iter().any(|it| !it.is_caller)
            && self.edges.iter().any(|it| it.caller == edge.callee && it.callee != edge.callee);
        callee.isolation == Isolation::MpkSwitchedStack
            && edge.walled()
            && self
                .edges
                .iter()
                .any(|other| other.callee == edge.callee && other.caller != edge.caller)
            && (serves_meanwhile
                || reached.any(|name| {
                    self.component(name).calls.iter().any(|it| edge.components.contains(it))
                }))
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
            let bytes = (PACKET_COUNT * PACKET_BYTES) as u64;
            self.packets =
                arena.take(bytes, RegionKind::Packets, keys.packets, &holders.join(" and "))?;
        }
        for channel in &mut self.ties.channels {
            let home = &self.compartments[channel.home];
            channel.exchange = arena.exchange(home.key, &home.name)?;
        }
        self.regions = arena.regions;
        self.regions.extend(self.ties.regions(&self.compartments));
        Some(())
    }
}

impl Compartment {
    /// What parts it from the others in its image.
    fn wall_in_vm(&self) -> Isolation {
        if self.isolation == Isolation::Ept { Isolation::None } else { self.isolation }
    }

    /// How often its own monitor may restart it. A whole VM is rebooted from outside.
    pub(crate) fn restarts_in_place(&self) -> u32 {
        if self.isolation == Isolation::Ept { 0 } else { self.max_restarts }
    }

    /// The timeout that its own monitor keeps. A whole VM's is kept by its callers.
    pub(crate) fn timeout_in_place_ms(&self) -> Option<u64> {
        self.call_timeout_ms.filter(|_| self.isolation != Isolation::Ept)
    }

    /// What follows from the profile alone.
    fn new(profile: &Profile, chosen: &profile::Compartment, vm: usize) -> Self {
        let is_app = chosen.name == profile::APP;
        let members = || chosen.components.iter().map(|name| &profile.catalog.components[name]);
        let has_c = members().any(Component::has_c);
        // Rust keeps the stack protector's canary in the thread block.
        let needs_tls = has_c
            || members().any(|member| member.tls)
            || chosen.hardening.contains(&Hardening::StackProtector);
        let own_rights = if is_app { Rights::APPLICATION } else { Rights::empty() };
        Self {
            name: chosen.name.clone(),
            components: chosen.components.clone(),
            isolation: chosen.isolation,
            vm,
            allocator: chosen.allocator,
            hardening: chosen.hardening.clone(),
            libc_hardening: match has_c {
                true => chosen.libc_hardening.as_ref().unwrap_or(&chosen.hardening).clone(),
                false => BTreeSet::new(),
            },
            key: 0,
            pkru: 0,
            heap_bytes: chosen.heap_bytes.unwrap_or(DEFAULT_HEAP_BYTES),
            stack_bytes: chosen.stack_bytes.unwrap_or(if is_app {
                DEFAULT_APP_STACK_BYTES
            } else {
                DEFAULT_STACK_BYTES
            }),
            max_restarts: chosen.restart_limit(),
            call_timeout_ms: chosen.call_timeout.map(|timeout| timeout.as_millis() as u64),
            heap_halved: !is_app
                && !matches!(chosen.isolation, Isolation::None | Isolation::Ept)
                && chosen.heap_bytes.is_none(),
            heap: 0..0,
            rights: members().fold(own_rights, |rights, member| rights | member.rights),
            stacks: 0,
            unsafe_stacks: None,
            has_c,
            is_c_program: is_app && profile.app_is_c(),
            needs_tls,
            holds_tls: needs_tls,
        }
    }
}

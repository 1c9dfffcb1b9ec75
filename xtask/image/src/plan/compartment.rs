//! One compartment's part of a plan.

use std::collections::BTreeSet;
use std::ops::Range;

use abi::call::Rights;
use profile::{Allocator, Component, Hardening, Isolation, Profile};
use serde::Serialize;

/// Heaps are backed as they grow, so a generous limit costs nothing.
const DEFAULT_HEAP_BYTES: u64 = 1 << 30;
pub(super) const DEFAULT_STACK_BYTES: u64 = 256 << 10;
/// As on Linux.
pub(super) const DEFAULT_APP_STACK_BYTES: u64 = 8 << 20;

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
    /// What it may allocate write-protected regions from. `None` if it has no protected memory.
    #[serde(skip)]
    pub(crate) protected_pool_bytes: Option<u64>,
    #[serde(skip)]
    pub(crate) rights: Rights,
    /// An index into [`super::Plan::stacks`].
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

impl Compartment {
    /// What parts it from the others in its image.
    pub(super) fn wall_in_vm(&self) -> Isolation {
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
    pub(super) fn new(profile: &Profile, chosen: &profile::Compartment, vm: usize) -> Self {
        let is_app = chosen.name == profile::APP;
        let members = || chosen.components.iter().map(|name| &profile.catalog.components[name]);
        let has_c = members().any(Component::has_c);
        // Rust keeps the stack protector's canary in the thread block.
        let needs_tls = has_c
            || members().any(|member| member.tls || member.loads_programs)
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
            protected_pool_bytes: super::protected::pool_bytes(members()),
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

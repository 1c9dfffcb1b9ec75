//! A system's compartments, as its images' tables give them, and its gates, as their trampolines do.

use std::collections::BTreeMap;

use abi::call::Rights;
use abi::plan::{PUBLIC_KEY, RegionKind};
use backend::{Isolation, symbol};
use serde::Serialize;

use crate::code::Function;
use crate::description::Described;
use crate::elf::printable;
use crate::tables::{self, KEY_COUNT, Tables};
use crate::vms::{self, Link, Part, Vm};
use crate::{Error, Image, Result, nested};

/// Each device, and the right that lets a compartment use it.
const DEVICES: [(&str, Rights); 3] =
    [("net", Rights::NET_DEVICE), ("console", Rights::CONSOLE), ("entropy", Rights::ENTROPY)];

/// Ends the name of the ring-0 half of a trampoline from ring 3. That half changes the keys.
const INWARD: &str = ".inward";

/// PKRU's bit that closes a key (Intel SDM volume 3, section 4.6.2). Each key has two bits.
const ACCESS_DISABLED: u32 = 1;

#[derive(Serialize)]
pub struct Layout {
    pub platform: String,
    /// The most protection keys that any of its images uses.
    pub keys: u8,
    /// The application's is first.
    pub vms: Vec<Vm>,
    pub links: Vec<Link>,
    /// By VM.
    pub compartments: Vec<Compartment>,
    /// The pairs of compartments with a gate from one to the other.
    pub edges: Vec<Edge>,
    pub insecure: Vec<String>,
}

#[derive(Serialize)]
pub struct Compartment {
    pub name: String,
    /// An index into [`Layout::vms`].
    pub vm: usize,
    pub components: Vec<String>,
    /// What was asked for. Each of `gates` says what its code does.
    pub isolation: String,
    /// 0 beside a nested monitor, and otherwise 3.
    pub ring: u8,
    pub allocator: String,
    pub hardening: Vec<String>,
    /// The key of its statics and heap. `None` in an image with no walls.
    pub key: Option<u8>,
    #[serde(serialize_with = "crate::hex")]
    pub pkru: u32,
    /// The keys that its PKRU opens, but for key 0, which all may read.
    pub open_keys: Vec<u8>,
    pub regions: Vec<Region>,
    /// The size of one thread's stack.
    pub stack_bytes: u64,
    /// Its heap may take no more than half of the machine's memory.
    pub heap_halved: bool,
    pub devices: Vec<&'static str>,
    pub rights: Vec<String>,
    /// `None` if a fault halts the image.
    pub restart: Option<Restart>,
    pub call_timeout_ms: Option<u64>,
    pub gates: Vec<Gate>,
}

#[derive(Serialize)]
pub struct Restart {
    pub max_restarts: u64,
}

#[derive(Serialize)]
pub struct Region {
    pub kind: &'static str,
    #[serde(serialize_with = "crate::hex")]
    pub start: u64,
    pub bytes: u64,
    pub key: Option<u8>,
    /// The other compartments that it belongs to.
    pub shared_with: Vec<String>,
}

/// A trampoline that the linker kept, or a gate that another VM would serve.
#[derive(Serialize)]
pub struct Gate {
    pub component: String,
    pub function: String,
    /// The compartment whose code it enters.
    pub callee: String,
    pub mechanism: Isolation,
    /// What it writes to PKRU on the way in, and on the way back.
    #[serde(serialize_with = "hex_each")]
    pub pkru: Vec<u32>,
    pub clears_registers: bool,
    /// That of its trampoline or shim. Zero if it has neither.
    #[serde(serialize_with = "crate::hex")]
    pub address: u64,
}

#[derive(Serialize)]
pub struct Edge {
    pub caller: String,
    pub callee: String,
    /// The weakest of its gates' mechanisms.
    pub mechanism: Isolation,
    pub gates: usize,
    /// The size from which it lends an argument, if it does.
    pub lend_bytes: Option<u64>,
}

fn hex_each<S: serde::Serializer>(
    values: &[u32],
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    serializer.collect_seq(values.iter().map(|value| format!("{value:#x}")))
}

impl Layout {
    /// `images` are all those of one system, in any order.
    pub fn of(images: &[Image]) -> Result<Self> {
        Self::of_parts(&vms::parts(images)?)
    }

    pub(crate) fn of_parts(parts: &[Part]) -> Result<Self> {
        let own = |part: &Part| {
            let rows = part.tables.compartments.iter().zip(&part.image.description.compartments);
            rows.map(|(row, described)| Compartment::of(part, row, described)).collect()
        };
        let mut by_vm = parts.iter().map(own).collect::<Result<Vec<Vec<_>>>>()?;
        let links = vms::links(parts, &mut by_vm)?;
        // A whole VM is timed by the others.
        for link in parts.iter().flat_map(|part| &part.tables.links) {
            let timeout_ms = &mut by_vm[link.vm][0].call_timeout_ms;
            *timeout_ms = milliseconds(link.timeout_ns).max(*timeout_ms);
        }
        let vms: Vec<_> = parts.iter().zip(&by_vm).map(|(part, own)| Vm::of(part, own)).collect();
        let mut compartments: Vec<_> = by_vm.into_iter().flatten().collect();
        for compartment in &mut compartments {
            let order = |it: &Gate| (it.callee.clone(), it.component.clone(), it.function.clone());
            compartment.gates.sort_by_cached_key(order);
        }
        let pairs =
            compartments.iter().flat_map(|from| compartments.iter().map(move |to| (from, to)));
        let edges = pairs.filter_map(|(caller, callee)| {
            let gates = || caller.gates.iter().filter(|gate| gate.callee == callee.name);
            let Tables { compartments: rows, edges, .. } = &parts[caller.vm].tables;
            let names = [&caller.name, &callee.name];
            let row =
                edges.iter().find(|it| [it.caller, it.callee].map(|at| &rows[at].name) == names);
            Some(Edge {
                lend_bytes: row.and_then(|row| row.lend_bytes),
                mechanism: gates().map(|gate| gate.mechanism).min()?,
                gates: gates().count(),
                caller: caller.name.clone(),
                callee: callee.name.clone(),
            })
        });
        Ok(Self {
            platform: parts[0].image.description.platform.clone(),
            keys: vms.iter().map(|vm| vm.keys).max().unwrap_or(0),
            vms,
            links,
            edges: edges.collect(),
            compartments,
            insecure: parts[0].tables.warnings.clone(),
        })
    }
}

impl Compartment {
    /// Whether no wall keeps it out of `other`'s statics and heap. If none does, it can run that
    /// one's code, use its gates and pass for it with the monitor.
    pub fn reaches(&self, other: &Self) -> bool {
        self.vm == other.vm && other.key.is_none_or(|key| self.open_keys.contains(&key))
    }

    fn of(
        Part { image, tables }: &Part,
        row: &tables::Compartment,
        described: &Described,
    ) -> Result<Self> {
        let max_restarts = row.max_restarts.max(described.max_reboots.into());
        let keyed = tables.keys != 0;
        let statics = tables.region_at(row.statics.start);
        let statics =
            statics.ok_or_else(|| Error::Damaged(format!("`{}` has no statics", row.name)))?;
        let opens = |&key: &u8| keyed && row.pkru >> (2 * key) & ACCESS_DISABLED == 0;
        let regions = tables.regions.iter().filter_map(|region| {
            let owners = || region.owner.split(" and ");
            owners().any(|owner| owner == row.name).then(|| Region {
                kind: spelled(region.kind),
                start: region.range.start,
                bytes: region.range.end - region.range.start,
                key: keyed.then_some(region.key),
                shared_with: owners().filter(|&owner| owner != row.name).map(Into::into).collect(),
            })
        });
        let devices = DEVICES.iter().filter(|(_, right)| row.rights.contains(*right));
        let rights = row.rights.iter_names().map(|(name, _)| name.to_lowercase().replace('_', "-"));
        Ok(Self {
            name: row.name.clone(),
            vm: tables.vm,
            components: described.components.clone(),
            isolation: described.isolation.clone(),
            ring: if image.description.nested && row.name != nested::APP { 0 } else { 3 },
            allocator: described.allocator.clone(),
            hardening: described.hardening.clone(),
            key: keyed.then_some(statics.key),
            pkru: row.pkru,
            open_keys: (PUBLIC_KEY as u8 + 1..KEY_COUNT).filter(opens).collect(),
            regions: regions.collect(),
            stack_bytes: row.stack_bytes,
            heap_halved: row.heap_halved,
            devices: devices.map(|&(name, _)| name).collect(),
            rights: rights.collect(),
            restart: (max_restarts != 0).then_some(Restart { max_restarts }),
            call_timeout_ms: milliseconds(row.call_timeout_ns),
            gates: gates(image, tables, &row.name)?,
        })
    }
}

fn milliseconds(timeout_ns: u64) -> Option<u64> {
    (timeout_ns != 0).then_some(timeout_ns / 1_000_000)
}

fn spelled(kind: RegionKind) -> &'static str {
    match kind {
        RegionKind::Code => "code",
        RegionKind::Constants => "constants",
        RegionKind::Public => "public",
        RegionKind::Statics => "statics",
        RegionKind::GateState => "gate-state",
        RegionKind::Heap => "heap",
        RegionKind::Stack => "stacks",
        RegionKind::Exchange => "exchange",
        RegionKind::Packets => "packets",
        RegionKind::Shared => "shared",
        RegionKind::Protected => "protected",
    }
}

fn gates(image: &Image, tables: &Tables, caller: &str) -> Result<Vec<Gate>> {
    let prefix = symbol::trampoline(caller, "");
    let mut gates = Vec::new();
    let symbols = image.symbols_in(tables.gate_code.clone());
    let own = BTreeMap::from_iter(symbols.iter().map(|it| (&*it.name, it)));
    for symbol in symbols {
        let Some(name) = symbol.name.strip_prefix(&prefix) else { continue };
        if symbol.name.strip_suffix(INWARD).is_some_and(|outer| own.contains_key(outer)) {
            continue;
        }
        let name = printable(name.as_bytes());
        let (component, function) = Gate::names(&name);
        let mut code = Function::at(image, symbol.range.clone())?;
        if let Some(inner) = own.get(&*format!("{}{INWARD}", symbol.name)) {
            code = Function::at(image, inner.range.clone())?.followed_by(code);
        }
        let callee = code.targets().find_map(|target| {
            let target = crate::protected::past_shim(image, target);
            tables
                .compartments
                .iter()
                .find(|it| it.code.contains(&target) || it.rpc_code.contains(&target))
        });
        let callee = callee.ok_or_else(|| {
            Error::Damaged(format!("the gate `{name}` of `{caller}` enters no compartment"))
        })?;
        // A shim enters the caller's own runtime, and that may call a scheduler beside it.
        if callee.name == caller && code.switches().next().is_none() {
            continue;
        }
        gates.push(Gate {
            component,
            function,
            callee: callee.name.clone(),
            mechanism: code.mechanism(),
            pkru: code.switches().map(|switch| switch.pkru).collect(),
            clears_registers: code.clears_registers(),
            address: symbol.range.start,
        });
    }
    Ok(gates)
}

impl Gate {
    /// The component and the function of `COMPONENT.GATE`.
    pub(crate) fn names(gate: &str) -> (String, String) {
        let (component, function) = gate.split_once('.').unwrap_or((gate, ""));
        (component.replace('_', "-"), function.into())
    }

    /// As a caller writes it.
    pub fn path(&self) -> String {
        format!("{}::{}", self.component.replace('-', "_"), self.function)
    }
}

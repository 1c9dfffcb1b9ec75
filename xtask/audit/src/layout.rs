//! An image's compartments, as its tables give them, and its gates, as its trampolines do.

use abi::call::Rights;
use abi::plan::{PUBLIC_KEY, RegionKind};
use backend::{Isolation, symbol};
use serde::Serialize;

use crate::code::Function;
use crate::description::Described;
use crate::elf::printable;
use crate::tables::{self, KEY_COUNT, Tables};
use crate::{Error, Image, Result};

/// Each device, and the right that lets a compartment use it.
const DEVICES: [(&str, Rights); 3] =
    [("net", Rights::NET_DEVICE), ("console", Rights::CONSOLE), ("entropy", Rights::ENTROPY)];

/// PKRU's bit that closes a key (Intel SDM volume 3, section 4.6.2). Each key has two bits.
const ACCESS_DISABLED: u32 = 1;

#[derive(Serialize)]
pub struct Layout {
    pub platform: String,
    /// How many protection keys the image uses. Zero when it has no walls.
    pub keys: u8,
    pub compartments: Vec<Compartment>,
    /// The pairs of compartments with a gate from one to the other.
    pub edges: Vec<Edge>,
    pub insecure: Vec<String>,
}

#[derive(Serialize)]
pub struct Compartment {
    pub name: String,
    pub components: Vec<String>,
    /// What was asked for. Each of `gates` says what its code does.
    pub isolation: String,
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

/// A trampoline that the linker kept.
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
}

fn hex_each<S: serde::Serializer>(
    values: &[u32],
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    serializer.collect_seq(values.iter().map(|value| format!("{value:#x}")))
}

impl Layout {
    pub fn of(image: &Image) -> Result<Self> {
        let tables = Tables::of(image)?;
        let compartments = tables.compartments.iter().zip(&image.description.compartments);
        let compartments = compartments
            .map(|(row, described)| Compartment::of(image, &tables, row, described))
            .collect::<Result<Vec<_>>>()?;
        let pairs =
            compartments.iter().flat_map(|from| compartments.iter().map(move |to| (from, to)));
        let edges = pairs.filter_map(|(caller, callee)| {
            let gates = || caller.gates.iter().filter(|gate| gate.callee == callee.name);
            Some(Edge {
                mechanism: gates().map(|gate| gate.mechanism).min()?,
                gates: gates().count(),
                caller: caller.name.clone(),
                callee: callee.name.clone(),
            })
        });
        Ok(Self {
            platform: image.description.platform.clone(),
            keys: tables.keys,
            edges: edges.collect(),
            compartments,
            insecure: tables.warnings,
        })
    }
}

impl Compartment {
    /// Whether no wall keeps it out of `other`'s statics and heap. If none does, it can run that
    /// one's code, use its gates and pass for it with the monitor.
    pub fn reaches(&self, other: &Self) -> bool {
        other.key.is_none_or(|key| self.open_keys.contains(&key))
    }

    fn of(
        image: &Image,
        tables: &Tables,
        row: &tables::Compartment,
        described: &Described,
    ) -> Result<Self> {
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
            components: described.components.clone(),
            isolation: described.isolation.clone(),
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
            restart: (row.max_restarts != 0).then_some(Restart { max_restarts: row.max_restarts }),
            call_timeout_ms: (row.call_timeout_ns != 0).then_some(row.call_timeout_ns / 1_000_000),
            gates: gates(image, tables, &row.name)?,
        })
    }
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
    }
}

fn gates(image: &Image, tables: &Tables, caller: &str) -> Result<Vec<Gate>> {
    let prefix = symbol::trampoline(caller, "");
    let mut gates = Vec::new();
    for symbol in image.symbols_in(tables.gate_code.clone()) {
        let Some(name) = symbol.name.strip_prefix(&prefix) else { continue };
        let name = printable(name.as_bytes());
        let (component, function) = name.split_once('.').unwrap_or((&name, ""));
        let code = Function::at(image, symbol.range.clone())?;
        let callee = code.targets().find_map(|target| {
            tables.compartments.iter().find(|compartment| compartment.code.contains(&target))
        });
        let callee = callee.ok_or_else(|| {
            Error::Damaged(format!("the gate `{name}` of `{caller}` enters no compartment"))
        })?;
        gates.push(Gate {
            component: component.replace('_', "-"),
            function: function.into(),
            callee: callee.name.clone(),
            mechanism: code.mechanism(),
            pkru: code.switches().map(|switch| switch.pkru).collect(),
            clears_registers: code.clears_registers(),
            address: symbol.range.start,
        });
    }
    gates.sort_by_cached_key(|it| (it.callee.clone(), it.component.clone(), it.function.clone()));
    Ok(gates)
}

impl Gate {
    /// As a caller writes it.
    pub fn path(&self) -> String {
        format!("{}::{}", self.component.replace('-', "_"), self.function)
    }
}

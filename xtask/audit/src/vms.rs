//! The VMs of a system, the memory that each pair shares, and the gates that its channels lead to.

use abi::link::CHANNEL_BYTES;
use backend::{Isolation, symbol};
use serde::Serialize;

use crate::elf::printable;
use crate::tables::{self, Tables};
use crate::{Compartment, Error, Gate, Image, Result};

#[derive(Serialize)]
pub struct Vm {
    /// That of its first compartment.
    pub name: String,
    pub image: String,
    /// How many protection keys it uses.
    pub keys: u8,
    pub compartments: Vec<String>,
    /// Those of all its compartments. It is given no others.
    pub devices: Vec<&'static str>,
}

/// The memory that two VMs share, at one address in both.
#[derive(Serialize)]
pub struct Link {
    pub vms: [usize; 2],
    #[serde(serialize_with = "crate::hex")]
    pub start: u64,
    pub bytes: u64,
    pub channels: Vec<Channel>,
}

/// The rings by which one compartment calls one component in another VM.
#[derive(Serialize)]
pub struct Channel {
    pub caller: String,
    pub callee: String,
    #[serde(serialize_with = "crate::hex")]
    pub start: u64,
    pub bytes: u64,
    /// All that the callee's table lets the caller name, in the order of their indices.
    pub gates: Vec<String>,
    pub carries_packets: bool,
}

/// One VM's image, and its tables.
pub struct Part<'a> {
    pub image: &'a Image,
    pub tables: Tables,
}

/// Puts `images` in the order of their VMs, if they are all those of one system.
pub fn parts(images: &[Image]) -> Result<Vec<Part<'_>>> {
    let parts = images.iter().map(|image| Ok(Part { image, tables: Tables::of(image)? }));
    let mut parts = parts.collect::<Result<Vec<_>>>()?;
    parts.sort_by_key(|part| part.tables.vm);
    let first = parts.first().ok_or_else(|| Error::Foreign("no file is named".into()))?;
    let system = |Part { image, tables }: &Part| {
        (tables.fingerprint, tables.links.len(), image.description.platform.clone())
    };
    if let Some([_, other]) = parts
        .array_windows()
        .find(|[one, other]| system(one) != system(other) || one.tables.vm == other.tables.vm)
    {
        return Err(Error::Stranger(other.image.name.clone()));
    }
    let is_given = |vm| parts.iter().any(|part| part.tables.vm == vm);
    if let Some(link) = first.tables.links.iter().find(|link| !is_given(link.vm)) {
        return Err(Error::Incomplete(link.name.clone()));
    }
    let others = |vm| (0..parts.len()).filter(move |&other| other != vm);
    let is_tied = |(vm, Part { tables, .. }): (usize, &Part)| {
        tables.vm == vm && tables.links.iter().map(|link| link.vm).eq(others(vm))
    };
    if !parts.iter().enumerate().all(is_tied) {
        return Err(Error::Damaged("its links are not one to each other VM".into()));
    }
    Ok(parts)
}

impl Vm {
    pub(crate) fn of(part: &Part, own: &[Compartment]) -> Self {
        let mut devices: Vec<_> = own.iter().flat_map(|it| it.devices.iter().copied()).collect();
        devices.sort_unstable();
        devices.dedup();
        Self {
            name: own[0].name.clone(),
            image: part.image.name.clone(),
            keys: part.tables.keys,
            compartments: own.iter().map(|it| it.name.clone()).collect(),
            devices,
        }
    }
}

/// Finds the links, and gives each compartment of `by_vm` the gates that it has in other VMs.
pub fn links(parts: &[Part], by_vm: &mut [Vec<Compartment>]) -> Result<Vec<Link>> {
    let mut links = Vec::new();
    for (vm, part) in parts.iter().enumerate() {
        for row in part.tables.links.iter().filter(|row| row.vm > vm) {
            let mut channels = Vec::new();
            for (from, to) in [(vm, row.vm), (row.vm, vm)] {
                let served = parts[to].tables.channels.iter();
                for served in served.filter(|it| !it.is_caller && it.peer == from) {
                    channels.push(channel(&parts[from], &parts[to], served, &mut by_vm[from])?);
                }
            }
            channels.sort_by_key(|channel| channel.start);
            let (start, bytes) = (row.memory.start, row.memory.end - row.memory.start);
            links.push(Link { vms: [vm, row.vm], start, bytes, channels });
        }
    }
    Ok(links)
}

/// A caller can name any index, so its gates are those of the callee's table, whatever its shims say.
fn channel(
    from: &Part,
    to: &Part,
    served: &tables::Channel,
    callers: &mut [Compartment],
) -> Result<Channel> {
    let callee = &to.tables.compartments[served.home].name;
    let calling = from.tables.channels.iter().find(|it| it.is_caller && it.memory == served.memory);
    let calling = calling.ok_or_else(|| {
        Error::Damaged(format!("`{callee}` serves a channel that has no other end"))
    })?;
    let (caller, mut gates) = (&mut callers[calling.home], Vec::new());
    let shims = from.image.symbols_in(from.tables.gate_code.clone());
    for &entry in &served.gates {
        let entry = crate::protected::past_shim(to.image, entry);
        let names = to.image.symbols_in(entry..entry.saturating_add(1)).iter();
        let mut names: Vec<_> =
            names.filter_map(|it| it.name.strip_prefix(symbol::ENTRY)).collect();
        let shim = |name: &str| {
            let name = symbol::trampoline(&caller.name, name);
            shims.iter().find(|shim| shim.name == name).map(|shim| shim.range.start)
        };
        // Gates with the same code may have one entry.
        names.sort_by_cached_key(|name| {
            (shim(name).is_none(), gates.contains(&name.replace('.', "::")))
        });
        let name = names.first().ok_or_else(|| {
            Error::Damaged(format!("`{callee}` lets another VM call {entry:#x}, which is no gate"))
        })?;
        let (component, function) = Gate::names(&printable(name.as_bytes()));
        let gate = Gate {
            component,
            function,
            callee: callee.clone(),
            mechanism: Isolation::Ept,
            pkru: Vec::new(),
            clears_registers: true,
            address: shim(name).unwrap_or_default(),
        };
        gates.push(gate.path());
        caller.gates.push(gate);
    }
    Ok(Channel {
        caller: caller.name.clone(),
        callee: callee.clone(),
        start: served.memory,
        bytes: CHANNEL_BYTES,
        gates,
        carries_packets: served.carries_packets,
    })
}

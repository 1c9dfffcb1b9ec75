//! What a system's walls do not protect against.

use std::collections::{BTreeMap, BTreeSet};

use abi::call::Rights;
use abi::plan::{MONITOR_KEY, RegionKind};
use backend::Isolation;
use serde::Serialize;

use crate::nested::Nested;
use crate::scan::Scan;
use crate::tables::Tables;
use crate::text::{listed, size};
use crate::vms::Part;
use crate::{Compartment, Edge, Image, Layout};

#[derive(Serialize)]
pub struct Trusted {
    /// One of the words that `docs/audit.md` lists.
    pub kind: &'static str,
    /// The VM that it is about, unless it is about several.
    pub vm: Option<usize>,
    /// The compartments that are trusted, if any are.
    pub compartments: Vec<String>,
    /// The size of the code that is trusted, if it is not a compartment's.
    pub bytes: Option<u64>,
    pub text: String,
}

fn fact(kind: &'static str, compartments: &[&str], text: String) -> Trusted {
    let compartments = compartments.iter().map(|&name| name.into()).collect();
    Trusted { kind, vm: None, compartments, bytes: None, text }
}

fn names<'a>(compartments: impl IntoIterator<Item = &'a Compartment>) -> Vec<&'a str> {
    compartments.into_iter().map(|compartment| &*compartment.name).collect()
}

/// What the compartments of one VM trust.
pub fn in_vm(Part { image, tables }: &Part, layout: &Layout, scan: Option<&Scan>) -> Vec<Trusted> {
    let first = layout.compartments.partition_point(|it| it.vm < tables.vm);
    let own = &layout.compartments[first..][..tables.compartments.len()];
    let mut facts = base(image, tables);
    facts.extend(crate::protected::policies(image));
    facts.extend(sharing(tables, own, &layout.edges));
    facts.extend(rights(tables, own));
    if image.description.iommu {
        facts.extend(own_queues(tables, own));
    }
    if tables.keys != 0 {
        facts.extend(shared_areas(tables, own));
        facts.extend(wrong_keys(own));
    }
    facts.extend(scan.into_iter().flat_map(|scan| &scan.strays).map(|stray| {
        let text = format!("{stray}: whoever jumps there can open every key.");
        fact("stray-key-write", &[], text)
    }));
    for fact in facts.iter_mut().filter(|fact| fact.kind != "host") {
        fact.vm = Some(tables.vm);
        if layout.vms.len() > 1 {
            fact.text = format!("VM {}: {}", tables.vm, fact.text);
        }
    }
    facts
}

/// What one VM can do to another, and what weakens them all.
pub fn between_vms(parts: &[Part], layout: &Layout) -> Vec<Trusted> {
    let mut facts = Vec::new();
    for Part { tables, .. } in parts {
        let in_use = |vm| tables.channels.iter().any(|channel| channel.peer == vm);
        for link in tables.links.iter().filter(|link| link.timeout_ns == 0 && in_use(link.vm)) {
            let (own, peer) = (tables.vm, link.vm);
            let text = format!(
                "VM {peer} has no `call-timeout`, so it can stall VM {own} by stopping in mid-call."
            );
            let stallers = layout.vms[peer].compartments.iter().map(String::as_str);
            facts.push(fact("untimed-peer", &Vec::from_iter(stallers), text));
        }
    }
    let channels = layout.links.iter().flat_map(|link| &link.channels);
    for channel in channels.filter(|channel| channel.carries_packets) {
        let ends = [&*channel.caller, &*channel.callee];
        let text = format!("{} can change every packet in each other's pool.", listed(&ends));
        facts.push(fact("packet-pool", &ends, text));
    }
    facts.extend(layout.insecure.iter().map(|key| {
        fact("insecure-key", &[], format!("The profile sets `{key}`, which weakens a guarantee."))
    }));
    facts
}

/// What a nested monitor cannot take from the compartments beside it.
pub fn in_ring_0(nested: &Nested, iommu: bool) -> Vec<Trusted> {
    let names = Vec::from_iter(nested.ring_0.iter().map(String::as_str));
    let dma = match iommu {
        true => "The IOMMU confines only the devices that are behind it.",
        false => "There is no IOMMU, so a device can write any memory for it.",
    };
    let text = format!(
        "Ring 0, which holds {}, keeps port I/O and interrupt masking, and no scan can remove them. \
         So code there can stop the machine, and forge the report of how the run ended. {dma}",
        listed(&names)
    );
    let strays = nested.strays.iter().map(|stray| {
        let text = format!("{stray}: ring 0 can jump there, and take over from the monitor.");
        fact("stray-privileged", &[], text)
    });
    let facts = [fact("ring-0", &names, text)].into_iter().chain(strays);
    facts.map(|fact| Trusted { vm: Some(0), ..fact }).collect()
}

/// Drivers that the IOMMU confines, with no monitor between them and their device.
fn own_queues(tables: &Tables, own: &[Compartment]) -> Vec<Trusted> {
    let rows = own.iter().zip(&tables.compartments);
    let drivers = rows.filter(|(_, row)| row.rights.contains(Rights::NET_DEVICE));
    let trusted = drivers.map(|(Compartment { name, .. }, _)| {
        let text = format!(
            "`{name}` owns the network device's queues. The IOMMU, and not the monitor, keeps the \
             device to that driver's buffers."
        );
        fact("iommu", &[name], text)
    });
    trusted.collect()
}

/// What every image trusts.
fn base(image: &Image, tables: &Tables) -> Vec<Trusted> {
    let code = tables.regions.iter().filter(|region| region.kind == RegionKind::Code);
    let monitor = code.filter(|region| u64::from(region.key) == MONITOR_KEY);
    let monitor: u64 = monitor.map(|region| region.range.end - region.range.start).sum();
    let stubs = image.symbols_in(tables.gate_code.clone()).iter();
    let gates = stubs.fold(0u64, |sum, it| sum.saturating_add(it.range.end - it.range.start));
    let (privilege, host) = if image.description.monitor_is_in_ring_0() {
        ("in ring 0", "The hypervisor, which can read and write all memory, and the CPU.")
    } else {
        (
            "with every key open",
            "The host's kernel, which can read and write all memory, and the CPU.",
        )
    };
    let sized = |kind, bytes, text| Trusted { bytes: Some(bytes), ..fact(kind, &[], text) };
    let mut facts = vec![
        sized("monitor", monitor, format!("The monitor: {} of code, {privilege}.", size(monitor))),
        sized("trampolines", gates, format!("The trampolines: {} of code.", size(gates))),
    ];
    facts.extend((tables.vm == 0).then(|| fact("host", &[], host.into())));
    facts
}

/// Compartments with one key, or with one stack.
fn sharing(tables: &Tables, own: &[Compartment], edges: &[Edge]) -> Vec<Trusted> {
    let (mut by_key, mut by_stack) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for (compartment, row) in own.iter().zip(&tables.compartments) {
        by_key.entry(compartment.key).or_default().push(&*compartment.name);
        by_stack.entry(row.stacks).or_default().push(&*compartment.name);
    }
    let keys = by_key.iter().filter(|(_, group)| group.len() > 1).map(|(key, group)| {
        let key = key.map_or("have no keys".into(), |key| format!("share key {key}"));
        fact("shared-key", group, format!("{} {key}: no wall lies between them.", listed(group)))
    });
    let stacks = by_stack.values().filter(|group| group.len() > 1).map(|group| {
        let text = "share each thread's stack: one that is hijacked can take over the others.";
        fact("shared-stack", group, format!("{} {text}", listed(group)))
    });
    // A C application has stacks of its own making, but a shared-stack gate is no safer for that.
    let trusting = edges.iter().filter(|edge| own.iter().any(|it| it.name == edge.caller));
    let trusting = trusting.filter(|edge| {
        let together =
            |group: &Vec<&str>| group.contains(&&*edge.caller) && group.contains(&&*edge.callee);
        edge.mechanism == Isolation::MpkSharedStack && !by_stack.values().any(together)
    });
    let trusting = trusting.map(|edge| {
        let ends = [&*edge.caller, &*edge.callee];
        let text = "trust each other's registers and returns: one that is hijacked can take over the other.";
        fact("shared-stack", &ends, format!("{} {text}", listed(&ends)))
    });
    keys.chain(stacks).chain(trusting).collect()
}

/// Compartments whose rights give them power over others.
fn rights(tables: &Tables, own: &[Compartment]) -> Vec<Trusted> {
    let mut facts = Vec::new();
    for (holder, row) in own.iter().zip(&tables.compartments) {
        let name = &*holder.name;
        if row.rights.contains(Rights::SUPERVISE) {
            let others = own.iter().filter(|other| other.name != name);
            let reached = listed(&names(others.filter(|other| holder.reaches(other))));
            let text = format!(
                "`{name}` supervises the application: it sets its registers and mappings, and can \
                 read and write the memory of {reached}."
            );
            facts.push(fact("supervisor", &[name], text));
        }
        if row.rights.contains(Rights::SCHEDULE) {
            let text =
                format!("`{name}` chooses which thread runs, so it can delay or starve any.");
            facts.push(fact("scheduler", &[name], text));
        }
        if row.rights.contains(Rights::HOST_FILES) {
            let text = "can read each host folder that a run mounts, and change the writable ones.";
            facts.push(fact("host-files", &[name], format!("`{name}` {text}")));
        }
    }
    facts
}

/// Exchange space and rings that more than their two ends can reach, and the packet pool.
fn shared_areas(tables: &Tables, own: &[Compartment]) -> Vec<Trusted> {
    let holders = |key| own.iter().filter(move |it| it.open_keys.contains(&key));
    let local = tables.edges.iter().filter(|edge| edge.walled).map(|edge| {
        let [caller, callee] = [edge.caller, edge.callee].map(|index| &own[index].name);
        ([edge.caller, edge.callee], edge.exchange, format!("`{caller}`'s calls to `{callee}`"))
    });
    let remote = tables.channels.iter().map(|it| {
        let calls = format!("the calls between `{}` and VM {}", own[it.home].name, it.peer);
        ([it.home; 2], [it.exchange, it.memory], calls)
    });
    let mut facts = Vec::new();
    for (ends, areas, calls) in local.chain(remote) {
        let areas = areas.iter().filter_map(|&address| tables.region_at(address));
        // Whoever can reach an end's own memory is listed for that, and learns no more here.
        let others = areas.flat_map(|area| holders(area.key));
        let others = others.filter(|other| !ends.iter().any(|&end| other.reaches(&own[end])));
        let others = Vec::from_iter(BTreeSet::from_iter(names(others)));
        if !others.is_empty() {
            let text = format!("{} can read and change what {calls} carry.", listed(&others));
            facts.push(fact("shared-exchange", &others, text));
        }
    }
    for pool in tables.regions.iter().filter(|region| region.kind == RegionKind::Packets) {
        let holders = names(holders(pool.key));
        let text = format!("{} can read and change every packet in the pool.", listed(&holders));
        facts.push(fact("packet-pool", &holders, text));
    }
    facts
}

/// Trampolines whose code disagrees with the tables. The build writes none.
fn wrong_keys(own: &[Compartment]) -> Vec<Trusted> {
    let mut facts = Vec::new();
    for caller in own {
        for gate in caller.gates.iter().filter(|gate| gate.mechanism != Isolation::Ept) {
            let callee = own.iter().find(|it| it.name == gate.callee);
            let callee = callee.expect("a gate's callee comes from the table");
            let unwalled = gate.pkru.is_empty() && caller.pkru == callee.pkru;
            if !unwalled && gate.pkru != [callee.pkru, caller.pkru] {
                let ends = [&*caller.name, &*callee.name];
                let text = format!(
                    "The gate `{}` does not switch between the keys of {}.",
                    gate.path(),
                    listed(&ends)
                );
                facts.push(fact("wrong-keys", &ends, text));
            }
        }
    }
    facts
}

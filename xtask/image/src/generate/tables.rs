//! Writes the plan as the tables of [`abi::plan`].

use abi::hardening::Hardened;
use abi::plan::{self as table, NONE};
use backend::symbol;
use profile::{APP, Component, Hardening, Isolation, Platform};

use super::event_log::Logged;
use super::remote::{self, Agreement};
use super::rows::{Words, Writer, hex, label, row, span, word};
use super::script::{self, Part};
use super::{Counter, state};
use crate::plan::Plan;

pub fn tables(
    plan: &Plan,
    agreement: &Agreement,
    counted: &[Counter],
    logged: &[Logged],
) -> String {
    let writer = &mut Writer::default();
    let insecure = plan.profile.insecure;
    let warnings = [
        ("insecure-allow-wrpkru", insecure.allow_wrpkru),
        ("insecure-keep-registers", insecure.keep_registers),
        ("insecure-shared-exchange", insecure.shared_exchange),
        ("insecure-skip-conditions", insecure.skip_conditions),
        ("insecure-writable-code", insecure.writable_code),
    ];
    let warnings = warnings
        .iter()
        .filter(|(_, set)| *set)
        .map(|(key, _)| format!("    .quad {}\n", writer.string(key).join(", ")));
    let warnings = warnings.collect();
    let starts = plan
        .starts()
        .into_iter()
        .map(|start| format!("    .quad {}\n", entry(symbol::START, Some(start)).join(", ")));
    let servers =
        plan.with_runtimes().filter(|(home, _)| plan.ties.of(*home).any(|(_, it)| !it.is_caller));
    let starts = starts.chain(servers.map(|(home, compartment)| {
        format!("    .quad {home}, {}\n", symbol::bound(&compartment.name, backend_ept::START))
    }));
    let (compartments, regions, counters) =
        (compartments(plan, writer), regions(plan, writer), counters(counted, writer));

    let root = row!(table::Plan {
        keys: word(plan.keys),
        compartments: writer.table("compartments", compartments),
        regions: writer.table("regions", regions),
        stacks: writer.table("stacks", stacks(plan)),
        starts: writer.table("starts", starts.collect()),
        edges: writer.table("edges", edges(plan)),
        crossings: ["caisson.crossings.start", "caisson.crossings.count"].map(String::from).into(),
        secrets: writer.table("secrets", secrets(plan)),
        counters: writer.table("counters", counters),
        warnings: writer.table("warnings", warnings),
        trap: entry(symbol::TRAP, plan.trap_handler()),
        scheduler: entry(symbol::TRAP, plan.scheduler()),
        app: app(plan),
        supervised: hex(plan.profile.app_is_c()),
        packets: span(&plan.packets),
        iommu: hex(plan.profile.machine.iommu),
        queues: span(&plan.queues),
        gate_code: script::gate_code(plan).into(),
        hardened: writer.table("hardened", hardened(plan)),
        vm: word(plan.ties.vm),
        links: remote::tables(plan, agreement, writer),
        fingerprint: hex(agreement.fingerprint),
        spin_ns: word(plan.spin_ns()),
    });
    writer.tables += &(label("caisson.plan") + &root);
    super::protected::tables(plan, logged, writer);
    std::mem::take(writer).finish()
}

fn entry(prefix: &str, placed: Option<(usize, &Component)>) -> Words {
    match placed {
        Some((home, component)) => {
            vec![home.to_string(), format!("{prefix}{}", component.crate_name())]
        }
        None => [hex(NONE), hex(NONE)].concat(),
    }
}

/// The words of a [`table::App`].
fn app(plan: &Plan) -> Words {
    let entry =
        if plan.profile.app_is_c() { word(symbol::within(APP, "entry")) } else { hex(NONE) };
    let bounds =
        |part| if plan.ties.vm == 0 { script::bounds(APP, part).into() } else { span(&(0..0)) };
    let parts = [Part::Code, Part::Constants, Part::Statics].map(bounds).concat();
    let tls =
        ["start", "image_end", "bytes", "align"].map(|what| format!("caisson.tls.{what}")).into();
    [
        word(0),
        word(plan.compartments[0].key),
        entry,
        parts,
        tls,
        hex(plan.compartments[0].stack_bytes),
        if plan.profile.has_loader() && plan.ties.vm == 0 {
            word(symbol::EXPORTS)
        } else {
            hex(NONE)
        },
        word(u8::from(plan.profile.insecure.writable_code)),
    ]
    .concat()
}

fn compartments(plan: &Plan, writer: &mut Writer) -> Vec<String> {
    let has_doorways = plan.profile.machine.platform == Platform::Linux || plan.profile.is_nested();
    let rows = plan.compartments.iter().enumerate().map(|(index, compartment)| {
        let name = &compartment.name;
        label(&symbol::bound(name, symbol::OWN_ROW))
            + &row!(table::Compartment {
                name: writer.string(name),
                index: word(index),
                components: writer.string(&compartment.components.join(" ")),
                pkru: hex(compartment.pkru),
                rights: hex(compartment.rights.bits()),
                code: script::bounds(name, Part::Code).into(),
                statics: script::bounds(name, Part::Statics).into(),
                data_end: word(script::data_end(name)),
                heap: span(&compartment.heap),
                heap_halved: hex(compartment.heap_halved),
                heap_usage: word(state::heap_usage(name)),
                stacks: word(compartment.stacks),
                doorway: if has_doorways {
                    word(symbol::within(name, "doorway"))
                } else {
                    hex(NONE)
                },
                switched: hex(compartment.isolation == Isolation::MpkSwitchedStack),
                max_restarts: word(compartment.restarts_in_place()),
                call_timeout_ns: word(compartment.timeout_in_place_ms().unwrap_or(0) * 1_000_000),
                rpc_code: match plan.ties.has_runtime(index) {
                    true => script::bounds(&script::runtime_group(name), Part::Code).into(),
                    false => span(&(0..0)),
                },
                links: hex(plan.ties.of(index).fold(0u64, |bits, (_, it)| bits | 1 << it.link)),
                leaving: remote::leaving(plan, index).map_or(word(0), word),
            })
    });
    rows.collect()
}

fn hardened(plan: &Plan) -> Vec<String> {
    let compartments = plan.compartments.iter().enumerate();
    let kept_up =
        compartments.filter(|(_, it)| it.has(Hardening::Asan) || it.unsafe_stacks.is_some());
    let rows = kept_up.map(|(index, compartment)| {
        let (name, asan) = (&compartment.name, compartment.has(Hardening::Asan));
        row!(Hardened {
            compartment: word(index),
            key: word(compartment.key),
            shadow: hex(if asan { compartment.shadow().offset } else { 0 }),
            constants: script::bounds(name, Part::Constants).into(),
            globals: match asan {
                true => script::table_bounds(name, script::ASAN_GLOBALS).into(),
                false => span(&(0..0)),
            },
            unsafe_stacks: hex(compartment.unsafe_stacks.map_or(NONE, |index| index as u64)),
        })
    });
    rows.collect()
}

fn regions(plan: &Plan, writer: &mut Writer) -> Vec<String> {
    let linked = script::segments(plan).into_iter();
    let linked = linked.map(|segment| {
        (
            script::bounds(&segment.group, segment.part).into(),
            segment.part.kind(),
            segment.key,
            segment.owner,
        )
    });
    let reserved = plan
        .regions
        .iter()
        .map(|region| (span(&region.range), region.kind, region.key, region.owner.clone()));
    let rows = linked.chain(reserved).map(|(span, kind, key, owner)| {
        row!(table::Region {
            span: span,
            kind: word(kind as u64),
            key: word(key),
            owner: writer.string(&owner)
        })
    });
    rows.collect()
}

fn stacks(plan: &Plan) -> Vec<String> {
    let rows = plan.stacks.iter().enumerate().map(|(index, stacks)| {
        row!(table::Stacks {
            base: hex(stacks.base),
            stride: hex(stacks.stride),
            key: word(stacks.key),
            tls: hex(stacks.tls),
            tops: word(symbol::tops(index)),
        })
    });
    rows.collect()
}

fn edges(plan: &Plan) -> Vec<String> {
    let rows = plan.edges.iter().enumerate().map(|(index, edge)| {
        let caller = &plan.compartments[edge.caller].name;
        let aliases = edge
            .components
            .iter()
            .map(|name| symbol::EDGE.to_owned() + &plan.component(name).crate_name());
        let labels =
            aliases.map(|alias| symbol::bound(caller, &alias)).chain([symbol::edge(index)]);
        labels.map(|symbol| label(&symbol)).collect::<String>()
            + &row!(table::Edge {
                index: word(index),
                caller: word(edge.caller),
                callee: word(edge.callee),
                walled: hex(edge.walled()),
                caller_exchange: hex(edge.exchange[0]),
                callee_exchange: hex(edge.exchange[1]),
                exchange_used: if edge.walled() {
                    word(state::exchange_used(index))
                } else {
                    word(0)
                },
                calls_back: hex(edge.calls_back),
                lend_bytes: hex(edge.lend_bytes.unwrap_or(NONE)),
                ledgers: word(0),
            })
    });
    rows.collect()
}

fn secrets(plan: &Plan) -> Vec<String> {
    let rows = state::secret_pairs(plan).into_iter().flat_map(|ends @ [caller, callee]| {
        ["CALL_SECRET", "RETURN_SECRET"].map(|which| {
            row!(table::Secret {
                copies: ends
                    .map(|holder| format!("{} + {which}", symbol::secrets(holder, caller, callee)))
                    .into()
            })
        })
    });
    let canaries = state::canaries(plan)
        .map(|(_, canary)| row!(table::Secret { copies: vec![canary.clone(), canary] }));
    rows.chain(canaries).collect()
}

fn counters(counted: &[Counter], writer: &mut Writer) -> Vec<String> {
    let rows = counted.iter().map(|Counter { caller, callee, gate, symbol }| {
        let label = format!("{caller} {callee} {}", gate.replace('.', "::"));
        row!(table::Counter { label: writer.string(&label), count: word(symbol) })
    });
    rows.collect()
}

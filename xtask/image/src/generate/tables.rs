//! Writes the plan as the tables of [`abi::plan`].

use std::fmt::{Display, Write};
use std::mem::offset_of;

use abi::hardening::Hardened;
use abi::plan::{self as table, NONE};
use backend::{Crossing, symbol};
use profile::{APP, Component, Hardening, Isolation, Platform};

use super::script::{self, Part};
use super::state;
use crate::plan::Plan;

/// The words of one field.
type Words = Vec<String>;

fn word(value: impl Display) -> Words {
    vec![value.to_string()]
}

fn hex(value: impl Into<u64>) -> Words {
    word(format_args!("{:#x}", value.into()))
}

fn span(range: &std::ops::Range<u64>) -> Words {
    [hex(range.start), hex(range.end)].concat()
}

/// The lines of a structure, checked field by field against its definition.
macro_rules! row {
    ($kind:ty { $($field:ident: $value:expr),* $(,)? }) => {
        lay_out(&[$((stringify!($field), offset_of!($kind, $field), $value)),*], size_of::<$kind>())
    };
}

fn lay_out(fields: &[(&str, usize, Words)], bytes: usize) -> String {
    let (mut lines, mut end) = (String::new(), 0);
    for (name, offset, words) in fields {
        assert_eq!(*offset, end, "`{name}` is out of place");
        end += words.len() * size_of::<u64>();
        writeln!(lines, "    .quad {}  // {name}", words.join(", ")).expect("a string grows");
    }
    assert_eq!(end, bytes, "a field is missing");
    lines
}

fn label(symbol: &str) -> String {
    format!(".globl {symbol}\n{symbol}:\n")
}

/// Text that is written once the tables are.
#[derive(Default)]
struct Writer {
    tables: String,
    strings: Vec<String>,
}

impl Writer {
    /// `text` is made of names that the profile reader has checked, but is escaped all the same.
    fn string(&mut self, text: &str) -> Words {
        let index = self.strings.iter().position(|known| known == text).unwrap_or_else(|| {
            self.strings.push(text.to_owned());
            self.strings.len() - 1
        });
        vec![format!(".Lstring{index}"), text.len().to_string()]
    }

    fn table(&mut self, name: &str, rows: Vec<String>) -> Words {
        self.tables += &format!(".L{name}:\n{}", rows.join("\n"));
        vec![format!(".L{name}"), rows.len().to_string()]
    }

    fn finish(self) -> String {
        let strings = self.strings.iter().enumerate();
        let strings: String = strings
            .map(|(index, text)| {
                format!(".Lstring{index}: .ascii \"{}\"\n", text.as_bytes().escape_ascii())
            })
            .collect();
        format!(".section .rodata.caisson.plan, \"a\"\n.p2align 3\n{}{strings}", self.tables)
    }
}

pub fn tables(plan: &Plan, crossings: &[Crossing]) -> String {
    let writer = &mut Writer::default();
    let insecure = plan.profile.insecure;
    let warnings = [
        ("insecure-allow-wrpkru", insecure.allow_wrpkru),
        ("insecure-keep-registers", insecure.keep_registers),
        ("insecure-shared-exchange", insecure.shared_exchange),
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
    let (compartments, regions, counters) =
        (compartments(plan, writer), regions(plan, writer), counters(crossings, writer));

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
        gate_code: script::bounds(script::GATES, Part::Code).into(),
        hardened: writer.table("hardened", hardened(plan)),
    });
    writer.tables += &(label("caisson.plan") + &root);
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
    let parts =
        [Part::Code, Part::Constants, Part::Statics].map(|part| script::bounds(APP, part)).concat();
    let tls =
        ["start", "image_end", "bytes", "align"].map(|what| format!("caisson.tls.{what}")).into();
    [
        word(0),
        word(plan.compartments[0].key),
        entry,
        parts,
        tls,
        hex(plan.compartments[0].stack_bytes),
    ]
    .concat()
}

fn compartments(plan: &Plan, writer: &mut Writer) -> Vec<String> {
    let on_linux = plan.profile.machine.platform == Platform::Linux;
    let rows = plan.compartments.iter().enumerate().map(|(index, compartment)| {
        let name = &compartment.name;
        label(&symbol::bound(name, symbol::OWN_ROW))
            + &row!(table::Compartment {
                name: writer.string(name),
                index: word(index),
                pkru: hex(compartment.pkru),
                rights: hex(compartment.rights.bits()),
                code: script::bounds(name, Part::Code).into(),
                statics: script::bounds(name, Part::Statics).into(),
                data_end: word(script::data_end(name)),
                heap: span(&compartment.heap),
                heap_halved: hex(compartment.heap_halved),
                heap_usage: word(state::heap_usage(name)),
                stacks: word(compartment.stacks),
                doorway: if on_linux { word(symbol::within(name, "doorway")) } else { hex(NONE) },
                switched: hex(compartment.isolation == Isolation::MpkSwitchedStack),
                max_restarts: word(compartment.max_restarts),
                call_timeout_ns: word(compartment.call_timeout_ms.unwrap_or(0) * 1_000_000),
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

fn counters(crossings: &[Crossing], writer: &mut Writer) -> Vec<String> {
    let rows = crossings.iter().filter(|crossing| crossing.counted).map(
        |Crossing { caller, callee, gate, tag, .. }| {
            let label = format!("{} {} {}", caller.name, callee.name, gate.replace('.', "::"));
            row!(table::Counter {
                label: writer.string(&label),
                count: word(symbol::counter(*tag))
            })
        },
    );
    rows.collect()
}

//! The linker script, which gives each compartment's code, constants and statics pages of their own.

mod text;

use abi::plan::{MONITOR_KEY, PUBLIC_KEY, RegionKind};
use backend::symbol;
use profile::{Hardening, Platform};

pub use self::text::{Move, script};
use crate::hardening::cfi;
use crate::plan::{Plan, Stacks};

/// Groups of sections that are not compartments. No compartment can have one of these names.
pub const MONITOR: &str = "monitor";
pub const GATES: &str = "caisson_gates";
/// Under a nested monitor, the gate code that runs in ring 3.
pub const APP_GATES: &str = "caisson_app_gates";
pub const SHARED_STACK: &str = "caisson_shared_stack";

pub const GATES_OBJECT: &str = "caisson_gates.o";
pub const APP_TEXT: &str = ".app_text";
pub const PUBLIC_INPUT: &str = ".public";

/// The room at the end of a group's code for rewritten instructions. The link defines its size.
pub const PATCHES: &str = "patches";

/// Where the linker puts the list of a compartment's statics that have redzones.
pub const ASAN_GLOBALS: &str = "asan_globals";

/// The tables that the compilers leave for a hardening: our name for each, and its section.
const HARDENING_TABLES: [(Hardening, &str, &str); 2] =
    [(Hardening::Asan, ASAN_GLOBALS, "asan_globals"), (Hardening::Cfi, cfi::TRAPS, ".kcfi_traps")];

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Code,
    Constants,
    Public,
    Statics,
    GateState,
    Protected,
}

impl Part {
    fn name(self) -> &'static str {
        match self {
            Self::Code => "text",
            Self::Constants => "rodata",
            Self::Public => "public",
            Self::Statics => "data",
            Self::GateState => "gate_state",
            Self::Protected => "protected",
        }
    }

    pub fn kind(self) -> RegionKind {
        match self {
            Self::Code => RegionKind::Code,
            Self::Constants => RegionKind::Constants,
            Self::Public => RegionKind::Public,
            Self::Statics => RegionKind::Statics,
            Self::GateState => RegionKind::GateState,
            Self::Protected => RegionKind::Protected,
        }
    }

    /// As `p_flags`.
    fn permissions(self) -> u32 {
        use object::elf::{PF_R, PF_W, PF_X};
        match self {
            Self::Code => PF_R | PF_X,
            Self::Constants | Self::Protected => PF_R,
            Self::Public | Self::Statics | Self::GateState => PF_R | PF_W,
        }
    }
}

/// One region of the ELF file.
pub struct Segment {
    pub group: String,
    pub part: Part,
    pub key: u8,
    pub owner: String,
    sections: Vec<Section>,
}

struct Section {
    name: String,
    zeroed: bool,
    /// A program header that it belongs to besides its segment's.
    header: Option<&'static str>,
    rules: Vec<String>,
}

pub fn object(group: &str) -> String {
    format!("{group}.o")
}

/// The group of a compartment's runtime for calls between VMs. It is apart from the compartment's own
/// code, in which an application can be preempted. No compartment's name has capitals.
pub fn runtime_group(compartment: &str) -> String {
    format!("{compartment}_RPC")
}

pub fn objects(plan: &Plan) -> impl Iterator<Item = String> {
    let compartments = plan.compartments.iter().map(|compartment| &*compartment.name);
    let runtimes = plan.with_runtimes().map(|(_, it)| object(&runtime_group(&it.name)));
    [MONITOR, GATES].into_iter().chain(compartments).map(object).chain(runtimes)
}

/// The section of the gates' object that holds `holder`'s gate state.
pub fn state_input(holder: &str) -> String {
    format!(".gate_state.{holder}")
}

/// Whether these stacks' tops need a region of their own, since no one compartment's key covers them.
pub fn is_shared(plan: &Plan, stacks: &Stacks) -> bool {
    !plan
        .compartments
        .iter()
        .any(|compartment| compartment.name == stacks.owner && compartment.key == stacks.key)
}

/// The symbols at the start and the end of a segment.
pub fn bounds(group: &str, part: Part) -> [String; 2] {
    table_bounds(group, part.name())
}

pub fn table_bounds(group: &str, table: &str) -> [String; 2] {
    ["start", "end"].map(|which| symbol::within(group, &format!("{table}.{which}")))
}

/// The symbols at the start and the end of all the gates' code.
pub fn gate_code(plan: &Plan) -> [String; 2] {
    let last = if plan.profile.is_nested() { APP_GATES } else { GATES };
    let [[start, _], [_, end]] = [GATES, last].map(|group| bounds(group, Part::Code));
    [start, end]
}

/// The symbol at which a group's initialised statics end.
pub fn data_end(group: &str) -> String {
    symbol::within(group, "data.initialised_end")
}

fn sections(plan: &Plan, group: &str, part: Part) -> Vec<Section> {
    let section = |suffix: &str, zeroed, rules| Section {
        name: format!(".{group}.{suffix}"),
        zeroed,
        header: None,
        rules,
    };
    let from = |patterns: &str| format!("\"{}\"({patterns})", object(group));
    let from_gates = |name: &str| vec![format!("KEEP({GATES_OBJECT}(\"{name}\"))")];
    match part {
        Part::Code if group == APP_GATES => {
            vec![section("text", false, vec![format!("{GATES_OBJECT}({APP_TEXT}.*)")])]
        }
        Part::Code => {
            let mut rules = vec![
                from(".text .text.*"),
                format!("KEEP({})", from(".init")),
                format!("KEEP({})", from(".fini")),
            ];
            // A check reads the four bytes before its target, even if that is first and has no hash.
            if plan.compartments.iter().any(|it| it.name == group && it.has(Hardening::Cfi)) {
                rules.insert(0, "LONG(0xcccccccc)".into());
            }
            if plan.profile.is_nested() {
                let [start, end] = table_bounds(group, PATCHES);
                rules.push(format!("BYTE(0xcc) \"{start}\" = .; . += PATCH_BYTES; \"{end}\" = .;"));
            }
            if group == MONITOR && plan.profile.is_nested() {
                // With paging off, the gates' address has to lie in low memory.
                let [start, end] = ["start", "end"]
                    .map(|it| format!(". = ALIGN(PAGE_BYTES); \"caisson.privileged.{it}\" = .;"));
                let (gates, privileged) =
                    (from(".text.nested_gates"), from(".text.privileged .text.pvh_start"));
                rules.insert(0, format!("{gates} {start} {privileged} {end}"));
            }
            vec![section("text", false, rules)]
        }
        Part::Constants => {
            let mut rules =
                vec![from(".rodata .rodata.* .data.rel.ro .data.rel.ro.* .gcc_except_table*")];
            // Only libc runs constructors, so those of any other compartment have no place.
            for list in ["init_array", "fini_array"]
                .iter()
                .filter(|_| group == profile::APP && plan.profile.app_is_c())
            {
                let inputs = from(&format!("SORT_BY_INIT_PRIORITY(.{list}.*) .{list}"));
                rules.push(format!(
                    ". = ALIGN(8); __{list}_start = .; KEEP({inputs}) __{list}_end = .;"
                ));
            }
            let hardened = plan.compartments.iter().find(|compartment| compartment.name == group);
            for (hardening, table, input) in HARDENING_TABLES {
                if hardened.is_some_and(|compartment| compartment.has(hardening)) {
                    let ([start, end], inputs) = (table_bounds(group, table), from(input));
                    rules.push(format!(". = ALIGN(16); \"{start}\" = .; {inputs} \"{end}\" = .;"));
                }
            }
            rules.extend(super::protected::declarations_rule(plan, group));
            let mut sections = vec![section("rodata", false, rules)];
            let shared = |suffix, header, rule: &str| Section {
                header,
                ..section(suffix, false, vec![rule.into()])
            };
            if group == GATES {
                sections.push(shared("crossings", None, ". = ALIGN(8); \"caisson.crossings.start\" = .; *(.crossings) \"caisson.crossings.end\" = .;"));
                if plan.profile.is_nested() {
                    sections.push(shared("inward", None, ". = ALIGN(8); \"caisson.inward.start\" = .; *(.inward.*) \"caisson.inward.end\" = .;"));
                }
                sections.push(shared("got", None, "*(.got .got.plt)"));
                sections.push(Section {
                    name: ".eh_frame".into(),
                    ..shared("", None, "KEEP(*(.eh_frame))")
                });
                sections.push(shared("tdata", Some("tls"), "*(.tdata .tdata.*)"));
                sections.push(shared("tbss", Some("tls"), "*(.tbss .tbss.*)"));
            } else if group == MONITOR && plan.profile.machine.platform != Platform::Linux {
                sections.push(shared("note", Some("note"), "KEEP(*(.note.Xen))"));
            }
            sections
        }
        Part::Statics => {
            vec![
                section(
                    "data",
                    false,
                    vec![from(".data .data.*"), format!("\"{}\" = .;", data_end(group))],
                ),
                section("bss", true, vec![from(".bss .bss.* COMMON")]),
            ]
        }
        Part::Protected => {
            vec![section("protected", true, super::protected::area_rules(plan, group))]
        }
        Part::Public => vec![section("public", true, from_gates(PUBLIC_INPUT))],
        Part::GateState => vec![section("gate_state", true, from_gates(&state_input(group)))],
    }
}

pub fn segments(plan: &Plan) -> Vec<Segment> {
    let (public, monitor) = (PUBLIC_KEY as u8, MONITOR_KEY as u8);
    let mut segments = Vec::new();
    let mut add = |group: &str, owner: &str, parts: &[Part], key| {
        segments.extend(parts.iter().map(|&part| Segment {
            group: group.into(),
            part,
            key,
            owner: owner.into(),
            sections: sections(plan, group, part),
        }));
    };
    add(MONITOR, MONITOR, &[Part::Code, Part::Constants, Part::Statics, Part::GateState], monitor);
    add(GATES, "the gates", &[Part::Code], public);
    if plan.profile.is_nested() {
        add(APP_GATES, "the gates", &[Part::Code], public);
    }
    add(GATES, "the gates", &[Part::Constants], public);
    add(GATES, MONITOR, &[Part::Public], public);
    for stacks in plan.stacks.iter().filter(|stacks| is_shared(plan, stacks)) {
        add(SHARED_STACK, &stacks.owner, &[Part::GateState], stacks.key);
    }
    for compartment in &plan.compartments {
        add(&compartment.name, &compartment.name, &[Part::Code, Part::Constants], public);
        add(
            &compartment.name,
            &compartment.name,
            &[Part::Statics, Part::GateState],
            compartment.key,
        );
        if compartment.protected_pool_bytes.is_some() {
            add(&compartment.name, &compartment.name, &[Part::Protected], compartment.key);
        }
    }
    for (_, compartment) in plan.with_runtimes() {
        let group = runtime_group(&compartment.name);
        add(&group, &compartment.name, &[Part::Code, Part::Constants], public);
        add(&group, &compartment.name, &[Part::Statics], compartment.key);
    }
    segments
}

pub fn section_names(plan: &Plan) -> Vec<String> {
    segments(plan)
        .into_iter()
        .flat_map(|segment| segment.sections)
        .map(|section| section.name)
        .collect()
}

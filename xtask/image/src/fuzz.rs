//! Images for the gate fuzzer: one component behind a wall, and an application that can call any gate.

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use backend::symbol;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol};
use profile::{APP, Compartment, Error, Isolation, Profile};

use crate::plan::Plan;

/// What follows the name of a gate's entry in the name of its description.
const DESCRIPTION: &str = ".shape";

impl Plan {
    /// A plan for the components of `profile`, with `target` alone behind `mpk-switched-stack`.
    ///
    /// Each component gets a compartment to itself, so that another target only needs another link.
    pub fn for_fuzzing(profile: &Profile, target: &str) -> Result<Self, Error> {
        let (mut compartments, mut components) = (Vec::new(), Vec::new());
        for home in &profile.compartments {
            for name in &home.components {
                let is_app = home.name == APP;
                components.extend((!is_app).then(|| name.clone()));
                let walled = (name == target).then_some(Isolation::MpkSwitchedStack);
                compartments.push(Compartment {
                    name: if is_app { APP.into() } else { format!("fuzz-{name}") },
                    components: vec![name.clone()],
                    isolation: walled.unwrap_or_default(),
                    heap_bytes: home.heap_bytes,
                    stack_bytes: home.stack_bytes,
                    allocator: home.allocator,
                    ..Compartment::default()
                });
            }
        }
        // What the profile says of its own compartments does not hold of these.
        let mut profile = Profile {
            name: format!("fuzz-{target}"),
            app: profile.app.clone(),
            machine: profile.machine.clone(),
            catalog: profile.catalog.clone(),
            compartments,
            ..Profile::default()
        };
        let app = profile.catalog.components.get_mut(&profile.app.component);
        app.expect("a profile's application is in its catalog").calls = components;
        Ok(Self { fuzzed: true, ..Self::new(&profile)? })
    }
}

/// The function `fuzz` of the application's link unit, which knows each gate that `objects` define.
pub fn driver(plan: &Plan, objects: &[PathBuf]) -> Result<String> {
    let mut gates = Vec::new();
    for path in objects {
        let bytes = fs::read(path)?;
        let object = ElfFile64::<Endianness>::parse(&*bytes)?;
        let names = object.symbols().filter(|it| it.is_global()).filter_map(|it| it.name().ok());
        let described = names.filter_map(|name| name.strip_prefix(symbol::ENTRY));
        let described = described.filter_map(|name| name.strip_suffix(DESCRIPTION));
        gates.extend(described.filter(|gate| gate.contains('.')).map(str::to_owned));
    }
    gates.sort();

    anyhow::ensure!(!plan.profile.has_loader(), "an unmodified program cannot hold the fuzzer");
    let mut targets = String::new();
    for gate in &gates {
        let component = gate.split('.').next().unwrap_or_default();
        let description = symbol::entry(gate) + DESCRIPTION;
        let (call, edge) = (symbol::CALL.to_owned() + gate, symbol::EDGE.to_owned() + component);
        writeln!(targets, "        target!({description:?}, {call:?}, {edge:?}),")?;
    }
    let (start, constructor) = match plan.profile.app_is_c() {
        true => ("before_c_main", "#[used]\n#[unsafe(link_section = \".init_array\")]"),
        false => ("before_rust_main", "#[allow(dead_code)]"),
    };
    Ok(format!(
        include_str!("generate/fuzz.rs.in"),
        targets = targets,
        start = start,
        constructor = constructor
    ))
}

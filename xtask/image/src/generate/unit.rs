//! The small crate that gathers a compartment's components, or the monitor, into one link unit.
//!
//! A unit depends on its members and its allocator, and on nothing else in the plan, so that moving
//! a wall rebuilds only the compartments whose members changed.

use std::collections::BTreeSet;
use std::path::Path;

use backend::symbol;
use profile::{Allocator, Component};
use toml::{Table, Value};

use crate::plan::{Compartment, Plan};
use crate::store::digest;

pub struct Unit {
    /// Its package's name, which differs whenever its content does.
    pub name: String,
    /// What progress and errors call it.
    pub label: String,
    pub manifest: String,
    pub source: String,
    /// It is entered at the `_start` of its C library.
    pub is_c_program: bool,
    /// The symbols that stay global. One that ends in a dot stands for all that start with it.
    exports: Vec<String>,
}

impl Unit {
    fn new(label: String, dependencies: Table, source: String, exports: Vec<String>) -> Self {
        let name = format!("unit_{}", digest(format!("{dependencies}{source}")));
        let mut manifest: Table = include_str!("unit.toml").parse().expect("the template is TOML");
        manifest["package"]
            .as_table_mut()
            .expect("it has a package")
            .insert("name".into(), name.clone().into());
        manifest.insert("dependencies".into(), dependencies.into());
        Self { name, label, manifest: manifest.to_string(), source, is_c_program: false, exports }
    }

    pub fn exports(&self, symbol: &str) -> bool {
        self.exports.iter().any(|export| {
            if export.ends_with('.') { symbol.starts_with(export) } else { symbol == export }
        })
    }
}

/// An entry of `[dependencies]`. The unit's own names for crates cannot clash with any component's.
pub fn dependency(alias: &str, package: &str, folder: &Path, features: &[&str]) -> (String, Value) {
    let fields: [(_, Value); 3] = [
        ("package", package.into()),
        ("path", folder.to_string_lossy().as_ref().into()),
        ("features", features.to_vec().into()),
    ];
    (alias.into(), Table::from_iter(fields.map(|(key, value)| (key.to_owned(), value))).into())
}

fn library(root: &Path, name: &str) -> (String, Value) {
    dependency(name, &format!("caisson-{name}"), &root.join("crates/lib").join(name), &[])
}

pub fn monitor(root: &Path, plan: &Plan) -> Unit {
    let platform = plan.profile.machine.platform.as_str();
    let dependencies = [
        dependency("kernel", "caisson-kernel", &root.join("kernel"), &[platform]),
        library(root, "mem"),
    ];
    let source = "#![no_std]\n\nuse kernel as _;\nuse mem as _;\n".to_owned();
    let exports = vec!["_start".into(), "caisson_monitor_entry".into()];
    Unit::new("the monitor".into(), Table::from_iter(dependencies), source, exports)
}

/// `fuzzer` is source that defines `fuzz`, which runs before the application does.
pub fn compartment(
    root: &Path,
    plan: &Plan,
    compartment: &Compartment,
    fuzzer: Option<&str>,
) -> Unit {
    let allocator = match compartment.allocator {
        Allocator::Talc => "Talc",
        Allocator::LinkedList => "LinkedList",
        Allocator::Buddy => "Buddy",
    };
    let mut source = format!(include_str!("unit.rs.in"), allocator = allocator);
    let mut dependencies =
        Table::from_iter(["heap", "mem", "monitor"].map(|name| library(root, name)));
    let mut exports = Vec::new();
    if plan.fuzzed {
        dependencies.extend([dependency("gates", "caisson-gates", &root.join("gates"), &["fuzz"])]);
        source += "\nuse gates as _;\n";
        source += fuzzer.unwrap_or_default();
    }

    let members = &compartment.components;
    let linked: BTreeSet<_> =
        members.iter().flat_map(|member| plan.profile.catalog.reachable_from(member)).collect();
    for (index, &name) in linked.iter().enumerate() {
        let (symbol, home) = (
            symbol::HOME.to_owned() + &plan.component(name).crate_name(),
            members.iter().any(|it| it == name),
        );
        source += &format!(
            "\n#[unsafe(export_name = {symbol:?})]\nstatic HOME_{index}: bool = {home};\n"
        );
    }
    for member in members.iter().map(|name| plan.component(name)) {
        let name = member.crate_name();
        dependencies.extend([dependency(
            &format!("member_{name}"),
            &member.package,
            &member.folder,
            &[],
        )]);
        source += &entries(member, if fuzzer.is_some() { "fuzz();\n    " } else { "" });
        exports.extend([
            format!("{}{name}.", symbol::ENTRY),
            symbol::START.to_owned() + &name,
            symbol::TRAP.to_owned() + &name,
        ]);
    }
    Unit {
        is_c_program: compartment.name == profile::APP && plan.profile.app_is_c(),
        ..Unit::new(format!("compartment `{}`", compartment.name), dependencies, source, exports)
    }
}

/// The functions through which the monitor enters a member. Its manifest names them by identifier.
fn entries(member: &Component, before_main: &str) -> String {
    let name = member.crate_name();
    let function = |prefix: &str, kind: &str, parameters: &str, body: String| {
        let symbol = format!("{prefix}{name}");
        format!(
            "\n#[unsafe(export_name = {symbol:?})]\nextern \"C\" fn {kind}_{name}({parameters}) -> ! {{\n    {body}\n}}\n"
        )
    };
    let start = member.start.as_ref().map(|start| format!("member_{name}::{start}()"));
    let main = member.main.as_ref().map(|main| {
        let run = format!("let status: i32 = member_{name}::{main}();");
        format!("{before_main}{run}\n    monitor::exit(status as u8)")
    });
    let trap = member.trap.as_ref().map(|trap| format!("member_{name}::{trap}(trap, detail)"));
    let enter_c =
        if member.c_library.is_some() { "c_runtime::enter_for_good();\n    " } else { "" };
    let start = main.or(start).map(|body| enter_c.to_owned() + &body);
    let start = start.map(|body| function(symbol::START, "start", "", body));
    let trap = trap
        .map(|body| function(symbol::TRAP, "trap", "trap: monitor::app::Trap, detail: u64", body));
    format!("\nuse member_{name} as _;\n{}{}", start.unwrap_or_default(), trap.unwrap_or_default())
}

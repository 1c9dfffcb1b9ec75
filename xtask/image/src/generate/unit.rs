//! The small crate that gathers a compartment's components, or the monitor, into one link unit.
//!
//! A unit depends on its members, its allocator and its hardening, and on nothing else in the plan, so
//! that moving a wall rebuilds only the compartments whose members changed.

use std::collections::BTreeSet;
use std::path::Path;

use backend::symbol;
use profile::{Allocator, Component, Hardening, Platform};
use toml::{Table, Value};

use crate::hardening;
use crate::plan::{Compartment, Plan, SCHEDULER};
use crate::store::digest;

/// The component whose feature `loader` is on in an image that runs unmodified programs.
const LOADER_COMPONENT: &str = "posix";
const KERNEL_PACKAGE: &str = "caisson-kernel";

pub struct Unit {
    /// What progress and errors call it.
    pub label: String,
    pub dependencies: Table,
    /// The checkout's packages that its members ask for by version.
    pub patches: Table,
    /// The packages that are optimised for size.
    small: Vec<String>,
    pub source: String,
    /// It is entered at the `_start` of its C library.
    pub is_c_program: bool,
    /// Flags that harden its Rust.
    pub rust_flags: Vec<String>,
    /// What those checks, and the ones in its C, call; and the options that link it in.
    pub runtime: Option<Box<Unit>>,
    pub link_flags: Vec<String>,
    /// The symbols that stay global. One that ends in `.` or `_` stands for all that start with it.
    exports: Vec<String>,
}

impl Unit {
    fn new(label: String, dependencies: Table, source: String, exports: Vec<String>) -> Self {
        Self {
            label,
            dependencies,
            patches: Table::new(),
            small: Vec::new(),
            source,
            is_c_program: false,
            rust_flags: Vec::new(),
            runtime: None,
            link_flags: Vec::new(),
            exports,
        }
    }

    /// Its folder's name, which differs whenever its content does.
    pub fn name(&self) -> String {
        let Self { dependencies, patches, .. } = self;
        format!("unit_{}", digest(format!("{}{dependencies}{patches}", self.package())))
    }

    /// Its package's name. That ends up in symbols, and so says nothing of where its members are.
    pub fn package(&self) -> String {
        let Self { source, rust_flags, exports, .. } = self;
        let mut dependencies = self.dependencies.clone();
        dependencies
            .iter_mut()
            .for_each(|(_, it)| _ = it.as_table_mut().map(|it| it.remove("path")));
        format!("unit_{}", digest(format!("{dependencies}{source}{rust_flags:?}{exports:?}")))
    }

    pub fn with_runtime(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.runtime.as_deref())
    }

    pub fn manifest(&self) -> String {
        let mut manifest: Table = include_str!("unit.toml").parse().expect("the template is TOML");
        let package = manifest["package"].as_table_mut().expect("it has a package");
        package.insert("name".into(), self.package().into());
        manifest.insert("dependencies".into(), self.dependencies.clone().into());
        if !self.patches.is_empty() {
            let registry = ("crates-io".to_owned(), self.patches.clone().into());
            manifest.insert("patch".into(), Table::from_iter([registry]).into());
        }
        let level = Value::from(Table::from_iter([("opt-level".to_owned(), "s".into())]));
        // With checks in it, code that is optimised for size keeps dead calls, which would not link.
        let small = self.small.iter().filter(|_| self.rust_flags.is_empty());
        let small = Table::from_iter(small.map(|it| (it.clone(), level.clone())));
        let release = manifest["profile"]["release"].as_table_mut().expect("it has a profile");
        release.insert("package".into(), small.into());
        manifest.to_string()
    }

    pub(super) fn export(&mut self, symbol: String) {
        self.exports.push(symbol);
    }

    pub fn exports(&self, symbol: &str) -> bool {
        self.exports.iter().any(|export| {
            if export.ends_with(['.', '_']) { symbol.starts_with(export) } else { symbol == export }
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
    let machine = &plan.profile.machine;
    let platform =
        if plan.profile.is_nested() { machine.monitor.as_str() } else { machine.platform.as_str() };
    let dependencies = [
        dependency("kernel", KERNEL_PACKAGE, &root.join("kernel"), &[platform]),
        library(root, "mem"),
    ];
    let source = "#![no_std]\n\nuse kernel as _;\nuse mem as _;\n".to_owned();
    let exports = vec!["_start".into(), "caisson_monitor_entry".into()];
    let mut unit = Unit::new("the monitor".into(), Table::from_iter(dependencies), source, exports);
    // A nested monitor counts on privileged instructions being inlined into the sections for them.
    // On `linux`, calls are cheap enough for the monitor's own speed to show.
    let is_small = machine.platform != Platform::Linux && !plan.profile.is_nested();
    unit.small.extend(is_small.then(|| KERNEL_PACKAGE.to_owned()));
    super::protected::link_policies(plan, &mut unit);
    unit
}

fn heap_of(allocator: Allocator) -> String {
    let allocator = match allocator {
        Allocator::Talc => "Talc",
        Allocator::LinkedList => "LinkedList",
        Allocator::Buddy => "Buddy",
    };
    format!(
        "#[global_allocator]\nstatic HEAP: heap::Heap<heap::{allocator}> = heap::Heap::new();\n"
    )
}

/// A unit that is one library of Caisson's, cut down to `exports`.
fn lone(root: &Path, label: &str, own: (String, Value), exports: Vec<String>) -> Unit {
    let heap = heap_of(Allocator::Talc);
    let source = format!(include_str!("unit.rs.in"), heap = heap, panic = "monitor::panic");
    let source = format!("{source}\nuse {} as _;\n", own.0);
    let dependencies = ["heap", "mem", "monitor"].map(|name| library(root, name));
    Unit::new(label.into(), dependencies.into_iter().chain([own]).collect(), source, exports)
}

/// The runtime of a hardened compartment.
pub fn sanitizer(root: &Path, features: &[&str], exports: Vec<String>) -> Unit {
    let folder = root.join("crates/lib/sanitizer");
    let sanitizer = dependency("sanitizer", "caisson-sanitizer", &folder, features);
    lone(root, "the runtime for hardening", sanitizer, exports)
}

/// The runtime for calls between VMs. It always calls the scheduler through a trampoline.
pub fn rpc(root: &Path) -> Unit {
    let rpc = dependency("rpc", "caisson-rpc", &root.join("backends/ept/runtime"), &[]);
    let exports = [backend_ept::CALL, backend_ept::START, backend_ept::TEND, symbol::PREDICATE]
        .map(String::from);
    let mut unit = lone(root, "the runtime for calls between VMs", rpc, exports.into());
    unit.source += &constant(symbol::HOME, "HOME", SCHEDULER, false);
    unit.source += &constant(symbol::HAS_C, "HAS_C", SCHEDULER, false);
    unit
}

/// Defines one of the constants that a component's gates test.
fn constant(prefix: &str, name: &str, crate_name: &str, value: bool) -> String {
    let symbol = format!("{prefix}{crate_name}");
    format!(
        "\n#[unsafe(export_name = {symbol:?})]\n#[allow(non_upper_case_globals)]\nstatic {name}_{crate_name}: bool = {value};\n"
    )
}

/// `fuzzer` is source that defines `fuzz`, which runs before the application does.
pub fn compartment(
    root: &Path,
    plan: &Plan,
    compartment: &Compartment,
    fuzzer: Option<&str>,
) -> Unit {
    let heap = match compartment.has(Hardening::Asan) && !compartment.is_c_program {
        true => include_str!("guarded.rs.in").to_owned(),
        false => heap_of(compartment.allocator),
    };
    let rust_flags = hardening::rust_flags(compartment);
    let panic = match compartment.hardening.contains(&Hardening::Ubsan) && !rust_flags.is_empty() {
        true => "monitor::finding::panic_or_report",
        false => "monitor::panic",
    };
    let mut source = format!(include_str!("unit.rs.in"), heap = heap, panic = panic);
    let mut dependencies =
        Table::from_iter(["heap", "mem", "monitor"].map(|name| library(root, name)));
    let mut exports = vec![symbol::PREDICATE.to_owned()];
    if plan.fuzzed {
        dependencies.extend([dependency("gates", "caisson-gates", &root.join("gates"), &["fuzz"])]);
        source += "\nuse gates as _;\n";
        source += fuzzer.unwrap_or_default();
    }

    let members = &compartment.components;
    let linked: BTreeSet<_> =
        members.iter().flat_map(|member| plan.profile.catalog.reachable_from(member)).collect();
    let mut small = Vec::new();
    for component in linked.into_iter().map(|name| plan.component(name)) {
        small.extend(component.small.then(|| component.package.clone()));
        let (name, home) = (component.crate_name(), members.contains(&component.name));
        source += &constant(symbol::HOME, "HOME", &name, home);
        source += &constant(symbol::HAS_C, "HAS_C", &name, home && component.c_library.is_some());
    }
    for member in members.iter().map(|name| plan.component(name)) {
        let name = member.crate_name();
        let loads = plan.profile.has_loader() && member.name == LOADER_COMPONENT;
        exports.extend(member.loads_programs.then(|| symbol::EXPORTS.to_owned()));
        dependencies.extend([dependency(
            &format!("member_{name}"),
            &member.package,
            &member.folder,
            if loads { &["loader"] } else { &[] },
        )]);
        source += &entries(member, if fuzzer.is_some() { "fuzz();\n    " } else { "" });
        exports.extend([
            format!("{}{name}.", symbol::ENTRY),
            symbol::START.to_owned() + &name,
            symbol::TRAP.to_owned() + &name,
        ]);
    }
    Unit {
        is_c_program: compartment.is_c_program,
        small,
        rust_flags,
        runtime: hardening::runtime(root, compartment).map(Box::new),
        link_flags: hardening::link_flags(compartment),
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

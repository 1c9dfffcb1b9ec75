//! Writes a profile as one file that needs no other, and means the same in any folder.

use std::fmt::{Display, Write};
use std::path::Path;

use toml_writer::{ToTomlKey, ToTomlValue};

use crate::catalog::component_name;
use crate::{
    APP, Address, Claim, Compartment, Error, Insecure, MountKind, Party, Profile, format_size,
};

/// Whether a key is written when it has its default.
#[derive(Clone, Copy, PartialEq)]
enum Defaults {
    LeftOut,
    Shown,
}

/// The keys of one table, as lines.
struct Lines(String, Defaults);

impl Lines {
    fn new(defaults: Defaults) -> Self {
        Self(String::new(), defaults)
    }

    fn flag(&mut self, key: &str, value: bool) {
        self.raw(key, (value || self.1 == Defaults::Shown).then_some(value));
    }

    fn word<T: Display + Default + PartialEq>(&mut self, key: &str, value: T) {
        self.text(key, (value != T::default() || self.1 == Defaults::Shown).then_some(value));
    }

    fn raw(&mut self, key: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            writeln!(self.0, "{key} = {value}").expect("a string takes any text");
        }
    }

    fn text(&mut self, key: &str, value: Option<impl Display>) {
        self.raw(key, value.map(text));
    }

    /// An empty list is left out.
    fn list(&mut self, key: &str, items: impl IntoIterator<Item = impl Display>) {
        self.raw(key, Some(list(items)).filter(|it| it != "[]"));
    }

    /// An empty list is the default.
    fn usual_list(&mut self, key: &str, items: impl IntoIterator<Item = impl Display>) {
        self.raw(key, Some(list(items)).filter(|it| it != "[]" || self.1 == Defaults::Shown));
    }

    fn under(self, header: &str) -> String {
        if self.0.is_empty() { self.0 } else { format!("\n{header}\n{}", self.0) }
    }
}

fn text(value: impl Display) -> String {
    value.to_string().to_toml_value()
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    format!("[{}]", Vec::from_iter(items.into_iter().map(text)).join(", "))
}

fn path(path: &Path) -> Result<&str, Error> {
    let message = || format!("a profile cannot name {}, which is not UTF-8", path.display());
    path.to_str().ok_or_else(|| Error::new(message()))
}

impl Profile {
    /// Its text, with ancestors and overrides merged in and every path absolute.
    pub fn to_toml(&self) -> Result<String, Error> {
        self.written(Defaults::LeftOut)
    }

    /// Like [`Self::to_toml`], and keys that have their defaults are there too.
    pub fn to_toml_with_defaults(&self) -> Result<String, Error> {
        self.written(Defaults::Shown)
    }

    fn written(&self, defaults: Defaults) -> Result<String, Error> {
        let (app, machine) = (self.app_tables(defaults)?, self.machine_tables(defaults));
        let mut file = format!("schema = 1\n{app}{machine}");
        for mount in &self.mounts {
            let mut lines = Lines::new(defaults);
            let key = if mount.kind == MountKind::Host { "host" } else { "embed" };
            lines.text("guest", Some(&mount.guest));
            lines.text(key, Some(path(&mount.folder)?));
            lines.flag("writable", mount.writable);
            file += &lines.under("[[mount]]");
        }
        file.extend(self.compartments.iter().map(|it| compartment(self, it, defaults)));
        let mut spec = Lines::new(defaults);
        spec.flag("strict", self.strict);
        Ok(file + &self.assert_table() + &spec.under("[spec]"))
    }

    fn app_tables(&self, defaults: Defaults) -> Result<String, Error> {
        let written = |table| self.origins.0.as_ref().and_then(|document| document.get(table));
        let folder = |name: &str| path(&self.catalog.components[name].folder);
        let (app, mut lines) = (&self.app, Lines::new(defaults));
        if written("app").is_some_and(|table| table.get("path").is_some()) {
            lines.text("path", Some(folder(&app.component)?));
        } else if let Some(binary) = &app.binary {
            lines.text("binary", Some(path(binary)?));
        } else if app.sources.is_empty() {
            lines.text("component", Some(&app.component));
        }
        lines
            .list("sources", app.sources.iter().map(|it| path(it)).collect::<Result<Vec<_>, _>>()?);
        lines.list("cflags", &app.cflags);
        lines.list("calls", &app.calls);
        lines.usual_list("args", &app.args);
        lines.raw("insecure-writable-code", self.insecure.writable_code.then_some(true));
        for (name, value) in &app.env {
            lines.text(&format!("env.{}", name.to_toml_key()), Some(value));
        }
        let mut tables = lines.under("[app]");
        for table in written("component").map(|it| it.entries()).transpose()?.unwrap_or_default() {
            let (name, mut lines) = (component_name(&table.key), Lines::new(defaults));
            lines.text("path", Some(folder(&name)?));
            tables += &lines.under(&format!("[component.{name}]"));
        }
        Ok(tables)
    }

    fn machine_tables(&self, defaults: Defaults) -> String {
        let (mut machine, mut network) = (Lines::new(defaults), Lines::new(defaults));
        machine.text("platform", Some(self.machine.platform));
        machine.text("memory", Some(format_size(self.machine.memory_bytes)));
        if self.has_network() {
            machine.usual_list("ports", &self.machine.ports);
            network.usual_list("allow", &self.allow);
        }
        machine.word("monitor", self.machine.monitor);
        machine.flag("iommu", self.machine.iommu);
        machine.text("event-log", self.machine.event_log_bytes.map(format_size));
        let Insecure {
            allow_wrpkru,
            keep_registers,
            shared_exchange,
            skip_conditions,
            writable_code: _,
        } = self.insecure;
        machine.flag("insecure-allow-wrpkru", allow_wrpkru);
        machine.flag("insecure-keep-registers", keep_registers);
        machine.flag("insecure-shared-exchange", shared_exchange);
        machine.flag("insecure-skip-conditions", skip_conditions);
        network.text("address", Some(self.network.address).filter(|it| *it != Address::Default));
        network.text("gateway", self.network.gateway);
        network.text("dns", self.network.dns);
        machine.under("[machine]") + &network.under("[network]")
    }

    fn assert_table(&self) -> String {
        let names = |parties: &[Party]| {
            list(parties.iter().map(|(Party::Compartment(name) | Party::Component(name))| name))
        };
        let (mut lines, mut pairs) = (Lines::new(Defaults::LeftOut), Vec::new());
        for assertion in &self.assertions {
            match &assertion.claim {
                Claim::CannotCall { caller, callee } => {
                    pairs.push(names(&[caller.clone(), callee.clone()]));
                }
                Claim::OnlyDevice { device, users } => {
                    lines.raw(&format!("only-device.{device}"), Some(names(users)));
                }
            }
        }
        lines.raw("cannot-call", (!pairs.is_empty()).then(|| format!("[{}]", pairs.join(", "))));
        lines.under("[assert]")
    }
}

fn compartment(profile: &Profile, compartment: &Compartment, defaults: Defaults) -> String {
    // Named one by one, so that a new setting cannot be forgotten here.
    let Compartment {
        name,
        components,
        isolation,
        heap_bytes,
        stack_bytes,
        allocator,
        hardening,
        libc_hardening,
        on_fault,
        max_restarts,
        call_timeout,
        sharing,
        window_threshold_bytes,
    } = compartment;
    let mut lines = Lines::new(defaults);
    lines.list("components", components.iter().filter(|_| name != APP));
    lines.word("isolation", *isolation);
    lines.text("heap", heap_bytes.map(format_size));
    lines.text("stack", stack_bytes.map(format_size));
    if name != APP || !profile.app_is_c() {
        lines.word("allocator", *allocator);
    }
    lines.usual_list("hardening", hardening);
    lines.raw("libc-hardening", libc_hardening.as_ref().map(list));
    lines.word("on-fault", *on_fault);
    lines.raw("max-restarts", *max_restarts);
    lines.text("call-timeout", call_timeout.map(humantime::format_duration));
    lines.word("sharing", *sharing);
    lines.text("window-threshold", window_threshold_bytes.map(format_size));
    lines.under(&format!("[compartment.{name}]"))
}

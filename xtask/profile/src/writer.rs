//! Writes a profile as one file that needs no other, and means the same in any folder.

use std::fmt::{Display, Write};
use std::path::Path;

use toml_writer::{ToTomlKey, ToTomlValue};

use crate::catalog::component_name;
use crate::{
    APP, Address, Allocator, Claim, Compartment, Error, Insecure, Isolation, MountKind, OnFault,
    Party, Profile, Sharing, format_size,
};

/// The keys of one table, as lines.
#[derive(Default)]
struct Lines(String);

impl Lines {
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
        let mut file = format!("schema = 1\n{}{}", self.app_tables()?, self.machine_tables());
        for mount in &self.mounts {
            let mut lines = Lines::default();
            let key = if mount.kind == MountKind::Host { "host" } else { "embed" };
            lines.text("guest", Some(&mount.guest));
            lines.text(key, Some(path(&mount.folder)?));
            lines.raw("writable", mount.writable.then_some(true));
            file += &lines.under("[[mount]]");
        }
        file.extend(self.compartments.iter().map(compartment));
        let mut spec = Lines::default();
        spec.raw("strict", self.strict.then_some(true));
        Ok(file + &self.assert_table() + &spec.under("[spec]"))
    }

    fn app_tables(&self) -> Result<String, Error> {
        let written = |table| self.origins.0.as_ref().and_then(|document| document.get(table));
        let folder = |name: &str| path(&self.catalog.components[name].folder);
        let (app, mut lines) = (&self.app, Lines::default());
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
        lines.list("args", &app.args);
        lines.raw("insecure-writable-code", self.insecure.writable_code.then_some(true));
        for (name, value) in &app.env {
            lines.text(&format!("env.{}", name.to_toml_key()), Some(value));
        }
        let mut tables = lines.under("[app]");
        for table in written("component").map(|it| it.entries()).transpose()?.unwrap_or_default() {
            let (name, mut lines) = (component_name(&table.key), Lines::default());
            lines.text("path", Some(folder(&name)?));
            tables += &lines.under(&format!("[component.{name}]"));
        }
        Ok(tables)
    }

    fn machine_tables(&self) -> String {
        let (mut machine, mut network) = (Lines::default(), Lines::default());
        machine.text("platform", Some(self.machine.platform));
        machine.text("memory", Some(format_size(self.machine.memory_bytes)));
        machine.list("ports", &self.machine.ports);
        machine.text("monitor", self.is_nested().then_some(self.machine.monitor));
        machine.raw("iommu", self.machine.iommu.then_some(true));
        machine.text("event-log", self.machine.event_log_bytes.map(format_size));
        let Insecure {
            allow_wrpkru,
            keep_registers,
            shared_exchange,
            skip_conditions,
            writable_code: _,
        } = self.insecure;
        machine.raw("insecure-allow-wrpkru", allow_wrpkru.then_some(true));
        machine.raw("insecure-keep-registers", keep_registers.then_some(true));
        machine.raw("insecure-shared-exchange", shared_exchange.then_some(true));
        machine.raw("insecure-skip-conditions", skip_conditions.then_some(true));
        network.text("address", Some(self.network.address).filter(|it| *it != Address::Default));
        network.text("gateway", self.network.gateway);
        network.text("dns", self.network.dns);
        network.list("allow", &self.allow);
        machine.under("[machine]") + &network.under("[network]")
    }

    fn assert_table(&self) -> String {
        let names = |parties: &[Party]| {
            list(parties.iter().map(|(Party::Compartment(name) | Party::Component(name))| name))
        };
        let (mut lines, mut pairs) = (Lines::default(), Vec::new());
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

fn compartment(compartment: &Compartment) -> String {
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
    let mut lines = Lines::default();
    lines.list("components", components.iter().filter(|_| name != APP));
    lines.text("isolation", Some(isolation).filter(|it| **it != Isolation::default()));
    lines.text("heap", heap_bytes.map(format_size));
    lines.text("stack", stack_bytes.map(format_size));
    lines.text("allocator", Some(allocator).filter(|it| **it != Allocator::default()));
    lines.list("hardening", hardening);
    lines.raw("libc-hardening", libc_hardening.as_ref().map(list));
    lines.text("on-fault", Some(on_fault).filter(|it| **it != OnFault::default()));
    lines.raw("max-restarts", *max_restarts);
    lines.text("call-timeout", call_timeout.map(humantime::format_duration));
    lines.text("sharing", Some(sharing).filter(|it| **it != Sharing::default()));
    lines.text("window-threshold", window_threshold_bytes.map(format_size));
    lines.under(&format!("[compartment.{name}]"))
}

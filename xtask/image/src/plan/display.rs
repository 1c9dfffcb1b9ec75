//! A plan as `check` prints it.

use std::fmt;

use profile::format_size;

use super::Plan;

impl fmt::Display for Plan {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let names = self.compartments.iter().map(|compartment| compartment.name.len());
        let width = names.max().unwrap_or(0).max("compartment".len());
        writeln!(
            formatter,
            "{:width$}  {:18}  key  {:8}  {:8}  components",
            "compartment", "isolation", "heap", "stack"
        )?;
        for compartment in &self.compartments {
            let keyless = self.images()[compartment.vm].keys == 0;
            let key = if keyless { "-".to_owned() } else { compartment.key.to_string() };
            let [heap, stack] = [compartment.heap_bytes, compartment.stack_bytes].map(format_size);
            let (name, isolation, components) =
                (&compartment.name, compartment.isolation, compartment.components.join(", "));
            let hardening = match compartment.hardening_words().join(", ") {
                none if none.is_empty() => none,
                words => format!(", hardened with {words}"),
            };
            writeln!(
                formatter,
                "{name:width$}  {isolation:18}  {key:>3}  {heap:8}  {stack:8}  {components}{hardening}"
            )?;
        }
        if let Some(size) = self.profile.machine.event_log_bytes.map(format_size) {
            writeln!(formatter, "\nGate crossings and system calls go to an event log of {size}.")?;
        }
        if self.profile.is_nested() {
            writeln!(
                formatter,
                "\nEvery compartment but `app` runs in ring 0, beside a nested monitor."
            )?;
        }
        if self.profile.machine.iommu {
            write!(formatter, "\nEvery device is behind an IOMMU")?;
            for driver in self.confined_drivers() {
                write!(formatter, ", and {} may own the network device's queues", driver.name)?;
            }
            writeln!(formatter, ".")?;
        }
        if self.images().len() > 1 {
            writeln!(formatter, "\nVM  compartments")?;
            for (number, vm) in self.images().iter().enumerate() {
                let names: Vec<_> = vm.compartments.iter().map(|it| it.name.as_str()).collect();
                writeln!(formatter, "{number:>2}  {}", names.join(", "))?;
            }
        }
        if !self.edges.is_empty() {
            writeln!(
                formatter,
                "\n{:width$}  {:width$}  {:18}  calls",
                "caller", "callee", "gate"
            )?;
        }
        for edge in &self.edges {
            let [caller, callee] =
                [edge.caller, edge.callee].map(|index| &self.compartments[index].name);
            let (mechanism, components) = match edge.components.join(", ") {
                none if none.is_empty() => (edge.mechanism, "(only to serve other VMs)".into()),
                components => (edge.mechanism, components),
            };
            let note =
                if edge.relayed { " (copied through the monitor: no key is left)" } else { "" };
            let lends = edge.lend_bytes.map(|it| format!(" (lends from {})", format_size(it)));
            let note = note.to_owned() + &lends.unwrap_or_default();
            writeln!(
                formatter,
                "{caller:width$}  {callee:width$}  {mechanism:18}  {components}{note}"
            )?;
        }
        Ok(())
    }
}

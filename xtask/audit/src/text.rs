//! The audit in words, which the text and the page share.

use std::fmt::{self, Display};

use backend::Isolation;

use crate::{Audit, Compartment, Gate, Region};

/// Text is wrapped at this column.
const WIDTH: usize = 100;
const LABEL_WIDTH: usize = 12;

/// Labels, each with its lines.
pub type Facts = Vec<(&'static str, Vec<String>)>;

pub fn size(bytes: u64) -> String {
    let units = [("GiB", 30), ("MiB", 20), ("KiB", 10)];
    match units.into_iter().find(|&(_, shift)| bytes >> shift != 0) {
        Some((unit, shift)) if bytes.trailing_zeros() >= shift => {
            format!("{} {unit}", bytes >> shift)
        }
        Some((unit, shift)) => format!("{:.1} {unit}", bytes as f64 / f64::from(1 << shift)),
        None => format!("{bytes} bytes"),
    }
}

/// Such as "`a`, `b` and `c`".
pub fn listed(names: &[&str]) -> String {
    match names {
        [] => "no compartment".into(),
        [only] => format!("`{only}`"),
        [rest @ .., last] => format!("`{}` and `{last}`", rest.join("`, `")),
    }
}

fn joined(items: &[impl Display]) -> String {
    let items: Vec<_> = items.iter().map(ToString::to_string).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

impl Audit {
    pub(crate) fn summary(&self) -> String {
        let mut summary = self.walls();
        if let Some(nested) = &self.nested {
            summary += &format!(
                " The monitor is nested, and shares ring 0 with {}. In the {} that they can execute, \
                 the scan found {} writes of CR0 or PKRU in its gates, and {} other privileged \
                 sequences.",
                joined(&nested.ring_0),
                size(nested.searched_bytes),
                nested.intended,
                nested.strays.len(),
            );
        }
        summary + if self.iommu { " It has an IOMMU." } else { "" }
    }

    fn walls(&self) -> String {
        let platform = &self.layout.platform;
        let platform = match self.layout.vms.len() {
            1 => platform.clone(),
            vms if self.scan.is_none() => {
                return format!("Platform {platform}, {vms} VMs. It uses no protection keys.");
            }
            vms => format!("{platform}, {vms} VMs"),
        };
        let Some(scan) = &self.scan else {
            return format!("Platform {platform}. It has no walls, and uses no protection keys.");
        };
        format!(
            "Platform {platform}, {} protection keys. In {} of code the scan found {} checked WRPKRU, \
             and {} other WRPKRU or XRSTOR.",
            self.layout.keys,
            size(scan.searched_bytes),
            scan.checked,
            scan.strays.len(),
        )
    }

    /// A title and facts for each VM. Empty if there is only one.
    pub(crate) fn vms(&self) -> Vec<(String, Facts)> {
        let vms = self.layout.vms.iter().enumerate().filter(|_| self.layout.vms.len() > 1);
        vms.map(|(number, vm)| {
            let mut shared = Vec::new();
            for link in self.layout.links.iter().filter(|link| link.vms.contains(&number)) {
                let peer = link.vms[usize::from(link.vms[0] == number)];
                shared.push(format!("with VM {peer}: {} at {:#x}", size(link.bytes), link.start));
                shared.extend(link.channels.iter().map(|channel| {
                    let (caller, callee, gates) =
                        (&channel.caller, &channel.callee, channel.gates.len());
                    let plural = if gates == 1 { "" } else { "s" };
                    format!(
                        "  {:#x}  {caller} calls {gates} gate{plural} of {callee}",
                        channel.start
                    )
                }));
            }
            let facts = vec![
                ("image", vec![vm.image.clone()]),
                ("holds", vec![joined(&vm.compartments)]),
                ("devices", vec![joined(&vm.devices)]),
                ("keys", vec![vm.keys.to_string()]),
                ("shares", shared),
            ];
            (format!("VM {number}"), facts)
        })
        .collect()
    }
}

impl Compartment {
    pub(crate) fn facts(&self) -> Facts {
        let key = self.key.map_or("none".into(), |key| {
            format!("{key}; PKRU {:#010x} opens {}", self.pkru, joined(&self.open_keys))
        });
        let on_fault = self.restart.as_ref().map_or("halt".into(), |restart| {
            format!("restart, up to {} times in a row", restart.max_restarts)
        });
        let timeout = self.call_timeout_ms.map(|ms| format!("; calls time out after {ms} ms"));
        let same = |a: &Gate, b: &Gate| {
            (&a.callee, &a.component, a.mechanism) == (&b.callee, &b.component, b.mechanism)
        };
        let mut gates: Vec<_> = self.gates.chunk_by(same).map(gates).collect();
        if gates.is_empty() {
            gates.push("none".into());
        }
        let mut facts = vec![
            ("components", vec![joined(&self.components)]),
            ("isolation", vec![self.isolation.clone()]),
            ("key", vec![key]),
            ("allocator", vec![self.allocator.clone()]),
            ("hardening", vec![joined(&self.hardening)]),
            ("devices", vec![joined(&self.devices)]),
            ("rights", vec![joined(&self.rights)]),
            ("on fault", vec![on_fault + &timeout.unwrap_or_default()]),
            ("regions", self.regions.iter().map(|region| self.region(region)).collect()),
            ("gates", gates),
        ];
        if self.ring == 0 {
            facts.insert(2, ("ring", vec!["0, beside the nested monitor".into()]));
        }
        facts
    }

    fn region(&self, region: &Region) -> String {
        let key = region.key.map(|key| format!("  key {key:<2}")).unwrap_or_default();
        let mut notes = match region.kind {
            "stacks" => vec![format!("{} a thread", size(self.stack_bytes))],
            "heap" if self.heap_halved => vec!["at most half of memory".into()],
            _ => Vec::new(),
        };
        if !region.shared_with.is_empty() {
            notes.push(format!("with {}", joined(&region.shared_with)));
        }
        let (kind, start, bytes) = (region.kind, region.start, size(region.bytes));
        format!("{kind:10}  {start:#x}  {bytes:>9}{key}  {}", notes.join(", ")).trim_end().into()
    }
}

/// The gates of one component.
fn gates(gates: &[Gate]) -> String {
    let Gate { component, callee, mechanism, .. } = &gates[0];
    let functions: Vec<_> = gates.iter().map(|gate| &gate.function).collect();
    let mechanism = if *mechanism == Isolation::None { "no wall" } else { mechanism.as_str() };
    format!("{component} in {callee} ({mechanism}): {}", joined(&functions))
}

/// Writes `text` after `lead`. What does not fit goes on further lines, at `indent`.
fn wrapped(f: &mut fmt::Formatter<'_>, lead: &str, indent: usize, text: &str) -> fmt::Result {
    let indent = " ".repeat(indent);
    let options = textwrap::Options::new(WIDTH).initial_indent(lead).subsequent_indent(&indent);
    let whole_words =
        options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
    writeln!(f, "{}", textwrap::fill(text, whole_words))
}

impl Display for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.image)?;
        wrapped(f, "", 0, &self.summary())?;
        let compartments = self.layout.compartments.iter();
        let compartments = compartments.map(|it| (format!("compartment {}", it.name), it.facts()));
        for (title, facts) in self.vms().into_iter().chain(compartments) {
            writeln!(f, "\n{title}")?;
            for (mut label, lines) in facts {
                for line in lines {
                    let lead = format!("  {:LABEL_WIDTH$}", std::mem::take(&mut label));
                    wrapped(f, &lead, lead.len() + 2, &line)?;
                }
            }
        }
        writeln!(f, "\nwhat remains trusted")?;
        self.trusted.iter().try_for_each(|fact| wrapped(f, "  - ", 4, &fact.text))
    }
}

//! Writes what an audit needs to know and the monitor's tables do not say.

use abi::device::note;
use audit::description::{Described, Description, SECTION};

use crate::plan::Plan;

pub fn description(plan: &Plan) -> String {
    let compartments = plan.compartments.iter().map(|compartment| Described {
        components: compartment.components.clone(),
        isolation: compartment.isolation.to_string(),
        allocator: compartment.allocator.to_string(),
        hardening: compartment.hardening_words(),
        max_reboots: compartment.max_restarts - compartment.restarts_in_place(),
    });
    let platform = plan.profile.machine.platform.as_str();
    let mut description = Description::new(platform, compartments.collect());
    (description.nested, description.iommu) =
        (plan.profile.is_nested(), plan.profile.machine.iommu);
    let json = description.to_json();
    // In octal, since a hexadecimal escape would swallow the digits after it.
    let escaped = json.bytes().map(|byte| match byte {
        b' '..=b'~' if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    });
    let escaped: String = escaped.collect();
    format!("{}.section {SECTION}, \"\", @progbits\n.ascii \"{escaped}\"\n", notes(plan))
}

/// What the launcher must give the machine. They go beside the note for the PVH entry.
fn notes(plan: &Plan) -> String {
    let needs =
        [(note::IOMMU, plan.profile.machine.iommu), (note::SAFE_PORTS, plan.profile.is_nested())];
    let (name, name_bytes) = (note::NAME, note::NAME.len() + 1);
    let text = |(kind, _)| {
        format!(
            ".section .note.Xen, \"a\", @note\n.balign 4\n.long {name_bytes}, 0, {kind}\n.asciz \"{name}\"\n"
        )
    };
    needs.into_iter().filter(|&(_, needed)| needed).map(text).collect()
}

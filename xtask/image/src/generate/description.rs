//! Writes what an audit needs to know and the monitor's tables do not say.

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
    format!(".section {SECTION}, \"\", @progbits\n.ascii \"{}\"\n", escaped.collect::<String>())
}

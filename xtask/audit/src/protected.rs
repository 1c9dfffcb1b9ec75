//! What protected regions and the event log add to an image: trusted policies, and gates' shims.

use backend::symbol;

use crate::Image;
use crate::code::Function;
use crate::elf::printable;
use crate::trust::Trusted;

/// The users' policies that are linked into the monitor.
pub fn policies(image: &Image) -> impl Iterator<Item = Trusted> {
    image.symbols_in(0..u64::MAX).iter().filter_map(|function| {
        let name = printable(function.name.strip_prefix(symbol::POLICY)?.as_bytes());
        let (component, policy) = name.split_once('.')?;
        let text = format!(
            "The policy `{policy}` of `{}` runs in the monitor, with all of its privilege.",
            component.replace('_', "-")
        );
        Some(Trusted { kind: "policy", vm: None, compartments: Vec::new(), bytes: None, text })
    })
}

/// Where a call to `address` ends up: past the shim that logs it, if that is one.
pub fn past_shim(image: &Image, address: u64) -> u64 {
    let mut symbols = image.symbols_in(address..address.saturating_add(1)).iter();
    let shim = symbols.find(|it| it.name.starts_with(symbol::LOGGED));
    let code = shim.and_then(|shim| Function::at(image, shim.range.clone()).ok());
    code.and_then(|code| code.targets().last()).unwrap_or(address)
}

//! Holds a profile's `[assert]` against the audit of its linked image.

use std::path::Path;

use anyhow::{Context, Result};
use audit::{Compartment, Layout};
use profile::{Assertion, Claim, Party};

/// The error for a false assertion is a [`profile::Error`], which shows its line.
pub fn check(assertions: &[Assertion], image: &Path) -> Result<()> {
    if assertions.is_empty() {
        return Ok(());
    }
    let layout = audit::Image::read(image).and_then(|image| Layout::of(&image));
    let layout = layout.context("cannot audit the image")?;
    for assertion in assertions {
        let counter_example = match &assertion.claim {
            Claim::CannotCall { caller, callee } => way_to_call(&layout, caller, callee)?,
            Claim::OnlyDevice { device, users } => other_user(&layout, device, users)?,
        };
        if let Some(counter_example) = counter_example {
            return Err(assertion.refuted_by(&counter_example).into());
        }
    }
    Ok(())
}

/// Nothing separates the components of one compartment, so each can do all that it can.
fn home<'a>(layout: &'a Layout, party: &Party) -> Result<&'a Compartment> {
    let home = layout.compartments.iter().find(|compartment| match party {
        Party::Compartment(name) => compartment.name == *name,
        Party::Component(name) => compartment.components.contains(name),
    });
    home.with_context(|| format!("the image does not hold {party}"))
}

fn no_wall(from: &Compartment, to: &Compartment) -> String {
    format!("no wall keeps `{}` out of `{}`", from.name, to.name)
}

fn way_to_call(layout: &Layout, caller: &Party, callee: &Party) -> Result<Option<String>> {
    let (from, to) = (home(layout, caller)?, home(layout, callee)?);
    if from.name == to.name {
        return Ok(Some(format!(
            "both are in compartment `{}`, where nothing stops a call",
            to.name
        )));
    }
    let gate_of = |holder: &Compartment| {
        let mut gates = holder.gates.iter().filter(|gate| gate.callee == to.name);
        let gate = gates.find(|gate| match callee {
            Party::Compartment(_) => true,
            Party::Component(name) => gate.component == name.replace('_', "-"),
        })?;
        Some(format!("compartment `{}` has the gate `{}`", holder.name, gate.path()))
    };
    let unwalled = || from.reaches(to).then(|| no_wall(from, to) + ", so nothing stops a call");
    let borrowed = || {
        let mut neighbours = layout.compartments.iter().filter(|other| from.reaches(other));
        neighbours
            .find_map(|other| Some(format!("{}, and {}", gate_of(other)?, no_wall(from, other))))
    };
    Ok(gate_of(from).or_else(unwalled).or_else(borrowed))
}

fn other_user(layout: &Layout, device: &str, users: &[Party]) -> Result<Option<String>> {
    let homes = users.iter().map(|user| home(layout, user)).collect::<Result<Vec<_>>>()?;
    // What in a compartment is not among the users.
    let unlisted = |compartment: &Compartment| {
        let name = &compartment.name;
        if users.contains(&Party::Compartment(name.clone())) {
            return None;
        }
        let mut components = compartment.components.iter();
        let other = components.find(|&it| !users.contains(&Party::Component(it.clone())))?;
        Some(match homes.iter().any(|home| home.name == *name) {
            true => format!("`{other}` is in compartment `{name}` too"),
            false => format!("compartment `{name}` is not listed"),
        })
    };
    let mut holders = layout.compartments.iter().filter(|it| it.devices.contains(&device));
    Ok(holders.find_map(|holder| {
        let holds = format!("compartment `{}` holds the device", holder.name);
        if let Some(unlisted) = unlisted(holder) {
            return Some(format!("{holds}, and {unlisted}"));
        }
        let mut neighbours = layout.compartments.iter().filter(|other| other.reaches(holder));
        neighbours.find_map(|other| {
            Some(format!("{holds}, {}, and {}", no_wall(other, holder), unlisted(other)?))
        })
    }))
}

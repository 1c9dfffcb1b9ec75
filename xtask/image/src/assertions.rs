//! Holds a profile's `[assert]` against the audit of its linked images.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use audit::{Compartment, Image, Layout};
use profile::{Claim, Party, Profile};

/// The error for a false assertion is a [`profile::Error`], which shows its line.
pub fn check(profile: &Profile, images: &[PathBuf]) -> Result<()> {
    if profile.assertions.is_empty() {
        return Ok(());
    }
    let images = images.iter().map(|path| Image::read(path)).collect::<Result<Vec<_>, _>>();
    let layout = images.and_then(|images| Layout::of(&images)).context("cannot audit the image")?;
    for assertion in &profile.assertions {
        let counter_example = match &assertion.claim {
            Claim::CannotCall { caller, callee } => {
                let (callers, callees) = (homes(&layout, caller)?, homes(&layout, callee)?);
                let mut pairs =
                    callers.iter().flat_map(|from| callees.iter().map(move |to| (from, to)));
                pairs.find_map(|(from, to)| way_to_call(&layout, from, to, callee))
            }
            Claim::OnlyDevice { device, users } => other_user(profile, &layout, device, users)?,
        };
        if let Some(counter_example) = counter_example {
            return Err(assertion.refuted_by(&counter_example).into());
        }
    }
    Ok(())
}

/// Nothing separates the components of one compartment, so each can do all that it can. One that
/// every VM has a copy of has several homes.
fn homes<'a>(layout: &'a Layout, party: &Party) -> Result<Vec<&'a Compartment>> {
    let homes = layout.compartments.iter().filter(|compartment| match party {
        Party::Compartment(name) => compartment.name == *name,
        Party::Component(name) => compartment.components.contains(name),
    });
    let homes: Vec<_> = homes.collect();
    ensure!(!homes.is_empty(), "the image does not hold {party}");
    Ok(homes)
}

fn no_wall(from: &Compartment, to: &Compartment) -> String {
    format!("no wall keeps `{}` out of `{}`", from.name, to.name)
}

fn way_to_call(
    layout: &Layout,
    from: &Compartment,
    to: &Compartment,
    callee: &Party,
) -> Option<String> {
    if from.name == to.name {
        return Some(format!("both are in compartment `{}`, where nothing stops a call", to.name));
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
    gate_of(from).or_else(unwalled).or_else(borrowed)
}

fn other_user(
    profile: &Profile,
    layout: &Layout,
    device: &str,
    users: &[Party],
) -> Result<Option<String>> {
    let homes = users.iter().map(|user| homes(layout, user)).collect::<Result<Vec<_>>>()?.concat();
    // What in a compartment is not among the users.
    let unlisted = |compartment: &Compartment| {
        let name = &compartment.name;
        // A profile cannot name the home of a VM's own copies, so that goes by the VM's name.
        let is_named = profile.compartments.iter().any(|it| it.name == *name);
        let known_as = if is_named { name } else { &layout.vms[compartment.vm].name };
        if users.contains(&Party::Compartment(known_as.clone())) {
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

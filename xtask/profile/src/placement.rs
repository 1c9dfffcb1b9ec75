//! Decides which compartment holds each component of the image.

use std::collections::BTreeMap;

use crate::catalog::component_name;
use crate::document::Node;
use crate::limits::MAX_COMPARTMENTS;
use crate::schema::WrittenCompartment;
use crate::words;
use crate::{APP, Catalog, Compartment, Error, Kind, SYSTEM};

/// `app`, `system`, then the other compartments by name, with the components that each holds.
pub(crate) fn compartments(
    written: &[WrittenCompartment<'_>],
    catalog: &Catalog,
    application: &str,
) -> Result<Vec<Compartment>, Error> {
    let is_built_in = |name: &str| name == APP || name == SYSTEM;
    let mut added = written.iter().filter(|written| !is_built_in(&written.settings.name));
    if let Some(excess) = added.clone().nth(MAX_COMPARTMENTS - [APP, SYSTEM].len()) {
        let message = format!("more compartments than the limit of {MAX_COMPARTMENTS}");
        return Err(excess.table.error(message).help("`app` and `system` count too"));
    }

    let in_image = catalog.reachable_from(application);
    let mut homes: BTreeMap<String, (&str, &Node)> = BTreeMap::new();
    for WrittenCompartment { settings, members, .. } in written {
        for member in *members {
            let (name, home) = (component_name(member.text()?), settings.name.as_str());
            check_member(catalog, application, home, member)?;
            if !in_image.contains(name.as_str()) {
                return Err(uncalled(&name, application).or_at(&member.at));
            }
            if let Some((other, first)) = homes.insert(name.clone(), (home, member)) {
                let message = if other == home {
                    format!("`{name}` is listed twice in `{home}`")
                } else {
                    format!("`{name}` is in two compartments, `{other}` and `{home}`")
                };
                return Err(member.error(message).related(&first.at, "first placed here"));
            }
        }
    }
    if let Some(empty) = added.find(|written| written.members.is_empty()) {
        return Err(empty_compartment(empty, written));
    }

    let mut compartments: Vec<_> = written.iter().map(|written| written.settings.clone()).collect();
    for name in [APP, SYSTEM] {
        if compartments.iter().all(|compartment| compartment.name != name) {
            compartments.push(Compartment { name: name.to_owned(), ..Compartment::default() });
        }
    }
    compartments.sort_by_cached_key(|Compartment { name, .. }| (!is_built_in(name), name.clone()));
    let home_of = |name: &str| match homes.get(name) {
        Some(&(home, _)) => home,
        None if name == application => APP,
        None => SYSTEM,
    };
    for compartment in &mut compartments {
        let held = in_image.iter().filter(|name| home_of(name) == compartment.name);
        compartment.components = held.map(|&name| name.to_owned()).collect();
    }
    Ok(compartments)
}

fn check_member(
    catalog: &Catalog,
    application: &str,
    home: &str,
    member: &Node,
) -> Result<(), Error> {
    let name = component_name(member.text()?);
    if !catalog.components.contains_key(&name) {
        let names = catalog.names(Kind::Os);
        return Err(words::unknown("component", member.text()?, &names).or_at(&member.at));
    }
    match (name == application, home == APP) {
        (true, false) => Err(member
            .error(format!("`{name}` is the application, which is always in `app`"))
            .help("to wall it off, set `isolation` under [compartment.app]")),
        (false, true) => Err(member
            .error(format!("`app` holds the application alone, so it cannot hold `{name}`"))
            .help("compartments with `isolation = \"none\"` have no wall between them")),
        _ => Ok(()),
    }
}

pub(crate) fn uncalled(name: &str, application: &str) -> Error {
    Error::new(format!("nothing calls `{name}`, so it is not in the image"))
        .help(format!("an image holds only the components that `{application}` depends on"))
}

/// Settings with no components most often come of misspelling an existing compartment.
fn empty_compartment(empty: &WrittenCompartment<'_>, all: &[WrittenCompartment<'_>]) -> Error {
    let name = &empty.settings.name;
    let filled = all.iter().filter(|written| !written.members.is_empty());
    let names: Vec<_> =
        filled.map(|written| written.settings.name.as_str()).chain([APP, SYSTEM]).collect();
    let error = empty.table.key_at.error(format!("the compartment `{name}` has no components"));
    words::suggest(error, name, &names).help("list them in `components`, or remove it")
}

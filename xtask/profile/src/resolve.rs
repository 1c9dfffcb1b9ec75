//! Looks up what a merged document names, and checks its keys against one another.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::catalog::{Builder, component_name};
use crate::document::Node;
use crate::mount::WrittenMount;
use crate::schema::Written;
use crate::words::{self, quoted};
use crate::{
    APP, Address, App, BINARY, Catalog, Error, Isolation, Kind, Network, OnFault, Origins, Profile,
    c_code, infallible, placement,
};

/// The application that runs a profile's own C files.
const C_PROGRAM: &str = "c-program";

pub(crate) fn profile(root: &Path, name: String, document: Node) -> Result<Profile, Error> {
    let written = Written::read(&document)?;
    let Some(source) = written.app.source else {
        let error = document.get("app").unwrap_or(&document).error("no application is named");
        return Err(error.help("set `component`, `path`, `sources` or `binary` under [app]"));
    };
    let (mut catalog, component) = catalog(root, source, &written.components)?;
    let calls = match (&*source.key, written.app.calls) {
        ("sources", calls) => link_c_program(&mut catalog, &written.components, calls)?,
        (_, Some(calls)) => {
            let error = calls.key_at.error("`calls` applies only to `sources`");
            return Err(error.help("a crate calls the components in its [dependencies]"));
        }
        (_, None) => Vec::new(),
    };
    let in_image = catalog.reachable_from(&component);
    for table in &written.components {
        let name = component_name(&table.key);
        if !in_image.contains(name.as_str()) {
            return Err(placement::uncalled(&name, &component).or_at(&table.key_at));
        }
    }
    let compartments = placement::compartments(&written.compartments, &catalog, &component)?;
    let mut unplaced: BTreeSet<_> = in_image.iter().map(|&name| name.to_owned()).collect();
    unplaced.remove(&component);
    for member in written.compartments.iter().flat_map(|it| it.members) {
        unplaced.remove(&component_name(member.text()?));
    }
    let assertions = written.assertions.iter().map(|assertion| assertion.resolve(&compartments));
    let assertions = assertions.collect::<Result<_, _>>()?;

    let (sources, cflags) = match (&*source.key, written.app.cflags) {
        ("sources", cflags) => {
            (c_code::files(source)?, cflags.map(c_code::compiler_flags).transpose()?)
        }
        (_, Some(cflags)) => return Err(cflags.key_at.error("`cflags` applies only to `sources`")),
        (_, None) => (Vec::new(), None),
    };
    let mounts = written.mounts.iter().map(WrittenMount::resolve);
    let mut mounts = mounts.filter_map(Result::transpose).collect::<Result<Vec<_>, _>>()?;
    mounts.sort_by(|first, second| first.guest.cmp(&second.guest));
    let binary = (&*source.key == "binary").then(|| program(source)).transpose()?;
    let (args, env) = (written.app.args, written.app.env);
    let mut profile = Profile {
        name,
        app: App {
            component,
            sources,
            cflags: cflags.unwrap_or_default(),
            calls,
            binary,
            args,
            env,
        },
        machine: written.machine,
        network: written.network,
        allow: written.allow,
        mounts,
        compartments,
        catalog,
        insecure: written.insecure,
        assertions,
        strict: written.strict,
        unplaced,
        origins: Origins(Some(Arc::new(document.clone()))),
    };
    check_app_heap(&profile, &document)?;
    check_loader(&profile)?;
    check_network(&profile)?;
    check_mounts(&profile)?;
    find_infallible_gates(&mut profile)?;
    Ok(profile)
}

/// The catalog with the profile's own crates in it, and the application's name there.
fn catalog(root: &Path, source: &Node, own: &[&Node]) -> Result<(Catalog, String), Error> {
    let mut builder = Builder::with_shipped(root)?;
    let mut add =
        |path: &Node, kind| builder.add(&path.path()?, kind).map_err(|e| e.or_at(&path.at));
    for table in own {
        let path = table.get("path").ok_or_else(|| table.error("a component needs a `path`"))?;
        let name = add(path, Kind::Os)?;
        if name != component_name(&table.key) {
            let message = format!("the crate's library is `{name}`, not {}", quoted(&table.key));
            return Err(table.key_at.error(message).help(format!("write [component.{name}]")));
        }
    }
    let name = match &*source.key {
        "path" => add(source, Kind::App)?,
        "sources" => C_PROGRAM.to_owned(),
        "binary" => BINARY.to_owned(),
        _ => component_name(source.text()?),
    };
    let catalog = builder.finish().map_err(|error| error.or_at(&source.at))?;

    let mut applications = catalog.names(Kind::App);
    applications.retain(|&name| name != C_PROGRAM);
    let error = match catalog.components.get(&name).map(|component| component.kind) {
        Some(Kind::App) if name == C_PROGRAM && &*source.key == "component" => {
            Error::new(format!("`{C_PROGRAM}` has no code of its own"))
                .help("list the program's files in `sources` instead")
        }
        Some(Kind::App) => return Ok((catalog, name)),
        Some(Kind::Os) => {
            let error = Error::new(format!("`{name}` is an OS component, not an application"));
            words::choices(error, &applications)
        }
        None => words::unknown("application", &name, &applications),
    };
    Err(error.or_at(&source.at))
}

/// Lets a C program call the profile's `own` components and the `listed` ones, and gives their names.
fn link_c_program(
    catalog: &mut Catalog,
    own: &[&Node],
    listed: Option<&Node>,
) -> Result<Vec<String>, Error> {
    let mut names: BTreeSet<_> = own.iter().map(|table| component_name(&table.key)).collect();
    let known = catalog.names(Kind::Os);
    for item in listed.map(Node::items).transpose()?.unwrap_or_default() {
        let name = component_name(item.text()?);
        if !known.contains(&name.as_str()) {
            return Err(words::unknown("component", item.text()?, &known).or_at(&item.at));
        }
        names.insert(name);
    }
    let crates = names.iter().flat_map(|name| catalog.components[name].patches.clone());
    let crates: Vec<_> = crates.collect();
    let program = catalog.components.entry(C_PROGRAM.into()).or_default();
    program.patches.extend(crates);
    program.calls.extend(names.iter().cloned());
    program.calls.sort();
    program.calls.dedup();
    Ok(names.into_iter().collect())
}

/// Finds the gates that cannot return a fault, in the compartments that are restarted or have a VM.
/// No other profile pays for reading sources, so call this again after changing either setting.
pub fn find_infallible_gates(profile: &mut Profile) -> Result<(), Error> {
    for chosen in &profile.compartments {
        let cause = match (chosen.on_fault, chosen.isolation) {
            (OnFault::Restart, _) => "on-fault",
            (_, Isolation::Ept) if chosen.name != APP => "isolation",
            _ => continue,
        };
        for name in &chosen.components {
            let gates = infallible::gates(&profile.catalog.components[name].root_file);
            let key = ["compartment", &chosen.name, cause];
            let gates = gates.map_err(|error| profile.error_at(&key, error.message()))?;
            profile.catalog.components.entry(name.clone()).or_default().infallible_gates = gates;
        }
    }
    Ok(())
}

fn check_app_heap(profile: &Profile, document: &Node) -> Result<(), Error> {
    let app = document.get("compartment").and_then(|compartments| compartments.get(APP));
    match app.and_then(|app| app.get("heap").or(app.get("allocator"))) {
        Some(setting) if profile.has_loader() => Err(setting
            .key_at
            .error(format!("`{}` does not apply to an unmodified program", setting.key))
            .help("its malloc draws on the machine's memory: set `memory` under [machine]")),
        Some(setting) if profile.app_is_c() => Err(setting
            .key_at
            .error(format!("`{}` does not apply to a C application", setting.key))
            .help("its malloc draws on the machine's memory: set `memory` under [machine]")),
        _ => Ok(()),
    }
}

/// A program may go by the name of the link through which it is run, so none is followed.
fn program(source: &Node) -> Result<PathBuf, Error> {
    match source.path()?.is_file() {
        true => Ok(source.at.source.folder.join(source.text()?)),
        false => Err(source.error(format!("{} is not a file", quoted(source.text()?)))),
    }
}

fn check_loader(profile: &Profile) -> Result<(), Error> {
    if profile.insecure.writable_code && !profile.has_loader() {
        let message = "`insecure-writable-code` applies only to an unmodified program";
        return Err(profile.error_at(&["app", "insecure-writable-code"], message));
    }
    if profile.has_loader() && !profile.compartments[0].hardening.is_empty() {
        let message = "an unmodified program is not compiled here, so `app` cannot be hardened";
        let error = profile.error_at(&["compartment", APP, "hardening"], message);
        return Err(error.help("remove the key, or give --set 'compartment.app.hardening=[]'"));
    }
    Ok(())
}

fn check_mounts(profile: &Profile) -> Result<(), Error> {
    if profile.mounts.is_empty() || profile.has_files() {
        return Ok(());
    }
    let message = format!("`{}` does not use files, so it sees no mount", profile.app.component);
    Err(profile.error_at(&["mount"], message))
}

fn check_network(profile: &Profile) -> Result<(), Error> {
    if !profile.has_network() {
        let message = format!("`{}` does not use the network", profile.app.component);
        if !profile.machine.ports.is_empty() {
            let message = format!("{message}, so there is no port to forward");
            return Err(profile.error_at(&["machine", "ports"], message));
        }
        if profile.network != Network::default() || !profile.allow.is_empty() {
            let message = format!("{message}, so [network] has no effect");
            return Err(profile.error_at(&["network"], message));
        }
    }
    let message = match (profile.network.address, profile.network.gateway) {
        (Address::Dhcp, Some(_)) => {
            "with `address = \"dhcp\"`, the server names the gateway".into()
        }
        (Address::Static(address, _), Some(gateway)) if address == gateway => {
            "the gateway is the guest's own address".into()
        }
        (own @ Address::Static(address, prefix), Some(gateway))
            if (address.to_bits() ^ gateway.to_bits()).leading_zeros() < prefix.into() =>
        {
            format!("the gateway {gateway} is outside the network of {own}")
        }
        _ => return Ok(()),
    };
    Err(profile.error_at(&["network", "gateway"], message))
}

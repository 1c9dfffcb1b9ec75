//! Writes a profile out whole, so that it needs no other profile and works from any folder.

use std::path::Path;

use itertools::iproduct;
use profile::{APP, Address, Allocator, Claim, Compartment, OnFault, Party, Profile, SYSTEM};
use serde_json::{Value, json};

/// `layout` has the compartments that the assertions of `profile` were written about.
pub fn profile_text(root: &Path, profile: &Profile, layout: &[Compartment]) -> String {
    let Profile { app, machine, network, .. } = profile;
    let own = || profile.components().filter(|it| !it.folder.starts_with(root.join("crates")));
    let path = |path: &Path| path.to_string_lossy().into_owned();
    let size = |bytes| profile::format_size(bytes).replace(" bytes", "");

    let mut document = json!({
        "schema": 1,
        "app": { "args": app.args, "env": app.env },
        "machine": {
            "platform": machine.platform,
            "memory": size(machine.memory_bytes),
            "ports": Vec::from_iter(machine.ports.iter().map(ToString::to_string)),
        },
        "network": {
            "address": (network.address != Address::Default).then_some(network.address),
            "gateway": network.gateway,
            "dns": network.dns,
            "allow": Vec::from_iter(profile.allow.iter().map(ToString::to_string)),
        },
        "spec": { "strict": profile.strict.then_some(true) },
        "assert": assertions(profile, layout),
    });
    if !app.sources.is_empty() {
        document["app"]["sources"] = app.sources.iter().map(|it| path(it)).collect();
        document["app"]["cflags"] = json!(app.cflags);
        document["app"]["calls"] = json!(app.calls);
    } else if let Some(own) = own().find(|it| it.name == app.component) {
        document["app"]["path"] = json!(path(&own.folder));
    } else {
        document["app"]["component"] = json!(app.component);
    }
    // Naming a component lets a C program call it, so those that it did not call stay unnamed.
    let named = own().filter(|it| app.sources.is_empty() || app.calls.contains(&it.name));
    for component in named.filter(|it| it.name != app.component) {
        document["component"][&component.name]["path"] = json!(path(&component.folder));
    }
    for (name, is_set) in json!(profile.insecure).as_object().into_iter().flatten() {
        if is_set == true {
            document["machine"][format!("insecure-{}", name.replace('_', "-"))] = json!(true);
        }
    }
    let mount = |it: &profile::Mount| {
        let kind = if it.kind == profile::MountKind::Host { "host" } else { "embed" };
        json!({ "guest": it.guest, kind: path(&it.folder), "writable": it.writable })
    };
    document["mount"] = profile.mounts.iter().map(mount).collect();
    for it in &profile.compartments {
        document["compartment"][&it.name] = json!({
            "components": (it.name != APP && it.name != SYSTEM).then_some(&it.components),
            "isolation": it.isolation,
            "heap": it.heap_bytes.map(size),
            "stack": it.stack_bytes.map(size),
            "allocator": (it.allocator != Allocator::default()).then_some(it.allocator),
            "hardening": it.hardening,
            "libc-hardening": it.libc_hardening,
            "on-fault": (it.on_fault != OnFault::default()).then_some(it.on_fault),
            "max-restarts": it.max_restarts,
            "call-timeout": it.call_timeout.map(|it| format!("{}ms", it.as_millis())),
        });
    }
    drop_unset(&mut document);
    toml::to_string(&document).expect("no null is left")
}

/// Compartments come and go, so each is replaced by the components that it held.
fn assertions(profile: &Profile, layout: &[Compartment]) -> Value {
    let names = |party: &Party| match party {
        Party::Component(name) => vec![name.clone()],
        Party::Compartment(name) => {
            let named = layout.iter().filter(|it| it.name == *name);
            named.flat_map(|it| it.components.clone()).collect()
        }
    };
    let (mut pairs, mut devices) = (Vec::new(), json!({}));
    for assertion in &profile.assertions {
        match &assertion.claim {
            Claim::CannotCall { caller, callee } => {
                pairs.extend(iproduct!(names(caller), names(callee)))
            }
            Claim::OnlyDevice { device, users } => {
                devices[device] = users.iter().flat_map(names).collect()
            }
        }
    }
    json!({ "cannot-call": pairs, "only-device": devices })
}

/// Removes the keys that say no more than their absence would.
fn drop_unset(table: &mut Value) {
    let Value::Object(entries) = table else { return };
    entries.retain(|key, value| {
        if key != "only-device" {
            drop_unset(value);
        }
        match value {
            Value::Null => false,
            Value::Array(items) => !items.is_empty() || key == "libc-hardening",
            Value::Object(entries) => !entries.is_empty(),
            _ => true,
        }
    });
}

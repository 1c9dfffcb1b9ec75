//! The Deployment and the Service that run a package's container image.

use std::path::Path;

use profile::{Port, Protocol};
use serde_json::Value;

use super::oci;
use super::system::System;

pub const FILE: &str = "kubernetes.yaml";
/// For the launcher, and for what an image on `linux` takes besides its `memory`.
const SPARE_MEBIBYTES: u64 = 64;

const NAMESPACES: &str = "\
            # The launcher makes namespaces for the guest, which the runtime's default profiles forbid.
            # The image seals itself with a far stricter filter.
            seccompProfile:
              type: Unconfined
            appArmorProfile:
              type: Unconfined
";

/// YAML reads JSON's strings.
fn quoted(text: impl Into<String>) -> Value {
    Value::String(text.into())
}

/// `key` at a depth of `spaces`, and its items, each of which is a flow mapping. Nothing if there are none.
fn list(spaces: usize, key: &str, items: impl IntoIterator<Item = String>) -> String {
    let items =
        String::from_iter(items.into_iter().map(|it| format!("{:spaces$}  - {{ {it} }}\n", "")));
    if items.is_empty() { items } else { format!("{:spaces$}{key}:\n{items}", "") }
}

fn port(key: &str, port: &Port) -> String {
    let (protocol, number) = (oci::protocol(port), port.host);
    format!("name: {protocol}-{number}, {key}: {number}, protocol: {}", protocol.to_uppercase())
}

pub fn manifests(system: &System, reference: &str) -> String {
    let (name, options, ports) = (&system.name, &system.package.options, oci::ports(system));
    let mut text = format!(
        include_str!("deployment.yaml"),
        name = name,
        reference = quoted(reference),
        user = oci::USER,
        mebibytes = (options.memory_bytes >> 20) * options.vms.len() as u64 + SPARE_MEBIBYTES,
    );
    if options.network.is_some() || !options.mounts.is_empty() {
        text += &format!("{:12}{NAMESPACES}", "");
    }
    text += &list(10, "ports", ports.iter().map(|it| port("containerPort", it)));
    if let Some(port) = ports.iter().find(|it| it.protocol == Protocol::Tcp) {
        text += &format!("{:10}readinessProbe: {{ tcpSocket: {{ port: {} }} }}\n", "", port.host);
    }

    let tun = "hostPath: { path: /dev/net/tun, type: CharDevice }";
    let mut volumes =
        Vec::from_iter(options.network.map(|_| ("tun".into(), "/dev/net/tun".into(), tun)));
    for (number, mount) in options.mounts.iter().filter(|mount| mount.writable).enumerate() {
        let place = Path::new(oci::HOME).join(&mount.folder).display().to_string();
        volumes.push((format!("data-{number}"), place, "emptyDir: {}"));
    }
    let places = volumes
        .iter()
        .map(|(name, place, _)| format!("name: {name}, mountPath: {}", quoted(place)));
    text += &list(10, "volumeMounts", places);
    if options.mounts.iter().any(|mount| mount.writable) {
        text += &format!(
            "{:6}# An emptyDir ends with its pod. Give data that must last a claim.\n",
            ""
        );
    }
    text += &list(
        6,
        "volumes",
        volumes.iter().map(|(name, _, source)| format!("name: {name}, {source}")),
    );

    if !ports.is_empty() {
        text += &format!(
            "---\napiVersion: v1\nkind: Service\nmetadata:\n  name: \"{name}\"\nspec:\n  selector:\n    \
             app.kubernetes.io/name: \"{name}\"\n"
        );
        text += &list(2, "ports", ports.iter().map(|it| port("port", it)));
    }
    text
}

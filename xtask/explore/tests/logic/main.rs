//! The explorer's logic, over real profiles and a made-up machine.

mod journal;
mod output;
mod search;
mod space;

use std::path::Path;
use std::sync::LazyLock;

use explore::{Configuration, Scope, Space};
use profile::Profile;

static REDIS: LazyLock<Space> = LazyLock::new(|| space(&load("redis", &[]), &[]));

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

fn strings(words: &[&str]) -> Vec<String> {
    words.iter().map(|it| it.to_string()).collect()
}

fn load(name: &str, overrides: &[&str]) -> Profile {
    profile::load(root(), Some(name), &strings(overrides)).unwrap()
}

fn space(profile: &Profile, parts: &[&str]) -> Space {
    Space::new(profile, Scope::new(root(), profile, &strings(parts), &[], &[]).unwrap()).unwrap()
}

/// A configuration of Redis by its description, in which `H` is the default hardening.
fn redis(description: &str) -> &'static Configuration {
    let description = description.replace('H', "asan+ubsan+cfi+stack-protector");
    REDIS.configurations.iter().find(|it| it.description() == description).expect(&description)
}

//! The JSON Schema and `check --expand` agree with the reader.

use std::fs;
use std::path::{Path, PathBuf};

use boon::{Compiler, Schemas};
use serde_json::Value;

use crate::Desk;

/// The shipped profiles, and those of the examples and the benchmarks.
fn profiles() -> Vec<PathBuf> {
    let root = glob::Pattern::escape(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    let patterns = ["profiles/*.toml", "examples/*/*.toml", "benches/*.toml"];
    let found = patterns.iter().flat_map(|it| glob::glob(&format!("{root}/{it}")).unwrap());
    let found = Vec::from_iter(found.map(Result::unwrap));
    assert!(found.len() > 20);
    found
}

/// Says whether the printed schema accepts a profile.
fn validator(desk: &Desk) -> impl Fn(&str) -> Result<(), String> + use<> {
    let (mut schemas, mut compiler) = (Schemas::new(), Compiler::new());
    compiler.add_resource("urn:profile", desk.caisson("schema").expect(0, &[]).json()).unwrap();
    let schema = compiler.compile("urn:profile", &mut schemas).unwrap();
    move |text| {
        let profile: Value = toml::from_str(text).unwrap();
        schemas.validate(&profile, schema).map_err(|error| format!("{error:#}"))
    }
}

/// A profile that extends the one at `path`, which may have spaces in it.
fn adopt(desk: &Desk, path: &Path) {
    desk.write("caisson.toml", format!("extends = {}", Value::from(path.to_str())));
}

#[test]
fn every_profile_fits_the_schema_and_expands_to_the_same_plan() {
    let desk = Desk::new();
    let fits = validator(&desk);
    for path in profiles() {
        fits(&fs::read_to_string(&path).unwrap()).unwrap();
        adopt(&desk, &path);
        let before = desk.caisson("check --json --expand").expect(0, &[]).json();
        let expanded = before["expanded"].as_str().unwrap();
        fits(expanded).unwrap();
        assert!(!expanded.contains("extends") && expanded.contains("on-fault = "), "{expanded}");

        desk.write("caisson.toml", expanded);
        let after = desk.caisson("check --json --expand").expect(0, &[]).json();
        assert_eq!(after["expanded"], before["expanded"], "{path:?}");
        assert_eq!(after["plan"], before["plan"], "{path:?}");
    }
}

#[test]
fn the_schema_refuses_what_the_reader_does() {
    let desk = Desk::new();
    let fits = validator(&desk);
    for line in [
        "machine.memroy = '1G'",
        "machine.platform = 'kvm'",
        "machine.memory = 4096",
        "app.args = 'one'",
        "compartment.Net.components = ['net']",
        "compartment.monitor.components = ['net']",
        "compartment.app.hardening = ['tsan']",
        "compartment.app.max-restarts = 0",
        "assert.only-device.disk = 'app'",
        "mount = [{ guest = '/a', host = '.', rw = true }]",
        "schema = 2",
    ] {
        let text = format!("extends = 'redis'\n{line}\n");
        desk.write("caisson.toml", &text);
        assert!(fits(&text).is_err(), "{line}");
        desk.caisson("check").expect(2, &[]);
    }
}

#[test]
fn an_expanded_profile_has_its_ancestors_its_overrides_and_its_defaults() {
    let expanded =
        Desk::new().caisson("check --expand --profile redis-mpk --set machine.memory=1G");
    let profile: Value = toml::from_str(&expanded.expect(0, &[]).stdout).unwrap();
    assert_eq!(profile["app"]["component"], "redis");
    assert_eq!(profile["machine"]["memory"], "1 GiB");
    assert_eq!(profile["compartment"]["network"]["stack"], "256 KiB");
    assert_eq!(profile["compartment"]["system"]["isolation"], "none");
}

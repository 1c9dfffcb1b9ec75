//! Planned profiles boot, hazards are found in real dependency trees, and false claims fail the build.

use std::fs;

use harness::{Platform, Run};
use serde_json::Value;

fn manifest(name: &str, rest: &str) -> String {
    format!("[package]\nname = '{name}'\nversion = '0.1.0'\nedition = '2021'\n{rest}\n")
}

fn write(run: &Run, path: &str, text: &str) {
    let path = run.folder().join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

#[track_caller]
fn plan(run: &Run, options: &[&str]) -> Value {
    let output = run.verb("plan", &[options, &["--json"]].concat());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn the_scheduler_and_a_c_library_get_two_compartments_and_one_once_it_is_hardened() {
    let dependencies = format!(
        "[dependencies]\ncaisson-sched = '0.1'\ncaisson-test-antique.path = {:?}",
        harness::folder().join("components/antique")
    );
    let main = "#![no_std]\npub fn main() -> i32 {\n\
                sched::yield_now().map_or(1, |()| antique::use_utf8().map_or(2, |bytes| bytes as i32))\n}";
    let source = Run::profile("app.path = 'user'", Platform::Qemu)
        .file("user/Cargo.toml", &manifest("user", &dependencies))
        .file("user/src/lib.rs", main);
    // With these two, which narrow nothing, the C library is one that other tests have built.
    let others = "compartment.system.hardening=['ubsan', 'stack-protector']";
    let cases: [(&[&str], &[&str]); 2] = [
        (&[], &["system: sched, none, []", "antique: antique, mpk-switched-stack, []"]),
        (
            &["--harden", "antique", "--set", others],
            &[r#"system: antique sched, none, ["asan","ubsan","cfi","stack-protector"]"#],
        ),
    ];
    for (options, expected) in cases {
        let text = String::from_utf8(source.verb("plan", options).stdout).unwrap();
        let planned = Run::profile(&text, Platform::Qemu);
        let checked = planned.verb("check", &["--json"]);
        assert_eq!(String::from_utf8_lossy(&checked.stderr), "", "{text}");
        let report: Value = serde_json::from_slice(&checked.stdout).unwrap();
        let describe = |it: &Value| {
            let word = |value: &Value| value.as_str().unwrap().to_owned();
            let members = Vec::from_iter(it["components"].as_array().unwrap().iter().map(word));
            let (name, isolation) = (word(&it["name"]), word(&it["isolation"]));
            format!("{name}: {}, {isolation}, {}", members.join(" "), it["hardening"])
        };
        let compartments = report["plan"]["compartments"].as_array().unwrap();
        assert_eq!(Vec::from_iter(compartments[1..].iter().map(describe)), expected);
        // The longest character of UTF-8.
        planned.finish().assert_status(4);
    }
}

/// An application that depends on `part`, whose manifest and source each test writes.
fn around_part(main: &str) -> Run {
    let dependencies = "[dependencies]\npart.path = '../part'\ncaisson-time = '0.1'";
    Run::profile("app.path = 'user'\ncomponent.part.path = 'part'", Platform::Linux)
        .file("user/Cargo.toml", &manifest("user", dependencies))
        .file("user/src/lib.rs", main)
}

#[test]
fn each_hazard_is_found_where_the_build_would_meet_it_and_nowhere_else() {
    let unsafe_code = "pub fn f() {\n unsafe {} }";
    let run = around_part("")
        .file("part/src/wild.rs", unsafe_code)
        .file("wild/Cargo.toml", &manifest("wild", ""))
        .file("wild/src/lib.rs", unsafe_code)
        .file("impostor/Cargo.toml", &manifest("spin", ""))
        .file("impostor/src/lib.rs", unsafe_code)
        .file("scripted/Cargo.toml", &manifest("scripted", ""))
        .file("scripted/src/lib.rs", "")
        .file("scripted/build.rs", "fn main() {}")
        .file("writer/Cargo.toml", &manifest("writer", "[lib]\nproc-macro = true"))
        .file("writer/src/lib.rs", "")
        .file("middle/src/lib.rs", "#[cfg(feature = \"fast\")]\npub unsafe fn f() {}")
        .file(
            "middle/Cargo.toml",
            &manifest(
                "middle",
                "[features]\nfast = []\n[dependencies]\nwild = { path = '../wild', optional = true }",
            ),
        );
    let cases = [
        ("", "#![forbid(unsafe_code)] // unsafe\nconst A: &str = \"unsafe\";", None),
        ("", "#[cfg(test)] mod wild;", None),
        ("", "mod wild;", Some("wild.rs:2")),
        ("", "#[cfg_attr(unix, path = \"wild.rs\")] mod other;", Some("wild.rs:2")),
        ("", "include!(\"wild.rs\");", Some("wild.rs:2")),
        ("", "include!(concat!(\"wi\", \"ld.rs\"));", Some("cannot be determined")),
        ("", "macro_rules! m { ($name:ident) => { mod $name; } }", Some("cannot be determined")),
        ("", "macro_rules! m { () => { unsafe {} } }", Some("has `unsafe`")),
        ("", "core::arch::global_asm!(\"nop\");", Some("has `global_asm!`")),
        ("", "#[no_mangle] fn memcpy() {}", Some("unsafe attribute `no_mangle`")),
        ("middle.path = '../middle'\n[dev-dependencies]\nwild.path = '../wild'", "", None),
        (
            "middle = { path = '../middle', features = ['wild'] }",
            "",
            Some("`wild`, through `middle`"),
        ),
        ("middle = { path = '../middle', features = ['fast'] }", "", Some("`middle` has `unsafe`")),
        ("scripted.path = '../scripted'", "", Some("`scripted` has a build script")),
        ("writer.path = '../writer'", "", Some("`writer` is a procedural macro")),
        ("siphasher = { version = '1', default-features = false }", "", Some("`siphasher 1.")),
        ("spin = { version = '0.10', default-features = false }", "", None),
        ("spin.path = '../impostor'", "", Some("`spin` has `unsafe`")),
    ];
    for (dependencies, source, expected) in cases {
        write(
            &run,
            "part/Cargo.toml",
            &manifest("part", &format!("[dependencies]\n{dependencies}")),
        );
        write(&run, "part/src/lib.rs", source);
        let spec = &plan(&run, &[])["specs"]["part"];
        let (hazard, case) = (spec["hazard"].as_str(), format!("{dependencies} {source}: {spec}"));
        assert_eq!(hazard.is_some(), expected.is_some(), "{case}");
        assert!(hazard.zip(expected).is_none_or(|(found, part)| found.contains(part)), "{case}");
        assert_eq!(spec["writes"], if expected.is_some() { "anything" } else { "own" }, "{case}");
    }

    // A caller answers for the plain functions of another component, and not for its gates.
    write(&run, "part/Cargo.toml", &manifest("part", ""));
    for (attribute, writes) in [("#[gate]", "own"), ("#[inline]", "anything")] {
        write(&run, "part/src/lib.rs", &format!("{attribute} {unsafe_code}"));
        assert_eq!(plan(&run, &[])["specs"]["user"]["writes"], writes);
    }
}

#[test]
fn a_false_claim_fails_the_build_and_a_true_one_does_not() {
    let main = "#![no_std]\n#[inline]\npub fn main() -> i32 { part::read().map_or(1, |_| 0) }";
    let source = "#![no_std]\n#[gates::gate]\n\
                  pub fn read() -> Result<bool, gates::Fault> { Ok(time::monotonic_ns().is_ok()) }\n";
    let run = around_part(main).file("part/src/lib.rs", source).file("part/empty.c", "");
    let expect = |metadata: &str, complaint: &[&str]| {
        let tables = format!(
            "[package.metadata.caisson]\n{metadata}\n\
             [dependencies]\ncaisson-gates = '0.1'\ncaisson-time = '0.1'"
        );
        write(&run, "part/Cargo.toml", &manifest("part", &tables));
        let output = run.verb("build", &[]);
        let stderr = String::from_utf8_lossy(&output.stderr);
        let status = if complaint.is_empty() { 0 } else { 125 };
        assert_eq!(output.status.code(), Some(status), "{metadata}: {stderr}");
        assert!(complaint.iter().all(|part| stderr.contains(part)), "{metadata}: {stderr}");
    };
    expect(
        "spec = { writes = 'own', calls = ['time::monotonic_ns'], api = ['read'], devices = [] }",
        &[],
    );
    // `time` is in the same compartment, so the link unit itself shows no such call.
    expect(
        "spec.calls = ['time::now']",
        &["claim `calls` of `part`", "calls `time::monotonic_ns`", "part/Cargo.toml:6"],
    );
    expect("spec.api = []", &["claim `api` of `part`", "also defines `read`"]);
    expect("spec.api = ['read', 'write']", &["defines no gate `write`"]);
    expect("spec.devices = []\nrights = ['console']", &["claim `devices`", "the console device"]);
    expect("spec.devices = ['console']\nrights = ['console']", &[]);
    expect("spec.reads = 'own'\nrights = ['packets']", &["claim `reads = \"own\"`", "packet pool"]);
    expect("spec.reads = 'shared'\nrights = ['packets']", &[]);
    expect(
        "spec.writes = 'shared'\nsources = ['empty.c']",
        &["claim `writes = \"shared\"`", "holds C"],
    );

    // An inline function is compiled only in the link unit.
    let user = fs::read_to_string(run.folder().join("user/Cargo.toml")).unwrap();
    for (calls, complaint) in [("[]", &["its link unit calls `part::read`"][..]), ("['part']", &[])]
    {
        let spec = format!("[package.metadata.caisson.spec]\ncalls = {calls}");
        write(&run, "user/Cargo.toml", &format!("{user}{spec}"));
        expect("", complaint);
    }

    write(&run, "part/src/lib.rs", &format!("{source}#[allow(dead_code)] unsafe fn stray() {{}}"));
    expect(
        "spec.writes = 'own'",
        &["claim `writes = \"own\"` of `part`", "`unsafe` at", "lib.rs:4"],
    );
    expect("spec.writes = 'anything'", &[]);
    expect("", &[]);
}

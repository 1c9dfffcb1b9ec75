//! Good and bad profiles.

use std::path::Path;

use serde_json::{Value, json};

use crate::Desk;

const CLEAN: &str = r#"extends = "redis-mpk"

[app]
env.BANNER = """two
lines"""

[machine]
memory = "256MiB"
"#;

fn check(text: &str) -> Value {
    let desk = Desk::new();
    desk.write("caisson.toml", text);
    desk.caisson("check --json").expect(0, &[]).json()
}

#[test]
fn a_bad_profile_exits_2_with_the_line_and_the_cause() {
    let desk = Desk::new();
    desk.write("other.toml", "extends = 'caisson.toml'");
    let redis = |lines: &str| format!("extends = 'redis'\n{lines}\n");
    let cases: [(String, &[&str]); 8] = [
        (
            redis("[machine]\nmemroy = '1G'"),
            &["unknown key `memroy`", "caisson.toml:3:1", "3 | memroy = '1G'", "mean `memory`?"],
        ),
        (
            redis("[compartment.a]\ncomponents = ['netdve']"),
            &["unknown component `netdve`", "3 | components = ['netdve']", "mean `netdev`?"],
        ),
        (
            redis("compartment.b.components = ['net']\ncompartment.a.components = ['net']"),
            &[
                "`net` is in two compartments, `b` and `a`",
                "2 | compartment.b",
                "3 | compartment.a",
            ],
        ),
        (redis("machine.memory = '256 megs'"), &["invalid size `256 megs`", "2 | machine.memory"]),
        (redis("machine.memory = '1MiB'"), &["from 8 MiB to 64 GiB", "caisson.toml:2"]),
        (
            "extends = 'other.toml'".into(),
            &["loop: caisson.toml -> other.toml -> caisson.toml", "1 | extends = 'caisson.toml'"],
        ),
        (String::new(), &["the profile is empty", "caisson.toml:1"]),
        (redis(&"#".repeat(2 << 20)), &["limit of 1 MiB", "caisson.toml:2"]),
    ];
    for (text, expected) in cases {
        desk.write("caisson.toml", text);
        for verb in ["check", "build", "run"] {
            let ending = desk.caisson(verb);
            assert_eq!(ending.expect(2, expected).stdout, "");
            assert!(ending.stderr.len() < 2000, "{}", ending.stderr);
        }
    }
}

#[test]
fn a_profile_that_is_not_there_is_named() {
    let desk = Desk::new();
    desk.caisson("check").expect(2, &["there is no caisson.toml", "redis-mpk"]);
    desk.caisson("check --profile redis_mpk").expect(2, &["did you mean `redis-mpk`?"]);
    desk.caisson("check --profile gone.toml").expect(2, &["cannot read gone.toml"]);
    desk.caisson("check --profile /dev/zero").expect(2, &["limit of 1 MiB"]);
}

#[test]
fn an_error_is_json_too() {
    let desk = Desk::new();
    desk.write("bad.toml", "\napp.component = 'reddis'");
    let error =
        &desk.caisson("check --profile bad.toml --json").expect(2, &["reddis"]).json()["error"];
    assert_eq!((&error["file"], &error["line"]), (&json!("bad.toml"), &json!(2)));
    assert_eq!(error["help"][0], "did you mean `redis`?");
}

#[test]
fn line_ends_a_byte_order_mark_and_a_sizes_spelling_change_nothing() {
    let clean = check(CLEAN);
    assert_eq!(clean["profile"]["machine"]["memory_bytes"], 256 << 20);
    assert_eq!(clean["profile"]["app"]["env"]["BANNER"], "two\nlines");
    for variant in [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace("256MiB", "256M"),
        CLEAN.replace("256MiB", "256 MB"),
    ] {
        assert_eq!(check(&variant), clean, "{variant:?}");
    }
}

#[test]
fn every_shipped_profile_is_valid_on_its_platforms() {
    let desk = Desk::new();
    let names = profile::shipped(&Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    assert!(names.iter().any(|name| name == "hello"));
    for name in names {
        let platforms = if name == "redis-nested" { &["qemu"][..] } else { &["qemu", "linux"] };
        for platform in platforms {
            let ending = desk.caisson(&format!("check --profile {name} --platform {platform}"));
            assert!(ending.expect(0, &[]).stdout.contains("system"), "{}", ending.stdout);
        }
    }
}

#[test]
fn the_redis_profiles_have_the_layouts_that_they_are_named_for() {
    let desk = Desk::new();
    let (switched, shared) = ("mpk-switched-stack", "mpk-shared-stack");
    for (name, expected) in [
        ("redis", json!([])),
        ("redis-mpk", json!([["network", switched, ["net", "netdev"]]])),
        ("redis-restart", json!([["network", switched, ["net", "netdev"]]])),
        ("redis-mpk-shared", json!([["network", shared, ["net", "netdev"]]])),
        ("redis-mpk-netsched", json!([["network", switched, ["net", "netdev", "sched"]]])),
        (
            "redis-mpk3",
            json!([["network", switched, ["net", "netdev"]], ["scheduler", switched, ["sched"]]]),
        ),
    ] {
        let report = desk.caisson(&format!("check --profile {name} --json")).expect(0, &[]).json();
        let added = report["profile"]["compartments"].as_array().unwrap().iter().skip(2);
        let added = added.map(|each| json!([each["name"], each["isolation"], each["components"]]));
        assert_eq!(Value::from_iter(added), expected, "{name}");
    }
}

#[test]
fn options_override_the_profile() {
    let command = "check --profile hello --set machine.memory=1G --platform linux --json";
    let machine = &Desk::new().caisson(command).expect(0, &[]).json()["profile"]["machine"];
    let values = ["platform", "memory_bytes", "ports"].map(|key| &machine[key]);
    assert_eq!(json!(values), json!(["linux", 1 << 30, []]));
}

//! Missing tools, `--setup`, `doctor` and `test`, against fakes of the programs that they start.

use crate::Desk;

/// A machine with a package manager whose update fails and whose install runs `on_install`.
fn debian(on_install: &str) -> Desk {
    let desk = Desk::new();
    desk.fake("sudo", r#"exec "$@""#);
    desk.fake("env", r#"exec /usr/bin/env "$@""#);
    desk.fake("apt-cache", r#"printf '%s:\n  Candidate: 22\n' "$2""#);
    let script = format!(r#"echo noise; case "$*" in *update) exit 100;; esac; {on_install}"#);
    desk.fake("apt-get", &script);
    desk
}

/// A machine with every tool, whose Cargo fails when its arguments match the pattern `failing`.
fn equipped(failing: &str) -> Desk {
    let desk = Desk::new();
    let doctor = desk.caisson("doctor --json").json();
    let names = doctor["tools"].as_array().unwrap().iter().map(|t| t["name"].as_str().unwrap());
    names.chain(["cargo-fmt", "cargo-clippy"]).for_each(|name| desk.fake(name, ""));
    let package = |name, folder| {
        serde_json::json!({
            "name": name, "version": "0.1.0", "id": name, "manifest_path": format!("/w/{folder}/Cargo.toml"),
            "dependencies": [], "targets": [], "features": {},
        })
    };
    let metadata = serde_json::json!({
        "version": 1, "workspace_root": "/w", "target_directory": "/w/target", "workspace_members": [],
        "packages": [package("part", "crates/os/part"), package("macros", "gates/macros")],
    });
    let script = format!(
        r#"case "$*" in
            {failing}) exit 3;;
            metadata*) echo '{metadata}';;
            "test --package"*) [ -x "$CAISSON" ];;
            *--target-dir*) case "$CARGO_ENCODED_RUSTFLAGS" in *cfg=caisson*) ;; *) exit 4;; esac;;
        esac"#
    );
    desk.fake("cargo", &script);
    desk
}

fn stages(desk: &Desk) -> Vec<String> {
    let log = desk.read("log");
    let is_stage = |line: &&str| !line.ends_with("--version") && !line.contains("metadata");
    log.lines().filter(is_stage).map(Into::into).collect()
}

#[test]
fn a_missing_tool_is_named_with_its_install_line() {
    let desk = Desk::new();
    desk.fake("cc", "");
    let line = "apt-get install --no-install-recommends qemu-system-x86\n";
    desk.caisson("run --profile hello").expect(125, &["lacks `qemu-system-x86_64`\n", line]);
    let line = "recommends bzip2 ca-certificates clang curl llvm make xz-utils\n";
    desk.caisson("build --profile redis").expect(125, &["`clang`", "`make`", line]);
    desk.caisson("build --profile redis --setup").expect(125, &["there is no apt-get"]);
}

#[test]
fn nothing_is_installed_without_setup() {
    let desk = debian("");
    desk.caisson("build --profile redis").expect(125, &["clang-22", "llvm-22", "--setup"]);
    assert!(!desk.read("log").contains("apt-get"));
}

#[test]
fn setup_installs_what_is_missing_despite_a_broken_source() {
    let desk = debian("[ \"$SYSTEMD_OFFLINE$RUNLEVEL\" = 11 ] && /bin/cp bin/make bin/cc");
    for name in ["clang", "llvm-ar", "make", "curl", "bzip2", "xz"] {
        desk.fake(name, "");
    }
    desk.fake("cargo", "");
    let ending = desk.caisson("test --unit --setup");
    assert_eq!(ending.expect(0, &["Installing `cc`", "warning: apt-get update"]).stdout, "");
    let log = desk.read("log");
    let calls: Vec<_> = log.lines().filter(|line| line.starts_with("apt-get")).collect();
    let [update, install] = calls[..] else { panic!("{log}") };
    assert!(update.ends_with(" update") && install.ends_with("recommends gcc libc6-dev"), "{log}");

    desk.write("log", "");
    desk.caisson("test --unit --setup").expect(0, &[]);
    assert!(!desk.read("log").contains("apt-get"));
}

#[test]
fn a_setup_that_does_not_deliver_fails() {
    let command = "build --profile hello --setup";
    debian("exit 100").caisson(command).expect(125, &["apt-get install ended with"]);
    debian("").caisson(command).expect(125, &["still lacks `cc`"]);
}

#[test]
fn doctor_tells_what_is_there_from_what_is_not() {
    let desk = Desk::new();
    desk.fake("make", "");
    desk.fake("rustup", "");
    desk.fake("cargo-clippy", "exit 1");
    let report = desk.caisson("doctor --json").expect(0, &[]).json();
    let present = |name| {
        let mut tools = report["tools"].as_array().unwrap().iter();
        tools.find(|tool| tool["name"] == name).unwrap()["present"] == true
    };
    assert_eq!(["make", "cc", "clippy"].map(present), [true, false, false]);
    assert_eq!(report["install"][1], "rustup component add rustfmt clippy");
    assert!(desk.caisson("doctor").stdout.contains("missing  cc "));
}

#[test]
fn test_runs_every_stage_in_order() {
    let desk = equipped("never");
    desk.caisson("test").expect(0, &["whole-image tests: passed"]);
    let expected = [
        "cargo fmt --all --check",
        "shellcheck .ci/run",
        "luacheck benches/site/random-file.lua",
        "flake8 ",
        "mypy --strict ",
        "cargo clippy --workspace --all-targets -- -D warnings",
        "cargo clippy --package part --target ",
        "cargo clippy --package caisson-gates --features fuzz",
        "cargo clippy --package caisson-sanitizer --all-features",
        "cargo clippy --package caisson-kernel --features linux",
        "cargo clippy --package caisson-kernel --features qemu",
        "cargo clippy --package caisson-kernel --features xen",
        "cargo clippy --package caisson-kernel --features nested",
        "cargo test --workspace --exclude caisson-tests",
        "cargo test --package caisson-tests",
    ];
    let stages = stages(&desk);
    assert_eq!(stages.len(), expected.len(), "{stages:#?}");
    assert!(stages.iter().zip(expected).all(|(run, start)| run.starts_with(start)), "{stages:#?}");
}

#[test]
fn test_stops_at_the_first_failure() {
    let desk = equipped("*--all-targets*");
    desk.caisson("test").expect(1, &["error: clippy failed"]);
    assert_eq!(stages(&desk).len(), 6);
}

#[test]
fn test_can_be_narrowed() {
    let desk = equipped("never");
    desk.caisson("test --image walls").expect(0, &[]);
    assert_eq!(stages(&desk), ["cargo test --package caisson-tests -- walls"]);
}

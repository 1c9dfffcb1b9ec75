//! Redis's own Tcl suite, in its external-server mode, against four of the shipped profiles.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use harness::redis::{PORT, READY};
use harness::{Link, Platform, Run, not_run, output};

harness::on_each_platform!(
    redis_passes_its_own_suite,
    hardened_redis_passes_its_own_suite,
    redis_in_two_vms_passes_its_own_suite,
);

/// One test's name a line, under a comment that gives the reason.
const EXCLUSIONS: &str = include_str!("../../redis/exclusions.txt");
const MAX_SKIPPED_PERCENT: usize = 5;
const TIMEOUT_SECONDS: u32 = 900;

/// The units besides `unit/type/*`.
const GENERAL_UNITS: [&str; 6] = ["keyspace", "expire", "multi", "pubsub", "scan", "protocol"];
/// These turn on the append-only file, which is quicker if it has been on since the start.
const LOGGING_UNITS: [&str; 3] = ["unit/type/stream", "unit/type/stream-cgroups", "unit/expire"];

fn exclusions() -> BTreeSet<&'static str> {
    let groups = EXCLUSIONS
        .split("\n\n")
        .inspect(|group| assert!(group.starts_with("# "), "no reason for {group}"));
    groups.flat_map(str::lines).filter(|line| !line.starts_with('#')).collect()
}

fn units(suite: &Path) -> Vec<String> {
    let listed = output(
        Command::new("tclsh").args(["tests/test_helper.tcl", "--list-tests"]).current_dir(suite),
    );
    let mut units: Vec<_> =
        listed.lines().filter(|unit| unit.starts_with("unit/type/")).map(String::from).collect();
    assert!(units.len() >= 10, "{listed}");
    units.extend(GENERAL_UNITS.map(|unit| format!("unit/{unit}")));
    units
}

/// Gives the suite's log. Each unit has a new server, as some leave settings that break others.
fn run_unit(profile: &str, platform: Platform, link: &Link, suite: &Path, unit: &str) -> String {
    let logging = if LOGGING_UNITS.contains(&unit) { "yes" } else { "no" };
    let settings = [
        ["--save", ""],
        ["--protected-mode", "no"],
        ["--enable-debug-command", "yes"],
        ["--enable-protected-configs", "yes"],
        ["--appendonly", logging],
        ["--repl-diskless-sync-delay", "0"],
        ["--auto-aof-rewrite-percentage", "0"],
    ];
    // The suite probes for ports of its own, which is harmless inside a namespace.
    let run = Run::shipped(profile, platform).on(link).options(["--memory", "1GiB"]);
    let mut guest = run.arguments(settings.concat()).timeout_seconds(TIMEOUT_SECONDS).start();
    guest.wait_for(READY);

    let mut tclsh = link.command("tclsh");
    tclsh.current_dir(suite).env("TERM", "dumb").args(["tests/test_helper.tcl", "--durable"]);
    tclsh.args(["--host", &Link::SUBNET.guest.to_string(), "--port", &PORT.to_string()]);
    tclsh.args(["--timeout", &TIMEOUT_SECONDS.to_string()]);
    tclsh.args(exclusions().into_iter().flat_map(|name| ["--skiptest", name]));
    tclsh.args(["--single", unit]);
    let finished = tclsh.output().expect("tclsh is installed");
    let log = String::from_utf8_lossy(&finished.stdout).into_owned();
    let notable: Vec<_> = log.lines().filter(|line| !line.starts_with("[ok]")).collect();
    let errors = String::from_utf8_lossy(&finished.stderr);
    assert!(finished.status.success(), "{}\n{errors}", notable.join("\n"));
    let done = log.lines().find(|line| line.starts_with("[1/1 done]"));
    println!("{}: {}", platform.name(), done.expect("the unit ran to its end"));
    log
}

fn redis_passes_its_own_suite(platform: Platform) {
    passes("redis-mpk", platform);
}

fn hardened_redis_passes_its_own_suite(platform: Platform) {
    if platform == Platform::Qemu && env::var_os("CAISSON_SLOW_TESTS").is_none() {
        return not_run("under emulation it is the longest test of all; set CAISSON_SLOW_TESTS=1");
    }
    passes("redis-hardened", platform);
}

fn redis_in_two_vms_passes_its_own_suite(platform: Platform) {
    if platform == Platform::Qemu && env::var_os("CAISSON_SLOW_TESTS").is_none() {
        return not_run("it is slow with two emulated machines; set CAISSON_SLOW_TESTS=1");
    }
    passes("redis-ept", platform);
}

#[test]
fn nested_redis_passes_its_own_suite() {
    if env::var_os("CAISSON_SLOW_TESTS").is_none() {
        return not_run("emulation makes each change of WP slow; set CAISSON_SLOW_TESTS=1");
    }
    passes("redis-nested", Platform::Qemu);
}

fn passes(profile: &str, platform: Platform) {
    let Some(link) = Link::new().filter(|_| profile == "redis-ept" || platform.has_keys()) else {
        return;
    };
    let cache = harness::root().join("target/caisson/upstream");
    let source = upstream::source(&cache, "redis", &|_| ()).unwrap();
    // The suite writes in its own folder, and two platforms may be running it.
    let suite = tempfile::tempdir().unwrap();
    output(Command::new("cp").arg("-r").arg(source.join("tests")).arg(suite.path()));
    fs::create_dir_all(suite.path().join("tests/tmp")).unwrap();

    let run = |unit: String| run_unit(profile, platform, &link, suite.path(), &unit);
    let log: String = units(suite.path()).into_iter().map(run).collect();

    let marked = |mark| log.lines().filter_map(move |line| line.strip_prefix(mark));
    assert_eq!(marked("[skip]: ").collect::<BTreeSet<_>>(), exclusions(), "an exclusion is stale");
    // The suite itself ignores what needs a second server or over 4 GB.
    let [passed, excluded, ignored] =
        ["[ok]: ", "[skip]: ", "[ignore]: "].map(|mark| marked(mark).count());
    let summary = format!("{passed} passed, {excluded} excluded, {ignored} ignored by the suite");
    println!("{summary}");
    assert!(
        (excluded + ignored) * 100 < (passed + excluded + ignored) * MAX_SKIPPED_PERCENT,
        "{summary}"
    );
}

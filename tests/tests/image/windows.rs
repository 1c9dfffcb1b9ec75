//! Windows and loans. Each run that must fault first makes the same access where it is allowed.

use harness::{Finished, Platform, Run, tool};

harness::on_each_platform!(
    rust_uses_windows_in_place_with_any_walls,
    only_an_open_window_lets_another_at_rusts_memory,
    a_window_does_not_outlast_its_pages_their_thread_or_a_restart,
    c_uses_windows_in_place,
    only_an_open_window_lets_another_at_cs_memory,
    a_window_does_not_outlast_a_mapping_or_pass_to_a_child,
    a_checkpoint_keeps_windows,
    large_arguments_arrive_lent_or_copied,
    a_loan_shows_nothing_else_and_cannot_be_forged_or_changed,
);

const SWITCHED: &str = "mpk-switched-stack";
const MEMORIES: [&str; 3] = ["statics", "heap", "stack"];
/// The ways of not having a window open that both languages try, in each kind of memory.
const CLOSED: [&str; 5] = ["unopened", "third", "retagged", "revoked", "read-only"];

/// A profile with each of `components` alone behind a wall, as is the application.
fn apart(app: &str, components: &[&str], platform: Platform) -> Run {
    let mut profile = format!("{app}\ncompartment.app.isolation = \"{SWITCHED}\"\n");
    for name in components {
        profile += &format!(
            "compartment.{name} = {{ components = [\"{name}\"], isolation = \"{SWITCHED}\" }}\n"
        );
    }
    Run::profile(&profile, platform)
}

fn rust(platform: Platform) -> Run {
    let components = ["lodger", "onlooker", "console", "sched"];
    apart("app.path = \"{tests}/apps/glazier\"", &components, platform)
}

/// Laid out as `sqlite-cubicles` is, whose link units it shares.
fn c(platform: Platform) -> Run {
    let app = r#"app.sources = ["{tests}/programs/windows.c"]
        component.lodger.path = "{tests}/components/lodger"
        component.onlooker.path = "{tests}/components/onlooker""#;
    let components = ["lodger", "onlooker", "console", "sched", "posix", "vfs", "ramfs", "time"];
    lending(apart(app, &components, platform))
}

fn lending(run: Run) -> Run {
    run.set("compartment.lodger.sharing=window").set("compartment.lodger.window-threshold=4KiB")
}

fn with_isolation(run: Run, isolation: &str) -> Run {
    let set = |run: Run, name| run.set(&format!("compartment.{name}.isolation={isolation}"));
    ["app", "lodger", "onlooker", "console", "sched"].into_iter().fold(run, set)
}

#[track_caller]
fn passes(run: Run, arguments: [&str; 2]) -> Finished {
    let run = run.arguments(arguments).finish();
    run.assert_status(0);
    run
}

/// `culprit` is stopped at the address that the application printed last.
#[track_caller]
fn assert_stopped(run: &Finished, culprit: &str, access: &str) {
    run.assert_ending(70, "monitor", "fault");
    let address = run.stdout.lines().last().unwrap_or("no address");
    let facts = ["compartment", "access", "address"].map(|key| &run.result[key]);
    assert_eq!(facts, [culprit, access, address], "{run}");
}

#[track_caller]
fn lodger_is_stopped(run: Run, arguments: [&str; 2]) {
    let run = run.arguments(arguments).finish();
    let (access, fault) =
        if arguments[0] == "read-only" { ("write", "memory") } else { ("read", "key") };
    assert_stopped(&run, "lodger", access);
    assert_eq!([&run.result["fault"], &run.result["owner"]], [fault, "app"], "{run}");
}

fn rust_uses_windows_in_place_with_any_walls(platform: Platform) {
    passes(with_isolation(rust(platform), "none"), ["windows", "work"]);
    if platform.has_keys() {
        passes(with_isolation(rust(platform), "mpk-shared-stack"), ["windows", "work"]);
        for case in ["work", "meddle", "viewed", "monitor"] {
            passes(rust(platform), ["windows", case]);
        }
    }
}

#[test]
fn the_same_source_works_in_one_compartment_and_is_refused_across_vms() {
    let together = r#"app.path = "{tests}/apps/glazier"
        compartment.console.components = ["console"]
        compartment.sched.components = ["sched"]
        compartment.both.components = ["lodger", "onlooker"]"#;
    passes(Run::profile(together, Platform::Linux), ["windows", "work"]);
    let remote = Run::profile(together, Platform::Linux).set("compartment.both.isolation=ept");
    passes(remote, ["windows", "elsewhere"]);
}

#[test]
fn windows_and_loans_work_under_a_nested_monitor() {
    let run = || lending(rust(Platform::Qemu)).set("machine.monitor=nested");
    passes(run(), ["windows", "work"]);
    passes(run(), ["loans", "work"]);
    lodger_is_stopped(run(), ["retagged", "stack"]);
    lodger_is_stopped(run(), ["read-only", "heap"]);
}

#[test]
fn windows_work_under_asan_unless_both_ends_have_it() {
    if Platform::Linux.has_keys() {
        let run = || rust(Platform::Linux).set("compartment.onlooker.hardening=[\"asan\"]");
        passes(run(), ["windows", "work"]);
        passes(run().set("compartment.app.hardening=[\"asan\"]"), ["windows", "hardened"]);
    }
}

#[test]
fn audit_says_which_edges_lend() {
    let report = lending(rust(Platform::Qemu)).verb("audit", &["--json"]);
    let report: serde_json::Value = serde_json::from_slice(&report.stdout).unwrap();
    let from_app = report["edges"].as_array().unwrap().iter().filter(|it| it["caller"] == "app");
    let lending =
        from_app.filter_map(|it| Some((it["callee"].as_str()?, it["lend_bytes"].as_u64()?)));
    assert_eq!(Vec::from_iter(lending), [("lodger", 4096)]);
}

fn only_an_open_window_lets_another_at_rusts_memory(platform: Platform) {
    // With no wall, the same last access gets through.
    passes(with_isolation(rust(platform), "none"), ["revoked", "heap"]);
    if !platform.has_keys() {
        return;
    }
    for (case, memory) in CLOSED.into_iter().flat_map(|case| MEMORIES.map(|it| (case, it))) {
        lodger_is_stopped(rust(platform), [case, memory]);
    }
    for case in ["passed", "removed", "destroyed"] {
        lodger_is_stopped(rust(platform), [case, "heap"]);
    }
}

fn a_window_does_not_outlast_its_pages_their_thread_or_a_restart(platform: Platform) {
    if !platform.has_keys() {
        return;
    }
    lodger_is_stopped(rust(platform), ["windows", "forgotten"]);
    lodger_is_stopped(rust(platform), ["windows", "thread"]);
    passes(rust(platform), ["windows", "looked"]);
    let dangling = rust(platform).arguments(["windows", "dangling"]).finish();
    dangling.assert_status(70).assert_says("ended while app had a view of its stack");
    let run = rust(platform).set("compartment.onlooker.on-fault=restart");
    assert_stopped(&run.arguments(["windows", "restart"]).finish(), "app", "read");
}

fn c_uses_windows_in_place(platform: Platform) {
    if platform.has_keys() && platform.has_network() {
        passes(c(platform), ["work", "stack"]);
    }
}

fn only_an_open_window_lets_another_at_cs_memory(platform: Platform) {
    if platform.has_keys() && platform.has_network() {
        // Each case once, and each kind of memory at least once.
        for (case, memory) in CLOSED.into_iter().zip(MEMORIES.into_iter().cycle()) {
            lodger_is_stopped(c(platform), [case, memory]);
        }
    }
}

fn a_window_does_not_outlast_a_mapping_or_pass_to_a_child(platform: Platform) {
    if platform.has_keys() && platform.has_network() {
        for case in ["remapped", "protected", "child"] {
            lodger_is_stopped(c(platform), [case, "mapping"]);
        }
    }
}

fn a_checkpoint_keeps_windows(platform: Platform) {
    if !platform.has_keys() || !platform.has_network() {
        return;
    }
    let mut guest = c(platform).arguments(["checkpoint", "heap"]).start();
    guest.wait_for("ready\n");
    let folder = tempfile::tempdir().unwrap();
    let (file, id) = (folder.path().join("saved"), guest.processes()[0].to_string());
    harness::output(tool().args(["checkpoint", "--stop", "--pid", &id]).arg(&file));
    guest.finish().assert_ending(0, "launcher", "checkpoint");
    let mut restored = Run::restore(&file).start();
    restored.write_input(b"g\n");
    assert_stopped(&restored.finish(), "lodger", "read");
}

fn large_arguments_arrive_lent_or_copied(platform: Platform) {
    if !platform.has_keys() {
        return;
    }
    assert_eq!(passes(rust(platform), ["loans", "work"]).stdout, "copied\n");
    assert_eq!(passes(lending(rust(platform)), ["loans", "work"]).stdout, "lent\n");
    // What is lent in pieces is passed on over an edge with no wall.
    let unwalled = ["lodger", "onlooker"].map(|name| format!("compartment.{name}.isolation=none"));
    let run = lending(rust(platform)).set(&unwalled[0]).set(&unwalled[1]);
    assert_eq!(passes(run, ["loans", "work"]).stdout, "lent\n");
}

fn a_loan_shows_nothing_else_and_cannot_be_forged_or_changed(platform: Platform) {
    if !platform.has_keys() {
        return;
    }
    let run = || lending(rust(platform));
    passes(run(), ["loans", "forged"]);
    passes(run(), ["loans", "old"]);
    passes(run(), ["loans", "straddle"]);
    lodger_is_stopped(run(), ["loans", "later"]);
    lodger_is_stopped(run(), ["loans", "neighbour"]);
    assert_stopped(&run().arguments(["loans", "meanwhile"]).finish(), "app", "write");
    // The control: the same write is allowed if the callee has a copy.
    passes(rust(platform), ["loans", "meanwhile"]);
}

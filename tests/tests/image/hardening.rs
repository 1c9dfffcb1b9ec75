//! Each hardening catches a planted bug that is missed without it, and leaves correct code alone.

use std::collections::BTreeMap;
use std::fs;

use harness::{Finished, Platform, Run};
use serde_json::Value;

use crate::layout::{NONE, SWITCHED, walling};

harness::on_each_platform!(
    asan_catches_misuse_of_heap_stack_and_globals,
    redzones_outlast_a_tick_that_is_handled_on_the_same_stack,
    ubsan_catches_undefined_behaviour,
    cfi_catches_a_call_through_the_wrong_type,
    the_stack_protector_catches_a_smashed_frame,
    safestack_keeps_a_smashed_frame_from_its_return_address,
    libc_is_hardened_with_its_compartment_or_alone,
    a_finding_restarts_the_compartment_with_its_checks_intact,
    the_os_and_libc_raise_no_false_alarm,
);

/// Every hardening at once, in the two ways that are allowed. The first is `redis-hardened`'s.
const WITH_ASAN: &str = "['asan', 'ubsan', 'cfi', 'stack-protector']";
const WITH_SAFESTACK: &str = "['safestack', 'ubsan', 'cfi', 'stack-protector']";

/// Where a bug is planted.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Host {
    RustComponent,
    CComponent,
    CProgram,
}

impl Host {
    const ALL: [Self; 3] = [Self::RustComponent, Self::CComponent, Self::CProgram];

    fn compartment(self) -> &'static str {
        if self == Self::CProgram { "app" } else { "flawed" }
    }

    /// libc is left plain unless a test says otherwise, as each other build of it takes a minute.
    fn image(self, hardening: &str, platform: Platform) -> Run {
        let run = match self {
            Self::CProgram => Run::program("flawed.c", platform).set("app.cflags=-DPROGRAM"),
            _ => Run::profile(r#"app.path = "{tests}/apps/provoker""#, platform)
                .set("compartment.flawed.components=flawed")
                .set(&format!("compartment.flawed.isolation={}", isolation(platform))),
        };
        run.set(&format!("compartment.{}.hardening={hardening}", self.compartment()))
            .set(&format!("compartment.{}.libc-hardening=[]", self.compartment()))
    }

    fn provoke(self, image: Run, bug: &str) -> Finished {
        let language = if self == Self::RustComponent { "rust" } else { "c" };
        image.arguments([format!("{language}:{bug}")]).finish()
    }

    fn run(self, hardening: &str, bug: &str, platform: Platform) -> Finished {
        self.provoke(self.image(hardening, platform), bug)
    }
}

fn isolation(platform: Platform) -> &'static str {
    if platform.has_keys() { SWITCHED } else { NONE }
}

#[track_caller]
fn assert_found(run: &Finished, host: Host, check: &str, words: &str) {
    run.assert_ending(70, "monitor", "fault");
    run.assert_says(&format!("{check} finding in {}: ", host.compartment())).assert_says(words);
    assert_eq!([&run.result["fault"], &run.result["compartment"]], [check, host.compartment()]);
    let frames = run.result["backtrace"].as_array().unwrap();
    let planted =
        |frame: &Value| frame["file"].as_str().is_some_and(|file| file.contains("flawed"));
    assert!(frames.iter().any(planted), "the backtrace does not lead to the bug\n{run}");
}

#[track_caller]
fn assert_missed(run: &Finished) {
    assert!(run.assert_status(0).stdout.starts_with("Ok("), "{run}");
}

/// `bugs` are each one's name and what its report says.
fn catches(check: &str, bugs: &[(&str, &str)], platform: Platform) {
    let hardening = format!("['{check}']");
    for host in Host::ALL {
        assert_eq!(host.run(&hardening, "none", platform).assert_status(0).stdout, "Ok(7)\n");
        for (bug, words) in bugs {
            assert_found(&host.run(&hardening, bug, platform), host, check, words);
            assert_missed(&host.run("[]", bug, platform));
        }
    }
}

fn asan_catches_misuse_of_heap_stack_and_globals(platform: Platform) {
    let bugs = [
        ("heap-overflow", "heap-buffer-overflow: read of 1 byte at"),
        ("heap-copy", "heap-buffer-overflow: read of 14 bytes at"),
        ("use-after-free", "heap-use-after-free"),
        ("stack-overflow", "stack-buffer-overflow"),
        ("global-overflow", "global-buffer-overflow"),
    ];
    catches("asan", &bugs, platform);
    for host in [Host::CComponent, Host::CProgram] {
        assert_found(&host.run("['asan']", "double-free", platform), host, "asan", "double-free");
        let large = host.run("['asan']", "large-heap-overflow", platform);
        assert_found(&large, host, "asan", "heap-buffer-overflow");
    }

    // It needs no wall, and the report says whose memory it was.
    let host = Host::RustComponent;
    let unwalled = || host.image("['asan']", platform).set("compartment.flawed.isolation=none");
    assert_missed(&host.provoke(unwalled(), "none"));
    let run = host.provoke(unwalled(), "global-overflow");
    assert_eq!(
        ["access", "owner", "region"].map(|key| &run.result[key]),
        ["read", "flawed", "statics"]
    );
    assert!(run.result["symbol"].as_str().is_some_and(|it| it.contains("TABLE")), "{run}");
}

fn redzones_outlast_a_tick_that_is_handled_on_the_same_stack(platform: Platform) {
    let run = walling(&[], NONE, platform).set("compartment.app.hardening=asan");
    let run = run.set("compartment.system.hardening=asan").arguments(["spin", "overflow"]).finish();
    assert_eq!(run.assert_status(70).stdout, "the other thread ran\n", "{run}");
    run.assert_says("asan finding in app: stack-buffer-overflow");
}

fn ubsan_catches_undefined_behaviour(platform: Platform) {
    let bugs = [("integer-overflow", "overflow"), ("index", "index"), ("misaligned", "aligned")];
    catches("ubsan", &bugs, platform);
}

fn cfi_catches_a_call_through_the_wrong_type(platform: Platform) {
    catches("cfi", &[("wrong-type", "no function of the expected type")], platform);
}

fn the_stack_protector_catches_a_smashed_frame(platform: Platform) {
    catches("stack-protector", &[], platform);
    for host in Host::ALL {
        let run = host.run("['stack-protector']", "smash", platform);
        run.assert_ending(70, "monitor", "fault");
        run.assert_says(&format!("stack-protector finding in {}", host.compartment()));
        host.run("[]", "smash", platform).assert_says("hijacked");
    }
}

fn safestack_keeps_a_smashed_frame_from_its_return_address(platform: Platform) {
    catches("safestack", &[], platform);
    for host in Host::ALL {
        assert_missed(&host.run("['safestack']", "smash", platform));
        host.run("[]", "smash", platform).assert_says("hijacked");
    }
    // The canary moves to the second stack, where it turns the overflow into a finding.
    let both = Host::CProgram.run("['safestack', 'stack-protector']", "smash", platform);
    both.assert_status(70).assert_says("stack-protector finding in app");
}

fn libc_is_hardened_with_its_compartment_or_alone(platform: Platform) {
    let host = Host::CProgram;
    let program = || Run::program("flawed.c", platform).set("app.cflags=-DPROGRAM");
    let with_compartment = || program().set(&format!("compartment.app.hardening={WITH_ASAN}"));
    let alone = || program().set(&format!("compartment.app.libc-hardening={WITH_ASAN}"));
    for image in [&with_compartment as &dyn Fn() -> Run, &alone] {
        assert_found(
            &host.provoke(image(), "in-libc"),
            host,
            "asan",
            "heap-buffer-overflow: write",
        );
        assert_eq!(host.provoke(image(), "none").assert_status(0).stdout, "Ok(7)\n");
    }
    assert_missed(&host.provoke(alone(), "heap-overflow"));
    assert_missed(&host.run("['asan']", "in-libc", platform));
}

fn a_finding_restarts_the_compartment_with_its_checks_intact(platform: Platform) {
    if !platform.has_keys() {
        return;
    }
    let asan =
        ["c:stack-overflow", "rust:use-after-free", "rust:global-overflow", "c:global-overflow"];
    for (hardening, bugs) in
        [("['asan']", &asan[..]), ("['stack-protector']", &["c:smash", "rust:smash"])]
    {
        let image = Host::CComponent.image(hardening, platform);
        let calls = bugs.iter().flat_map(|bug| [bug, "c:none", "rust:none"]);
        let run = image.set("compartment.flawed.on-fault=restart").arguments(calls).finish();
        assert_eq!(run.assert_status(0).result["restarts"]["flawed"], bugs.len(), "{run}");
        assert_eq!(run.stdout, "Err(Crashed)\nOk(7)\nOk(7)\n".repeat(bugs.len()), "{run}");
    }
}

/// The programs that check `posix` use threads, signals, sockets, files and mappings.
fn the_os_and_libc_raise_no_false_alarm(platform: Platform) {
    if !platform.has_network() {
        return;
    }
    for hardening in [WITH_ASAN, WITH_SAFESTACK] {
        for name in crate::posix::programs() {
            let run = Run::program(&name, platform)
                .set(&format!("compartment.app.hardening={hardening}"))
                .set(&format!("compartment.system.hardening={hardening}"))
                .finish();
            run.assert_status(0);
        }
    }
}

#[test]
fn hardening_one_compartment_leaves_the_objects_of_the_others_as_they_were() {
    let objects = |host: Host, hardening: &str| -> BTreeMap<String, Vec<u8>> {
        let built = host.image(hardening, Platform::Qemu).verb("build", &["--json"]);
        let report: Value = serde_json::from_slice(&built.stdout).unwrap();
        let read = |(name, path): (&String, &Value)| {
            (name.clone(), fs::read(path.as_str().unwrap()).unwrap())
        };
        report["objects"].as_object().unwrap().iter().map(read).collect()
    };
    for host in [Host::CComponent, Host::CProgram] {
        let plain = objects(host, "[]");
        assert!(plain.contains_key("system") && plain.contains_key(host.compartment()));
        for check in ["asan", "ubsan", "cfi", "safestack", "stack-protector"] {
            for (name, object) in objects(host, &format!("['{check}']")) {
                assert_eq!(
                    object == plain[&name],
                    name != host.compartment(),
                    "{check} and {name}"
                );
            }
        }
    }
}

#[test]
fn audit_and_check_show_what_is_hardened() {
    let image = Host::CProgram.image("['cfi']", Platform::Qemu);
    assert!(image.check().contains("hardened with cfi (not libc)"));
    assert!(String::from_utf8_lossy(&image.verb("audit", &[]).stdout).contains("cfi (not libc)"));
}

#[test]
fn a_combination_that_cannot_work_is_refused_by_check() {
    let cases = [
        ("redis-mpk-shared", "network.hardening=asan", "`asan` cannot guard a shared stack"),
        ("redis-mpk-shared", "system.hardening=asan", "`network` is `mpk-shared-stack`"),
        ("redis", "app.hardening=['asan', 'safestack']", "each lay out the stack"),
        ("redis-hardened", "app.libc-hardening=safestack", "each lay out the stack"),
        ("redis-hardened", "network.allocator=buddy", "an allocator of its own"),
        ("redis-mpk", "network.libc-hardening=cfi", "holds no C"),
        ("redis", "app.hardening=assan", "did you mean `asan`?"),
    ];
    for (profile, setting, cause) in cases {
        let run = Run::shipped(profile, Platform::Qemu).set(&format!("compartment.{setting}"));
        let refused = run.verb("check", &[]);
        let said = String::from_utf8_lossy(&refused.stderr);
        assert!(refused.status.code() == Some(2) && said.contains(cause), "{setting}: {said}");
    }
    for setting in ["network.hardening=safestack", "app.hardening=asan"] {
        Run::shipped("redis-mpk-shared", Platform::Qemu)
            .set(&format!("compartment.{setting}"))
            .check();
    }
}

//! Calls between VMs behave as local ones do, however the compartments are spread over them.

use harness::{Platform, Run};
use serde_json::Value;

use crate::layout::{EPT, SWITCHED, walling};

harness::on_each_platform!(
    every_kind_of_argument_crosses_and_long_ones_are_streamed,
    threads_blocking_and_callbacks_work_from_a_compartment_to_a_vm_and_back,
    a_callback_may_enter_another_compartment_of_the_callers_vm,
    calls_nest_over_three_vms_and_over_four,
    the_application_may_be_the_one_with_a_vm_to_itself,
    a_compartment_in_a_vm_keeps_its_hardening,
    a_vm_that_answered_in_time_is_not_blamed_for_a_caller_that_looks_late,
);

/// Each of the traveller's actions, and what it prints.
const ACTIONS: [(&str, &str); 7] = [
    ("threads", "each thread got its own answers"),
    ("hold", "0 of 12 held calls returned before their release"),
    ("nest", "0 numbers were lost on the way"),
    ("chatter=300", "far's own threads made 600 calls"),
    ("handles", "owners [Ok(Some(1)), Ok(Some(2))], others [Ok(None), Ok(None)]"),
    ("bells", "after every bell has rung, a yield gives Ok(())"),
    ("watch", "others ran during a call that blocked, and during one that did not: false"),
];

/// The application calls all three, `near` calls `far`, and both of those call `tally`.
pub fn traveller(isolations: &[(&str, &str)], platform: Platform) -> Run {
    let profile = r#"
        app.path = "{tests}/apps/traveller"
        machine.memory = "64MiB"
        compartment.near.components = ["near"]
        compartment.far.components = ["far"]
        compartment.tally.components = ["tally"]
    "#;
    isolations.iter().fold(Run::profile(profile, platform), |run, (name, isolation)| {
        run.set(&format!("compartment.{name}.isolation={isolation}"))
    })
}

#[track_caller]
fn assert_does(run: Run, vms: usize, actions: &[(&str, &str)]) {
    assert_eq!(run.images().len(), vms);
    let run = run.arguments(actions.iter().map(|it| it.0)).timeout_seconds(120).finish();
    let printed = Vec::from_iter(run.assert_ending(0, "application", "exit").stdout.lines());
    assert_eq!(printed, Vec::from_iter(actions.iter().map(|it| it.1)), "{run}");
}

fn every_kind_of_argument_crosses_and_long_ones_are_streamed(platform: Platform) {
    // More than a link's memory. The client is alone, so its calls to the server cross too.
    let large_bytes = (16 << 20) - 1;
    let run = walling(&["client"], EPT, platform).arguments(["cross", &large_bytes.to_string()]);
    assert!(run.check().split_whitespace().collect::<String>().contains("clientserverept"));
    let run = run.finish();
    assert_eq!(run.assert_status(0).stdout, "all arrived\n", "{run}");
}

fn threads_blocking_and_callbacks_work_from_a_compartment_to_a_vm_and_back(platform: Platform) {
    let run = traveller(&[("far", EPT)], platform);
    assert_does(run.set("compartment.near.components=['near', 'tally']"), 2, &ACTIONS);
}

fn a_callback_may_enter_another_compartment_of_the_callers_vm(platform: Platform) {
    if platform.has_keys() {
        let walls = [("far", EPT), ("near", SWITCHED), ("tally", SWITCHED)];
        assert_does(traveller(&walls, platform), 2, &ACTIONS);
    }
}

fn calls_nest_over_three_vms_and_over_four(platform: Platform) {
    // The last action watches the threads of the VM that `near` is in.
    let actions = &ACTIONS[..ACTIONS.len() - 1];
    assert_does(traveller(&[("near", EPT), ("far", EPT)], platform), 3, actions);
    assert_does(traveller(&[("near", EPT), ("far", EPT), ("tally", EPT)], platform), 4, actions);
}

fn the_application_may_be_the_one_with_a_vm_to_itself(platform: Platform) {
    assert_does(traveller(&[("app", EPT)], platform), 2, &ACTIONS[..ACTIONS.len() - 1]);
}

fn a_vm_that_answered_in_time_is_not_blamed_for_a_caller_that_looks_late(platform: Platform) {
    let run = traveller(&[("far", EPT)], platform).set("compartment.far.call-timeout=3s");
    assert_does(run, 2, &[("neglect=5", "the answer had been waiting")]);
}

fn a_compartment_in_a_vm_keeps_its_hardening(platform: Platform) {
    let provoke = |hardening: &str, bug: &str| {
        let run = Run::profile(r#"app.path = "{tests}/apps/provoker""#, platform)
            .set("compartment.flawed.components=flawed")
            .set("compartment.flawed.isolation=ept")
            .set("compartment.flawed.libc-hardening=[]")
            .set(&format!("compartment.flawed.hardening={hardening}"));
        run.arguments(["rust:none", "c:none", bug]).finish()
    };
    for (check, bug) in
        [("asan", "c:stack-overflow"), ("cfi", "rust:wrong-type"), ("stack-protector", "c:smash")]
    {
        let run = provoke(check, bug);
        run.assert_ending(70, "monitor", "fault");
        assert_eq!([&run.result["fault"], &run.result["compartment"]], [check, "flawed"], "{run}");
        assert!(run.stdout.starts_with("Ok(7)\nOk(7)\n"), "{run}");
    }
    provoke("safestack", "rust:smash").assert_status(0);
    provoke("[]", "c:stack-overflow").assert_status(0);
}

#[test]
fn check_shows_the_vms() {
    let run = Run::shipped("redis-ept", Platform::Qemu);
    let text = run.check();
    assert!(text.contains(" 0  app, system\n 1  network, network-base\n"), "{text}");
    let report: Value = serde_json::from_slice(&run.verb("check", &["--json"]).stdout).unwrap();
    let compartments = report["plan"]["compartments"].as_array().unwrap();
    assert_eq!(Vec::from_iter(compartments.iter().map(|it| &it["vm"])), [0, 0, 1, 1]);
}

#[test]
fn check_refuses_what_cannot_work_across_vms() {
    let redis = |profile| Run::shipped(profile, Platform::Qemu);
    let alone = |run: Run, name: &str| {
        let run = run.set(&format!("compartment.only-{name}.components={name}"));
        run.set(&format!("compartment.only-{name}.isolation=ept"))
    };
    let many = ["net", "netdev", "vfs", "ramfs", "hostfs", "console", "time", "random"];
    let cases = [
        (redis("redis").set("compartment.app.isolation=ept"), "the two must share a VM"),
        (redis("redis").set("compartment.system.isolation=ept"), "the two must share a VM"),
        (alone(redis("redis"), "posix"), "the two must share a VM"),
        (alone(redis("redis"), "sched"), "every VM has its own `sched`"),
        (many.into_iter().fold(redis("redis"), alone), "needs 9 VMs, and the limit is 8"),
        (walling(&["server"], EPT, Platform::Qemu), "is `infallible`"),
        (redis("sqlite-ept").set("compartment.files.on-fault=restart"), "cannot start afresh"),
        (
            traveller(&[("far", EPT), ("tally", SWITCHED)], Platform::Qemu)
                .set("compartment.tally.on-fault=restart"),
            "calls pass between it and another VM",
        ),
    ];
    for (run, cause) in cases {
        let refused = run.verb("check", &[]);
        let said = String::from_utf8_lossy(&refused.stderr);
        assert!(refused.status.code() == Some(2) && said.contains(cause), "{cause}: {said}");
    }
}

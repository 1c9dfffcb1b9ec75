//! A compartment that crashes is restarted or halts the image, and one that hoards harms no other.

use harness::{Finished, Platform, Run};
use serde_json::json;

harness::on_each_platform!(
    after_each_kind_of_crash_the_caller_is_told_and_the_compartment_is_fresh,
    with_halt_each_kind_of_crash_ends_the_run,
    a_thread_inside_is_told_and_one_that_called_onward_finishes_there_first,
    a_thread_that_the_compartment_created_ends,
    a_handle_from_before_a_restart_is_refused,
    a_crash_loop_backs_off_and_halts_past_max_restarts,
    two_thousand_restarts_leak_no_memory,
    a_full_heap_leaves_memory_for_others_and_a_restart_gives_it_back,
);

const MEBIBYTE: u64 = 1 << 20;

/// `survivor` calls `fragile`, which calls `steady`.
const PROFILE: &str = r#"
    app.path = "{tests}/components/survivor"
    machine.memory = "64MiB"
    compartment.fragile = { components = ["fragile"], isolation = "mpk-switched-stack" }
    compartment.steady = { components = ["steady"], isolation = "mpk-switched-stack" }
"#;

pub const TIMED: &str = "compartment.fragile.call-timeout=200ms";

/// How `survivor` provokes each crash, the `fault` or `cause` that it is, and the monitor's words.
const CRASHES: [(&str, &str, &str); 7] = [
    ("trespass", "key", "protection key fault in fragile"),
    ("panic", "panic", "panic in fragile: fragile was asked to"),
    ("overflow", "stack-overflow", "stack overflow in fragile"),
    ("spin", "timeout", "call timeout in fragile"),
    ("block", "timeout", "call timeout in fragile"),
    ("hog", "timeout", "call timeout in fragile"),
    ("injection", "injected", "injected fault in fragile"),
];

pub fn halting(platform: Platform) -> Run {
    Run::profile(PROFILE, platform).timeout_seconds(60)
}

pub fn restarting(platform: Platform) -> Run {
    halting(platform).set("compartment.fragile.on-fault=restart")
}

fn crash(run: Run, how: &str, kind: &str) -> Finished {
    let run = match kind {
        "timeout" => run.set(TIMED),
        "injected" => run.options(["--inject-fault", "fragile:1"]),
        _ => run,
    };
    run.arguments(["crash", how]).finish()
}

#[track_caller]
fn assert_prints(run: Run, action: &str, lines: &[&str]) {
    let run = run.arguments([action]).finish();
    assert_eq!(run.assert_status(0).stdout.lines().collect::<Vec<_>>(), lines, "{run}");
}

fn after_each_kind_of_crash_the_caller_is_told_and_the_compartment_is_fresh(platform: Platform) {
    if platform.has_keys() {
        each_kind_of_crash_is_survived(|| restarting(platform));
    }
}

#[test]
fn a_compartment_in_ring_0_is_restarted_as_any_other() {
    each_kind_of_crash_is_survived(|| restarting(Platform::Qemu).set("machine.monitor=nested"));
}

fn each_kind_of_crash_is_survived(restarting: impl Fn() -> Run) {
    for (how, kind, words) in CRASHES {
        let run = crash(restarting(), how, kind);
        run.assert_ending(0, "application", "exit").assert_says(words);
        run.assert_says("; restarting fragile");
        let lines = [
            "first Ok((100, 0, 0))",
            "used Ok((101, 1, true))",
            // Nobody is calling when a service keeps the CPU.
            if how == "hog" { "crash Ok(())" } else { "crash Err(Crashed)" },
            "fresh (100, 0, 0)",
            "the service started again",
        ];
        assert_eq!(run.stdout.lines().collect::<Vec<_>>(), lines, "{run}");
        assert_eq!(run.result["restarts"], json!({ "fragile": 1 }), "{run}");
        for key in ["message", "thread", "fault", "address", "symbol", "backtrace"] {
            assert!(run.result[key].is_null(), "`{key}` is left from the fault\n{run}");
        }
    }
}

fn with_halt_each_kind_of_crash_ends_the_run(platform: Platform) {
    if !platform.has_keys() {
        return;
    }
    for (how, kind, words) in CRASHES {
        let run = crash(halting(platform), how, kind);
        let (cause, key) = if kind == "panic" { ("panic", "cause") } else { ("fault", "fault") };
        run.assert_ending(70, "monitor", cause).assert_says(words);
        assert_eq!([&run.result[key], &run.result["compartment"]], [kind, "fragile"], "{run}");
        assert!(run.result["restarts"].is_null() && !run.stdout.contains("crash"), "{run}");
    }
}

fn a_thread_inside_is_told_and_one_that_called_onward_finishes_there_first(platform: Platform) {
    if !platform.has_keys() {
        return;
    }
    let lines = [
        "onward 0: Err(Crashed), ended 0, resumed 0",
        "then 100",
        "releasing",
        "onward 1: Err(Crashed), ended 1, resumed 0",
        "then 100",
    ];
    assert_prints(restarting(platform), "threads", &lines);
}

fn a_thread_that_the_compartment_created_ends(platform: Platform) {
    if platform.has_keys() {
        assert_prints(restarting(platform), "worker", &["ran 0 more times", "index reused: true"]);
        assert_prints(restarting(platform), "unstarted", &["a new thread ran"]);
    }
}

fn a_handle_from_before_a_restart_is_refused(platform: Platform) {
    if platform.has_keys() {
        let lines = ["before Ok(Some(7))", "same slot: true", "old Ok(None), new Ok(Some(8))"];
        assert_prints(restarting(platform), "handles", &lines);
    }
}

fn a_crash_loop_backs_off_and_halts_past_max_restarts(platform: Platform) {
    if !platform.has_keys() {
        return;
    }
    // First a caller crashes it over and over, and then its own service does.
    for action in ["loop", "poison"] {
        let run = restarting(platform).set("compartment.fragile.max-restarts=5");
        let run = run.arguments([action]).finish();
        run.assert_ending(70, "monitor", "panic").assert_says("fragile is past max-restarts = 5");
        // A busy host can hold the guest up for long enough to end one loop and begin another.
        assert!(run.result["restarts"]["fragile"].as_u64() >= Some(5), "{run}");
        if action == "loop" {
            let down_ms = run.stdout.lines().rev().map(|line| line.parse::<u64>().unwrap());
            let paused = down_ms.zip([80, 40, 20, 10]).filter(|(down_ms, least)| down_ms >= least);
            assert_eq!(paused.count(), 4, "{run}");
        }
    }
}

fn two_thousand_restarts_leak_no_memory(platform: Platform) {
    if !platform.has_keys() {
        return;
    }
    let run = restarting(platform).set("compartment.steady.on-fault=restart");
    let run = run.timeout_seconds(240).arguments(["leak", "334"]).finish();
    run.assert_status(0).assert_says(" again, in fragile");
    assert_eq!(run.result["restarts"], json!({ "fragile": 1002, "steady": 1002 }), "{run}");
    // A page for each restart would be 8 MiB.
    assert!(run.stdout.trim().parse::<u64>().unwrap() < MEBIBYTE / 4, "{run}");
}

fn a_full_heap_leaves_memory_for_others_and_a_restart_gives_it_back(platform: Platform) {
    if !platform.has_keys() {
        return;
    }
    // The last is the control: its limit is above the machine's 64 MiB.
    for (heap, mebibytes, spared) in
        [(Some("8MiB"), 7..=8, true), (None, 30..=32, true), (Some("1GiB"), 44..=64, false)]
    {
        let limit = |run: Run, heap| run.set(&format!("compartment.fragile.heap={heap}"));
        let run = heap.into_iter().fold(restarting(platform), limit);
        let run = run.arguments(["hoard", &(12 * MEBIBYTE).to_string()]).finish();
        let words: Vec<_> = run.assert_status(0).stdout.split_whitespace().collect();
        let [hoarded, returned] = [0, 1].map(|index| words[index].parse::<u64>().unwrap());
        assert!(mebibytes.contains(&(hoarded / MEBIBYTE)), "{run}");
        // Free memory is counted without a sixteenth of the machine, which the control also took.
        assert!(returned > hoarded / 10 * 9, "{run}");
        assert_eq!(words[2..], [&format!("Ok({spared})"), "Ok(true)"], "{run}");
    }
}

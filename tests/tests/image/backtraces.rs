//! A fault's report names the address, and the source lines on both sides of each gate.

use std::fs;
use std::process::Command;

use harness::{Finished, Platform, Run};
use serde_json::json;

use crate::layout::{SHARED, SWITCHED};
use crate::restart::{TIMED, halting, restarting};

harness::on_each_platform!(
    a_rust_fault_is_traced_across_either_kind_of_gate,
    a_call_that_overran_while_blocked_is_traced_from_where_it_waits,
    survived_faults_are_traced_and_leave_nothing_in_the_result,
    a_c_application_is_traced_through_libc_to_the_wall_that_it_met,
);

const FRAGILE: &str = "components/fragile/src/lib.rs";
const SURVIVOR: &str = "components/survivor/src/lib.rs";
const TRESPASS: &str = "programs/trespass.c";
const GATE: &str = "-- gate fragile::fail, from app to fragile --";

/// The line of `file` that ends with the comment `mark`.
fn line_of(file: &str, mark: &str) -> usize {
    let text = fs::read_to_string(harness::folder().join(file)).unwrap();
    let endings = [format!("// {mark}"), format!("/* {mark} */")];
    1 + text.lines().position(|line| endings.iter().any(|end| line.ends_with(end))).unwrap()
}

fn frame(function: &str, file: &str, mark: &str) -> String {
    // A C file is named from the folder that holds the application's sources.
    let path = file.strip_prefix("programs/").map_or(harness::folder().join(file), Into::into);
    format!("{function} at {}:{}", path.display(), line_of(file, mark))
}

#[track_caller]
fn assert_says_in_order(run: &Finished, texts: &[&str]) {
    texts.iter().fold(&*run.stderr, |rest, text| {
        rest.split_once(text).unwrap_or_else(|| panic!("{text:?} is not in its place\n{run}")).1
    });
}

fn a_rust_fault_is_traced_across_either_kind_of_gate(platform: Platform) {
    if !platform.has_keys() {
        return;
    }
    for isolation in [SHARED, SWITCHED] {
        let run = halting(platform).set(&format!("compartment.fragile.isolation={isolation}"));
        let run = run.arguments(["crash", "trespass"]).finish();
        run.assert_ending(70, "monitor", "fault");
        let texts = [
            "caisson: protection key fault in fragile",
            &format!("{} is steady::LEDGER+0x8\n", run.result["address"].as_str().unwrap()),
            &(frame("fragile::store", FRAGILE, "stores") + " (inlined)\n"),
            &(frame("fragile::strike", FRAGILE, "calls store") + "\n"),
            &frame("fragile::fail", FRAGILE, "calls strike"),
            GATE,
            &frame("survivor::provoke", SURVIVOR, "calls fail"),
            &frame("survivor::crash", SURVIVOR, "calls provoke"),
        ];
        assert_says_in_order(&run, &texts);

        assert_eq!(run.result["symbol"], "steady::LEDGER+0x8", "{run}");
        let frames = run.result["backtrace"].as_array().unwrap();
        assert_eq!(frames[0]["address"], run.result["instruction"], "{run}");
        let gate = frames.iter().position(|frame| frame["gate"] == "fragile::fail").unwrap();
        assert_eq!([&frames[gate]["from"], &frames[gate]["to"]], ["app", "fragile"], "{run}");
        let lines = [line_of(FRAGILE, "calls strike"), line_of(SURVIVOR, "calls fail")];
        assert_eq!([&frames[gate - 1]["line"], &frames[gate + 1]["line"]], lines, "{run}");
    }
}

fn a_call_that_overran_while_blocked_is_traced_from_where_it_waits(platform: Platform) {
    if !platform.has_keys() {
        return;
    }
    let run = halting(platform).set(TIMED).arguments(["crash", "block"]).finish();
    let texts = [
        "caisson: call timeout in fragile",
        "-- gate sched::wait, from fragile to system --",
        &frame("fragile::fail", FRAGILE, "blocks"),
        GATE,
        &frame("survivor::provoke", SURVIVOR, "calls fail"),
    ];
    assert_says_in_order(run.assert_status(70), &texts);
}

fn survived_faults_are_traced_and_leave_nothing_in_the_result(platform: Platform) {
    if !platform.has_keys() {
        return;
    }
    // `steady` is not restarted, so its panic is the end.
    let actions = ["series", "panic", "panic", "overflow", "trespass", "onward"];
    let run = restarting(platform).arguments(actions).finish();
    run.assert_ending(70, "monitor", "panic");
    let texts = [
        "caisson: panic in fragile",
        &format!("backtrace 1, in fragile:\n    {}", frame("fragile::fail", FRAGILE, "panics")),
        GATE,
        &frame("survivor::provoke", SURVIVOR, "calls fail"),
        "backtrace 1 again, in fragile\n",
        "backtrace 2, in fragile:\n",
        " times)\n",
        "backtrace 3, in fragile:\n",
        "is steady::LEDGER+0x8\n",
        "backtrace 4, in steady:\n    steady::crash at ",
    ];
    assert_says_in_order(&run, &texts);
    assert_says_in_order(&run, &["caisson: panic in steady", "backtrace 4"]);
    assert_eq!(run.result["restarts"], json!({ "fragile": 4 }), "{run}");
    assert_eq!(run.result["backtrace"][0]["function"], "steady::crash", "{run}");
    assert!(["fault", "address", "symbol"].iter().all(|key| run.result[key].is_null()), "{run}");
}

fn a_c_application_is_traced_through_libc_to_the_wall_that_it_met(platform: Platform) {
    if !platform.has_keys() {
        return;
    }
    let program =
        || Run::program("trespass.c", platform).set("compartment.app.isolation=mpk-switched-stack");
    let symbols = harness::output(Command::new("nm").arg("--demangle").arg(program().build()));
    let dispatcher = symbols.lines().find(|line| line.contains(" sched::DISPATCHER")).unwrap();
    let run = program().arguments(dispatcher.split(' ').take(1)).finish();
    run.assert_ending(70, "monitor", "fault");
    let texts = [
        "caisson: protection key fault in app",
        "is sched::DISPATCHER",
        &(frame("peek", TRESPASS, "reads") + " (inlined)\n"),
        &frame("compare", TRESPASS, "calls peek"),
        "src/stdlib/qsort.c:",
        &frame("main", TRESPASS, "calls qsort"),
    ];
    assert_says_in_order(&run, &texts);
}

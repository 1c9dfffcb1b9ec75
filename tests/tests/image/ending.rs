//! The host can tell how a run ended, and a crash never passes for success.

use harness::{Platform, Run};

harness::on_each_platform!(
    an_exit_status_is_the_applications_own,
    an_unhandled_signal_gives_128_plus_its_number,
    a_rust_application_exits_panics_and_faults_distinctly,
    four_mebibytes_of_the_main_stack_can_be_used,
    endless_recursion_is_reported_as_an_overflow_in_the_application,
);

fn c(platform: Platform, arguments: &[&str]) -> harness::Finished {
    Run::program("process.c", platform).arguments(arguments).finish()
}

fn rust(platform: Platform, argument: &str) -> harness::Finished {
    Run::profile(r#"app.path = "{tests}/apps/ending""#, platform).arguments([argument]).finish()
}

fn an_exit_status_is_the_applications_own(platform: Platform) {
    // 70 and 124 are also the tool's own, and only the result tells them apart.
    for status in [0, 7, 70, 124] {
        c(platform, &["exit", &status.to_string()]).assert_ending(status, "application", "exit");
    }
}

fn an_unhandled_signal_gives_128_plus_its_number(platform: Platform) {
    c(platform, &["abort"]).assert_ending(134, "application", "signal");
    c(platform, &["fault", "16"]).assert_ending(139, "application", "signal");
}

fn a_rust_application_exits_panics_and_faults_distinctly(platform: Platform) {
    rust(platform, "return").assert_ending(7, "application", "exit");

    let panic = rust(platform, "panic");
    panic.assert_ending(70, "monitor", "panic").assert_says("asked to panic");
    assert_eq!(panic.result["compartment"], "app", "{panic}");

    let fault = rust(platform, "fault");
    fault.assert_ending(70, "monitor", "fault");
    let facts = ["compartment", "access", "address"].map(|key| &fault.result[key]);
    assert_eq!(facts, ["app", "read", "0x10"], "{fault}");
}

fn four_mebibytes_of_the_main_stack_can_be_used(platform: Platform) {
    c(platform, &["descend", "1024"]).assert_status(0);
}

fn endless_recursion_is_reported_as_an_overflow_in_the_application(platform: Platform) {
    let run = c(platform, &["descend", &i64::MAX.to_string()]);
    run.assert_ending(139, "application", "signal").assert_says("stack overflow");

    let run = rust(platform, "recurse");
    run.assert_ending(70, "monitor", "fault").assert_says("stack overflow");
    assert_eq!(["compartment", "fault"].map(|key| &run.result[key]), ["app", "stack-overflow"]);
}

//! C libraries as components, and C that calls gates.

use std::fs;

use harness::{Platform, Run};

harness::on_each_platform!(
    c_passes_every_kind_of_value_and_bad_ones_are_refused,
    two_c_components_in_a_compartment_share_a_c_library,
    compartments_that_share_a_stack_keep_their_own_c_libraries,
    each_way_that_c_ends_is_a_fault_that_a_restart_undoes,
);

const PROFILE: &str = r#"
    app = { sources = ["{tests}/programs/own-code.c"], calls = ["time"] }
    component.legacy.path = "{tests}/components/legacy"
    component.showcase.path = "{tests}/components/showcase"
    compartment.c.components = ["legacy", "antique"]
    compartment.rust.components = ["showcase"]
"#;

/// The isolations that can run on `platform`.
fn isolations(platform: Platform) -> &'static [&'static str] {
    if platform.has_keys() { &["none", "mpk-switched-stack"] } else { &["none"] }
}

fn walled(isolation: &str, platform: Platform) -> Run {
    let run = Run::profile(PROFILE, platform).set(&format!("compartment.c.isolation={isolation}"));
    run.set(&format!("compartment.rust.isolation={isolation}"))
}

fn c_passes_every_kind_of_value_and_bad_ones_are_refused(platform: Platform) {
    for isolation in isolations(platform) {
        walled(isolation, platform).arguments(["types"]).finish().assert_status(0);
    }
}

fn two_c_components_in_a_compartment_share_a_c_library(platform: Platform) {
    for isolation in isolations(platform) {
        let run = walled(isolation, platform).arguments(["library"]).finish();
        assert_eq!(run.assert_status(0).stdout, "one C library\n");
        run.assert_says("[c] to standard output 1\n").assert_says("[c] to standard error 2\n");
        assert_eq!(run.stderr.matches("system call 2 is not available").count(), 1, "{run}");
    }
}

fn compartments_that_share_a_stack_keep_their_own_c_libraries(platform: Platform) {
    if !platform.has_keys() {
        return;
    }
    let run = walled("mpk-shared-stack", platform)
        .set("compartment.apart={ components = ['antique'], isolation = 'mpk-shared-stack' }");
    assert_eq!(run.arguments(["library"]).finish().assert_status(0).stdout, "two C libraries\n");
}

fn each_way_that_c_ends_is_a_fault_that_a_restart_undoes(platform: Platform) {
    if !platform.has_keys() {
        return;
    }
    let crashing = || {
        walled("mpk-switched-stack", platform).set("compartment.c.heap=2MiB").arguments(["crashes"])
    };
    let run = crashing().set("compartment.c.on-fault=restart");
    let run = run.set("compartment.rust.on-fault=restart").finish();
    run.assert_status(0);
    for message in [
        "panic in c: C code called abort()",
        "panic in c: assertion `how == 0` failed in legacy_fail, at legacy.c:",
        "[c] last words\n",
        "panic in c: C code called exit(3)",
        "is not from malloc, or is already freed",
        "in c: tried to write 0x0",
        "-- gate legacy::fail, from app to c --",
    ] {
        run.assert_says(message);
    }
    assert!(!run.stderr.contains("a destructor ran"), "{run}");
    crashing().finish().assert_status(70).assert_says("C code called abort()");
}

#[test]
fn a_function_of_another_compartments_c_is_an_undefined_symbol() {
    let run = Run::profile(PROFILE, Platform::Qemu).set("app.sources=main.c");
    let run =
        run.file("main.c", "int choose_utf8(void);\nint main(void) { return choose_utf8(); }");
    let run = run.finish();
    run.assert_status(125).assert_says("compartment `app` uses `choose_utf8`, and nothing in it");
    run.assert_says("main.c:2");
}

#[test]
fn headers_are_written_for_editors_and_say_what_is_left_out() {
    let run = Run::profile(PROFILE, Platform::Qemu);
    let listed = String::from_utf8(run.verb("headers", &["my, headers"]).stdout).unwrap();
    let names = [
        "caisson",
        "caisson-window",
        "caisson/antique",
        "caisson/legacy",
        "caisson/showcase",
        "caisson/time",
    ];
    assert_eq!(listed, names.map(|name| format!("my, headers/{name}.h\n")).concat());
    let header = fs::read_to_string(run.folder().join("my, headers/caisson/showcase.h")).unwrap();
    let reason = "showcase_take_packet is left out: `_packet`: C has no form for `Packet`";
    assert!(header.contains(reason), "{header}");

    assert_eq!(
        Run::shipped("hello", Platform::Qemu).verb("headers", &["x"]).status.code(),
        Some(2)
    );
}

//! Each compartment has memory of its own, and a wall keeps the others out of it.

use harness::{Finished, Platform, Run};

use crate::layout::{NONE, SHARED, SWITCHED, apart, isolations, walling};

harness::on_each_platform!(
    with_no_wall_a_component_reads_and_writes_anothers_memory,
    a_shared_stack_wall_guards_statics_and_heap_but_not_the_stack,
    a_switched_stack_wall_guards_statics_heap_and_stack,
    a_wall_around_either_side_is_enough,
    endless_recursion_is_an_overflow_in_the_compartment_that_recursed,
    a_rust_application_can_use_four_mebibytes_of_stack,
    each_allocator_works_and_is_limited_by_heap,
    using_a_static_without_a_gate_fails_the_build,
    more_compartments_than_keys_is_a_bad_profile,
);

const ACCESSES: [&str; 2] = ["read", "write"];

#[track_caller]
fn assert_gets_through(run: Run, access: &str, region: &str) {
    let run = run.arguments([access, region]).finish();
    let value = if access == "read" { "1111\n" } else { "2222\n" };
    assert_eq!(run.assert_status(0).stdout, value, "{run}");
}

/// The server reaches for a word of the client's.
#[track_caller]
fn assert_is_stopped(run: Run, access: &str, region: &str) {
    let run = run.arguments([access, region]).finish();
    run.assert_ending(70, "monitor", "fault");
    let address = run.stderr.lines().find_map(|line| Some(line.split_once("exposing ")?.1));
    let address = address.unwrap_or_else(|| panic!("the client named no address\n{run}"));
    run.assert_says(&format!(
        "protection key fault in server: tried to {access} {address}, in the {region} of client"
    ));
    let keys = ["fault", "compartment", "access", "address", "owner", "region"];
    let facts = keys.map(|key| &run.result[key]);
    assert_eq!(facts, ["key", "server", access, address, "client", region], "{run}");
    assert_eq!(run.stdout, "", "{run}");
}

fn with_no_wall_a_component_reads_and_writes_anothers_memory(platform: Platform) {
    for access in ACCESSES {
        for region in ["statics", "heap", "stack"] {
            assert_gets_through(apart(NONE, platform), access, region);
        }
    }
}

fn a_shared_stack_wall_guards_statics_and_heap_but_not_the_stack(platform: Platform) {
    if !platform.has_keys() {
        return;
    }
    for access in ACCESSES {
        assert_is_stopped(apart(SHARED, platform), access, "statics");
        assert_is_stopped(apart(SHARED, platform), access, "heap");
        assert_gets_through(apart(SHARED, platform), access, "stack");
    }
}

fn a_switched_stack_wall_guards_statics_heap_and_stack(platform: Platform) {
    if !platform.has_keys() {
        return;
    }
    for access in ACCESSES {
        for region in ["statics", "heap", "stack"] {
            assert_is_stopped(apart(SWITCHED, platform), access, region);
        }
    }
}

fn a_wall_around_either_side_is_enough(platform: Platform) {
    if !platform.has_keys() {
        return;
    }
    for isolation in [SHARED, SWITCHED] {
        assert_is_stopped(walling(&["client"], isolation, platform), "read", "heap");
        assert_is_stopped(walling(&["server"], isolation, platform), "write", "statics");
    }
}

fn endless_recursion_is_an_overflow_in_the_compartment_that_recursed(platform: Platform) {
    for isolation in isolations(platform) {
        for name in ["app", "client", "server"] {
            let run = apart(isolation, platform).arguments(["recurse", name]).finish();
            run.assert_ending(70, "monitor", "fault");
            run.assert_says(&format!("stack overflow in {name}"));
            let facts = ["fault", "compartment"].map(|key| &run.result[key]);
            assert_eq!(facts, ["stack-overflow", name], "{run}");
        }
    }
}

fn a_rust_application_can_use_four_mebibytes_of_stack(platform: Platform) {
    let descend = |run: Run| run.arguments(["descend", "4194304"]).finish();
    for isolation in isolations(platform) {
        assert_eq!(descend(apart(isolation, platform)).assert_status(0).stdout, "4194304\n");
    }
    let cramped = descend(apart(NONE, platform).set("compartment.app.stack=1MiB"));
    cramped.assert_status(70).assert_says("stack overflow in app");
}

fn each_allocator_works_and_is_limited_by_heap(platform: Platform) {
    let isolation = *isolations(platform).last().unwrap();
    for allocator in ["talc", "linked-list", "buddy"] {
        let with_heap = |heap: &str| {
            let run = apart(isolation, platform)
                .set(&format!("compartment.server.allocator={allocator}"))
                .set(&format!("compartment.server.heap={heap}"));
            run.arguments(["allocate", "2097152"]).finish().assert_status(0).stdout.clone()
        };
        assert_eq!(with_heap("16MiB"), "true Ok(())\n", "{allocator}");
        // Only across a wall does the server need room for a copy of its argument.
        let sent = if isolation == NONE { "Ok(())" } else { "Err(OutOfMemory)" };
        assert_eq!(with_heap("1MiB"), format!("false {sent}\n"), "{allocator}");
    }
}

fn using_a_static_without_a_gate_fails_the_build(platform: Platform) {
    let run = |placement: &str| -> Finished {
        let profile = format!("app.path = \"{{tests}}/components/trespasser\"\n{placement}");
        Run::profile(&profile, platform).finish()
    };
    run(r#"compartment.home.components = ["server", "shortcut"]"#).assert_ending(
        2,
        "application",
        "exit",
    );
    run("compartment.home.components = [\"server\"]\ncompartment.away.components = [\"shortcut\"]")
        .assert_status(125)
        .assert_says("the static `server::COUNT")
        .assert_says(
            "belongs in compartment `home`, and compartment `away` uses it without a gate",
        );
}

/// An application that calls `count` components, each behind a wall of its own.
fn crowd(count: usize, platform: Platform) -> Run {
    let names = || (0..count).map(|index| format!("part{index:02}"));
    let manifest = |name: &str, kind: &str| {
        format!(
            "[package]\nname = \"{name}\"\n[lib]\n[package.metadata.caisson]\nkind = \"{kind}\"\n"
        )
    };
    let (mut profile, mut application) =
        ("app.path = \"crowd\"\n".to_owned(), manifest("crowd", "app") + "[dependencies]\n");
    for name in names() {
        profile += &format!("[compartment.{name}]\ncomponents = [\"{name}\"]\n");
        profile += &format!("isolation = \"{SWITCHED}\"\n");
        application += &format!("{name}.path = \"../{name}\"\n");
    }
    let run = Run::profile(&profile, platform).file("crowd/Cargo.toml", &application);
    names().fold(run, |run, name| run.file(&format!("{name}/Cargo.toml"), &manifest(&name, "os")))
}

fn more_compartments_than_keys_is_a_bad_profile(platform: Platform) {
    // `app` and `system` share the fourteenth key.
    assert!(crowd(13, platform).check().contains("part12"));
    crowd(14, platform)
        .finish()
        .assert_status(2)
        .assert_says("needs 15 protection keys for its compartments, and only 14")
        .assert_says("test.toml:43");
}

//! Builds leave the source tree, and each other, alone, and redo only what has changed.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use harness::redis::{self, Client, Reply};
use harness::{Platform, Run};
use walkdir::{DirEntry, WalkDir};

harness::on_each_platform!(building_a_then_b_then_a_gives_the_right_image_each_time);

/// When each file of the source tree was last written.
fn source_tree() -> BTreeMap<PathBuf, SystemTime> {
    let is_source = |it: &DirEntry| it.file_name() != "target" && it.file_name() != ".git";
    let entries =
        WalkDir::new(harness::root()).into_iter().filter_entry(is_source).map(Result::unwrap);
    let files = entries.filter(|it| !it.file_type().is_dir());
    files.map(|it| (it.path().into(), it.metadata().unwrap().modified().unwrap())).collect()
}

fn has_section(image: &[u8], name: &str) -> bool {
    image.windows(name.len()).any(|window| window == name.as_bytes())
}

fn building_a_then_b_then_a_gives_the_right_image_each_time(platform: Platform) {
    if !platform.has_keys() || !platform.has_network() {
        return;
    }
    let build_and_run = |profile| {
        let run = Run::shipped(profile, platform);
        let image = fs::read(run.build()).unwrap();
        let (_guest, port) = redis::start(run);
        assert_eq!(Client::connect(port).call("PING"), Reply::text("PONG"));
        image
    };
    let before = source_tree();
    let [a, b, a_again] = ["redis", "redis-mpk", "redis"].map(build_and_run);
    let after = source_tree();

    assert!(a == a_again, "the first profile's image has changed");
    assert!(has_section(&b, ".network.text") && !has_section(&a, ".network.text"));
    let paths = before.keys().chain(after.keys());
    let changed: Vec<_> = paths.filter(|&path| before.get(path) != after.get(path)).collect();
    assert!(changed.is_empty(), "the source tree has changed: {changed:?}");
}

/// A line that no cached program prints.
fn unique(text: &str) -> String {
    format!("{text} {:?}", SystemTime::now())
}

fn printing(line: &str) -> String {
    format!("#include <stdio.h>\nint main(void) {{ puts(\"{line}\"); }}\n")
}

#[test]
fn a_changed_layout_recompiles_no_c_and_a_changed_source_does() {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("once.c");
    let compiles = |layout: &str, line: &str| {
        let profile = format!("app.sources = [{source:?}]\n{layout}");
        let run = Run::profile(&profile, Platform::Qemu).finish();
        assert_eq!(run.assert_status(0).stdout.trim_end(), line);
        run.stderr.contains(&format!("Compiling {}", source.display()))
    };
    let moved = r#"compartment.network.components = ["net", "netdev"]"#;

    let (first, second) = (unique("first"), unique("second"));
    fs::write(&source, printing(&first)).unwrap();
    assert!(compiles("", &first));
    assert!(!compiles(moved, &first));
    fs::write(&source, printing(&second)).unwrap();
    assert!(compiles(moved, &second));
}

#[test]
fn two_builds_and_runs_at_once_do_not_disturb_each_other() {
    harness::alone();
    // The profiles and the sources have the same names, and differ only in what they hold.
    let runs = ["one", "other"].map(unique).map(|line| {
        let run = Run::profile(r#"app.sources = ["main.c"]"#, Platform::Qemu);
        (run.file("main.c", &printing(&line)).start(), line)
    });
    for (guest, line) in runs {
        assert_eq!(guest.finish().assert_status(0).stdout.trim_end(), line);
    }
}

#[test]
fn two_guests_of_one_image_keep_their_own_data() {
    harness::alone();
    let guests = ["one", "other"].map(|name| {
        let (guest, port) = redis::start(Run::shipped("redis", Platform::Qemu));
        let mut client = Client::connect(port);
        assert_eq!(client.call(&format!("SET name {name}")), Reply::text("OK"));
        (name, client, guest)
    });
    for (name, mut client, _guest) in guests {
        assert_eq!(client.call("GET name"), Reply::text(name));
    }
}

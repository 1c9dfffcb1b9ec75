//! No image with keys holds a WRPKRU or an XRSTOR that a compartment could use.

use std::fs;

use harness::{Platform, Run};
use serde_json::Value;

use crate::audit::{audit, refusal};

harness::on_each_platform!(
    sequences_that_the_linker_made_are_removed,
    sequences_that_the_compiler_made_fail_the_build,
);

const ALLOW: &str = "machine.insecure-allow-wrpkru=true";
const PRINTED: &str = "ef010e 7 8\n";

/// `planted.c`, in a profile called `name`.
fn planted(name: &str, platform: Platform) -> Run {
    let source = harness::folder().join("programs/planted.c");
    let profile = format!(
        "app.sources = [{source:?}]\n\
         compartment.network = {{ components = ['net', 'netdev'], isolation = 'mpk-switched-stack' }}"
    );
    let file = format!("./{name}.toml");
    Run::shipped(&file, platform).file(&file, &profile)
}

fn strays(run: &Run) -> Vec<Value> {
    audit(run)["scan"]["strays"].as_array().unwrap().clone()
}

fn sequences_that_the_linker_made_are_removed(platform: Platform) {
    let left = strays(&planted("movable", platform).set(ALLOW));
    let functions: Vec<_> = left.iter().map(|stray| &stray["function"]).collect();
    assert_eq!(functions, ["in_displacement", "ends_badly"]);
    assert_eq!(left[1]["next_function"], "starts_badly");

    let run = planted("movable", platform);
    assert_eq!(strays(&run), [] as [Value; 0]);
    let path = run.build();
    let first = fs::read(&path).unwrap();
    fs::remove_file(&path).unwrap();
    let again = String::from_utf8(run.verb("build", &[]).stderr).unwrap();
    assert!(again.contains("to remove an accidental WRPKRU at `in_displacement`+0x3"), "{again}");
    assert!(first == fs::read(&path).unwrap(), "the padding differs from one link to the next");
    if platform.has_keys() {
        assert_eq!(run.finish().assert_status(0).stdout, PRINTED);
    }
}

fn sequences_that_the_compiler_made_fail_the_build(platform: Platform) {
    let compiled_in = |name| planted(name, platform).set("app.cflags=-DCOMPILED_IN");
    let said = refusal(&compiled_in("refused"), 125);
    let expected = [
        "WRPKRU at `in_immediate`+0x2",
        "XRSTOR at `restores`+0x0",
        "XRSTOR at `restores_near`+0x1",
        "XRSTOR at `restores_far`+0x1",
        "WRPKRU at `first_half`+0x1, running into `second_half`",
        "WRPKRU at `like_a_gate`+0x5",
        "WRPKRU at `across_pages`+0xfff",
    ];
    let listed: Vec<_> = said
        .lines()
        .filter_map(|line| line.trim().strip_suffix(", in compartment `app`"))
        .collect();
    assert_eq!(listed, expected, "{said}");

    let prefix = format!("refused-{}-", platform.name());
    let folders = fs::read_dir(harness::root().join("target/caisson/images")).unwrap();
    let folders =
        folders.flatten().filter(|it| it.file_name().to_str().unwrap().starts_with(&prefix));
    let files = folders.flat_map(|folder| fs::read_dir(folder.path()).unwrap().flatten());
    let files: Vec<_> = files.map(|file| file.file_name().into_string().unwrap()).collect();
    assert!(!files.is_empty() && !files.iter().any(|name| name.contains(".elf")), "{files:?}");

    // With no walls there are no keys to guard.
    let unwalled = compiled_in("allowed").set("compartment.network.isolation=none");
    assert_eq!(audit(&unwalled)["scan"], Value::Null);

    let allowed = compiled_in("allowed").set(ALLOW);
    assert_eq!(strays(&allowed).len(), expected.len() + 2);
    if platform.has_keys() {
        let run = allowed.finish();
        assert_eq!(run.assert_status(0).assert_says("insecure-allow-wrpkru").stdout, PRINTED);
    }
}

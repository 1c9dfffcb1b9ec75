//! Each `programs/posix-*.c` checks itself, and must pass on Linux as well as in a guest.

use std::fs;
use std::process::Command;

use harness::{Platform, Run, folder, output};

harness::on_each_platform!(each_program_passes_in_a_guest);

pub fn programs() -> Vec<String> {
    let files = fs::read_dir(folder().join("programs")).unwrap();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> =
        names.filter(|name| name.starts_with("posix-") && name.ends_with(".c")).collect();
    assert!(!names.is_empty());
    names.sort();
    names
}

#[test]
fn each_program_passes_natively() {
    for name in programs() {
        let scratch = tempfile::tempdir().unwrap();
        let (source, program) =
            (folder().join("programs").join(name), scratch.path().join("program"));
        output(
            Command::new("cc").args(["-O1", "-pthread", "-o"]).args([&program, &source]).arg("-lm"),
        );
        output(Command::new("timeout").arg("120").arg(program).current_dir(&scratch));
    }
}

fn each_program_passes_in_a_guest(platform: Platform) {
    if !platform.has_network() {
        return;
    }
    let runs = programs()
        .into_iter()
        .map(|name| (Run::program(&name, platform).timeout_seconds(120).finish(), name));
    let failed =
        runs.filter(|(run, _)| run.status != 0).map(|(run, name)| format!("{name}: {run}\n"));
    let failures: String = failed.collect();
    assert!(failures.is_empty(), "{failures}");
}

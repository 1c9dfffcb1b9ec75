//! Each `programs/linux-*.c` checks itself, and must do in a guest just what it does on Linux.
//!
//! `LINUX_ABI=TEXT` runs only those with that text in their names.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

use harness::{Compiled, Platform, Run, folder};

harness::on_each_platform!(each_program_does_as_on_the_host);

struct Sample {
    name: String,
    program: Compiled,
    /// What it printed on the host, where it passed.
    expected: String,
}

static SAMPLES: LazyLock<Vec<Sample>> = LazyLock::new(|| {
    let wanted = env::var("LINUX_ABI").unwrap_or_default();
    let files = fs::read_dir(folder().join("programs")).unwrap();
    let mut names = Vec::from_iter(files.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.retain(|it| it.starts_with("linux-") && it.ends_with(".c") && it.contains(&wanted));
    assert!(!names.is_empty(), "no program has `{wanted}` in its name");
    names.sort();
    names.into_iter().map(sample).collect()
});

fn sample(name: String) -> Sample {
    let (program, scratch) = (Compiled::new(&name), tempfile::tempdir().unwrap());
    let mut command = Command::new("timeout");
    command.arg("120").arg(&program.path).current_dir(&scratch).stdin(Stdio::null());
    Sample { expected: harness::output(&mut command), name, program }
}

fn each_program_does_as_on_the_host(platform: Platform) {
    if platform.runs_binaries() {
        compare(SAMPLES.iter(), |program| Run::binary(program, platform));
    }
}

#[test]
fn those_that_lean_on_the_monitor_do_the_same_when_it_is_nested() {
    const TOPICS: [&str; 6] = ["bounds", "loader", "memory", "pages", "processes", "registers"];
    if Platform::Qemu.runs_binaries() {
        let samples =
            SAMPLES.iter().filter(|it| TOPICS.iter().any(|topic| it.name.contains(topic)));
        compare(samples, |it| Run::binary(it, Platform::Qemu).set("machine.monitor=nested"));
    }
}

fn compare<'a>(samples: impl Iterator<Item = &'a Sample>, run: impl Fn(&Path) -> Run) {
    let failure = |Sample { name, program, expected }: &Sample| {
        let run = run(&program.path).timeout_seconds(120).finish();
        (run.status != 0 || run.stdout != *expected)
            .then(|| format!("{name}: {run}\non the host it printed:\n{expected}\n"))
    };
    let failures: String = samples.filter_map(failure).collect();
    assert!(failures.is_empty(), "{failures}");
}

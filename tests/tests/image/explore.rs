//! `explore`, end to end on a tiny space. No test here depends on how fast anything is.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use harness::{Platform, output, root, tool, wait_until};
use serde_json::Value;

fn explore(folder: &Path, example: &str) -> Command {
    let mut command = tool();
    command.current_dir(folder).args(["explore", "--json", "--output", "out, \"1\""]);
    command.args(["--hardening", "none", "--mechanisms", "mpk-shared-stack,mpk-switched-stack"]);
    command.arg("--profile").arg(root().join("examples").join(example));
    command
}

fn report(command: &mut Command) -> Value {
    serde_json::from_str(&output(command)).unwrap()
}

#[test]
fn a_killed_exploration_resumes_and_gives_a_profile_that_runs() {
    if !Platform::Linux.has_keys() {
        return;
    }
    let scratch = tempfile::tempdir().unwrap();
    let (folder, out) = (scratch.path(), scratch.path().join("out, \"1\""));
    let journal = out.join("measurements.jsonl");
    let stored = || fs::read_to_string(&journal).unwrap();
    let question = || {
        let mut command = explore(folder, "02-component");
        // The tenth run is part of the second start. It stalls, with a child of its own.
        let script = r#"echo >> runs; [ $(wc -l < runs) != 10 ] || { sleep 600 & echo $! > stalled; wait; }; "$@""#;
        command.args(["--part", "tally", "--command", script]);
        command
    };

    let mut first = question().stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let sleeper = loop {
        assert!(first.try_wait().unwrap().is_none(), "it ended before it stalled");
        match fs::read_to_string(folder.join("stalled")) {
            Ok(id) if id.ends_with('\n') => break id.trim().parse().unwrap(),
            _ => std::thread::sleep(std::time::Duration::from_millis(50)),
        }
    };
    let rival = question().output().unwrap();
    first.kill().unwrap();
    first.wait().unwrap();
    assert!(String::from_utf8_lossy(&rival.stderr).contains("another `explore` is using it"));
    wait_until(|| {
        harness::Guest::state_of(sleeper).filter(|it| !it.starts_with('Z')).map_or(Ok(()), Err)
    });
    let before = stored();
    assert_eq!(before.lines().count(), 1 + 1);

    fs::write(&journal, before.clone() + "{\"key\":").unwrap();
    let all = report(&mut question());
    assert_eq!(all["configurations"][2]["estimate"]["starts"], 3);
    assert!(stored().starts_with(&before));
    assert_eq!(stored().lines().count(), 1 + 2 * 3);

    // Another workload shares nothing with that one: it takes 3 starts, and 16 to confirm.
    let fastest = report(explore(folder, "02-component").args(["--require", "separate=app,tally"]));
    assert_eq!(stored().lines().count(), 1 + 2 * 3 + 3 + 16);
    assert_eq!(fastest["recommended"][0], all["configurations"][2]["name"]);
    assert!(fs::read_to_string(out.join("report.html")).unwrap().contains("<svg"));
    let run = ["run", "--platform", "linux", "--timeout", "60", "--profile", "recommended.toml"];
    assert!(output(tool().args(run).current_dir(&out)).contains("7 words so far"));

    let damaged = stored().replacen("ratios", "rat", 1);
    fs::write(&journal, &damaged).unwrap();
    let refusal = question().output().unwrap();
    assert_eq!((refusal.status.code(), stored()), (Some(2), damaged));
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("line 2 is damaged"));
}

#[test]
fn a_configuration_that_fails_is_reported_and_never_recommended() {
    if !Platform::Linux.has_keys() {
        return;
    }
    // This application reaches into the vault, so it runs only where there is no wall.
    let scratch = tempfile::tempdir().unwrap();
    let report = report(explore(scratch.path(), "03-wall").args(["--budget", "99%"]));
    let [baseline, walled @ ..] = &report["configurations"].as_array().unwrap()[..] else {
        panic!()
    };
    assert_eq!(report["recommended"], serde_json::json!([baseline["name"]]));
    assert_eq!(walled.len(), 2);
    for it in walled {
        assert!(it["reason"].as_str().unwrap().contains("exit status: 70"), "{it}");
    }
}

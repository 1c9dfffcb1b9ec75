//! Write-protected regions and their policies, tried by `archive` as `scribe` asks it to.

mod event_log;
mod rootkit;

use std::fs;

use harness::{Finished, Platform, Run, output, tool};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::layout::{NONE, SWITCHED};

harness::on_each_platform!(
    each_operation_and_policy_does_what_it_says,
    a_plain_store_faults,
    only_the_owner_reaches_a_region,
    logged_writes_reach_the_host_or_are_counted,
    a_restart_keeps_what_is_declared_and_frees_the_rest,
    a_checkpoint_keeps_regions_and_their_policies,
);

const PROFILE: &str = r#"
    app.path = "{tests}/apps/scribe"
    compartment.archive.components = ["archive"]
"#;

fn scribe(isolation: &str, platform: Platform) -> Run {
    Run::profile(PROFILE, platform).set(&format!("compartment.archive.isolation={isolation}"))
}

fn isolations(platform: Platform) -> &'static [&'static str] {
    if platform.has_keys() { &[NONE, SWITCHED] } else { &[NONE] }
}

/// The file of `--event-log`.
pub struct Log(TempDir);

impl Log {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn of(&self, run: Run) -> Run {
        run.options(["--event-log".into(), self.0.path().join("log")])
    }

    /// Its whole lines, which must be numbered with no gap in each VM.
    pub fn entries(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.0.path().join("log")).unwrap();
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let entries: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
        let mut latest = std::collections::BTreeMap::new();
        for entry in &entries {
            let number = entry["sequence"].as_u64().unwrap_or_else(|| panic!("{entry}"));
            let previous = latest.insert(entry["vm"].to_string(), number);
            assert!(entry["version"] == 1 && previous.is_none_or(|it| it + 1 == number), "{entry}");
        }
        entries
    }

    /// These fields of each entry that is such an `event`.
    fn select(&self, event: &str, fields: &[&str]) -> Vec<Value> {
        let entries = self.entries().into_iter().filter(|entry| entry["event"] == event);
        entries.map(|entry| fields.iter().map(|field| entry[field].clone()).collect()).collect()
    }
}

#[track_caller]
fn assert_prints(run: Run, lines: &[&str]) -> Finished {
    let run = run.finish();
    assert_eq!(Vec::from_iter(run.assert_status(0).stdout.lines()), lines, "{run}");
    run
}

#[track_caller]
fn assert_fault(run: &Finished, [culprit, access, owner]: [&str; 3]) {
    let found = ["compartment", "access", "owner", "region"].map(|key| &run.result[key]);
    assert_eq!(found, [culprit, access, owner, "protected memory"], "{run}");
    run.assert_ending(70, "monitor", "fault");
    run.assert_says(&format!("in the protected memory of {owner}"));
}

fn each_operation_and_policy_does_what_it_says(platform: Platform) {
    for isolation in isolations(platform) {
        for case in ["operations", "policies", "c"] {
            assert_prints(scribe(isolation, platform).arguments([case]), &["Ok(0)"]);
        }
    }
}

fn a_plain_store_faults(platform: Platform) {
    for isolation in isolations(platform) {
        for case in ["store-declared", "store-allocated", "store-freed"] {
            let run = scribe(isolation, platform).arguments(["store-ordinary", case]).finish();
            assert_fault(&run, ["archive", "write", "archive"]);
            assert_eq!(run.stdout, "Ok(0)\n", "{run}");
        }
    }
}

fn only_the_owner_reaches_a_region(platform: Platform) {
    let cases = ["write-own", "descriptor", "write-theirs", "fill", "write-theirs", "probe"];
    let refused = "Err(Invalid) Err(Invalid)";
    let cases = cases.into_iter().chain(["address", "read-theirs"]);
    let said = ["Ok(())", refused, refused, "[Ok(10), Ok(0)]", "0"];
    assert_prints(scribe(NONE, platform).arguments(cases.clone()), &said);
    if platform.has_keys() {
        let run = scribe(SWITCHED, platform).arguments(cases).finish();
        assert_fault(&run, ["app", "read", "archive"]);
        assert_eq!(Vec::from_iter(run.stdout.lines()), said[..4], "{run}");
    }
}

fn logged_writes_reach_the_host_or_are_counted(platform: Platform) {
    let log = Log::new();
    let run = log.of(scribe(NONE, platform)).arguments(["logged", "flood"]);
    assert!(assert_prints(run, &["Ok(0)"; 2]).result["events_dropped"].is_null());
    let watched = |offset, bytes: String| json!(["archive", "archive::WATCHED", offset, bytes]);
    let mut expected = vec![watched(7, "6869".into())];
    expected.extend((0..4).map(|part| watched(10 + part * 1024, "ab".repeat(1024))));
    expected.push(json!(["archive", "#1", 1, "01"]));
    // These are several times what the log holds.
    expected.extend((0..1000).map(|count| watched(0, format!("{count:04x}"))));
    assert_eq!(log.select("write", &["by", "region", "offset", "bytes"]), expected);
    assert_eq!(log.select("allocate", &["region", "size"]), [json!(["#1", 4])]);
    assert_eq!(log.select("free", &["region"]), [json!(["#1"])]);
    assert_eq!(log.entries().len(), expected.len() + 2);

    let unheard = assert_prints(scribe(NONE, platform).arguments(["flood"]), &["Ok(0)"]);
    let dropped = unheard.result["events_dropped"].as_u64().unwrap();
    assert!((500..1000).contains(&dropped), "{unheard}");
}

fn a_restart_keeps_what_is_declared_and_frees_the_rest(platform: Platform) {
    if platform.has_keys() {
        let run = scribe(SWITCHED, platform).set("compartment.archive.on-fault=restart");
        let run = run.arguments(["fill", "probe", "store-declared", "kept", "probe"]);
        assert_prints(run, &["[Ok(10), Ok(0)]", "Err(Crashed)", "Ok(0)", "[Ok(21), Ok(21)]"]);
    }
}

fn a_checkpoint_keeps_regions_and_their_policies(platform: Platform) {
    let isolation = isolations(platform).last().unwrap();
    let cases = ["logged", "fill", "wait", "kept", "probe", "store-declared"];
    let mut guest = scribe(isolation, platform).arguments(cases).start();
    guest.wait_for("waiting\n");
    let log = Log::new();
    let (file, id) = (log.0.path().join("saved"), guest.processes()[0].to_string());
    output(tool().args(["checkpoint", "--stop", "--pid", &id]).arg(&file));
    guest.finish().assert_ending(0, "launcher", "checkpoint");

    let run = log.of(Run::restore(&file)).finish();
    assert_eq!(run.stdout, "Ok(0)\n[Ok(10), Ok(0)]\n", "{run}");
    assert_fault(&run, ["archive", "write", "archive"]);
    assert_eq!(log.select("write", &["bytes"])[0], json!(["6869"]));
}

#[test]
fn audit_lists_a_policy_as_trusted() {
    let report = scribe(NONE, Platform::Linux).verb("audit", &[]);
    let text = String::from_utf8_lossy(&report.stdout);
    assert!(text.contains("The policy `rising` of `archive` runs in the monitor"), "{report:?}");
}

#[test]
fn check_refuses_a_wrong_manifest() {
    for (table, cause) in [
        ("pool = \"5MiB\"", "to 4 MiB"),
        ("policies.\"a b\" = \".\"", "a policy's name is an identifier"),
        ("policies.lost = \"src\"", "is not a folder with a Cargo.toml"),
        ("size = 1", "size"),
    ] {
        let manifest =
            format!("[package]\nname = \"own\"\n[package.metadata.caisson.protected]\n{table}\n");
        let run = Run::profile("app.path = \"own\"", Platform::Linux);
        let run = run.file("own/Cargo.toml", &manifest).file("own/src/lib.rs", "");
        let refusal = run.verb("check", &[]);
        let said = String::from_utf8_lossy(&refusal.stderr);
        assert!(!refusal.status.success() && said.contains(cause), "{refusal:?}");
    }
}

//! The gate fuzzer finds nothing in the shipped components, and finds the bugs that were planted.

use std::fs;
use std::process::Stdio;

use harness::{Platform, alone, folder, root, tool};
use serde_json::Value;

const CALLS: u64 = 5000;

/// The exit status and the campaigns of `fuzz`.
fn fuzz(arguments: &[&str]) -> (i32, Vec<Value>) {
    alone();
    let mut command = tool();
    command.args(["fuzz", "--json", "--calls", &CALLS.to_string()]).args(arguments);
    let output = command.stdin(Stdio::null()).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    let campaigns = report["campaigns"].as_array().cloned();
    let campaigns =
        campaigns.unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    (output.status.code().unwrap(), campaigns)
}

fn fuzz_planted(arguments: &[&str]) -> (i32, Value) {
    let profile = folder().join("apps/credulous/caisson.toml");
    let (status, mut campaigns) =
        fuzz(&[&["--profile", profile.to_str().unwrap()], arguments].concat());
    assert_eq!(campaigns.len(), 1);
    (status, campaigns.remove(0))
}

fn total(campaign: &Value, count: &str) -> u64 {
    let gates = campaign["gates"].as_object().unwrap();
    gates.values().map(|tally| tally[count].as_u64().unwrap()).sum()
}

#[test]
fn every_shipped_component_survives_both_roles() {
    if !Platform::Linux.has_keys() || !Platform::Linux.has_network() {
        return;
    }
    let (status, campaigns) = fuzz(&[]);
    for campaign in &campaigns {
        assert!(campaign["failure"].is_null(), "{campaign:#}");
        assert_eq!(total(campaign, "sent"), CALLS, "{campaign:#}");
        assert!(total(campaign, "let_through") > CALLS / 2, "{campaign:#}");
        if campaign["hostile"] == "callee" {
            assert!(total(campaign, "refused") > 0, "{campaign:#}");
            continue;
        }
        // Only through `posix` can a caller end the application, which is itself.
        assert!(campaign["cut_short"] == 0 || campaign["component"] == "posix", "{campaign:#}");
        for (gate, tally) in campaign["gates"].as_object().unwrap() {
            assert!(tally["let_through"] != 0 || tally["limit"].is_string(), "{gate}: {tally}");
        }
    }
    let shipped = fs::read_dir(root().join("crates/os")).unwrap().count();
    assert_eq!((status, campaigns.len()), (0, 2 * shipped));
}

#[test]
fn a_callee_that_trusts_an_index_is_found_again_from_its_seed() {
    if !Platform::Linux.has_keys() {
        return;
    }
    let (status, campaign) = fuzz_planted(&["--role", "caller", "--seed", "7"]);
    let failure = &campaign["failure"];
    assert_eq!((status, &failure["gate"]), (1, &"letter".into()), "{campaign:#}");
    assert!(failure["what"].as_str().unwrap().contains("index out of bounds"), "{failure:#}");
    assert_eq!((&failure["seed"], &failure["call"]), (&7.into(), &total(&campaign, "sent").into()));
    assert_eq!(campaign["gates"]["spin"]["limit"], "not called: it never returns");
    assert_eq!(fuzz_planted(&["--role", "caller", "--seed", "7"]).1["gates"], campaign["gates"]);
}

#[test]
fn a_caller_that_trusts_a_length_is_found_and_one_that_checks_it_is_not() {
    if !Platform::Linux.has_keys() {
        return;
    }
    let (status, campaign) = fuzz_planted(&["--role", "callee"]);
    let failure = &campaign["failure"];
    assert_eq!((status, &failure["gate"]), (1, &"greet".into()), "{campaign:#}");
    assert!(failure["what"].as_str().unwrap().contains("out of range"), "{failure:#}");

    let (status, campaign) = fuzz_planted(&["--role", "callee", "--set", "app.args=wary"]);
    assert_eq!((status, total(&campaign, "sent")), (0, CALLS), "{campaign:#}");
    assert!((1..CALLS).contains(&total(&campaign, "refused")), "{campaign:#}");
}

#[test]
fn a_component_that_a_profile_puts_in_a_vm_is_fuzzed_like_any_other() {
    if !Platform::Linux.has_keys() {
        return;
    }
    let placing = ["compartment.alone.components=careless", "compartment.alone.isolation=ept"];
    let (status, campaign) = fuzz_planted(&[
        "--role", "caller", "--seed", "7", "--set", placing[0], "--set", placing[1],
    ]);
    assert_eq!((status, &campaign["failure"]["gate"]), (1, &"letter".into()), "{campaign:#}");
}

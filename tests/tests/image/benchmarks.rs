//! The benchmarks that run a peer, each with one round of small samples. No figure is judged.

use harness::{Platform, not_run, output, tool};
use serde_json::Value;

/// Checks that the row `name` was compared with `baseline` and judged against a target.
#[track_caller]
fn assert_compares(arguments: &[&str], name: &str, baseline: &str) -> Value {
    let report = output(tool().args(["bench", "--quick", "--json"]).args(arguments));
    let report: Value = serde_json::from_str(&report).unwrap();
    let tables = report["tables"].as_array().unwrap();
    let mut rows = tables.iter().flat_map(|table| table["rows"].as_array().unwrap());
    let row = rows.find(|row| row["name"] == name).unwrap_or_else(|| panic!("{report:#}"));
    assert_eq!(row["baseline"], baseline);
    assert!(row["ratio"]["median"].as_f64().unwrap() > 0.0 && row["met"].is_boolean(), "{row}");
    report
}

fn has_walls_and_network() -> bool {
    Platform::Linux.has_keys() && Platform::Linux.has_network()
}

#[test]
fn redis_is_compared_with_the_hosts() {
    if has_walls_and_network() {
        assert_compares(&["redis-native"], "SET 1, redis-mpk3", "SET 1, native, on loopback");
    }
}

#[test]
fn nginx_is_compared_with_the_hosts() {
    if has_walls_and_network() {
        assert_compares(&["nginx-native"], "sendfile, nginx-mpk", "sendfile, native, on loopback");
    }
}

#[test]
fn a_result_without_keys_says_so() {
    if Platform::Linux.has_network() {
        let arguments = ["iperf-native", "--without-keys"];
        let report = assert_compares(&arguments, "iperf-mpk", "native, over veth");
        assert_eq!(report["machine"]["without_keys"], true);
    }
}

#[test]
fn a_boot_is_compared_with_an_empty_guests_and_with_linuxs() {
    if std::env::var_os("CAISSON_SLOW_TESTS").is_none() {
        return not_run("it fetches and boots a Linux; set CAISSON_SLOW_TESTS");
    }
    // A benchmark's guest is on a TAP device on `qemu` too.
    if Platform::Qemu.has_keys() && Platform::Linux.has_network() {
        assert_compares(&["boot"], "redis-mpk", "a guest that exits at once");
    }
}

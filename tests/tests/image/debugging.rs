//! `--gdb` and `--stats`, as someone uses them on a project of their own.

use std::process::Command;

use harness::{Guest, Platform, Run, output};
use rustix::process::{Pid, Signal, kill_process};

use crate::examples::example;

harness::on_each_platform!(
    a_debugger_traces_a_call_back_through_each_kind_of_gate,
    the_bytes_that_cross_a_wall_are_counted,
    each_vm_can_be_debugged,
);

/// Runs GDB as the next advice says, with these commands.
fn debug(guest: &mut Guest, commands: &[&str]) -> String {
    guest.wait_for_diagnostic("attach with: ");
    let advice = guest.wait_for_diagnostic("\n");
    let mut gdb = Command::new("sh");
    gdb.args(["-c", &format!("timeout 120 {advice} -nx -batch \"$@\" 2>&1"), "sh"]);
    output(gdb.args(commands.iter().chain(&["detach"]).flat_map(|command| ["-ex", command])))
}

/// Linux leaves a process as stopped as the debugger found it.
fn resume(guest: &Guest) {
    for &id in &guest.processes()[1..] {
        let _ = kill_process(Pid::from_raw(id as i32).unwrap(), Signal::CONT);
    }
}

fn summing(isolation: &str, platform: Platform) -> Run {
    example("05-c-program", platform).set(&format!("compartment.numbers.isolation={isolation}"))
}

fn a_debugger_traces_a_call_back_through_each_kind_of_gate(platform: Platform) {
    let walls: &[_] =
        if platform.has_keys() { &["mpk-shared-stack", "mpk-switched-stack"] } else { &[] };
    // The program is C, so even a call with no wall changes stacks.
    for isolation in ["none"].iter().chain(walls) {
        let mut guest = summing(isolation, platform).options(["--gdb"]).start();
        let commands = ["break stats::summarize::gate_entry", "continue", "backtrace", "list"];
        let shown = debug(&mut guest, &commands);
        let frames = [
            "#0  stats::summarize::gate_entry",
            "-- gate stats::summarize, from app to numbers --",
            " main (count=",
            "pub fn summarize(samples",
        ];
        let places = frames.map(|it| shown.rfind(it).unwrap_or_else(|| panic!("no {it}: {shown}")));
        assert!(places.is_sorted(), "{isolation}: {shown}");
        resume(&guest);
        assert_eq!(guest.finish().assert_status(0).stdout, "mean 4, largest 7\n");
    }
}

fn each_vm_can_be_debugged(platform: Platform) {
    let mut guest = summing("ept", platform).options(["--gdb"]).start();
    guest.wait_for_diagnostic("attach with: ");
    let first = guest.wait_for_diagnostic("\n");
    guest.wait_for_diagnostic("the VM of `numbers` is running");
    let shown = debug(&mut guest, &["list stats::summarize::gate_entry"]);
    assert!(shown.contains("fn summarize("), "{shown}");
    output(Command::new("sh").args(["-c", &format!("{first} -nx -batch -ex detach")]));
    resume(&guest);
    assert_eq!(guest.finish().assert_status(0).stdout, "mean 4, largest 7\n");
}

fn the_bytes_that_cross_a_wall_are_counted(platform: Platform) {
    let copied = |isolation, samples: usize| {
        let run = summing(isolation, platform).options(["--stats"]);
        let run = run.arguments(vec!["1"; samples]).finish();
        let rows = run.assert_status(0).result["copied"].as_array().cloned().unwrap_or_default();
        let rows = rows.iter().filter(|row| row["caller"] == "app" && row["callee"] == "numbers");
        let bytes = rows.map(|row| row["bytes"].as_u64().unwrap()).sum::<u64>();
        let mut lines = run.stderr.lines().map(|line| Vec::from_iter(line.split_whitespace()));
        let edge = lines.find(|it| it.starts_with(&["app", "numbers", isolation, "1"]));
        assert_eq!(edge.unwrap_or_else(|| panic!("{run}"))[5], bytes.to_string());
        bytes
    };
    assert_eq!(copied("none", 100), 0);
    for isolation in ["ept"].into_iter().chain(platform.has_keys().then_some("mpk-switched-stack"))
    {
        assert_eq!(copied(isolation, 101) - copied(isolation, 1), 100 * size_of::<f64>() as u64);
    }
}

//! The options of `run`, its standard streams and its signals.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;

use harness::{Guest, Platform, Run, output, wait_until};
use rustix::process::{Pid, Signal, kill_process};

harness::on_each_platform!(
    standard_input_passes_through_to_its_end,
    the_environment_holds_the_profiles_variables_and_the_options_only,
    a_timeout_ends_a_guest_that_spins_or_ignores_it,
    sigint_and_sigterm_become_the_guests_sigterm,
    a_second_signal_kills_the_guest,
    nothing_outlives_a_launcher_that_is_killed,
    an_image_that_dies_with_no_report_fails,
    trace_logs_system_calls,
    stats_count_crossings_and_heaps,
    a_debugger_can_attach_before_the_first_instruction,
);

fn process(platform: Platform, action: &str) -> Run {
    Run::program("process.c", platform).arguments([action])
}

fn standard_input_passes_through_to_its_end(platform: Platform) {
    let text: String = (0..100_000).map(|line| format!("{line}\0é\r\n")).collect();
    let mut guest = process(platform, "copy").start();
    guest.write_input(text.as_bytes());
    let run = guest.finish();
    run.assert_status(0);
    assert!(run.stdout == text, "{} of {} bytes came back\n{run}", run.stdout.len(), text.len());

    assert_eq!(process(platform, "copy").finish().assert_status(0).stdout, "");
}

fn the_environment_holds_the_profiles_variables_and_the_options_only(platform: Platform) {
    let run = process(platform, "environment")
        .set("app.env.KEPT=profile")
        .set("app.env.REPLACED=profile")
        .options(["--env", "REPLACED=a, b=c", "--env", "EMPTY="])
        .tool_variable("SECRET", "of the host")
        .finish();
    assert_eq!(run.assert_status(0).stdout, "KEPT=profile\nREPLACED=a, b=c\nEMPTY=\n");
}

fn a_timeout_ends_a_guest_that_spins_or_ignores_it(platform: Platform) {
    for action in ["spin", "linger"] {
        let run = process(platform, action).timeout_seconds(2).finish();
        run.assert_ending(124, "timeout", "timeout").assert_says("--timeout");
    }
}

fn sigint_and_sigterm_become_the_guests_sigterm(platform: Platform) {
    for signal in [Signal::INT, Signal::TERM] {
        let mut guest = process(platform, "handle").start();
        guest.wait_for("waiting");
        guest.signal(signal);
        guest.wait_for("handled");
        guest.finish().assert_ending(0, "application", "exit");
    }
    let mut guest = process(platform, "spin").start();
    guest.wait_for("spinning");
    guest.terminate().assert_ending(143, "application", "signal");
}

fn a_second_signal_kills_the_guest(platform: Platform) {
    let mut guest = process(platform, "linger").start();
    guest.wait_for("waiting");
    guest.signal(Signal::INT);
    guest.wait_for("handled");
    // Signals that come very close together count as one.
    wait_until(|| {
        guest.signal(Signal::INT);
        std::thread::sleep(std::time::Duration::from_millis(100));
        guest.has_ended().then_some(()).ok_or("the run goes on")
    });
    guest.finish().assert_ending(137, "launcher", "killed");
}

fn nothing_outlives_a_launcher_that_is_killed(platform: Platform) {
    if !platform.has_network() {
        return;
    }
    let port = harness::free_port();
    let temporary = tempfile::tempdir().unwrap();
    let run = process(platform, "spin").port(port, 7).tool_variable("TMPDIR", temporary.path());
    let mut guest = run.start();
    guest.wait_for("spinning");
    let processes = guest.processes();
    assert!(processes.len() > 1, "the guest is among {processes:?}");

    guest.signal(Signal::KILL);
    for id in processes {
        // A zombie is only waiting for its new parent to notice it.
        wait_until(|| Guest::state_of(id).filter(|state| state != "Z").map_or(Ok(()), Err));
    }
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).expect("the port is free again");
    assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
    assert_eq!(fs::read_dir(guest.folder()).unwrap().count(), 1, "only the profile is there");
}

fn an_image_that_dies_with_no_report_fails(platform: Platform) {
    let mut guest = process(platform, "spin").start();
    guest.wait_for("spinning");
    // QEMU exits with status 0 at SIGTERM.
    let signal = if platform == Platform::Qemu { Signal::TERM } else { Signal::KILL };
    for &id in &guest.processes()[1..] {
        // The launcher may have ended the others by now.
        let _ = kill_process(Pid::from_raw(id as i32).unwrap(), signal);
    }
    guest.finish().assert_ending(125, "launcher", "no-report").assert_says("no report");
}

fn trace_logs_system_calls(platform: Platform) {
    let quiet = process(platform, "exit").finish();
    assert!(!quiet.assert_status(0).stderr.contains("set_tid_address("), "{quiet}");
    process(platform, "exit")
        .options(["--trace"])
        .finish()
        .assert_status(0)
        .assert_says("set_tid_address(");
}

fn stats_count_crossings_and_heaps(platform: Platform) {
    let count = |arguments: &[&str]| {
        let options = ["--stats", "--requests", "1"];
        let run = Run::shipped("hello", platform).options(options).arguments(arguments).finish();
        run.assert_status(0).assert_says("crossings").assert_says("peak bytes");
        let rows = |key: &str| run.result[key].as_array().unwrap_or_else(|| panic!("{run}")).iter();
        let heap = rows("heaps").find(|heap| heap["compartment"] == "app").unwrap();
        assert!(heap["peak_bytes"].as_u64().unwrap() > 0, "{run}");
        let all: u64 = rows("crossings").map(|row| row["count"].as_u64().unwrap()).sum();
        run.assert_says("per request").assert_says(&format!(" {all}.000"));
        let from_app = rows("crossings").filter(|row| row["caller"] == "app");
        from_app.map(|row| row["count"].as_u64().unwrap()).sum::<u64>()
    };
    // Each argument is one more write to the console.
    assert_eq!(count(&["1", "2", "3", "4"]), count(&["1"]) + 3);
}

fn a_debugger_can_attach_before_the_first_instruction(platform: Platform) {
    let mut guest = Run::shipped("hello", platform).options(["--gdb"]).start();
    guest.wait_for_diagnostic("attach with: ");
    let advice = guest.wait_for_diagnostic("\n");
    assert!(!guest.has_ended());
    let script = format!("{advice} -nx -batch -ex 'info registers rip' -ex detach");
    let shown = output(Command::new("sh").args(["-c", &script]));
    assert!(shown.contains("rip"), "{shown}");
    // Linux leaves a process as stopped as the debugger found it.
    for &id in &guest.processes()[1..] {
        let _ = kill_process(Pid::from_raw(id as i32).unwrap(), Signal::CONT);
    }
    assert_eq!(guest.finish().assert_status(0).stdout, "Hello from Caisson!\n");
}

#[test]
fn a_taken_port_is_named_before_any_build() {
    let holder = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = holder.local_addr().unwrap().port();
    let run = Run::profile(r#"app.sources = ["main.c"]"#, Platform::Qemu);
    let run = run.file("main.c", "#error this is never compiled").port(port, 7).finish();
    run.assert_status(125).assert_says(&format!("port {port} on 127.0.0.1 is already in use"));
}

#[test]
fn an_mpk_image_refuses_a_cpu_without_keys() {
    let hello = || Run::shipped("hello", Platform::Qemu).options(["--accel", "tcg"]);
    let walled = || hello().set("compartment.app.isolation=mpk-switched-stack");
    let without_keys = |run: Run| run.tool_variable("CAISSON_QEMU_CPU", "max,-pku").finish();

    let refused = without_keys(walled());
    refused.assert_ending(125, "monitor", "refused").assert_says("protection keys");
    assert_eq!(refused.stdout, "");
    walled().finish().assert_status(0);
    without_keys(hello()).assert_status(0);
}

//! A system of several VMs starts, stops and recovers as one.

use std::fs;
use std::io::{self, Read, Write};
use std::process::Command;
use std::thread;
use std::time::Duration;

use harness::redis::{self, Client, Reply};
use harness::{Guest, Platform, Run, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

harness::on_each_platform!(
    the_vms_connect_in_either_order_and_their_statistics_are_merged,
    a_vm_that_is_stopped_or_killed_in_mid_call_gives_an_error_and_is_rebooted,
    with_halt_a_vm_that_crashes_or_is_lost_ends_the_run,
    a_vm_that_keeps_crashing_runs_out_of_restarts,
    signals_reach_every_vm_and_none_is_left_behind,
    an_image_refuses_to_start_without_its_links,
    the_console_can_be_in_a_vm_of_its_own,
    redis_keeps_its_keys_and_its_port_while_its_network_reboots,
    an_idle_system_rests_and_each_vm_has_only_what_is_its_own,
);

/// `caller` calls `fragile`, which calls `steady` in the application's VM.
const PROFILE: &str = r#"
    app.path = "{tests}/apps/caller"
    machine.memory = "64MiB"
    compartment.fragile = { components = ["fragile"], isolation = "ept" }
"#;

const RESTART: &str = "compartment.fragile.on-fault=restart";
/// No call that is being served takes this long, even on a busy host.
const TIMED: &str = "compartment.fragile.call-timeout=3s";
const IDLE: Duration = Duration::from_secs(10);

fn caller(platform: Platform, action: &str) -> Run {
    Run::profile(PROFILE, platform).arguments([action]).timeout_seconds(90)
}

/// Starts a run, and gives it once its first call has been answered.
fn started(run: Run) -> Guest {
    let mut guest = run.start();
    guest.wait_for("fresh\n");
    guest
}

/// The process of the VM with this name.
fn vm(guest: &Guest, name: &str) -> u32 {
    let label = format!("caisson-vm-{name}");
    let is_named = |id: &u32| {
        let words = fs::read_to_string(format!("/proc/{id}/cmdline")).unwrap_or_default();
        words.split('\0').any(|word| word == label)
    };
    wait_until(|| guest.processes().into_iter().find(is_named).ok_or(&label))
}

fn send(process: u32, signal: Signal) {
    kill_process(Pid::from_raw(process as i32).unwrap(), signal).unwrap();
}

fn the_vms_connect_in_either_order_and_their_statistics_are_merged(platform: Platform) {
    for order in ["", "reverse"] {
        let run = caller(platform, "once").tool_variable("CAISSON_VM_ORDER", order);
        let run = run.options(["--stats"]).finish();
        assert_eq!(run.assert_ending(0, "application", "exit").stdout, "fresh\n");
        assert!(run.stderr.matches("no KVM").count() <= 1, "{run}");
        for (table, column) in [("crossings", "caller"), ("heaps", "compartment")] {
            let rows = run.result[table].as_array().unwrap();
            let has = |name| rows.iter().any(|row| row[column] == name);
            assert!(has("app") && has("fragile"), "{run}");
        }
    }
    let run = caller(platform, "once").tool_variable("CAISSON_VM_ORDER", "backwards").finish();
    run.assert_status(2).assert_says("`reverse`");
}

fn a_vm_that_is_stopped_or_killed_in_mid_call_gives_an_error_and_is_rebooted(platform: Platform) {
    let run = || caller(platform, "persist").set(RESTART);
    for (run, signal, words) in [
        (run().set(TIMED), Signal::STOP, "call timeout in fragile"),
        (run(), Signal::KILL, "fault in fragile: its VM died with no report"),
    ] {
        let guest = started(run);
        let first_life = vm(&guest, "fragile");
        send(first_life, signal);
        let run = guest.finish();
        run.assert_ending(0, "application", "exit").assert_says(words);
        assert_eq!(run.stdout, "fresh\na call failed\nfresh\n", "{run}");
        assert_eq!(run.result["restarts"], json!({ "fragile": 1 }), "{run}");
        assert_eq!(Guest::state_of(first_life), None);
    }
}

fn with_halt_a_vm_that_crashes_or_is_lost_ends_the_run(platform: Platform) {
    // The application exits as soon as its call fails.
    let run = caller(platform, "panic").finish();
    run.assert_ending(70, "monitor", "panic").assert_says("panic in fragile");
    assert_eq!(run.result["compartment"], "fragile", "{run}");
    run.assert_says("backtrace 1, in fragile").assert_says("fragile::fail at ");

    let signalled = |run, signal| {
        let guest = started(run);
        send(vm(&guest, "fragile"), signal);
        guest.finish()
    };
    for (run, kind) in [
        (caller(platform, "rest").options(["--inject-fault", "fragile:0.2"]).finish(), "injected"),
        (signalled(caller(platform, "persist").set(TIMED), Signal::STOP), "timeout"),
        (signalled(caller(platform, "persist"), Signal::KILL), "lost"),
        (signalled(caller(platform, "persist"), Signal::TERM), "lost"),
    ] {
        run.assert_ending(70, "monitor", "fault");
        assert_eq!([&run.result["fault"], &run.result["compartment"]], [kind, "fragile"], "{run}");
        assert!(run.result["restarts"].is_null(), "{run}");
    }
}

fn a_vm_that_keeps_crashing_runs_out_of_restarts(platform: Platform) {
    let run = caller(platform, "loop").set(RESTART).set("compartment.fragile.max-restarts=1");
    let run = run.finish();
    run.assert_ending(70, "monitor", "panic").assert_says("fragile is past max-restarts = 1");
    // A busy host can hold a VM up for long enough to end one loop and begin another.
    assert!(run.result["restarts"]["fragile"].as_u64() >= Some(1), "{run}");
    run.assert_says("restarting fragile").assert_says("backtrace 2, in fragile");
}

fn signals_reach_every_vm_and_none_is_left_behind(platform: Platform) {
    let guest = started(caller(platform, "rest"));
    let (tool, vms) = (guest.processes()[0], ["app", "fragile"].map(|name| vm(&guest, name)));
    let await_stopped = |wanted: bool| {
        for id in [tool, vms[0], vms[1]] {
            let is_stopped = || Guest::state_of(id).unwrap() == "T";
            wait_until(|| (is_stopped() == wanted).then_some(()).ok_or(id));
        }
    };
    guest.signal(Signal::TSTP);
    await_stopped(true);
    guest.signal(Signal::CONT);
    await_stopped(false);
    guest.terminate().assert_ending(143, "application", "signal");
    assert_eq!(vms.map(Guest::state_of), [None, None]);

    let guest = started(caller(platform, "rest"));
    let processes = guest.processes();
    guest.signal(Signal::KILL);
    for id in processes {
        // A zombie is only waiting for its new parent to notice it.
        wait_until(|| Guest::state_of(id).filter(|state| state != "Z").map_or(Ok(()), Err));
    }

    let run = caller(platform, "persist").timeout_seconds(2).finish();
    run.assert_ending(124, "timeout", "timeout");
}

fn an_image_refuses_to_start_without_its_links(platform: Platform) {
    let run = caller(platform, "once");
    let images = run.images();
    assert_eq!(images.len(), 2);
    for (image, peer) in images.iter().zip(["fragile", "app"]) {
        let (mut boot, desk) =
            (Command::new(env!("CARGO_BIN_EXE_boot")), tempfile::tempdir().unwrap());
        let result = desk.path().join("result.json");
        boot.arg(platform.name()).args([image, &result]).arg("alone");
        let run = Guest::start(boot, desk, result).finish();
        run.assert_ending(125, "monitor", "refused").assert_says("one VM of several");
        run.assert_says(&format!("to `{peer}`"));
    }
}

fn the_console_can_be_in_a_vm_of_its_own(platform: Platform) {
    let text: String = (0..20_000).map(|line| format!("{line}\0é\r\n")).collect();
    let run = caller(platform, "copy").set(r#"compartment.terminal.components=["console"]"#);
    let run = run.set("compartment.terminal.isolation=ept");
    let mut guest = started(run.tool_variable("CAISSON_VM_ORDER", "reverse"));
    assert_ne!(vm(&guest, "terminal"), vm(&guest, "app"));
    for line in ["first\n", "second\n"] {
        guest.write_input(line.as_bytes());
        guest.wait_for(line);
    }
    guest.write_input(text.as_bytes());
    let run = guest.finish();
    run.assert_ending(0, "application", "exit");
    let whole = format!("fresh\nfirst\nsecond\n{text}");
    assert!(run.stdout == whole, "{} of {} bytes came back\n{run}", run.stdout.len(), whole.len());
}

fn redis_keeps_its_keys_and_its_port_while_its_network_reboots(platform: Platform) {
    if !platform.has_network() {
        return;
    }
    let run = Run::shipped("redis-ept", platform).set("compartment.network.on-fault=restart");
    let (mut guest, port) = redis::start(run);
    for round in 1..=3 {
        // A connection that is made before Redis has its listener back is reset.
        wait_until(|| ping(port));
        assert_eq!(Client::connect(port).call("INCR rounds"), Reply::Integer(round));
        if round < 3 {
            send(vm(&guest, "network"), Signal::KILL);
            guest.wait_for_diagnostic("restarting network");
        }
    }
    let run = guest.terminate();
    run.assert_ending(0, "application", "exit");
    assert_eq!(run.result["restarts"], json!({ "network": 2 }), "{run}");
}

fn ping(port: u16) -> io::Result<()> {
    let mut client = harness::connect(port)?;
    client.set_read_timeout(Some(Duration::from_secs(5)))?;
    client.write_all(b"PING\r\n")?;
    client.read_exact(&mut [0; b"+PONG\r\n".len()])
}

/// What each of a process's descriptors leads to, and the settings among them.
fn belongings(process: u32) -> (Vec<String>, String) {
    let (mut targets, mut settings) = (Vec::new(), String::new());
    for path in fs::read_dir(format!("/proc/{process}/fd")).unwrap().map(|it| it.unwrap().path()) {
        let target = fs::read_link(&path).unwrap_or_default().to_string_lossy().into_owned();
        if target.contains("caisson-settings") {
            settings = fs::read_to_string(path).unwrap();
        }
        targets.push(target);
    }
    (targets, settings)
}

fn an_idle_system_rests_and_each_vm_has_only_what_is_its_own(platform: Platform) {
    if !Platform::Linux.has_network() {
        return;
    }
    let data = tempfile::Builder::new().prefix("caisson data, ").tempdir().unwrap();
    let mount = format!("{}:/data", data.path().display());
    let run = Run::shipped("redis-ept", platform);
    let run = run.options(["--env", "TOKEN=hunter2", "--mount", &mount]);
    // Redis's own housekeeping is work, and not idling.
    let arguments =
        ["--save", "", "--protected-mode", "no", "--hz", "1", "--dbfilename", "hunter3"];
    let (mut guest, port) = redis::start(run.arguments(arguments));
    let mut client = Client::connect(port);
    assert_eq!(client.call("PING"), Reply::text("PONG"));

    let output = fs::read_link(format!("/proc/{}/fd/1", guest.processes()[0])).unwrap();
    let has = |name| {
        let (targets, settings) = belongings(vm(&guest, name));
        assert!(settings.contains("address=10.0.2.15/24\0"), "{settings:?}");
        let holds = |part: &str| targets.iter().any(|target| target.contains(part));
        // Only a process on `linux` is given the stream itself, and a folder on a mount of its own.
        let files = holds("caisson data, ") || holds("landlock");
        let console = holds(output.to_str().unwrap());
        [settings.contains("hunter2"), settings.contains("hunter3"), files, console, holds("/tun")]
    };
    assert_eq!(has("app"), [true, true, true, platform == Platform::Linux, false]);
    assert_eq!(has("network"), [false, false, false, false, true]);

    guest.close_input();
    let before = guest.cpu_time();
    thread::sleep(IDLE);
    let used = guest.cpu_time() - before;
    assert!(used < IDLE / 50, "{used:?} of CPU time went on {IDLE:?} of nothing");
    assert_eq!(client.call("PING"), Reply::text("PONG"));
    guest.terminate().assert_ending(0, "application", "exit");
}

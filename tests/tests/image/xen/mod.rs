//! Images run as domains of a nested Xen. Each run boots a dom0, so each checks several things.

mod dom0;

use std::fs;
use std::io::{self, Read, Write};
use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use harness::redis::{self, Client, Reply};
use harness::{Guest, Platform, Run, output, wait_until};
use rustix::process::Signal;
use serde_json::json;

use crate::layout::{NONE, SWITCHED, apart};
use crate::protected::Log;

/// Dom0 takes its time from a clock that counts whole seconds, and Xen from dom0.
const WALL_CLOCK_ERROR: Duration = Duration::from_secs(5);
const REQUESTS: u32 = 200;

/// `caller` calls `fragile`, which is in a domain of its own and calls back.
const TWO_DOMAINS: &str = r#"
    app.path = "{tests}/apps/caller"
    machine.memory = "64MiB"
    compartment.fragile = { components = ["fragile"], isolation = "ept", on-fault = "restart" }
"#;

fn shipped(profile: &str) -> Run {
    Run::shipped(profile, Platform::Qemu).on_xen().timeout_seconds(600)
}

#[test]
fn redis_serves_and_keeps_time() {
    let log = Log::new();
    let (guest, port) = redis::start(log.of(shipped("redis")));
    redis_tools_are_answered(port);

    let mut client = Client::connect(port);
    let before = SystemTime::now();
    let Reply::List(time) = client.call("TIME") else { panic!("TIME gives a list") };
    let Reply::Text(seconds) = &time[0] else { panic!("TIME gives text") };
    let time = UNIX_EPOCH + Duration::from_secs(str::from_utf8(seconds).unwrap().parse().unwrap());
    let hosts = before - WALL_CLOCK_ERROR..SystemTime::now() + WALL_CLOCK_ERROR;
    assert!(hosts.contains(&time), "{time:?} is not within {hosts:?}");
    // Nothing touches the key, so it is Redis's own timer that removes it.
    assert_eq!(client.call("SET brief 1 PX 200"), Reply::text("OK"));
    wait_until(|| (client.info("expired_keys") == 1).then_some(()).ok_or("nothing has expired"));
    // Only a forked child that has written the file clears the count.
    assert!(client.info("rdb_changes_since_last_save") > 0);
    assert_eq!(client.call("BGSAVE"), Reply::text("Background saving started"));
    wait_until(|| {
        (client.info("rdb_changes_since_last_save") == 0).then_some(()).ok_or("nothing is saved")
    });

    let run = guest.terminate();
    run.assert_ending(0, "application", "exit");
    assert!(run.stdout.contains("ready to exit"), "{run}");
    // Calls went through the protected table, and the child is in the log of the process list.
    assert!(log.entries().iter().any(|entry| entry["offset"] == 24), "{:?}", log.entries());
}

#[test]
fn redis_mpk_serves_and_nothing_outlives_its_launcher() {
    let temporary = tempfile::tempdir().unwrap();
    let (guest, port) =
        redis::start(shipped("redis-mpk").tool_variable("TMPDIR", temporary.path()));
    redis_tools_are_answered(port);

    let processes = guest.processes();
    assert!(processes.len() > 1, "QEMU is among {processes:?}");
    guest.signal(Signal::KILL);
    for id in processes {
        // A zombie is only waiting for its new parent to notice it.
        wait_until(|| Guest::state_of(id).filter(|state| state != "Z").map_or(Ok(()), Err));
    }
    assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
}

#[test]
fn redis_ept_serves_from_two_domains() {
    let (guest, port) = redis::start(shipped("redis-ept"));
    redis_tools_are_answered(port);
    let processes = guest.processes();
    guest.terminate().assert_ending(0, "application", "exit");
    assert!(processes.into_iter().all(|id| Guest::state_of(id).is_none()));
}

fn redis_tools_are_answered(port: u16) {
    let tool = |name: &str, words: &str| {
        let line = format!("300 {name} -h 127.0.0.1 -p {port} {words}");
        output(Command::new("timeout").args(line.split(' ')))
    };
    assert_eq!(tool("redis-cli", "set greeting hello"), "OK\n");
    assert_eq!(tool("redis-cli", "get greeting"), "hello\n");
    let table = tool("redis-benchmark", &format!("-n {REQUESTS} -c 10 -t set,get,incr --csv"));
    assert_eq!(table.lines().skip(1).count(), 3, "{table}");
    assert_eq!(tool("redis-cli", "get counter:__rand_int__"), format!("{REQUESTS}\n"));

    // This goes round each ring, and a frame that is lost or moved shows.
    let value: Vec<u8> = (0..1_u32 << 17).flat_map(u32::to_le_bytes).collect();
    let mut client = Client::connect(port);
    client.send([[&b"SET"[..], b"large", &value]]);
    assert_eq!(client.receive(), Reply::text("OK"));
    assert!(client.call("GET large") == Reply::Text(value), "the value has changed");
}

#[test]
fn redis_keeps_its_keys_and_its_port_while_its_network_domain_is_rebooted() {
    let run = shipped("redis-ept").set("compartment.network.on-fault=restart");
    let (mut guest, port) = redis::start(run.options(["--inject-fault", "network:10"]));
    let ask = |command: &str, reply: &str| -> io::Result<()> {
        let (mut client, mut answer) = (harness::connect(port)?, vec![0; reply.len()]);
        client.set_read_timeout(Some(Duration::from_secs(5)))?;
        client.write_all(command.as_bytes())?;
        client.read_exact(&mut answer)?;
        assert_eq!(answer, reply.as_bytes());
        Ok(())
    };
    wait_until(|| ask("SET kept 1\r\n", "+OK\r\n"));
    // On a busy host, the crash that is told of here may have come before the key.
    guest.wait_for_diagnostic("restarting network");
    wait_until(|| ask("EXISTS kept\r\n", ":1\r\n"));
    let run = guest.terminate();
    run.assert_ending(0, "application", "exit").assert_says("injected fault in network");
    assert!(run.result["restarts"]["network"].as_u64() >= Some(1), "{run}");
}

#[test]
fn standard_input_passes_between_domains_to_its_end() {
    // More than the console's window in either direction.
    let text: String = (0..13_000).map(|line| format!("{line}\0é\r\n\x03\x04")).collect();
    let run = Run::profile(TWO_DOMAINS, Platform::Qemu).on_xen().arguments(["copy"]);
    let mut guest = run.start();
    guest.write_input(text.as_bytes());
    let run = guest.finish();
    run.assert_ending(0, "application", "exit");
    let whole = format!("fresh\n{text}");
    assert!(run.stdout == whole, "{} of {} bytes came back\n{run}", run.stdout.len(), whole.len());
}

#[test]
fn a_wall_of_keys_is_enforced() {
    let read = |isolation| apart(isolation, Platform::Qemu).on_xen().arguments(["read", "heap"]);
    assert_eq!(read(NONE).finish().assert_status(0).stdout, "1111\n");

    let run = read(SWITCHED).finish();
    run.assert_ending(70, "monitor", "fault").assert_says("protection key fault in server");
    let facts = ["fault", "compartment", "owner", "region"].map(|key| &run.result[key]);
    assert_eq!(json!(facts), json!(["key", "server", "client", "heap"]), "{run}");
    assert_eq!(run.stdout, "", "{run}");
}

#[test]
fn a_host_folder_is_refused_before_any_build() {
    let never_built = |mounts: &str, platform| {
        Run::profile(&format!("app.sources = [\"main.c\"]\n{mounts}"), platform)
            .file("main.c", "#error this is never compiled")
            .file("data/file", "")
    };
    let mounts = r#"mount = [{ guest = "/data", host = "data" }]"#;
    never_built(mounts, Platform::Qemu).check();
    let option = never_built("", Platform::Qemu).options(["--mount", "data:/data"]);
    for run in [never_built(mounts, Platform::Qemu), option] {
        let run = run.on_xen().finish();
        run.assert_status(2).assert_says("cannot mount a host folder at /data");
        run.assert_says("`embed`");
    }
}

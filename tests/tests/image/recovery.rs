//! Applications carry on while their network is crashed again and again.

use std::fs;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use harness::{Finished, Guest, Platform, Run, connect, redis, wait_until};

harness::on_each_platform!(
    sockets_come_back_and_connections_are_reset,
    a_waiting_client_is_reset_and_the_next_is_served,
    a_child_saves_through_restarts,
    redis_keeps_every_acknowledged_write_and_leaks_nothing,
);

const RESTART: &str = "restarting network";
/// A connection that a crash takes before it is accepted is not reset, so a client needs a timeout.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(3);
/// `redis-benchmark` exits or stalls at a reset. On a busy machine it takes a few crashes to start.
const LOAD_LIFE_CRASHES: usize = 3;
/// Each write sets the next bit of one value, so the writes themselves take no more memory.
const LEDGER_BYTES: usize = 512 << 10;
const CHUNK_BYTES: usize = 8 << 10;

fn can_run(platform: Platform) -> bool {
    platform.has_network() && platform.has_keys()
}

fn sockets_come_back_and_connections_are_reset(platform: Platform) {
    if !can_run(platform) {
        return;
    }
    let profile = r#"
        app.sources = ["{tests}/programs/recovery.c"]
        [compartment.network]
        components = ["net", "netdev"]
        isolation = "mpk-switched-stack"
        on-fault = "restart"
        max-restarts = 100
    "#;
    for (mode, injection) in [("steady", "network:0.06"), ("paused", "network:0.04")] {
        let run = Run::profile(profile, platform).options(["--inject-fault", injection]);
        run.arguments([mode]).timeout_seconds(90).finish().assert_status(0).assert_says(RESTART);
    }
}

/// A Redis client whose connection may fail at any moment.
struct Client(BufReader<TcpStream>);

impl Client {
    fn connect(port: u16) -> io::Result<Self> {
        let stream = connect(port)?;
        stream.set_read_timeout(Some(CLIENT_TIMEOUT))?;
        Ok(Self(BufReader::new(stream)))
    }

    /// Gives the bytes of a bulk reply, and the line of any other.
    fn call(&mut self, command: &str) -> io::Result<Vec<u8>> {
        self.0.get_mut().write_all(format!("{command}\r\n").as_bytes())?;
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        let line = line.strip_suffix("\r\n").ok_or(ErrorKind::UnexpectedEof)?;
        let Some(length) = line.strip_prefix('$') else { return Ok(line.into()) };
        let mut bytes = vec![0; length.parse().unwrap()];
        self.0.read_exact(&mut bytes)?;
        self.0.read_exact(&mut [0; 2]).map(|()| bytes)
    }
}

fn ask(port: u16, command: &str) -> Vec<u8> {
    wait_until(|| Client::connect(port)?.call(command))
}

fn info(port: u16, field: &str) -> u64 {
    let info = String::from_utf8(ask(port, "INFO")).unwrap();
    let value = info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.unwrap().parse().unwrap()
}

fn crashing_redis(platform: Platform, seconds: &str) -> Run {
    let options = ["--stats", "--inject-fault", &format!("network:{seconds}")];
    Run::shipped("redis-restart", platform).options(options).timeout_seconds(900)
}

fn a_waiting_client_is_reset_and_the_next_is_served(platform: Platform) {
    if !can_run(platform) {
        return;
    }
    for (address, bind) in [("10.0.2.15/24", "10.0.2.15"), ("dhcp", "*")] {
        let arguments =
            ["--save", "", "--protected-mode", "no", "--tcp-keepalive", "0", "--bind", bind];
        let run = crashing_redis(platform, "0.5").options(["--ip", address]).arguments(arguments);
        let (guest, port) = redis::start(run);
        for _ in 0..3 {
            // Once it is answered the client has nothing to send, and so nothing to send again.
            let mut client = wait_until(|| {
                let mut client = Client::connect(port)?;
                client.call("PING").map(|_| client.0.into_inner())
            });
            client.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
            let error = client.read(&mut [0]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ConnectionReset, "{address}");
        }
        guest.terminate().assert_ending(0, "application", "exit");
    }
}

fn a_child_saves_through_restarts(platform: Platform) {
    if !can_run(platform) {
        return;
    }
    let arguments = ["--save", "", "--protected-mode", "no", "--rdb-key-save-delay", "2000000"];
    let (mut guest, port) = redis::start(crashing_redis(platform, "0.5").arguments(arguments));
    ask(port, "SET key 1");
    ask(port, "BGSAVE");
    guest.wait_for("Background saving terminated with success");
    assert_eq!(ask(port, "GET key"), b"1");
    guest.terminate().assert_ending(0, "application", "exit").assert_says(RESTART);
}

#[derive(Default)]
struct Ledger {
    /// For each write that was sent, whether it was acknowledged.
    writes: Vec<bool>,
    connections_lost: usize,
}

impl Ledger {
    fn write_until(&mut self, port: u16, stop: &AtomicBool) {
        let goes_on = |sent: usize| sent < 8 * LEDGER_BYTES && !stop.load(Ordering::Relaxed);
        while goes_on(self.writes.len()) {
            let Ok(mut client) = Client::connect(port) else { continue };
            while goes_on(self.writes.len()) {
                let reply = client.call(&format!("SETBIT ledger {} 1", self.writes.len()));
                self.writes.push(reply.is_ok());
                let Ok(reply) = reply else {
                    self.connections_lost += 1;
                    break;
                };
                assert_eq!(reply, b":0");
            }
        }
    }

    fn assert_kept(&self, port: u16) {
        let starts = (0..self.writes.len().div_ceil(8)).step_by(CHUNK_BYTES);
        let chunk =
            |start| ask(port, &format!("GETRANGE ledger {start} {}", start + CHUNK_BYTES - 1));
        let bits: Vec<u8> = starts.flat_map(chunk).collect();
        for (number, _) in self.writes.iter().enumerate().filter(|(_, kept)| **kept) {
            assert!(bits[number / 8] & 0x80 >> (number % 8) != 0, "write {number} is lost");
        }
    }
}

/// Stops the writer even if the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

struct Benchmark(Child);

impl Benchmark {
    fn start(port: u16) -> Self {
        let mut command = Command::new("redis-benchmark");
        command.args(format!("-h 127.0.0.1 -p {port} -t set -r 50 -c 10 -P 4 -l -q").split(' '));
        Self(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Benchmark {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs `redis-benchmark` and the ledger's writer through this many more crashes, and waits until
/// Redis has let go of their connections.
fn endure(guest: &mut Guest, port: u16, ledger: &mut Ledger, crashes: usize) {
    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop = Stop(&stop);
        scope.spawn(|| ledger.write_until(port, &stop));
        let (mut load, mut age) = (Benchmark::start(port), 0);
        for _ in 0..crashes {
            guest.wait_for_diagnostic(RESTART);
            age += 1;
            if age == LOAD_LIFE_CRASHES || load.0.try_wait().unwrap().is_some() {
                (load, age) = (Benchmark::start(port), 0);
            }
        }
    });
    wait_until(|| (info(port, "connected_clients") == 1).then_some(()).ok_or("clients remain"));
}

/// The host's count for the process that holds the guest. It is the least of a few looks, since
/// the network's heap grows between one crash and the next.
fn resident_bytes(guest: &Guest) -> u64 {
    let status = format!("/proc/{}/status", guest.processes().last().unwrap());
    let look = |_| {
        thread::sleep(Duration::from_millis(40));
        let status = fs::read_to_string(&status).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
        line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() << 10
    };
    (0..10).map(look).min().unwrap()
}

fn heap_bytes(run: &Finished, compartment: &str) -> u64 {
    let mut heaps = run.result["heaps"].as_array().unwrap().iter();
    heaps.find(|heap| heap["compartment"] == compartment).unwrap()["live_bytes"].as_u64().unwrap()
}

fn redis_keeps_every_acknowledged_write_and_leaks_nothing(platform: Platform) {
    if !can_run(platform) {
        return;
    }
    let (warm_up, crashes, seconds) = match platform {
        Platform::Linux => (40, 1000, "0.06"),
        Platform::Qemu => (6, 30, "0.5"),
    };
    let start = || {
        let (mut guest, port) = redis::start(crashing_redis(platform, seconds));
        ask(port, &format!("SETRANGE ledger {LEDGER_BYTES} x"));
        let mut ledger = Ledger::default();
        endure(&mut guest, port, &mut ledger, warm_up);
        (guest, port, ledger)
    };
    let brief = start().0.terminate();

    let (mut guest, port, mut ledger) = start();
    let memory = |guest: &Guest| [info(port, "used_memory"), resident_bytes(guest)];
    let before = memory(&guest);
    // Crashes that came while nothing was asked of Redis do not count.
    let idle_crashes = 25.min(crashes / 10);
    endure(&mut guest, port, &mut ledger, idle_crashes + crashes);
    let after = memory(&guest);
    ledger.assert_kept(port);

    let acknowledged = ledger.writes.iter().filter(|&&kept| kept).count();
    let lost = ledger.connections_lost;
    println!("{acknowledged} writes over {lost} connections; memory {before:?}, then {after:?}");
    assert!(acknowledged > crashes && lost > crashes / 4, "the writer met too few crashes");
    println!("{} requests in all", info(port, "total_commands_processed"));
    assert!(ask(port, "DBSIZE") != b":1", "redis-benchmark has written nothing");
    assert!(after[0] <= before[0] + (128 << 10), "Redis's own count grew");
    // QEMU's resident size is mostly its own. This is a quarter of a page for each crash.
    assert!(platform == Platform::Qemu || after[1] <= before[1] + (1 << 20), "the process grew");

    let long = guest.terminate();
    long.assert_ending(0, "application", "exit");
    // Less than one socket's record for each crash. What the network holds depends on how lately it
    // crashed.
    for (compartment, slack_bytes) in [("system", 16 << 10), ("network", 1 << 20)] {
        let [brief, long] = [&brief, &long].map(|run| heap_bytes(run, compartment));
        println!(
            "{compartment}'s heap: {brief} bytes after a brief run, {long} after the long one"
        );
        assert!(long <= brief + slack_bytes, "{compartment}'s heap grew");
    }
}

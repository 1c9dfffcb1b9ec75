//! `bench restart`: how long Redis goes without answering when its network crashes.

use std::io::{self, Read, Write};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use super::guest::Guest;
use super::process::{Process, pinned};
use super::server::Server;
use super::statistics::percentile;
use super::table::{Row, Table};
use super::{Benchmark, Effort, Machine, unexpected};
use crate::failure::Failure;
use crate::host::Need;
use crate::output::Progress;

pub const BENCHMARK: Benchmark = Benchmark {
    name: "restart",
    needs: &[Need::Rust, Need::C, Need::RedisClient],
    default_rounds: 1000,
    run,
};

const PROFILE: &str = "redis-restart";
/// Long enough for `redis-benchmark` to start again and be in full flow at the next crash.
const INJECTION: &str = "network:0.12";
const PORT: u16 = 6379;
const TARGET_MILLISECONDS: f64 = 100.0;

const LOAD: &str = "-t set -c 30 -P 16 -r 100000 -l -q";

/// How long a connection may be silent before another is tried.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the server may go without an answer, or without a crash.
const PATIENCE: Duration = Duration::from_secs(30);
const ROUNDS_PER_STEP: usize = 100;

fn run(machine: &Machine, Effort { rounds, .. }: Effort) -> Result<Vec<Table>, Failure> {
    let guest = Guest::build(PROFILE)?.injecting(INJECTION);
    let row = Server::guest(&mut guest.server(machine))
        .and_then(|mut server| {
            measure(machine, &server, rounds).map_err(|cause| server.abandon(&cause))
        })
        .map_err(Failure::during(format!("measure `{PROFILE}`")))?;
    Ok(vec![Table {
        benchmark: BENCHMARK.name,
        title: "From a crash of `network` to Redis's next answer".into(),
        unit: "Milliseconds",
        rows: vec![row],
    }])
}

fn measure(machine: &Machine, server: &Server, rounds: usize) -> io::Result<Row> {
    let requests_before = requests_served(server)?;
    let mut load = pinned("redis-benchmark", machine.client_cpu);
    load.args(["-h", &server.address.to_string()]).args(LOAD.split(' '));
    server.enter(&mut load)?;
    let (renew_load, renewals) = mpsc::channel();
    // At a reset it exits or stalls, so each run of the network gets a new one.
    let loader = thread::spawn(move || {
        let mut running = None;
        renewals.iter().try_for_each(|()| {
            running.take();
            Process::spawn(&mut load).map(|process| running = Some(process))
        })
    });
    let next_session = || {
        let session = next_session(server);
        // A loader that has failed says why when it is joined.
        let _ = renew_load.send(());
        session
    };

    let progress = Progress::new();
    let (mut outages, mut pings) = (Vec::new(), 0);
    let mut previous = next_session()?;
    for round in 0..rounds {
        if round % ROUNDS_PER_STEP == 0 {
            progress.step(&format!("Crashing the network: {round} of {rounds} rounds done"));
        }
        let session = next_session()?;
        outages.push((session.first_answer - previous.last_request).as_secs_f64() * 1e3);
        pings += previous.pings;
        previous = session;
    }
    drop(renew_load);
    loader.join().expect("the loader does not panic")?;
    let requests = requests_served(server)?.saturating_sub(requests_before + pings);
    Ok(Row::bounded(PROFILE, &outages, TARGET_MILLISECONDS)
        .with_context("99th percentile", &[percentile(&outages, 99.0)])
        .with_context("Worst", &[percentile(&outages, 100.0)])
        .with_context("SETs per crash", &[requests as f64 / rounds as f64]))
}

/// A connection on which Redis answered one PING after another, until it failed.
struct Session {
    first_answer: Instant,
    /// When the last PING to be answered was sent. The crash came after this.
    last_request: Instant,
    pings: u64,
}

fn next_session(server: &Server) -> io::Result<Session> {
    let (mut stream, mut session) = persist(|| {
        let mut stream = server.connect(PORT, CLIENT_TIMEOUT)?;
        let last_request = ping(&mut stream)?;
        Ok((stream, Session { first_answer: Instant::now(), last_request, pings: 1 }))
    })?;
    while let Ok(sent) = ping(&mut stream) {
        (session.last_request, session.pings) = (sent, session.pings + 1);
        if sent - session.first_answer > PATIENCE {
            return Err(io::Error::other(format!("no crash came in {PATIENCE:?}")));
        }
    }
    Ok(session)
}

/// Gives the time at which the request was sent, once it has been answered.
fn ping(stream: &mut (impl Read + Write)) -> io::Result<Instant> {
    let (sent, mut answer) = (Instant::now(), [0; 7]);
    stream.write_all(b"PING\r\n")?;
    stream.read_exact(&mut answer)?;
    match &answer {
        b"+PONG\r\n" => Ok(sent),
        _ => Err(unexpected("PONG", &String::from_utf8_lossy(&answer))),
    }
}

fn requests_served(server: &Server) -> io::Result<u64> {
    persist(|| {
        let (mut stream, mut text) = (server.connect(PORT, CLIENT_TIMEOUT)?, String::new());
        stream.write_all(b"INFO stats\r\nQUIT\r\n")?;
        stream.read_to_string(&mut text)?;
        let count = text.lines().find_map(|line| line.strip_prefix("total_commands_processed:"));
        count.and_then(|count| count.parse().ok()).ok_or_else(|| unexpected("Redis's INFO", &text))
    })
}

fn persist<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(_) if start.elapsed() < PATIENCE => thread::sleep(Duration::from_millis(1)),
            result => return result,
        }
    }
}

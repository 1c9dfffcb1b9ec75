//! The `redis` benchmarks: the requests that Redis serves in a second of its own CPU time.

use std::io;

use super::process::pinned;
use super::server::Server;
use super::subject::Subject;
use super::table::{Table, Target};
use super::throughput::{self, Sample};
use super::{Benchmark, Effort, Machine, guest, unexpected};
use crate::failure::Failure;
use crate::host::Need;

// `redis-benchmark` comes with the client.
pub const NEEDS: &[Need] = &[Need::Rust, Need::C, Need::RedisClient, Need::Baselines];

pub const PROFILES: Benchmark =
    Benchmark { name: "redis", needs: NEEDS, default_rounds: 30, run: profiles };
pub const LAYOUTS: Benchmark =
    Benchmark { name: "redis-layouts", needs: NEEDS, default_rounds: 12, run: layouts };
pub const HARDENING: Benchmark =
    Benchmark { name: "redis-hardening", needs: NEEDS, default_rounds: 24, run: hardening };

const BASELINE: &str = "redis";
const WALLED: &str = "redis-mpk";
const IN_VM: &str = "redis-ept";
pub const NATIVE: &str = "native, on loopback";
pub const COMMANDS: [&str; 2] = ["GET", "SET"];

pub const CONNECTIONS: u32 = 30;
pub const PIPELINE: u32 = 16;
/// This many random SETs for each key leave under 1% of the keys missing.
const FILLING_REQUESTS_PER_KEY: u32 = 5;
/// `redis-benchmark` has no rate for a run of under a millisecond.
const MIN_WARMING_REQUESTS: u32 = 5000;

#[derive(Clone, Copy)]
pub struct Workload {
    pub payload_bytes: u32,
    pub keys: u32,
    /// In pipelines, so that the client sends exactly this many.
    pub sample_pipelines: u32,
}

/// One run of `redis-benchmark`.
#[derive(Clone, Copy)]
pub struct Load<'a> {
    pub command: &'a str,
    pub connections: u32,
    pub pipeline: u32,
    /// A multiple of `pipeline`, or else the client sends more.
    pub requests: u32,
}

fn profiles(machine: &Machine, effort: Effort) -> Result<Vec<Table>, Failure> {
    let subjects = [
        Subject::shipped(BASELINE)?,
        Subject::shipped(WALLED)?.aiming(Target::AtLeast(0.90)),
        Subject::shipped("redis-mpk-shared")?,
        Subject::shipped("redis-mpk3")?,
        Subject::shipped("redis-mpk-netsched")?,
        Subject::shipped(IN_VM)?,
        Subject::native(NATIVE),
    ];
    let workload = Workload { payload_bytes: 3, keys: 100_000, sample_pipelines: 10_000 };
    tables(&PROFILES, machine, effort, &subjects, &[workload])
}

fn layouts(machine: &Machine, effort: Effort) -> Result<Vec<Table>, Failure> {
    let mut subjects = vec![Subject::image("no isolation", BASELINE, &[] as &[&str])?];
    for (layout, profile, compartments) in [
        ("network", WALLED, &["network"][..]),
        ("network / scheduler", "redis-mpk3", &["network", "scheduler"]),
        ("network + scheduler", "redis-mpk-netsched", &["network"]),
    ] {
        for stack in ["shared", "switched"] {
            let wall = |name| format!("compartment.{name}.isolation=mpk-{stack}-stack");
            let walls: Vec<_> = compartments.iter().map(wall).collect();
            subjects.push(Subject::image(&format!("{layout}, {stack}"), profile, &walls)?);
        }
    }
    subjects.push(Subject::image("network, ept", IN_VM, &[] as &[&str])?);
    subjects.push(Subject::native(NATIVE));
    tables(&LAYOUTS, machine, effort, &subjects, &by_payload())
}

fn hardening(machine: &Machine, effort: Effort) -> Result<Vec<Table>, Failure> {
    let asan =
        Subject::image("network under asan", WALLED, &["compartment.network.hardening=asan"]);
    let subjects = [
        Subject::shipped(WALLED)?,
        asan?.aiming(Target::AtLeast(0.85)),
        Subject::shipped("redis-hardened")?,
        Subject::shipped(BASELINE)?,
    ];
    tables(&HARDENING, machine, effort, &subjects, &by_payload())
}

/// The payloads of the FlexOS paper's Figures 4 and 5. With few keys, filling them takes little time.
fn by_payload() -> [Workload; 3] {
    [5, 50, 500].map(|payload_bytes| Workload {
        payload_bytes,
        keys: 10_000,
        sample_pipelines: 2000,
    })
}

/// A table for each command, with the rows of each workload in turn.
fn tables(
    benchmark: &Benchmark,
    machine: &Machine,
    effort: Effort,
    subjects: &[Subject],
    workloads: &[Workload],
) -> Result<Vec<Table>, Failure> {
    let arguments = guest::load(BASELINE, &[])?.app.args;
    let mut tables = COMMANDS.map(|command| Table {
        benchmark: benchmark.name,
        title: format!("Redis {command}, {CONNECTIONS} connections, pipeline {PIPELINE}"),
        unit: "Requests/s of server CPU",
        rows: Vec::new(),
    });
    for &workload in workloads {
        let Workload { payload_bytes, keys, sample_pipelines } = workload;
        let workload = Workload { keys: effort.share_of(keys), ..workload };
        let requests = effort.share_of(sample_pipelines) * PIPELINE;
        let samples = throughput::measure(
            (&format!("Redis with {payload_bytes}-byte values"), effort.rounds),
            subjects,
            COMMANDS,
            |subject| start(machine, subject, &arguments, workload),
            |server, command| measure(machine, server, workload, command, requests),
        )?;
        let prefix = if workloads.len() > 1 { format!("{payload_bytes} B, ") } else { "".into() };
        for (table, samples) in tables.iter_mut().zip(&samples) {
            table.rows.extend(throughput::rows(&prefix, subjects, samples, "Requests/s"));
        }
    }
    Ok(tables.into())
}

/// Starts an image, or else the host's Redis with `arguments`, and warms it up.
pub fn start(
    machine: &Machine,
    subject: &Subject,
    arguments: &[String],
    workload: Workload,
) -> io::Result<Server> {
    let mut server = start_empty(machine, subject, arguments)?;
    measure(machine, &mut server, workload, "SET", FILLING_REQUESTS_PER_KEY * workload.keys)?;
    measure(machine, &mut server, workload, "GET", workload.keys.max(MIN_WARMING_REQUESTS))?;
    Ok(server)
}

/// Like [`start`], up to its first answer.
pub fn start_empty(
    machine: &Machine,
    subject: &Subject,
    arguments: &[String],
) -> io::Result<Server> {
    let mut server = match &subject.guest {
        Some(guest) => Server::guest(&mut guest.server(machine))?,
        None => {
            let mut native = pinned("redis-server", machine.server_cpu);
            // It would load a snapshot that it found in the user's folder.
            Server::native(native.args(arguments).current_dir(crate::root().join("benches")))?
        }
    };
    let address = server.address.to_string();
    let ping = || {
        let mut client = pinned("redis-cli", machine.client_cpu);
        client.args(["-h", &address, "ping"]);
        client
    };
    server.await_answer(ping, "PONG").map(|()| server)
}

/// With the usual connections and pipeline.
pub fn measure(
    machine: &Machine,
    server: &mut Server,
    workload: Workload,
    command: &str,
    requests: u32,
) -> io::Result<Sample> {
    let load = Load { command, connections: CONNECTIONS, pipeline: PIPELINE, requests };
    sample(machine, server, workload, load)
}

pub fn sample(
    machine: &Machine,
    server: &mut Server,
    Workload { payload_bytes, keys, .. }: Workload,
    Load { command, connections, pipeline, requests }: Load,
) -> io::Result<Sample> {
    let mut client = pinned("redis-benchmark", machine.client_cpu);
    client.args(["--csv", "-h", &server.address.to_string(), "-t", command]);
    for (option, value) in [
        ("-c", connections),
        ("-P", pipeline),
        ("-d", payload_bytes),
        ("-r", keys),
        ("-n", requests),
    ] {
        client.arg(option).arg(value.to_string());
    }
    let load = server.serve(&mut client)?;
    let per_second = requests_per_second(&load.output, command)
        .ok_or_else(|| unexpected("a rate from redis-benchmark", &load.output))?;
    let per_cpu_second = f64::from(requests) / load.server_cpu_time.as_secs_f64();
    Ok(Sample { per_cpu_second, per_second })
}

/// The second field of the line of `--csv` that `command` starts.
fn requests_per_second(csv: &str, command: &str) -> Option<f64> {
    let start = format!("\"{command}\",\"");
    let (rate, _) = csv.lines().find_map(|line| line.strip_prefix(&start))?.split_once('"')?;
    rate.parse().ok().filter(|rate: &f64| rate.is_finite() && *rate > 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_comes_from_the_line_of_the_command() {
        let csv = "\"test\",\"rps\",\"avg_latency_ms\"\n\"SET\",\"812345.50\",\"0.5\"\n";
        assert_eq!(requests_per_second(csv, "SET"), Some(812_345.5));
        assert_eq!(requests_per_second(csv, "GET"), None);
        for rate in ["inf", "-nan", "0.00", ""] {
            assert_eq!(requests_per_second(&csv.replace("812345.50", rate), "SET"), None, "{rate}");
        }
    }
}

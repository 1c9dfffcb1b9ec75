//! `bench redis`: the requests that Redis serves in a second of its own CPU time, layout by layout.

use std::io;

use super::guest::{self, Guest};
use super::process::pinned;
use super::server::Server;
use super::statistics::interleaved;
use super::table::{Row, Table, Target};
use super::{Benchmark, Machine, unexpected};
use crate::failure::Failure;
use crate::host::Need;
use crate::output::Progress;

pub const BENCHMARK: Benchmark = Benchmark {
    name: "redis",
    // `redis-benchmark` comes with the client, and `redis-server` is among the tests' tools.
    needs: &[Need::Rust, Need::C, Need::RedisClient, Need::Baselines],
    default_rounds: 30,
    run,
};

const BASELINE: &str = "redis";
const NATIVE: &str = "native, on loopback";
/// The baseline is first. All but [`NATIVE`] are shipped profiles.
const SUBJECTS: [(&str, Option<Target>); 6] = [
    (BASELINE, None),
    ("redis-mpk", Some(Target::AtLeast(0.90))),
    ("redis-mpk-shared", None),
    ("redis-mpk3", None),
    ("redis-mpk-netsched", None),
    (NATIVE, None),
];
const COMMANDS: [&str; 2] = ["GET", "SET"];

const CONNECTIONS: u32 = 30;
const PIPELINE: u32 = 16;
const KEYS: u32 = 100_000;
/// A whole number of pipelines, so that the client sends exactly this many.
const SAMPLE_REQUESTS: u32 = 10_000 * PIPELINE;
/// This many random SETs leave under 1% of the keys missing.
const FILLING_REQUESTS: u32 = 5 * KEYS;
/// A process keeps its luck in pages and hash seeds, so no one process gives all the rounds.
const ROUNDS_PER_START: usize = 6;

#[derive(Clone, Copy)]
struct Sample {
    per_cpu_second: f64,
    per_second: f64,
}

fn run(machine: &Machine, rounds: usize) -> Result<Vec<Table>, Failure> {
    let build = |&(name, _): &(&str, _)| (name != NATIVE).then(|| Guest::build(name)).transpose();
    let guests = SUBJECTS.iter().map(build).collect::<Result<Vec<_>, _>>()?;
    let arguments = guest::load(BASELINE)?.app.args;
    let during = |subject: usize| Failure::during(format!("measure `{}`", SUBJECTS[subject].0));

    let progress = Progress::new();
    let mut samples = COMMANDS.map(|_| SUBJECTS.map(|_| Vec::new()));
    let mut servers = Vec::new();
    for round in 0..rounds {
        if round % ROUNDS_PER_START == 0 {
            progress.step(&format!("Measuring Redis: {round} of {rounds} rounds done"));
            servers.clear();
            for (subject, guest) in guests.iter().enumerate() {
                servers.push(start(machine, guest.as_ref(), &arguments).map_err(during(subject))?);
            }
        }
        for (command, samples) in COMMANDS.iter().zip(&mut samples) {
            for subject in interleaved(SUBJECTS.len(), round) {
                let sample = measure(machine, &mut servers[subject], command, SAMPLE_REQUESTS);
                samples[subject].push(sample.map_err(during(subject))?);
            }
        }
    }
    Ok(COMMANDS.iter().zip(&samples).map(|(command, samples)| table(command, samples)).collect())
}

/// Starts an image, or else the host's Redis with `arguments`, and warms it up.
fn start(machine: &Machine, guest: Option<&Guest>, arguments: &[String]) -> io::Result<Server> {
    let mut server = match guest {
        Some(guest) => Server::guest(guest, machine.server_cpu)?,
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
    server.await_answer(ping, "PONG")?;
    measure(machine, &mut server, "SET", FILLING_REQUESTS)?;
    measure(machine, &mut server, "GET", KEYS)?;
    Ok(server)
}

fn measure(
    machine: &Machine,
    server: &mut Server,
    command: &str,
    requests: u32,
) -> io::Result<Sample> {
    let mut client = pinned("redis-benchmark", machine.client_cpu);
    client.args(["--csv", "-h", &server.address.to_string(), "-t", command]);
    for (option, value) in [("-c", CONNECTIONS), ("-P", PIPELINE), ("-r", KEYS), ("-n", requests)] {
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

fn table(command: &str, samples: &[Vec<Sample>]) -> Table {
    let column = |subject: usize, figure: fn(&Sample) -> f64| -> Vec<f64> {
        samples[subject].iter().map(figure).collect()
    };
    let baseline = column(0, |it| it.per_cpu_second);
    let row = |(subject, (name, target))| {
        let rates = column(subject, |it| it.per_cpu_second);
        let row = match name {
            BASELINE => Row::new(name, &rates),
            _ => Row::compared((name, &rates), (BASELINE, &baseline), target),
        };
        row.with_context("Requests/s", &column(subject, |it| it.per_second)).with_context(
            "Server busy, %",
            &column(subject, |it| 100.0 * it.per_second / it.per_cpu_second),
        )
    };
    Table {
        benchmark: BENCHMARK.name,
        title: format!("Redis {command}, {CONNECTIONS} connections, pipeline {PIPELINE}"),
        unit: "Requests/s of server CPU",
        rows: SUBJECTS.into_iter().enumerate().map(row).collect(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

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

    #[test]
    fn the_target_is_judged_by_cpu_time_and_not_by_the_clock() {
        let samples = [1000.0, 800.0, 1.0, 1.0, 1.0, 1.0]
            .map(|per_cpu_second| vec![Sample { per_cpu_second, per_second: 400.0 }]);
        let row = &json!(table("GET", &samples))["rows"][1];
        assert_eq!((&row["name"], &row["baseline"]), (&json!("redis-mpk"), &json!("redis")));
        assert_eq!((&row["ratio"]["median"], &row["met"]), (&json!(0.8), &json!(false)));
        assert_eq!(row["context"]["Server busy, %"], 50.0);
    }
}

//! `bench redis-native`: Redis behind walls against the host's own, with and without pipelines.

use super::redis::{self, CONNECTIONS, Load, Workload};
use super::subject::Subject;
use super::table::{Table, Target};
use super::{Benchmark, Effort, Machine, guest, resp, throughput};
use crate::failure::Failure;

pub const NATIVE: Benchmark =
    Benchmark { name: "redis-native", needs: redis::NEEDS, default_rounds: 36, run: native };

pub const UNWALLED: &str = "redis";
const WORKLOAD: Workload = Workload { payload_bytes: 3, keys: 100_000, sample_pipelines: 0 };

/// A pipeline's length, and how many of them make a sample.
pub type Pipelines = [(u32, u32); 2];

fn native(machine: &Machine, effort: Effort) -> Result<Vec<Table>, Failure> {
    let wall = |share| (!machine.without_keys).then_some(Target::AtLeast(share));
    let subjects = [
        Subject::native(redis::NATIVE),
        Subject::shipped(UNWALLED)?,
        Subject::shipped("redis-mpk")?.also_against(UNWALLED, wall(0.97)),
        Subject::shipped("redis-mpk3")?
            .aiming(Target::AtLeast(1.2))
            .also_against(UNWALLED, wall(0.95)),
    ];
    tables(&NATIVE, machine, effort, &subjects, [(1, 12_000), (16, 6000)])
}

/// A table for each command and pipeline, all from the same servers.
pub(super) fn tables(
    benchmark: &Benchmark,
    machine: &Machine,
    effort: Effort,
    subjects: &[Subject],
    [short, long]: Pipelines,
) -> Result<Vec<Table>, Failure> {
    let arguments = guest::load(UNWALLED, &[])?.app.args;
    let workload = Workload { keys: effort.share_of(WORKLOAD.keys), ..WORKLOAD };
    let [get, set] = redis::COMMANDS;
    let loads = [(get, short), (set, short), (get, long), (set, long)];
    let loads = loads.map(|(command, (pipeline, count))| {
        let requests = pipeline * effort.share_of(count);
        Load { command, connections: CONNECTIONS, pipeline, requests }
    });
    let start = |subject: &Subject| {
        let mut server = redis::start_empty(machine, subject, &arguments)?;
        resp::fill(&server, workload.keys, workload.payload_bytes as usize)
            .map_err(|cause| server.abandon(&cause))?;
        for &load in &loads[2..] {
            redis::sample(machine, &mut server, workload, load)?;
        }
        Ok(server)
    };
    let sample = |server: &mut _, load| redis::sample(machine, server, workload, load);
    let samples = throughput::measure(("Redis", effort.rounds), subjects, loads, start, sample)?;
    let table = |(Load { command, pipeline, .. }, samples)| Table {
        benchmark: benchmark.name,
        title: format!("Redis {command}, {CONNECTIONS} connections, pipeline {pipeline}"),
        unit: "Requests/s of server CPU",
        rows: throughput::rows(&format!("{command} {pipeline}, "), subjects, samples, "Requests/s"),
    };
    Ok(loads.into_iter().zip(&samples).map(table).collect())
}

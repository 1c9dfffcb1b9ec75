//! `bench crossings`: the gate calls that a request takes, as `run --stats` counts them.
//!
//! Each image runs twice, with some work and with twice that. The difference leaves out its start and end.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io};

use image::Plan;
use launch::Crossings;
use profile::Isolation;
use serde::Deserialize;

use super::guest::{self, SUBNET, TAP};
use super::pages::{self, Pages};
use super::process::{Process, pinned};
use super::redis::{self, CONNECTIONS, Load};
use super::server::Server;
use super::table::{Row, Table};
use super::{Benchmark, Effort, Machine, idle, nginx, resp, sqlite, unexpected};
use crate::failure::Failure;
use crate::host::Need;
use crate::output::Progress;
use crate::verbs::build;

pub const BENCHMARK: Benchmark = Benchmark {
    name: "crossings",
    needs: &[Need::Rust, Need::C, Need::Tcl, Need::RedisClient, Need::Baselines],
    default_rounds: 5,
    run,
};

const PIPELINES: u32 = 20_000;
const RUN_LIMIT: Duration = Duration::from_secs(120);
/// An edge with fewer crossings for each request gets no row.
const MIN_SHOWN: f64 = 0.005;

/// The count for each caller and callee.
type Edges = BTreeMap<(String, String), f64>;

struct Case<'a> {
    name: &'a str,
    profile: &'a str,
    overrides: Vec<String>,
    /// Starts the command, gives it that many times the work, and ends it. Gives the requests served.
    serve: &'a dyn Fn(Command, u32) -> io::Result<f64>,
}

#[derive(Deserialize)]
struct Outcome {
    crossings: Vec<Crossings>,
}

fn run(machine: &Machine, effort: Effort) -> Result<Vec<Table>, Failure> {
    let mut rows = Vec::new();
    for pipeline in [1, 16] {
        let serve = |command, times| {
            let requests = times * effort.share_of(PIPELINES) * pipeline;
            let mut server = listening(command, resp::PORT)?;
            let load = Load { command: "SET", connections: CONNECTIONS, pipeline, requests };
            redis::sample(machine, &mut server, idle::WORKLOAD, load)?;
            stop(server).map(|()| requests.into())
        };
        let name = &format!("redis-mpk3, pipeline {pipeline}");
        let case = Case { name, profile: "redis-mpk3", overrides: vec![], serve: &serve };
        rows.extend(case.rows(machine, effort)?);
    }

    let pages = Pages::write(&[(1, 1 << 10)])?;
    let serve = |command, seconds: u32| {
        let mut server = listening(command, pages::PORT)?;
        let url = [format!("http://{}/0", server.address)];
        let second = |_| Ok(nginx::counted_wrk(machine, &mut server, CONNECTIONS, &url)?.0);
        let requests = (0..seconds).map(second).sum::<io::Result<f64>>()?;
        stop(server).map(|()| requests)
    };
    let (profile, overrides) = ("nginx-mpk", vec![pages.mounts()]);
    rows.extend(Case { name: profile, profile, overrides, serve: &serve }.rows(machine, effort)?);

    let serve = |mut command: Command, times| {
        let inserts = times * effort.share_of(sqlite::INSERTS);
        command.args(["--", sqlite::DATABASE]).args(sqlite::script(inserts));
        let output = Process::spawn(&mut command)?.output(RUN_LIMIT)?;
        let count = output.lines().last().and_then(|count| count.parse::<u32>().ok());
        count.map(f64::from).ok_or_else(|| unexpected("a count of rows", &output))
    };
    let (profile, overrides) = ("sqlite-mpk3", vec![]);
    rows.extend(Case { name: profile, profile, overrides, serve: &serve }.rows(machine, effort)?);

    let title = "Gate calls for each SET, page or insert".into();
    Ok(vec![Table { benchmark: BENCHMARK.name, title, unit: "Crossings", rows }])
}

fn listening(mut command: Command, port: u16) -> io::Result<Server> {
    command.args(["--tap", TAP, "--ip", &format!("{}/{}", SUBNET.guest, SUBNET.prefix)]);
    let mut server = Server::guest(&mut command)?;
    server.await_listener(port).map(|()| server)
}

fn stop(mut server: Server) -> io::Result<()> {
    server.process().terminate()?;
    server.finish(RUN_LIMIT)
}

impl Case<'_> {
    fn rows(&self, machine: &Machine, effort: Effort) -> Result<Vec<Row>, Failure> {
        // Built now, so that `run` starts within a server's time.
        let plan = Plan::new(&guest::load(self.profile, &self.overrides)?)?;
        build::images(&plan, true)?;
        let progress = Progress::new();
        progress.step(&format!("Counting the crossings of {}", self.name));
        let rounds = (0..effort.rounds).map(|_| self.per_request(machine));
        let rounds = rounds.collect::<io::Result<Vec<_>>>();
        let rounds = rounds.map_err(Failure::during(format!("measure `{}`", self.name)))?;

        let (mut walls, mut rows) = (vec![0.0; rounds.len()], Vec::new());
        for edge in &plan.edges {
            let name = |index: usize| plan.compartments[index].name.clone();
            let ends = (name(edge.caller), name(edge.callee));
            let samples: Vec<_> = rounds.iter().map(|it| *it.get(&ends).unwrap_or(&0.0)).collect();
            let is_wall = edge.mechanism != Isolation::None;
            if is_wall {
                walls.iter_mut().zip(&samples).for_each(|(total, count)| *total += count);
            }
            if samples.iter().any(|&count| count >= MIN_SHOWN) {
                let ((caller, callee), note) = (ends, if is_wall { "" } else { " (no wall)" });
                rows.push(Row::new(
                    &format!("{}, {caller} to {callee}{note}", self.name),
                    &samples,
                ));
            }
        }
        rows.insert(0, Row::new(&format!("{}, all walls", self.name), &walls));
        Ok(rows)
    }

    fn per_request(&self, machine: &Machine) -> io::Result<Edges> {
        let ((few, once), (many, mut twice)) = (self.count(machine, 1)?, self.count(machine, 2)?);
        if many <= few {
            return Err(io::Error::other("twice the time served no more requests"));
        }
        for (edge, count) in &mut twice {
            *count = (*count - once.get(edge).unwrap_or(&0.0)) / (many - few);
        }
        Ok(twice)
    }

    /// The requests and the crossings of one run.
    fn count(&self, machine: &Machine, times: u32) -> io::Result<(f64, Edges)> {
        let folder = tempfile::tempdir()?;
        let result = folder.path().join("result.json");
        let mut command = pinned(env::current_exe()?, machine.server_cpu);
        command.args(["run", "--platform", "linux", "--stats", "--profile", self.profile]);
        command.args(self.overrides.iter().flat_map(|it| ["--set", it]));
        command.arg("--result").arg(&result);
        let requests = (self.serve)(command, times)?;
        let Outcome { crossings } = serde_json::from_slice(&fs::read(result)?)?;
        let edges = Crossings::by_edge(&crossings).into_iter();
        Ok((requests, edges.map(|(ends, count)| (ends, count as f64)).collect()))
    }
}

//! `bench idle`: what 10,000 idle connections cost the 100 that are busy.

use std::cell::RefCell;
use std::io;
use std::net::TcpStream;

use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

use super::server::Server;
use super::subject::Subject;
use super::table::{Table, Target};
use super::throughput;
use super::{Benchmark, Effort, Machine, guest, redis, resp, unexpected};
use crate::failure::Failure;

pub const BENCHMARK: Benchmark =
    Benchmark { name: "idle", needs: redis::NEEDS, default_rounds: 24, run };

const PROFILE: &str = "redis-mpk";
/// Redis itself gives each new client 36 KiB of buffers, which the profile has no room for.
pub const ROOM: &str = "machine.memory=1GiB";
const TARGET: Target = Target::AtLeast(0.9);
const BUSY: u32 = 100;
const IDLE: u32 = 10_000;
/// For the busy connections, those of the last sample that are still closing, and files.
const SPARE_DESCRIPTORS: u32 = 500;
pub const WORKLOAD: redis::Workload =
    redis::Workload { payload_bytes: 3, keys: 10_000, sample_pipelines: 0 };
/// A pipeline's length, and the requests in a sample.
const LOADS: [(u32, u32); 2] = [(1, 30_000), (16, 160_000)];

fn run(machine: &Machine, effort: Effort) -> Result<Vec<Table>, Failure> {
    let idle = effort.share_of(IDLE);
    let arguments = guest::load(PROFILE, &[])?.app.args;
    let title = format!("Redis GET, {BUSY} busy connections among {idle} idle ones");
    let mut rows = Vec::new();
    // One pair at a time, so that this process needs descriptors for only one crowd.
    for (server, target) in [
        (Subject::image(PROFILE, PROFILE, &[ROOM])?, Some(TARGET)),
        (Subject::native("native"), None),
    ] {
        let named = |name: &str| {
            let mut subject = server.clone();
            subject.name = format!("{}, {name}", server.name);
            subject
        };
        // A server that once had a crowd is no baseline, as its tables may stay large.
        let subjects = [named("none idle"), named("among idle").aiming(target)];
        let crowd = RefCell::new(Vec::new());
        let start = |subject: &Subject| {
            crowd.borrow_mut().clear();
            let mut server = redis::start(machine, subject, &arguments, WORKLOAD)?;
            let size = if subject.name == subjects[1].name { idle } else { 0 };
            *crowd.borrow_mut() = gather(&server, size).map_err(|cause| server.abandon(&cause))?;
            Ok(server)
        };
        let samples = throughput::measure(
            (&subjects[1].name, effort.rounds),
            &subjects,
            LOADS,
            start,
            |server, (pipeline, requests)| {
                let requests = effort.share_of(requests);
                let load = redis::Load { command: "GET", connections: BUSY, pipeline, requests };
                let sample = redis::sample(machine, server, WORKLOAD, load)?;
                crowd.borrow().iter().try_for_each(check_idle).map(|()| sample)
            },
        )?;
        for ((pipeline, _), samples) in LOADS.iter().zip(&samples) {
            let prefix = format!("pipeline {pipeline}, ");
            rows.extend(throughput::rows(&prefix, &subjects, samples, "Requests/s"));
        }
    }
    Ok(vec![Table { benchmark: BENCHMARK.name, title, unit: "Requests/s of server CPU", rows }])
}

/// Makes room for that many idle connections, and opens them.
pub fn gather(server: &Server, connections: u32) -> io::Result<Vec<TcpStream>> {
    let needed = connections + SPARE_DESCRIPTORS;
    if launch::raise_descriptor_limit() < needed as usize {
        return Err(io::Error::other(format!("it needs {needed} descriptors; see `ulimit -Hn`")));
    }
    resp::configure(server, "maxclients", needed)?;
    resp::crowd(server, connections)
}

fn check_idle(stream: &TcpStream) -> io::Result<()> {
    match recv(stream, &mut [0], RecvFlags::DONTWAIT) {
        Err(Errno::AGAIN) => Ok(()),
        other => Err(unexpected("an idle connection to stay open", &format!("{other:?}"))),
    }
}

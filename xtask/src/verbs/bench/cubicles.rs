//! `bench cubicles`: nginx and SQLite in the layouts of the CubicleOS paper, against no isolation.

use std::{fs, io};

use super::process::pinned;
use super::server::Server;
use super::subject::Subject;
use super::table::{Table, Target};
use super::throughput::{self, Sample};
use super::{Benchmark, Effort, Machine, nginx, sqlite};
use crate::failure::Failure;
use crate::host::Need;

pub const BENCHMARK: Benchmark = Benchmark {
    name: "cubicles",
    needs: &[Need::Rust, Need::C, Need::Tcl, Need::Baselines],
    default_rounds: 24,
    run,
};

const NGINX_TARGET: Target = Target::AtLeast(0.8);
const SQLITE_TARGET: Target = Target::AtMost(1.4);
const PORT: u16 = 80;

#[derive(Clone, Copy)]
struct File {
    name: &'static str,
    bytes: usize,
    connections: u32,
}

/// A sample ends with part of a file on each connection, which is not counted. So a large file has one.
const FILES: [File; 2] = [
    File { name: "1 KiB", bytes: 1 << 10, connections: 30 },
    File { name: "8 MiB", bytes: 8 << 20, connections: 1 },
];

fn run(machine: &Machine, effort: Effort) -> Result<Vec<Table>, Failure> {
    let speedtests = [
        sqlite::image("sqlite", "speedtest1")?,
        sqlite::image("sqlite-cubicles", "speedtest1")?.aiming(SQLITE_TARGET),
    ];
    let served = nginx(machine, effort)?;
    let speedtest = sqlite::speedtest(machine, effort, &speedtests)?;
    Ok(vec![served, Table { benchmark: BENCHMARK.name, ..speedtest }])
}

fn nginx(machine: &Machine, effort: Effort) -> Result<Table, Failure> {
    let site = tempfile::tempdir().map_err(Failure::during("make a folder"))?;
    for File { bytes, .. } in FILES {
        fs::write(site.path().join(bytes.to_string()), vec![b'x'; bytes])
            .map_err(Failure::during("write a file to serve"))?;
    }
    let configuration = crate::root().join("benches/nginx");
    let mounts = nginx::embedding(&[("/etc/nginx", &configuration), ("/www", site.path())]);
    let image = |profile| Subject::image(profile, profile, &[&mounts]);
    let subjects = [image("nginx")?, image("nginx-cubicles")?.aiming(NGINX_TARGET)];
    let title = "nginx, serving one file from ramfs to wrk";
    let samples = throughput::measure(
        (title, effort.rounds),
        &subjects,
        FILES,
        |subject| start(machine, subject),
        |server, file| sample(machine, server, file),
    )?;
    let rows = FILES.iter().zip(&samples).flat_map(|(file, samples)| {
        throughput::rows(&format!("{}, ", file.name), &subjects, samples, "Requests/s")
    });
    let (title, unit) = (title.into(), "Requests per CPU second");
    Ok(Table { benchmark: BENCHMARK.name, title, unit, rows: rows.collect() })
}

/// Has the server copy its files to `ramfs`.
fn start(machine: &Machine, subject: &Subject) -> io::Result<Server> {
    let guest = subject.guest.as_ref().expect("each subject is an image");
    let mut server = Server::guest(&mut guest.server(machine))?;
    server.await_listener(PORT)?;
    for file in FILES {
        let mut client = pinned("curl", machine.client_cpu);
        client.args(["--disable", "--no-progress-meter", "--noproxy", "*", "--fail"]);
        let url = format!("http://{}/store/{}", server.address, file.bytes);
        server.serve(client.args(["--output", "/dev/null", &url]))?;
    }
    Ok(server)
}

fn sample(machine: &Machine, server: &mut Server, file: File) -> io::Result<Sample> {
    let url = format!("http://{}/{}", server.address, file.bytes);
    nginx::wrk(machine, server, file.connections, &[url])
}

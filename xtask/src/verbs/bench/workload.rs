//! The work under which `explore` compares images: short samples of the benchmarks, or the user's own.

use std::process::Command;
use std::time::Duration;
use std::{fmt, fs, io};

use super::guest::Guest;
use super::machine::Machine;
use super::process::{Process, confined, pinned, tethered};
use super::server::Server;
use super::subject::Subject;
use super::{iperf, redis, sqlite, unexpected};

const REDIS: redis::Workload =
    redis::Workload { payload_bytes: 3, keys: 10_000, sample_pipelines: 1500 };
const NGINX_PORT: u16 = 80;
const NGINX_REQUESTS: usize = 2000;
const RUN_LIMIT: Duration = Duration::from_secs(120);

#[derive(Clone, Debug)]
pub enum Workload {
    Redis,
    Nginx,
    Iperf,
    Sqlite,
    /// A shell command that loads the server which listens on `port`.
    Client {
        command: String,
        port: u16,
    },
    /// The application runs and exits. A shell command, if there is one, starts it as `"$@"`.
    Run {
        command: Option<String>,
    },
}

/// One start of an image. Dropping it ends the image.
pub struct Trial<'a> {
    workload: &'a Workload,
    machine: &'a Machine,
    guest: Guest,
    /// `None` if each sample starts the image anew.
    server: Option<Server>,
}

impl Workload {
    /// Starts a server and warms it up.
    pub fn start<'a>(&'a self, machine: &'a Machine, guest: &Guest) -> io::Result<Trial<'a>> {
        let mut trial = Trial { workload: self, machine, guest: guest.clone(), server: None };
        let port = match *self {
            Self::Sqlite | Self::Run { .. } => return Ok(trial),
            Self::Redis => {
                let mut subject = Subject::native("");
                subject.guest = Some(guest.clone());
                trial.server = Some(redis::start(machine, &subject, &[], REDIS)?);
                return Ok(trial);
            }
            Self::Nginx => NGINX_PORT,
            Self::Iperf => iperf::PORT,
            Self::Client { port, .. } => port,
        };
        trial.server.insert(Server::guest(&mut guest.server(machine))?).await_listener(port)?;
        trial.seconds().map(|_| trial)
    }
}

impl Trial<'_> {
    /// What one sample of the work costs, in a unit of time that is the same for every image.
    pub fn seconds(&mut self) -> io::Result<f64> {
        let Self { workload, machine, guest, server } = self;
        match (workload, server) {
            (Workload::Redis, Some(server)) => {
                let requests = REDIS.sample_pipelines * redis::PIPELINE;
                let sample = |command| redis::measure(machine, server, REDIS, command, requests);
                let samples = redis::COMMANDS.into_iter().map(sample);
                samples.map(|sample| Ok(sample?.per_cpu_second.recip())).sum()
            }
            (Workload::Iperf, Some(server)) => {
                Ok(iperf::send(machine, server, iperf::SAMPLE_KIBIBYTES)?.per_cpu_second.recip())
            }
            (Workload::Nginx, Some(server)) => fetch_pages(machine, server),
            (Workload::Client { command, port }, Some(server)) => {
                let mut client = tethered(pinned("sh", machine.client_cpu).args(["-c", command]));
                client.env("CAISSON_ADDRESS", server.address.to_string());
                client.env("CAISSON_PORT", port.to_string());
                Ok(server.serve(&mut client)?.server_cpu_time.as_secs_f64())
            }
            (Workload::Sqlite, _) => sqlite::insert(guest.command(machine), sqlite::INSERTS),
            (Workload::Run { command }, _) => run(machine, guest, command.as_deref()),
            (_, None) => unreachable!("every other workload starts a server"),
        }
    }
}

fn fetch_pages(machine: &Machine, server: &mut Server) -> io::Result<f64> {
    let mut client = pinned("curl", machine.client_cpu);
    client.args(["--disable", "--no-progress-meter", "--noproxy", "*", "--parallel"]);
    client.args(["--parallel-max", "30", "--output", "/dev/null", "--write-out", "%{http_code}\n"]);
    let load =
        server.serve(client.arg(format!("http://{}/?[1-{NGINX_REQUESTS}]", server.address)))?;
    match load.output.lines().find(|status| *status != "200") {
        Some(status) => Err(server.abandon(&unexpected("status 200 for `/`", status))),
        None => Ok(load.server_cpu_time.as_secs_f64()),
    }
}

/// The time from boot to exit, which leaves out the launcher's reading of the profile.
fn run(machine: &Machine, guest: &Guest, script: Option<&str>) -> io::Result<f64> {
    let record = tempfile::NamedTempFile::new()?;
    let launcher: Command = guest.timed(machine, record.path());
    let mut shell = confined("sh", &[machine.client_cpu]);
    shell.args(["-c", script.unwrap_or("exec \"$@\""), "sh"]);
    shell.arg(launcher.get_program()).args(launcher.get_args());
    Process::spawn(&mut tethered(&shell))?.output(RUN_LIMIT)?;
    let times = fs::read_to_string(record.path())?;
    let seconds: f64 = times.lines().filter_map(|line| line.parse::<f64>().ok()).sum();
    let cause = "the command never ran the image to a successful end; it does so with \"$@\"";
    if seconds > 0.0 { Ok(seconds) } else { Err(io::Error::other(cause)) }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let by_cpu = "by the server's CPU time";
        match self {
            Self::Redis => {
                let (requests, keys) = (REDIS.sample_pipelines * redis::PIPELINE, REDIS.keys);
                write!(f, "{requests} GETs and as many SETs over {keys} keys, {by_cpu}")
            }
            Self::Nginx => write!(f, "{NGINX_REQUESTS} requests for /, {by_cpu}"),
            Self::Iperf => write!(f, "{} KiB from iperf, {by_cpu}", iperf::SAMPLE_KIBIBYTES),
            Self::Sqlite => write!(f, "{} inserts, by SQLite's own timer", sqlite::INSERTS),
            Self::Client { command, port } => write!(f, "`{command}` on port {port}, {by_cpu}"),
            Self::Run { command: None } => f.write_str("one run, from boot to exit"),
            Self::Run { command: Some(command) } => {
                write!(f, "the runs of `{command}`, from boot to exit")
            }
        }
    }
}

//! `bench scaling`: the time and the memory that ten times each workload takes.

use std::io::{self, BufRead, BufReader, Write};
use std::time::Duration;

use super::memory::{self, MEBIBYTE};
use super::pages::{self, Next, Pages};
use super::process::{Process, pinned};
use super::resp::Pipeline;
use super::server::Server;
use super::statistics::interleaved;
use super::subject::Subject;
use super::table::{Row, Table, Target};
use super::{Benchmark, Effort, Machine, guest, idle, iperf, redis, resp, sqlite, unexpected};
use crate::failure::Failure;
use crate::host::Need;
use crate::output::Progress;

pub const BENCHMARK: Benchmark = Benchmark {
    name: "scaling",
    needs: &[Need::Rust, Need::C, Need::Tcl, Need::RedisClient, Need::Baselines],
    default_rounds: 9,
    run,
};

const FACTOR: u32 = 10;
/// A cost that is exactly linear would miss a bound of ten in every other run.
const TARGET: Target = Target::AtMost(1.1 * FACTOR as f64);
/// Memory can grow by a large page at a time, so less than one says nothing.
const MIN_GROWTH_BYTES: u64 = 2 << 20;
const REDIS: &str = "redis-mpk3";
const FILE_BYTES: usize = 4 << 10;
const PATIENCE: Duration = Duration::from_secs(120);

/// What work took on a server that had started already.
#[derive(Clone, Copy)]
struct Cost {
    cpu_time: Duration,
    grown_bytes: u64,
}

struct Case<'a> {
    server: &'a str,
    /// The smaller amount of work, and what it counts.
    work: (u32, &'a str),
    /// Starts the server afresh, and gives it that amount.
    cost: &'a dyn Fn(u32) -> io::Result<Cost>,
}

fn run(machine: &Machine, effort: Effort) -> Result<Vec<Table>, Failure> {
    let mut tables =
        [("CPU time", "Milliseconds"), ("growth of memory", "MiB")].map(|(what, unit)| {
            let title = format!("Ten times the work, {what}");
            Table { benchmark: BENCHMARK.name, title, unit, rows: Vec::new() }
        });
    let mut add = |server, (amount, unit), cost: &dyn Fn(u32) -> io::Result<Cost>| {
        Case { server, work: (effort.share_of(amount), unit), cost }.measure(effort, &mut tables)
    };

    let arguments = guest::load(REDIS, &[])?.app.args;
    let (walled, native) =
        (Subject::image(REDIS, REDIS, &[idle::ROOM])?, Subject::native("native Redis"));
    for subject in [&walled, &native] {
        let start = || redis::start_empty(machine, subject, &arguments);
        add(&subject.name, (100_000, "keys"), &|keys| {
            cost(start()?, |server| resp::fill(server, keys, 16))
        })?;
        add(&subject.name, (160_000, "requests"), &|requests| {
            let server = redis::start(machine, subject, &arguments, idle::WORKLOAD)?;
            cost(server, |server| redis::measure(machine, server, idle::WORKLOAD, "SET", requests))
        })?;
        add(&subject.name, (1000, "connections"), &|connections| {
            cost(start()?, |server| {
                let crowd = idle::gather(server, connections)?;
                let command = Pipeline::of(&[b"SET", b"key", b"value"], resp::OK);
                crowd.iter().try_for_each(|stream| command.exchange(stream)).map(|()| crowd)
            })
        })?;
    }

    let site = |files: u32| {
        let pages = Pages::write(&[(files as usize, FILE_BYTES)])?;
        Subject::image("nginx-mpk", "nginx-mpk", &[pages.mounts()]).map(|image| (image, pages))
    };
    let (files, bare) = (1000, site(1)?);
    let (few, many) = (site(effort.share_of(files))?, site(effort.share_of(files) * FACTOR)?);
    add("nginx-mpk", (files, "files"), &|files| {
        let (image, pages) = if files as usize == few.1.count() { &few } else { &many };
        let server = pages::start(machine, image)?;
        // An image takes its embedded files into memory as it boots.
        let bare_bytes = pages::start(machine, &bare.0)?.resident_bytes()?;
        let at_boot = server.resident_bytes()?.saturating_sub(bare_bytes);
        let cost = cost(server, |server| fetch_all(server, pages))?;
        Ok(Cost { grown_bytes: cost.grown_bytes + at_boot, ..cost })
    })?;

    let shells = [sqlite::image("sqlite-mpk3", "sqlite")?, Subject::native("native SQLite")];
    for shell in &shells {
        add(&shell.name, (sqlite::INSERTS, "inserts"), &|inserts| insert(machine, shell, inserts))?;
    }

    let receiver = guest::Guest::build("iperf-mpk")?;
    add("iperf-mpk", (100, "MiB"), &|mebibytes| {
        let mut server = Server::guest(&mut receiver.server(machine))?;
        server.await_listener(iperf::PORT)?;
        cost(server, |server| iperf::send(machine, server, mebibytes << 10))
    })?;
    Ok(tables.into())
}

impl Case<'_> {
    fn measure(&self, effort: Effort, tables: &mut [Table; 2]) -> Result<(), Failure> {
        let Self { server, work: (amount, unit), cost } = *self;
        let amounts = [amount, amount * FACTOR];
        let names = amounts.map(|amount| format!("{server}, {amount} {unit}"));
        let progress = Progress::new();
        progress.step(&format!("Measuring {}", names[1]));
        let mut costs = [Vec::new(), Vec::new()];
        for index in (0..effort.rounds).flat_map(|round| interleaved(2, round)) {
            let action = format!("measure `{}`", names[index]);
            costs[index].push(cost(amounts[index]).map_err(Failure::during(action))?);
        }
        let figures: [fn(&Cost) -> f64; 2] = [
            |cost| cost.cpu_time.as_secs_f64() * 1e3,
            |cost| cost.grown_bytes.max(MIN_GROWTH_BYTES) as f64 / MEBIBYTE,
        ];
        let target = (!server.starts_with("native")).then_some(TARGET);
        for (table, figure) in tables.iter_mut().zip(figures) {
            let [small, large] = costs.each_ref().map(|it| Vec::from_iter(it.iter().map(figure)));
            table.rows.push(Row::new(&names[0], &small));
            table.rows.push(Row::compared((&names[1], &large), (&names[0], &small), target));
        }
        Ok(())
    }
}

impl Cost {
    fn between(before: (Duration, u64), after: (Duration, u64)) -> Self {
        let cpu_time = after.0.saturating_sub(before.0);
        Self { cpu_time, grown_bytes: after.1.saturating_sub(before.1) }
    }
}

/// What `work` gives is kept until the memory has been counted.
fn cost<T>(
    mut server: Server,
    work: impl FnOnce(&mut Server) -> io::Result<T>,
) -> io::Result<Cost> {
    let read = |server: &Server| io::Result::Ok((server.cpu_time()?, server.resident_bytes()?));
    let before = read(&server)?;
    let _held = work(&mut server).map_err(|cause| server.abandon(&cause))?;
    Ok(Cost::between(before, read(&server)?))
}

fn fetch_all(server: &Server, pages: &Pages) -> io::Result<()> {
    let mut stream = server.connect(pages::PORT, PATIENCE)?;
    for number in 0..pages.count() {
        if pages.fetch(&stream, number, "keep-alive")? == Next::Close {
            stream = server.connect(pages::PORT, PATIENCE)?;
        }
    }
    Ok(())
}

/// Talks to the shell, which then lives on for its memory to be counted.
fn insert(machine: &Machine, shell: &Subject, inserts: u32) -> io::Result<Cost> {
    let folder = tempfile::tempdir_in(sqlite::MEMORY_FOLDER)?;
    let mut command = match &shell.guest {
        Some(guest) => guest.command(machine),
        None => pinned("sqlite3", machine.server_cpu),
    };
    command.arg(sqlite::DATABASE).current_dir(&folder).env("HOME", folder.path());
    let (mut process, stream) = Process::converse(&mut command)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let mut lines = BufReader::new(&stream).lines();
    let mut ask = |commands: &[String], answer: &str| {
        for command in commands {
            writeln!(&stream, "{command}{}", if command.starts_with('.') { "" } else { ";" })?;
        }
        let mut rest =
            lines.by_ref().filter(|it| !it.as_ref().is_ok_and(|it| it.starts_with("Run")));
        match rest.next().transpose()?.unwrap_or_default() {
            line if line == answer => Ok(()),
            line => Err(unexpected(answer, &line)),
        }
    };
    let cost = ask(&["SELECT 1".into()], "1").and_then(|()| {
        let clock = process.cpu_clock()?;
        let read = || {
            io::Result::Ok((clock.read()?, memory::bytes_of(clock.processes(), memory::RESIDENT)?))
        };
        let before = read()?;
        ask(&sqlite::script(inserts), &inserts.to_string())?;
        Ok(Cost::between(before, read()?))
    });
    cost.map_err(|cause| process.abandon(&cause.to_string()))
}

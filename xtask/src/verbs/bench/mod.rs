//! `bench`: measures on the `linux` platform, and prints each figure beside its baseline.
//!
//! A benchmark is a file with a `run` function, and a line in [`BENCHMARKS`].

mod boot;
mod crossings;
mod cubicles;
mod cycles;
mod figures;
mod footprint;
mod gates;
mod guest;
mod host_program;
mod idle;
mod iperf;
mod keyless;
mod keys;
mod lending;
mod linux_abi;
mod linux_guest;
mod machine;
mod memory;
mod nested;
mod nginx;
mod pages;
mod plan;
mod process;
mod rebuild;
mod redis;
mod redis_peers;
mod resp;
mod restart;
mod rpc;
mod scaling;
mod server;
mod soak;
mod sqlite;
mod statistics;
mod subject;
mod switch;
mod table;
mod throughput;
mod workload;

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use clap::builder::PossibleValuesParser;
use serde::Serialize;

pub use self::guest::Guest;
pub use self::machine::Machine;
pub use self::statistics::interleaved;
use self::table::Table;
pub use self::workload::{Trial, Workload};
use crate::failure::Failure;
use crate::host::{self, Need};
use crate::output::Format;

const MAX_ROUNDS: i64 = 100_000;
/// `--quick` divides the work in a sample by this.
const QUICK_DIVISOR: u32 = 10;

struct Benchmark {
    name: &'static str,
    needs: &'static [Need],
    default_rounds: usize,
    run: fn(&Machine, Effort) -> Result<Vec<Table>, Failure>,
}

const BENCHMARKS: &[Benchmark] = &[
    boot::BENCHMARK,
    crossings::BENCHMARK,
    cubicles::BENCHMARK,
    footprint::BENCHMARK,
    gates::BENCHMARK,
    idle::BENCHMARK,
    iperf::MECHANISMS,
    iperf::HARDENING,
    iperf::NATIVE,
    keys::BENCHMARK,
    lending::BENCHMARK,
    linux_abi::BENCHMARK,
    linux_guest::NGINX,
    linux_guest::REDIS,
    linux_guest::SQLITE,
    nested::BENCHMARK,
    nginx::NATIVE,
    plan::BENCHMARK,
    rebuild::BENCHMARK,
    redis::PROFILES,
    redis::LAYOUTS,
    redis::HARDENING,
    redis_peers::NATIVE,
    restart::BENCHMARK,
    rpc::BENCHMARK,
    scaling::BENCHMARK,
    soak::BENCHMARK,
    sqlite::BENCHMARK,
    sqlite::NATIVE,
    switch::BENCHMARK,
];

/// How much a benchmark measures.
#[derive(Clone, Copy)]
struct Effort {
    rounds: usize,
    quick: bool,
}

impl Effort {
    /// How much of a sample's usual `work` to do.
    fn share_of(self, work: u32) -> u32 {
        if self.quick { work.div_ceil(QUICK_DIVISOR) } else { work }
    }
}

#[derive(clap::Args)]
pub struct Arguments {
    /// The benchmarks to run [default: all]
    #[arg(value_name = "NAME", value_parser = PossibleValuesParser::new(BENCHMARKS.iter().map(|benchmark| benchmark.name)))]
    names: Vec<String>,
    /// Replace the benchmark's own number of rounds
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=MAX_ROUNDS))]
    rounds: Option<u32>,
    /// Try the benchmark, with one round of small samples
    #[arg(long)]
    quick: bool,
    /// On a CPU with no protection keys, measure the same layouts with their keys left out
    #[arg(long)]
    without_keys: bool,
    /// Keep each result in this folder as JSON, and draw plots and tables from all that are there
    #[arg(long, value_name = "FOLDER")]
    output: Option<PathBuf>,
    /// Measure nothing, and only draw from what is in the folder of --output
    #[arg(long, requires = "output", conflicts_with_all = ["names", "rounds", "quick"])]
    redraw: bool,
    #[command(flatten)]
    format: Format,
    /// How a benchmark starts an image that it has built: see [`guest::launch`].
    #[arg(long, hide = true, num_args = 2.., allow_hyphen_values = true, conflicts_with_all = ["names", "rounds"])]
    launch: Vec<std::ffi::OsString>,
    #[arg(long, hide = true, requires = "launch")]
    inject_fault: Vec<launch::Injection>,
    #[arg(long, hide = true, requires = "launch")]
    set: Vec<String>,
    #[arg(long, hide = true, requires = "launch")]
    on_tap: bool,
    /// A kernel to boot in the image's place, and then the files of a Linux guest if it is one.
    #[arg(long, hide = true, requires = "launch")]
    foreign: Vec<std::path::PathBuf>,
    /// Append to this file the seconds that the run took, if it succeeds.
    #[arg(long, hide = true, requires = "launch")]
    time_to: Option<std::path::PathBuf>,
}

#[derive(Serialize)]
struct Report {
    machine: Machine,
    quick: bool,
    tables: Vec<Table>,
}

impl Arguments {
    /// Gives the exit status, which a missed target does not change.
    pub fn execute(self, setup: bool) -> Result<u8, Failure> {
        if self.without_keys {
            keyless::choose();
        }
        match &self.launch[..] {
            [profile, rest @ ..] => {
                let record = self.time_to.as_deref();
                let options =
                    guest::options(profile, &self.set, rest, &self.inject_fault, self.on_tap)?;
                guest::launch(&options, &self.foreign, record)
            }
            _ => self.format.report(self.measure(setup)).map(|()| 0),
        }
    }

    fn measure(&self, setup: bool) -> Result<Report, Failure> {
        let is_chosen = |it: &&Benchmark| {
            !self.redraw && (self.names.is_empty() || self.names.iter().any(|name| name == it.name))
        };
        let chosen: Vec<_> = BENCHMARKS.iter().filter(is_chosen).collect();
        if self.without_keys {
            keyless::check(&chosen)?;
        }
        let needs: Vec<_> = chosen.iter().flat_map(|benchmark| benchmark.needs).copied().collect();
        host::require(&needs, setup)?;

        let machine = Machine::describe().map_err(Failure::during("describe this machine"))?;
        // A folder that will not do is better found before an hour of measuring.
        self.write(|folder| fs::create_dir_all(folder))?;
        let mut tables = Vec::new();
        for benchmark in chosen {
            let usual = if self.quick { 1 } else { benchmark.default_rounds };
            let rounds = self.rounds.map_or(usual, |rounds| rounds as usize);
            let new = (benchmark.run)(&machine, Effort { rounds, quick: self.quick })?;
            self.write(|folder| {
                figures::store(folder, benchmark.name, (&machine, self.quick), &new)
            })?;
            tables.extend(new);
        }
        self.write(figures::draw)?;
        Ok(Report { machine, quick: self.quick, tables })
    }

    /// Does nothing without `--output`.
    fn write(&self, write: impl FnOnce(&Path) -> io::Result<()>) -> Result<(), Failure> {
        let Some(folder) = &self.output else { return Ok(()) };
        write(folder).map_err(Failure::during(format!("write the results in {}", folder.display())))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.machine)?;
        if self.quick {
            writeln!(f, "A quick run: its samples are too small to judge a target by.")?;
        }
        self.tables.iter().try_for_each(|table| write!(f, "\n{table}"))
    }
}

/// The error for text from which no figure can be taken.
fn unexpected(what: &str, text: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("expected {what}, and got {text:?}"))
}

//! `bench linux-abi`: an unmodified program's system calls, and a build with gcc, beside native Linux.

use std::io;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::guest::{self, Guest};
use super::host_program::HostProgram;
use super::process::pinned;
use super::rpc::Timer;
use super::statistics::interleaved;
use super::table::{Row, Table, Target};
use super::{Benchmark, Effort, Machine, QUICK_DIVISOR, cycles, unexpected};
use crate::failure::Failure;
use crate::host::Need;
use crate::output::Progress;

pub const BENCHMARK: Benchmark = Benchmark {
    name: "linux-abi",
    needs: &[Need::Rust, Need::C, Need::Baselines],
    default_rounds: 30,
    run,
};

const PROFILE: &str = "binary";
const PROGRAM: &str = "benches/linux-abi.c";
/// A tmpfs on any usual Linux, as the guest's /tmp is in memory.
const MEMORY_FOLDER: &str = "/dev/shm";
/// Where a process's pages land favours some cases, so no one process gives all the rounds.
const ROUNDS_PER_START: usize = 10;
/// A build takes seconds, so it has this many times fewer rounds.
const BUILD_ROUNDS_DIVISOR: usize = 4;

/// What the program calls a case, what the table does, and its target.
type Case = (&'static str, &'static str, Option<Target>);

const CALLS: [Case; 12] = [
    ("syscall", "syscall", Some(Target::AtMost(1.0))),
    ("read", "read", None),
    ("write", "write", None),
    ("open", "open/close", None),
    ("open-host", "open/close, host folder", None),
    ("select", "select tcp", None),
    ("install", "sig install", None),
    ("signal", "sigusr1", None),
    ("unix", "AF_UNIX", None),
    ("fork", "fork+exit", Some(Target::AtMost(3.0))),
    ("exec", "fork+exec", None),
    ("shell", "fork+sh", None),
];
const BUILD: [Case; 1] = [("build", "gcc -O2", Some(Target::AtMost(1.3)))];

/// Lua 5.1, in Redis's tarball.
const SOURCES: &str = "deps/lua/src";
const GUEST_SOURCES: &str = "/src";
/// Each file is compiled in turn, and then the interpreter is linked and tried.
const WHOLE_BUILD: &str = r#"set -e; rm -f *.o; for file in "$SOURCES"/l*.c; do
        case $file in */luac.c | */lua_*.c) ;; *) gcc -O2 -w -c "$file" ;; esac; done
    gcc -o lua *.o -lm; test "$(./lua -e 'print(6 * 7)')" = 42"#;
const QUICK_BUILD: &str = r#"gcc -O2 -w -c "$SOURCES"/lstring.c "$SOURCES"/lzio.c"#;

fn run(machine: &Machine, Effort { rounds, quick }: Effort) -> Result<Vec<Table>, Failure> {
    let program = HostProgram::compile(PROGRAM)?;
    let cache = crate::home::cache().join("upstream");
    let sources = upstream::source(&cache, "redis", &|_| ()).map_err(Failure::Build)?.join(SOURCES);
    let overrides = overrides(program.path(), &sources);
    let environment = guest::load(PROFILE, &overrides)?.app.env;
    let home =
        tempfile::tempdir_in(MEMORY_FOLDER).map_err(Failure::during("make a folder in memory"))?;

    let mut native = pinned(program.path(), machine.server_cpu);
    native.env_clear().envs(environment).env("SOURCES", &sources);
    native.env("HOME", home.path()).env("TMPDIR", home.path());
    let mut subjects = [native, Guest::build_with(PROFILE, overrides)?.command(machine)];
    let (divisor, build) = if quick { (QUICK_DIVISOR, QUICK_BUILD) } else { (1, WHOLE_BUILD) };
    subjects.iter_mut().for_each(|it| _ = it.args([&divisor.to_string(), build]));

    let progress = Progress::new();
    let mut table = |title: &str, cases: &[Case], rounds, (unit, unit_ns)| {
        progress.step(&format!("Timing: {title}"));
        let samples = samples(&mut subjects, cases, rounds, unit_ns);
        let samples = samples.map_err(Failure::during("time an unmodified program"))?;
        let rows = cases.iter().zip(samples).map(|(&(_, name, target), [native, guest])| {
            Row::compared((name, &guest), ("native", &native), target)
                .with_context("Native", &native)
        });
        Ok(Table { benchmark: BENCHMARK.name, title: title.into(), unit, rows: rows.collect() })
    };
    let build_rounds = rounds.div_ceil(BUILD_ROUNDS_DIVISOR);
    let tables = [
        table("System calls of an unmodified program", &CALLS, rounds, ("Nanoseconds", 1.0)),
        table("Building Lua, a file at a time", &BUILD, build_rounds, ("Milliseconds", 1e6)),
    ];
    tables.into_iter().collect()
}

fn overrides(program: &Path, sources: &Path) -> Vec<String> {
    // A JSON string is also TOML's.
    let [program, sources] = [program, sources].map(|it| json!(it.to_string_lossy()));
    vec![
        format!("app.binary={program}"),
        format!("app.env.SOURCES={GUEST_SOURCES}"),
        format!("mount=[{{ guest = \"{GUEST_SOURCES}\", host = {sources} }}]"),
    ]
}

/// For each case and each subject, the time of one call in each round.
fn samples(
    subjects: &mut [Command; 2],
    cases: &[Case],
    rounds: usize,
    unit_ns: f64,
) -> io::Result<Vec<[Vec<f64>; 2]>> {
    let mut samples = vec![<[Vec<f64>; 2]>::default(); cases.len()];
    for first in (0..rounds).step_by(ROUNDS_PER_START) {
        let mut timers = subjects.iter_mut().map(Timer::start).collect::<io::Result<Vec<_>>>()?;
        // Both sides start with their caches warm.
        for (key, ..) in cases {
            timers.iter_mut().try_for_each(|timer| timer.sample(key).map(drop))?;
        }
        for round in (first..rounds).take(ROUNDS_PER_START) {
            for ((key, ..), samples) in cases.iter().zip(&mut samples) {
                for index in interleaved(timers.len(), round) {
                    let line = timers[index].sample(key)?;
                    let sample = cycles::sample(line.trim_end()).filter(|it| it.0 == *key);
                    samples[index].push(sample.ok_or_else(|| unexpected(key, &line))?.1 / unit_ns);
                }
            }
        }
    }
    Ok(samples)
}

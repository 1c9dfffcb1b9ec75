//! `bench rebuild`: how long `build` takes after one component has moved to another compartment.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, io};

use image::Plan;

use super::process::{Process, tethered};
use super::table::{Row, Table};
use super::{Benchmark, Effort, Machine, unexpected};
use crate::failure::Failure;
use crate::host::Need;
use crate::output::Progress;

pub const BENCHMARK: Benchmark =
    Benchmark { name: "rebuild", needs: &[Need::Rust, Need::C], default_rounds: 3, run };

const PROFILE: &str = "redis-mpk";
/// From the application's compartment, which is the largest, and has Redis linked into it.
const MOVE: &str = r#"compartment.network.components=["net", "netdev", "time"]"#;
const CHANGED_UNITS: usize = 2;
const TARGET_SECONDS: f64 = 15.0;
/// The first build may have everything to do.
const LIMIT: Duration = Duration::from_secs(3600);

fn run(_: &Machine, Effort { rounds, .. }: Effort) -> Result<Vec<Table>, Failure> {
    let plan =
        |overrides: &[String]| Plan::new(&profile::load(crate::root(), Some(PROFILE), overrides)?);
    let (before, after) = (plan(&[])?, plan(&[MOVE.into()])?);
    let seconds = measure(&before, &after, rounds)
        .map_err(Failure::during(format!("rebuild `{PROFILE}`")))?;
    Ok(vec![Table {
        benchmark: BENCHMARK.name,
        title: "A build after `time` has moved from the application to `network`".into(),
        unit: "Seconds",
        rows: vec![Row::bounded(PROFILE, &seconds, TARGET_SECONDS)],
    }])
}

fn measure(before: &Plan, after: &Plan, rounds: usize) -> io::Result<Vec<f64>> {
    let progress = Progress::new();
    progress.step(&format!("Building {PROFILE} before and after the move"));
    build(&[]).and_then(|()| build(&["--set", MOVE]))?;
    let round = |round| {
        progress.step(&format!("Rebuilding: {round} of {rounds} rounds done"));
        let units = image::forget_new_units(crate::root(), before, after)
            .map_err(|cause| io::Error::other(format!("{cause:#}")))?;
        let start = Instant::now();
        build(&["--set", MOVE])?;
        let seconds = start.elapsed().as_secs_f64();
        // Each archive went with its folder.
        let compiled = units.iter().filter(|unit| unit.join(image::ARCHIVE).exists()).count();
        match compiled {
            CHANGED_UNITS => Ok(seconds),
            _ => Err(unexpected(
                &format!("{CHANGED_UNITS} units to be compiled"),
                &compiled.to_string(),
            )),
        }
    };
    (0..rounds).map(round).collect()
}

/// As a user would, with every CPU.
fn build(arguments: &[&str]) -> io::Result<()> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["build", "--profile", PROFILE]).args(arguments);
    Process::spawn(&mut tethered(&command))?.output(LIMIT).map(drop)
}

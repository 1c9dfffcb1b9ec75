//! `bench rebuild`: how long `build` takes after one component has moved to another compartment.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};
use std::{env, io};

use serde::Deserialize;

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

/// What `build --json` prints.
#[derive(Deserialize)]
struct Built {
    objects: BTreeMap<String, PathBuf>,
}

fn run(_: &Machine, Effort { rounds, .. }: Effort) -> Result<Vec<Table>, Failure> {
    let seconds = measure(rounds).map_err(Failure::during(format!("rebuild `{PROFILE}`")))?;
    Ok(vec![Table {
        benchmark: BENCHMARK.name,
        title: "A build after `time` has moved from the application to `network`".into(),
        unit: "Seconds",
        rows: vec![Row::bounded(PROFILE, &seconds, TARGET_SECONDS)],
    }])
}

fn measure(rounds: usize) -> io::Result<Vec<f64>> {
    let progress = Progress::new();
    progress.step(&format!("Building {PROFILE} before and after the move"));
    let (before, after) = (build(&[])?, build(&["--set", MOVE])?);
    let is_new = |(name, object): &(&String, &PathBuf)| before.objects.get(*name) != Some(object);
    let changed: Vec<_> = after.objects.iter().filter(is_new).map(|(_, object)| object).collect();
    if changed.len() != CHANGED_UNITS {
        return Err(unexpected(
            &format!("{CHANGED_UNITS} new link units"),
            &format!("{changed:?}"),
        ));
    }
    let round = |round| {
        progress.step(&format!("Rebuilding: {round} of {rounds} rounds done"));
        let forget = |object: &&PathBuf| image::forget(crate::root(), object);
        let archives = changed.iter().map(forget).collect::<Result<Vec<_>, _>>();
        let archives = archives.map_err(io::Error::other)?;
        let (start, date) = (Instant::now(), SystemTime::now());
        build(&["--set", MOVE])?;
        let seconds = start.elapsed().as_secs_f64();
        for archive in archives {
            if archive.metadata()?.modified()? < date {
                return Err(io::Error::other(format!("{} came from a cache", archive.display())));
            }
        }
        Ok(seconds)
    };
    (0..rounds).map(round).collect()
}

/// As a user would, with every CPU.
fn build(arguments: &[&str]) -> io::Result<Built> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["build", "--json", "--profile", PROFILE]).args(arguments);
    Ok(serde_json::from_str(&Process::spawn(&mut tethered(&command))?.output(LIMIT)?)?)
}

//! `bench switch`: a switch between two threads, beside Linux's on the same CPU.

use std::io;
use std::process::Command;

use super::cycles::{self, Case, Comparison};
use super::guest::Guest;
use super::host_program::HostProgram;
use super::process::pinned;
use super::rpc::Timer;
use super::statistics::interleaved;
use super::table::{Table, Target};
use super::{Benchmark, Effort, Machine, unexpected};
use crate::failure::Failure;
use crate::host::Need;
use crate::output::Progress;

pub const BENCHMARK: Benchmark =
    Benchmark { name: "switch", needs: &[Need::Rust, Need::Baselines], default_rounds: 500, run };

const PROFILE: &str = "benches/switch.toml";
const LINUX_PROGRAM: &str = "benches/switch.c";
/// Where a process's pages land favours some cases, so no one process gives all the rounds.
const ROUNDS_PER_START: usize = 25;
const CONDITIONS_TARGET: Target = Target::AtMost(1.10);

const LINUX: Case = ("linux", "Linux threads");
const UNWALLED: Case = ("unwalled", "no wall");
const SHARED: Case = ("shared", "shared stack");
const SHARED_BARE: Case = ("shared-bare", "shared stack, no conditions");
const SWITCHED: Case = ("switched", "switched stack");
const SWITCHED_BARE: Case = ("switched-bare", "switched stack, no conditions");

/// Each image, with the scheduler's isolation and whether conditions are left out.
const IMAGES: [(Case, &str, bool); 5] = [
    (UNWALLED, "none", false),
    (SHARED, "mpk-shared-stack", false),
    (SHARED_BARE, "mpk-shared-stack", true),
    (SWITCHED, "mpk-switched-stack", false),
    (SWITCHED_BARE, "mpk-switched-stack", true),
];

/// How a thread gives way: what the programs call it, and what the titles do.
const WAYS: [Case; 2] = [
    ("yield", "by yielding (yield_now; sched_yield)"),
    ("block", "by waking the other and blocking (ring_and_wait; futex)"),
];

const BESIDE_LINUX: [Comparison; 4] = [
    (LINUX, None, None),
    (UNWALLED, Some(LINUX), None),
    (SHARED, Some(LINUX), None),
    (SWITCHED, Some(LINUX), None),
];

const CONDITIONS: [Comparison; 4] = [
    (SHARED_BARE, None, None),
    (SHARED, Some(SHARED_BARE), Some(CONDITIONS_TARGET)),
    (SWITCHED_BARE, None, None),
    (SWITCHED, Some(SWITCHED_BARE), Some(CONDITIONS_TARGET)),
];

fn run(machine: &Machine, Effort { rounds, .. }: Effort) -> Result<Vec<Table>, Failure> {
    let profile = crate::root().join(PROFILE);
    let linux = HostProgram::compile(LINUX_PROGRAM)?;
    let mut programs = vec![(LINUX, pinned(linux.path(), machine.server_cpu))];
    for (case, isolation, is_bare) in IMAGES {
        let guest = Guest::build_with(&profile.to_string_lossy(), overrides(isolation, is_bare))?;
        programs.push((case, guest.command(machine)));
    }
    let progress = Progress::new();
    progress.step("Timing thread switches");
    samples(&mut programs, rounds)
        .and_then(|outputs| tables(&outputs, rounds))
        .map_err(Failure::during("time thread switches"))
}

fn overrides(isolation: &str, is_bare: bool) -> Vec<String> {
    vec![
        format!("compartment.scheduler.isolation={isolation}"),
        format!("machine.insecure-skip-conditions={is_bare}"),
    ]
}

/// For each of [`WAYS`], the programs' lines, each under its program's name.
fn samples(programs: &mut [(Case, Command)], rounds: usize) -> io::Result<[String; 2]> {
    let mut outputs = WAYS.map(|_| String::new());
    for first in (0..rounds).step_by(ROUNDS_PER_START) {
        let timers = programs.iter_mut().map(|(_, command)| Timer::start(command));
        let mut timers = timers.collect::<io::Result<Vec<_>>>()?;
        // No sample counts until every program has started, as they all share one CPU.
        timers.iter_mut().try_for_each(|timer| timer.sample(WAYS[0].0).map(drop))?;
        for round in (first..rounds).take(ROUNDS_PER_START) {
            for ((way, _), output) in WAYS.into_iter().zip(&mut outputs) {
                for index in interleaved(timers.len(), round) {
                    let ((key, _), _) = programs[index];
                    let line = timers[index].sample(way)?;
                    let figures = line.strip_prefix(way).ok_or_else(|| unexpected(way, &line))?;
                    output.extend([key, figures]);
                }
            }
        }
    }
    Ok(outputs)
}

fn tables(outputs: &[String; 2], rounds: usize) -> io::Result<Vec<Table>> {
    let mut tables = Vec::new();
    for (subject, cases) in [("A switch", BESIDE_LINUX), ("Conditions in a switch", CONDITIONS)] {
        for ((_, way), output) in WAYS.into_iter().zip(outputs) {
            let (title, rows) = (format!("{subject} {way}"), cycles::rows(&cases, output, rounds)?);
            tables.push(Table { benchmark: BENCHMARK.name, title, unit: cycles::UNIT, rows });
        }
    }
    Ok(tables)
}

#[cfg(test)]
mod tests {
    use profile::Isolation;
    use serde_json::json;

    use super::*;

    #[test]
    fn conditions_are_judged_against_the_same_wall_without_them() {
        let output = "linux 1 1000\nunwalled 1 50\nshared 1 105\nshared-bare 1 100\n\
            switched 1 240\nswitched-bare 1 200\n";
        let tables = tables(&[output.into(), output.into()], 1).unwrap();
        assert_eq!(json!(tables[0].rows[1])["ratio"]["median"], 0.05);
        let verdicts = [1, 3].map(|row| json!(tables[2].rows[row])["met"].clone());
        assert_eq!(verdicts, [true, false]);
    }

    #[test]
    fn each_image_has_the_wall_and_the_conditions_that_its_row_names() {
        let path = crate::root().join(PROFILE);
        for ((_, name), isolation, is_bare) in IMAGES {
            let overrides = overrides(isolation, is_bare);
            let profile = super::super::guest::load(&path.to_string_lossy(), &overrides).unwrap();
            assert_eq!(profile.insecure.skip_conditions, name.ends_with("no conditions"));
            let plan = image::Plan::new(&profile).unwrap();
            let name_of = |index: usize| plan.compartments[index].name.as_str();
            let mut edges = plan.edges.iter();
            let edge = edges.find(|it| [it.caller, it.callee].map(name_of) == ["app", "scheduler"]);
            let expected = match name.split(' ').next() {
                Some("shared") => Isolation::MpkSharedStack,
                Some("switched") => Isolation::MpkSwitchedStack,
                _ => Isolation::None,
            };
            assert_eq!(edge.unwrap().mechanism, expected, "{name}");
        }
    }
}

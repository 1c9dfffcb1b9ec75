//! `bench lending`: a gate's argument copied and lent, by its kind and its size.

use std::time::Duration;

use super::guest::Guest;
use super::process::Process;
use super::statistics::interleaved;
use super::table::{Row, Table};
use super::{Benchmark, Effort, Machine, cycles, unexpected};
use crate::failure::Failure;
use crate::host::Need;
use crate::output::Progress;

pub const BENCHMARK: Benchmark =
    Benchmark { name: "lending", needs: &[Need::Rust], default_rounds: 30, run };

const PROFILE: &str = "benches/lending.toml";
const LENDING: [&str; 2] =
    ["compartment.switched.sharing=window", "compartment.switched.window-threshold=4KiB"];
const START_LIMIT: Duration = Duration::from_secs(60);

fn run(machine: &Machine, Effort { rounds, .. }: Effort) -> Result<Vec<Table>, Failure> {
    let profile = crate::root().join(PROFILE).to_string_lossy().into_owned();
    let guests =
        [Guest::build(&profile)?, Guest::build_with(&profile, LENDING.map(String::from).into())?];
    let progress = Progress::new();
    progress.step("Timing copies and loans");
    let measure = || {
        // For each case, its samples when copied and when lent.
        let mut cases = Vec::<(String, [Vec<f64>; 2])>::new();
        for index in (0..rounds).flat_map(|round| interleaved(guests.len(), round)) {
            let output =
                Process::spawn(&mut guests[index].command(machine))?.output(START_LIMIT)?;
            for (at, line) in output.lines().enumerate() {
                let (name, cycles) =
                    cycles::sample(line).ok_or_else(|| unexpected("CASE CALLS CYCLES", line))?;
                if at == cases.len() {
                    cases.push((name.replace('_', " "), Default::default()));
                }
                cases[at].1[index].push(cycles);
            }
        }
        Ok(cases)
    };
    let cases = measure().map_err(Failure::during("time copies and loans"))?;
    let rows = cases.iter().flat_map(|(name, [copied, lent])| {
        let baseline = format!("{name}, copied");
        let compared = Row::compared((&format!("{name}, lent"), lent), (&baseline, copied), None);
        [Row::new(&baseline, copied), compared]
    });
    let title = "A call whose callee uses every byte of its argument".into();
    Ok(vec![Table { benchmark: BENCHMARK.name, title, unit: cycles::UNIT, rows: rows.collect() }])
}

//! `bench gates`: a round trip through each kind of gate, timed inside one image.

use std::time::Duration;

use super::cycles::{self, Case, Comparison};
use super::guest::Guest;
use super::process::Process;
use super::table::Target::AtMost;
use super::table::{Table, Target};
use super::{Benchmark, Effort, Machine};
use crate::failure::Failure;
use crate::host::Need;
use crate::output::Progress;

pub const BENCHMARK: Benchmark =
    Benchmark { name: "gates", needs: &[Need::Rust], default_rounds: 1000, run };

const PROFILE: &str = "benches/gates.toml";
/// Where a process's pages land favours some cases, so no one process gives all the rounds.
const ROUNDS_PER_START: usize = 100;
const START_LIMIT: Duration = Duration::from_secs(60);

const FUNCTION: Case = ("function", "function call");
const BARE: Case = ("bare", "two WRPKRU and a call");
/// No cost, to within what two timings of the same instructions differ by.
const FREE: Target = AtMost(1.01);

/// Each case, with its baseline and its target.
const CASES: [Comparison; 11] = [
    (FUNCTION, None, None),
    (("inside", "gate inside a compartment"), Some(FUNCTION), Some(FREE)),
    (("unwalled", "none, between link units"), Some(FUNCTION), None),
    (BARE, None, None),
    (("shared", "shared stack"), Some(BARE), Some(AtMost(1.15))),
    (("switched", "switched stack"), Some(BARE), Some(AtMost(1.6))),
    (("tls-callee", "switched, callee has TLS"), Some(BARE), Some(AtMost(2.8))),
    (("tls-caller", "switched, caller has TLS"), Some(BARE), Some(AtMost(2.8))),
    (("tls-both", "switched, both have TLS"), Some(BARE), Some(AtMost(2.8))),
    (("slice-64", "switched, 64-byte slice"), Some(BARE), None),
    (("slice-1460", "switched, 1,460-byte slice"), Some(BARE), None),
];

fn run(machine: &Machine, Effort { rounds, .. }: Effort) -> Result<Vec<Table>, Failure> {
    let guest = Guest::build(&crate::root().join(PROFILE).to_string_lossy())?;
    let progress = Progress::new();
    progress.step("Timing gates");
    let measure = || {
        let mut output = String::new();
        for done in (0..rounds).step_by(ROUNDS_PER_START) {
            let mut command = guest.command(machine);
            command.arg((rounds - done).min(ROUNDS_PER_START).to_string());
            output += &Process::spawn(&mut command)?.output(START_LIMIT)?;
        }
        cycles::rows(&CASES, &output, rounds)
    };
    let rows = measure().map_err(Failure::during("time the gates"))?;
    let title = "A round trip through a gate".into();
    Ok(vec![Table { benchmark: BENCHMARK.name, title, unit: cycles::UNIT, rows }])
}

#[cfg(test)]
mod tests {
    use profile::Isolation;
    use serde_json::json;

    use super::*;

    #[test]
    fn each_case_is_compared_with_its_baseline_and_none_may_be_missing() {
        let lines = CASES.iter().zip(1..).map(|(((key, _), ..), n)| format!("{key} 10 {n}00\n"));
        let round: String = lines.collect();
        let rows = |output: &str, rounds| cycles::rows(&CASES, output, rounds);
        let table = json!(rows(&round.repeat(2), 2).unwrap());
        assert_eq!(table[1]["ratio"]["median"], 2.0);
        assert_eq!((&table[4]["ratio"]["median"], &table[4]["met"]), (&json!(1.25), &json!(false)));
        assert!(rows(&round, 2).is_err());
        assert!(rows(&round.replace("shared", "other"), 1).is_err());
    }

    #[test]
    fn the_profile_gives_each_edge_the_mechanism_that_its_row_names() {
        let profile =
            super::super::guest::load(&crate::root().join(PROFILE).to_string_lossy(), &[]);
        let plan = image::Plan::new(&profile.unwrap()).unwrap();
        let name = |index: usize| plan.compartments[index].name.as_str();
        for (ends, mechanism) in [
            (["app", "unwalled"], Isolation::None),
            (["app", "shared"], Isolation::MpkSharedStack),
            (["app", "switched"], Isolation::MpkSwitchedStack),
            (["app", "tls-callee"], Isolation::MpkSwitchedStack),
            (["tls-caller", "switched"], Isolation::MpkSwitchedStack),
            (["tls-caller", "tls-callee"], Isolation::MpkSwitchedStack),
        ] {
            let edge = plan.edges.iter().find(|edge| [edge.caller, edge.callee].map(name) == ends);
            assert_eq!(edge.map(|it| (it.mechanism, it.relayed)), Some((mechanism, false)));
        }
    }
}

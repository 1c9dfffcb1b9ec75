//! Loads servers in turn, and compares the work that each does in a second of its own CPU time.

use std::io;

use super::statistics::interleaved;
use super::subject::{self, Subject};
use super::table::Row;
use crate::failure::Failure;
use crate::output::Progress;

/// A process keeps its luck in pages and hash seeds, so no one process gives all the rounds.
const ROUNDS_PER_START: usize = 6;

#[derive(Clone, Copy)]
pub struct Sample {
    pub per_cpu_second: f64,
    pub per_second: f64,
}

/// For each subject, its sample of each round.
pub type Samples = Vec<Vec<Sample>>;

/// Gives the samples of each of `loads`. `start` gives a server that is warm.
pub fn measure<Server, Load: Copy, const LOADS: usize>(
    (title, rounds): (&str, usize),
    subjects: &[Subject],
    loads: [Load; LOADS],
    start: impl Fn(&Subject) -> io::Result<Server>,
    sample: impl Fn(&mut Server, Load) -> io::Result<Sample>,
) -> Result<[Samples; LOADS], Failure> {
    let progress = Progress::new();
    let mut samples = loads.map(|_| vec![Vec::new(); subjects.len()]);
    let mut servers = Vec::new();
    for round in 0..rounds {
        if round % ROUNDS_PER_START == 0 {
            progress.step(&format!("Measuring {title}: {round} of {rounds} rounds done"));
            servers.clear();
            for subject in subjects {
                servers.push(start(subject).map_err(|cause| subject.failure(cause))?);
            }
        }
        for (&load, samples) in loads.iter().zip(&mut samples) {
            for index in interleaved(subjects.len(), round) {
                let sample = sample(&mut servers[index], load);
                samples[index].push(sample.map_err(|cause| subjects[index].failure(cause))?);
            }
        }
    }
    Ok(samples)
}

/// Rows as from [`subject::rows`], with the rate by the clock beside them under `clock_unit`.
pub fn rows(
    prefix: &str,
    subjects: &[Subject],
    samples: &Samples,
    clock_unit: &'static str,
) -> Vec<Row> {
    let column = |samples: &Vec<Sample>, figure: fn(&Sample) -> f64| -> Vec<f64> {
        samples.iter().map(figure).collect()
    };
    let rates: Vec<_> = samples.iter().map(|each| column(each, |it| it.per_cpu_second)).collect();
    let with_context = |row: Row, index: usize| {
        let samples = &samples[index];
        row.with_context(clock_unit, &column(samples, |it| it.per_second)).with_context(
            "Server busy, %",
            &column(samples, |it| 100.0 * it.per_second / it.per_cpu_second),
        )
    };
    subject::rows_with(prefix, subjects, &rates, with_context)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::table::Target;
    use super::*;

    #[test]
    fn the_target_is_judged_by_cpu_time_and_not_by_the_clock() {
        let subjects = [Subject::native("a"), Subject::native("b").aiming(Target::AtLeast(0.9))];
        let samples = [1000.0, 800.0]
            .map(|per_cpu_second| vec![Sample { per_cpu_second, per_second: 400.0 }]);
        let row = &json!(rows("", &subjects, &samples.into(), "Requests/s"))[1];
        assert_eq!((&row["name"], &row["baseline"]), (&json!("b"), &json!("a")));
        assert_eq!((&row["ratio"]["median"], &row["met"]), (&json!(0.8), &json!(false)));
        assert_eq!(row["context"]["Server busy, %"], 50.0);
    }
}

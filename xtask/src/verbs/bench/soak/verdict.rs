//! Judges a soak: its last part against its first.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::super::statistics::Summary;
use super::super::table::{Row, Table, Target};
use super::BENCHMARK;
use super::load::Tally;
use super::loss::{self, Frames, WAYS};

pub const MIN_PERIODS: usize = 6;
/// The periods are divided by these for the warm-up, and for each of the two parts.
const WARMING_DIVISOR: usize = 10;
const PART_DIVISOR: usize = 3;
/// Each leaves room for the noise between two parts of a run in which nothing changes.
const NO_SLOWDOWN: Target = Target::AtLeast(0.95);
const STEADY: Target = Target::AtMost(1.05);
/// Of the frames that chance should lose.
const REAL_LOSS: Target = Target::AtLeast(0.85);

#[derive(Clone, Copy)]
pub struct Period {
    /// In requests for each second of the server's CPU time.
    pub rate: f64,
    pub fresh_rate: f64,
    pub mebibytes: f64,
}

pub struct History {
    pub name: String,
    pub periods: Vec<Period>,
    pub frames: [Frames; 2],
    /// The old image's, with the errors of the fresh ones too.
    pub tally: Tally,
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rate, fresh_rate, mebibytes } = self;
        write!(f, "{rate:.0} requests/s of CPU ({fresh_rate:.0} when fresh), {mebibytes:.1} MiB")
    }
}

pub fn tables(histories: &[History], length: Duration) -> Vec<Table> {
    let table = |what: &str, unit, rows: fn(&History) -> Vec<Row>| Table {
        benchmark: BENCHMARK.name,
        title: format!("A soak of {:.1} minutes, {what}", length.as_secs_f64() / 60.0),
        unit,
        rows: histories.iter().flat_map(rows).collect(),
    };
    vec![
        table("wrong replies, resets and silences", "Errors", History::errors),
        table(
            "rate at the first part's speed of the machine",
            "Requests/s of server CPU",
            History::rates,
        ),
        table("memory", "MiB of data", History::memory),
        table("lost frames", "Frames", History::losses),
    ]
}

impl History {
    /// A figure of each period in the first part after the warm-up, and in the last part.
    fn parts(&self, figure: fn(&Period) -> f64) -> [Vec<f64>; 2] {
        let all = self.periods.len();
        let length = all / PART_DIVISOR;
        [all.div_ceil(WARMING_DIVISOR), all - length]
            .map(|start| self.periods[start..][..length].iter().map(figure).collect())
    }

    fn compare(&self, [first, last]: &[Vec<f64>; 2], target: Target) -> [Row; 2] {
        let [early, late] = ["first", "last"].map(|part| format!("{}, {part} part", self.name));
        [Row::new(&early, first), Row::compared((&late, last), (&early, first), Some(target))]
    }

    fn errors(&self) -> Vec<Row> {
        let count = |counter: &AtomicU64| [counter.load(Relaxed) as f64];
        let row = Row::bounded(&format!("{}, errors", self.name), &count(&self.tally.errors), 0.0)
            .with_context("Requests", &count(&self.tally.requests))
            .with_context("Connections", &count(&self.tally.connections))
            .with_context("Connections aborted", &count(&self.tally.aborted));
        vec![row]
    }

    fn rates(&self) -> Vec<Row> {
        let (measured, fresh) = (self.parts(|it| it.rate), self.parts(|it| it.fresh_rate));
        let speed = Summary::of(&fresh[0]).median;
        let shares = self.parts(|it| it.rate / it.fresh_rate);
        let corrected = shares.map(|part| part.iter().map(|share| share * speed).collect());
        let rows = self.compare(&corrected, NO_SLOWDOWN).into_iter().enumerate();
        let with_context = |(part, row): (usize, Row)| {
            row.with_context("As measured", &measured[part]).with_context("Fresh", &fresh[part])
        };
        rows.map(with_context).collect()
    }

    fn memory(&self) -> Vec<Row> {
        self.compare(&self.parts(|it| it.mebibytes), STEADY).into()
    }

    fn losses(&self) -> Vec<Row> {
        let row = |((way, _), frames): (&(&str, &str), Frames)| {
            let (sent, lost) = (frames.sent as f64, frames.lost as f64);
            let (name, due) = (format!("{}, {way}", self.name), sent * loss::PERCENT / 100.0);
            let baseline = format!("{}% of those sent", loss::PERCENT);
            Row::compared((&name, &[lost]), (&baseline, &[due]), Some(REAL_LOSS))
                .with_context("Sent", &[sent])
        };
        WAYS.iter().zip(self.frames).map(row).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Whether the rate and the memory pass, when the second half of a run is as `late`.
    fn verdicts(late: Period) -> [bool; 2] {
        let early = Period { rate: 1000.0, fresh_rate: 1100.0, mebibytes: 50.0 };
        let mut periods = [[early; 20], [late; 20]].concat();
        periods[..4].fill(Period { rate: 1e6, mebibytes: 1.0, ..early });
        let (frames, tally) = Default::default();
        let history = History { name: "server".into(), periods, frames, tally };
        [history.rates(), history.memory()].map(|rows| json!(rows)[1]["met"] == true)
    }

    #[test]
    fn a_slower_machine_passes_and_a_slower_or_larger_server_does_not() {
        let late = |rate, fresh_rate, mebibytes| Period { rate, fresh_rate, mebibytes };
        assert_eq!(verdicts(late(500.0, 550.0, 50.0)), [true, true]);
        assert_eq!(verdicts(late(900.0, 1100.0, 50.0)), [false, true]);
        assert_eq!(verdicts(late(1000.0, 1300.0, 50.0)), [false, true]);
        assert_eq!(verdicts(late(1000.0, 1100.0, 53.0)), [true, false]);
    }
}

//! A benchmark's result: figures beside their baselines and targets, as Markdown or JSON.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::statistics::Summary;

/// A bound on the median ratio to the baseline, or on every sample.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    EachAtMost(f64),
}

#[derive(Serialize)]
pub struct Table {
    pub benchmark: &'static str,
    pub title: String,
    pub unit: &'static str,
    pub rows: Vec<Row>,
}

/// A title, a unit and rows, to print.
pub struct Markdown<'a>(pub &'a str, pub &'a str, pub &'a [Row]);

#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub rounds: usize,
    pub value: Summary,
    pub baseline: Option<String>,
    pub ratio: Option<Summary>,
    pub target: Option<Target>,
    pub met: Option<bool>,
    /// Medians that help to read the value. Each row of a table has the same ones.
    pub context: BTreeMap<String, f64>,
}

impl Row {
    /// `samples` has one figure for each round.
    pub fn new(name: &str, samples: &[f64]) -> Self {
        Self {
            name: name.into(),
            rounds: samples.len(),
            value: Summary::of(samples),
            baseline: None,
            ratio: None,
            target: None,
            met: None,
            context: BTreeMap::new(),
        }
    }

    /// A row that is compared with another, whose samples are from the same rounds.
    pub fn compared(
        (name, samples): (&str, &[f64]),
        (baseline, baseline_samples): (&str, &[f64]),
        target: Option<Target>,
    ) -> Self {
        let ratio = Summary::of_ratios(samples, baseline_samples);
        let met = target.map(|target| match target {
            Target::AtMost(bound) => ratio.median <= bound,
            Target::AtLeast(bound) => ratio.median >= bound,
            Target::EachAtMost(bound) => samples.iter().all(|&sample| sample <= bound),
        });
        let row = Self::new(name, samples);
        Self { baseline: Some(baseline.into()), ratio: Some(ratio), target, met, ..row }
    }

    /// A row with no baseline, whose every sample is to be at most `bound`.
    pub fn bounded(name: &str, samples: &[f64], bound: f64) -> Self {
        let row = Self::compared((name, samples), (name, samples), Some(Target::EachAtMost(bound)));
        Self { baseline: None, ratio: None, ..row }
    }

    pub fn with_context(mut self, heading: &'static str, samples: &[f64]) -> Self {
        self.context.insert(heading.into(), Summary::of(samples).median);
        self
    }

    pub fn median_text(&self) -> String {
        whole_or_figure(self.value.median)
    }

    /// These two are for a page, and leave out a spread of nothing.
    pub fn value_text(&self) -> String {
        with_any_spread(self.value, whole_or_figure)
    }

    pub fn ratio_text(&self) -> Option<String> {
        self.ratio.map(|it| with_any_spread(it, |ratio| format!("{ratio:.2}")))
    }

    fn cells(&self) -> Vec<String> {
        let target = self.target.map(|target| target.to_string()).unwrap_or_default();
        let mut cells = vec![
            self.name.clone(),
            with_spread(self.value, figure),
            self.ratio.map(|it| with_spread(it, |ratio| format!("{ratio:.3}"))).unwrap_or_default(),
            self.baseline.clone().unwrap_or_default(),
            target,
            self.met.map_or("", |met| if met { "met" } else { "MISSED" }).to_owned(),
        ];
        cells.extend(self.context.values().copied().map(figure));
        cells
    }
}

fn figure(value: f64) -> String {
    match value.abs() {
        0.001..1.0 => format!("{value:.2}"),
        ..1000.0 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}

fn whole_or_figure(value: f64) -> String {
    if value.fract() == 0.0 { value.to_string() } else { figure(value) }
}

fn with_any_spread(summary: Summary, show: impl Fn(f64) -> String) -> String {
    let is_exact = summary.lower_quartile == summary.upper_quartile;
    if is_exact { show(summary.median) } else { with_spread(summary, show) }
}

fn with_spread(summary: Summary, show: impl Fn(f64) -> String) -> String {
    let [median, lower, upper] =
        [summary.median, summary.lower_quartile, summary.upper_quartile].map(show);
    format!("{median} ({lower}-{upper})")
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtMost(bound) => write!(f, "at most {bound:.2}"),
            Self::AtLeast(bound) => write!(f, "at least {bound:.2}"),
            Self::EachAtMost(bound) => write!(f, "each at most {bound}"),
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Markdown(&self.title, self.unit, &self.rows).fmt(f)
    }
}

impl fmt::Display for Markdown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(title, unit, rows) = *self;
        let Some(first) = rows.first() else { return Ok(()) };
        match first.rounds {
            1 => writeln!(f, "{title}: one round\n")?,
            rounds => writeln!(f, "{title}: medians of {rounds} rounds, with their quartiles\n")?,
        }
        let headings = ["Case", unit, "Ratio", "To", "Target", "Result"].map(String::from);
        let headings = headings.into_iter().chain(first.context.keys().cloned());
        let mut lines: Vec<Vec<String>> = vec![headings.collect()];
        lines.extend(rows.iter().map(Row::cells));
        let width = |column: usize| lines.iter().map(|cells| cells[column].len()).max();
        let widths: Vec<_> = (0..lines[0].len()).filter_map(width).collect();
        lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
        for cells in lines {
            for (cell, width) in cells.iter().zip(&widths) {
                write!(f, "| {cell:width$} ")?;
            }
            writeln!(f, "|")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn row(sample: f64, target: Option<Target>) -> Row {
        Row::compared(("wall", &[sample]), ("call", &[100.0]), target)
    }

    #[test]
    fn a_target_is_met_at_its_bound_and_missed_just_past_it() {
        assert_eq!(row(115.0, Some(Target::AtMost(1.15))).met, Some(true));
        assert_eq!(row(115.01, Some(Target::AtMost(1.15))).met, Some(false));
        assert_eq!(row(90.0, Some(Target::AtLeast(0.9))).met, Some(true));
        assert_eq!(row(89.99, Some(Target::AtLeast(0.9))).met, Some(false));
        assert_eq!(row(90.0, None).met, None);
        assert_eq!(Row::bounded("outage", &[1.0, 100.0, 1.0], 100.0).met, Some(true));
        assert_eq!(Row::bounded("outage", &[1.0, 100.1, 1.0], 100.0).met, Some(false));
    }

    #[test]
    fn a_table_is_aligned_markdown_or_json() {
        let rows = [Row::new("call", &[100.0]), row(2000.0, Some(Target::AtMost(1.6)))];
        let rows = rows.map(|row| row.with_context("Busy", &[50.0])).into();
        let table = Table { benchmark: "gates", title: "Gates".into(), unit: "Cycles", rows };
        let expected = [
            "| Case | Cycles              | Ratio                  | To   | Target       | Result | Busy |",
            "| ---- | ------------------- | ---------------------- | ---- | ------------ | ------ | ---- |",
            "| call | 100.0 (100.0-100.0) |                        |      |              |        | 50.0 |",
            "| wall | 2000 (2000-2000)    | 20.000 (20.000-20.000) | call | at most 1.60 | MISSED | 50.0 |",
        ];
        assert_eq!(table.to_string().lines().skip(2).collect::<Vec<_>>(), expected);
        let wall = &json!(table)["rows"][1];
        assert_eq!(wall["ratio"]["median"], 20.0);
        assert_eq!((&wall["target"], &wall["met"]), (&json!({ "at_most": 1.6 }), &json!(false)));
    }
}
